"""What the scripts share: their options, timing calls side by side, and printing tables."""

import argparse
import math
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence

from threadpoolctl import ThreadpoolController

_PAUSE = 0.2  # Seconds for the last contestant's threads to stop spinning.
_TURNS = 4


def create_parser(description: str | None, *, fresh: bool = False) -> argparse.ArgumentParser:
    """A parser with ``--small``, and with ``--fresh`` for a script that can vary its jobs."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--small", action="store_true", help="only check that it runs")
    if fresh:
        parser.add_argument("--fresh", type=int, metavar="SEED", help="change the sizes at random")
    return parser


def _measure_best_time(call: Callable[[], object], budget: float) -> float:
    """The best of as many runs as fill `budget` seconds."""
    time.sleep(_PAUSE if budget else 0)
    times: list[float] = []
    while not times or sum(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def time_interleaved(
    calls: dict[str, Callable[[], object]], budget: float, *, all_turns: bool = False
) -> dict[str, float]:
    """Each call's best time. They take turns, since a machine's speed drifts.

    The first is ours. Without `all_turns`, a peer that is three times as slow as another is
    skipped. A `budget` of 0 runs each call once, to check that it works.
    """
    best = dict.fromkeys(calls, math.inf)
    for turn in range(_TURNS if budget else 1):
        ours, *peers = calls
        if turn and not all_turns:
            peers = [name for name in peers if best[name] < 3 * min(map(best.get, peers))]
        for name in ours, *peers:
            best[name] = min(best[name], _measure_best_time(calls[name], budget / _TURNS))
    return best


def wrap_thread_limit(
    count: int, call: Callable[[], object], directory: str = ""
) -> Callable[[], object]:
    """`call`, with the thread pools of the libraries in `directory` limited to `count`."""
    pools = ThreadpoolController()
    paths = [pool["filepath"] for pool in pools.info() if directory in pool["filepath"]]
    return pools.select(filepath=paths).wrap(limits=count)(call)


def time_at_best_threads(calls: dict[str, Callable[[], object]], budget: float) -> dict[str, float]:
    """`time_interleaved`, where each peer also tries one thread, and one only for SciPy's BLAS,
    whose pool competes with NumPy's. A peer eight times as slow as another runs just once."""
    ours, *peers = calls
    first = {name: _measure_best_time(calls[name], budget / 10) for name in peers}
    peers = [name for name in peers if first[name] < 8 * min(first.values())]
    limited = {
        f"{name}/{directory}": wrap_thread_limit(1, calls[name], directory)
        for name in peers
        for directory in ("", "scipy.libs")
    }
    times = first | time_interleaved(
        {name: calls[name] for name in (ours, *peers)} | limited, budget
    )
    return {name: min(t for key, t in times.items() if key.split("/")[0] == name) for name in calls}


def time_in_new_process(code: str, setup: str = "") -> float:
    """The seconds that `code` takes in a new interpreter, after `setup`."""
    clock = "time.perf_counter()"
    script = f"import time\n{setup}\nstart = {clock}\n{code}\nprint({clock} - start)"
    return float(subprocess.check_output([sys.executable, "-c", script]))


def format_duration(time: float) -> str:
    """Seconds to three digits, in the unit that suits them."""
    power = min(max(-math.floor(math.log10(time / 0.9995) / 3), 0), 2)
    return f"{time * 1000**power:.3g} {('s', 'ms', 'µs')[power]}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is known."""
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)

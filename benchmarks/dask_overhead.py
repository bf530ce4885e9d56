"""One RICA evaluation, in memory and on two Dask workers.

Each worker has one thread and holds half the rows. The fixed overhead is the extra time that
the cluster takes on the smallest data, where there is next to no arithmetic.
"""

from collections.abc import Sequence

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

from benchmarks.timing import (
    create_parser,
    format_duration,
    print_table,
    time_interleaved,
    wrap_thread_limit,
)
from numfeat import rica

P, Q = 144, 64
ROWS = (200, 10_000, 30_000, 100_000, 300_000, 1_000_000)


def measure(n: int, budget: float) -> list[float]:
    """The best times for n rows: in memory on one thread and on two, and on the cluster."""
    V = np.random.default_rng(0).standard_normal((P, Q))
    X = da.random.default_rng(0).laplace(size=(n, P), chunks=(n // 2, P))
    local, remote = rica.objective(X.compute(scheduler="synchronous")), rica.objective(X)
    np.testing.assert_allclose(remote(V)[0], local(V)[0], rtol=1e-9)
    calls = {f"{count} threads": wrap_thread_limit(count, lambda: local(V)) for count in (1, 2)}
    return list(
        time_interleaved(calls | {"Dask": lambda: remote(V)}, budget, all_turns=True).values()
    )


def main(arguments: Sequence[str] | None = None) -> None:
    small = create_parser(__doc__).parse_args(arguments).small
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster),
    ):
        times = {n: measure(n, 0 if small else 1) for n in (ROWS[:2] if small else ROWS)}
    print_table(
        [f"Rows (p = {P}, q = {Q})", "One thread", "Two threads", "Two workers"],
        ([f"{n:,}", *map(format_duration, row)] for n, row in times.items()),
    )
    one, _, remote = times[ROWS[0]]
    print(f"\nFixed overhead: {1e3 * (remote - one):.1f} ms an evaluation.")


if __name__ == "__main__":
    main()

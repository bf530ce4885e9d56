"""The serial fraction of a default RICA or sparse filtering fit, and its speedup on two threads.

The profile runs on one thread. Time counts as parallel only inside the tasks of a job that is split
into at least 8. The speedup on 8 threads is an upper bound from Amdahl's law, not a measurement.
"""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from unittest import mock

from benchmarks.suite.jobs import Job
from benchmarks.timing import (
    create_parser,
    format_duration,
    print_table,
    time_interleaved,
    wrap_thread_limit,
)
from numfeat import ReconstructionICA, SparseFiltering
from numfeat._data.threads import sum_in_order

_MIN_TASKS = 8
_JOBS = [
    (ReconstructionICA, Job("photographs", 12, 20_000, 144)),
    (ReconstructionICA, Job("photographs", 12, 100_000, 144)),
    (SparseFiltering, Job("photographs", 12, 30_000, 144)),
    (SparseFiltering, Job("photographs", 12, 100_000, 144)),
    (SparseFiltering, Job("photographs", 16, 100_000, 256)),
]


def measure_serial_fraction(fit: Callable[[], object]) -> float:
    """The fraction of `fit`'s CPU time on one thread that lies outside the parallel tasks."""
    task_times = []

    def time_task(task: Callable[[int], object], index: int) -> object:
        start = time.process_time()
        result = task(index)
        task_times.append(time.process_time() - start)
        return result

    def profile_sum(task: Callable[[int], object], count: int, add: Callable) -> object:
        return sum_in_order(partial(time_task, task) if count >= _MIN_TASKS else task, count, add)

    with ExitStack() as patches:
        for name, module in list(sys.modules.items()):
            if name.startswith("numfeat.") and "sum_in_order" in vars(module):
                patches.enter_context(mock.patch.object(module, "sum_in_order", profile_sum))
        start = time.process_time()
        wrap_thread_limit(1, fit)()
        return 1 - sum(task_times) / (time.process_time() - start)


def _measure_jobs(jobs: list[tuple[type, Job]], budget: float) -> Iterator[list[str]]:
    for learner, job in jobs:
        learner(random_state=0).fit(Job("digits", 6, 5000, 36).data())  # Load the kernels.
        fit = partial(learner(job.q, random_state=0).fit, job.data())
        serial = measure_serial_fraction(fit)
        calls = {"two": wrap_thread_limit(2, fit), "one": wrap_thread_limit(1, fit)}
        two, one = time_interleaved(calls, budget, all_turns=True).values()
        speedups = f"{one / two:.2f}x", f"{1 / (serial + (1 - serial) / _MIN_TASKS):.1f}x"
        yield [f"{learner.__name__}, {job}", f"{serial:.1%}", format_duration(one), *speedups]


def main(arguments: Sequence[str] | None = None) -> None:
    is_small = create_parser(__doc__).parse_args(arguments).small
    jobs = [(learner, Job("digits", 4, 5000, 16)) for learner, _ in _JOBS[1:3]]
    header = "Default fit", "Serial", "One thread", "Two threads", "8 threads, at most (estimate)"
    print_table(header, _measure_jobs(jobs, 0) if is_small else _measure_jobs(_JOBS, 0.1))


if __name__ == "__main__":
    main()

"""Threads: limiting those of BLAS, and running tasks on our own pool with an ordered sum.

A BLAS limit is either process-wide (OpenBLAS as pip installs it) or thread-local (MKL, and OpenBLAS
on OpenMP). A process-wide limit is the lowest that any active context asks for, and the last one
to exit restores it. A thread-local limit is lowered and restored by its own thread.
"""

import math
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from queue import SimpleQueue
from typing import Any

_MAX_SERIAL_SIZE = 16  # BLAS wakes no thread for a matrix of up to this size.
MIN_THREADED_SIZE = 256  # Above this size, BLAS's threads speed up a decomposition.
_CGROUP_QUOTAS = ("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")  # v2 and v1


@cache
def _read_cpu_quota() -> float:
    """The cores that the container's CPU quota allows; infinity if there is no quota."""
    for names in _CGROUP_QUOTAS:
        with suppress(OSError, ValueError):  # The file does not exist, or contains "max".
            text = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in names)
            quota, period = map(int, text.split())
            if quota > 0:
                return math.ceil(quota / period)
    return math.inf


def count_cores() -> int:
    """The cores that this process may use."""
    return int(min(os.process_cpu_count() or 1, _read_cpu_quota()))


@cache
def _has_threadpoolctl() -> bool:
    """An installation that only loads and applies models may have NumPy alone."""
    return find_spec("threadpoolctl") is not None


@cache
def _find_libraries(thread_local: bool) -> list[Any]:
    """The loaded BLAS libraries whose limit is thread-local, or those whose limit is not."""
    if not _has_threadpoolctl():
        return []
    from threadpoolctl import ThreadpoolController

    def is_thread_local(library: Any) -> bool:
        on_openmp = getattr(library, "threading_layer", None) == "openmp"
        return library.internal_api == "mkl" or (on_openmp and sys.platform != "win32")

    libraries = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in libraries if is_thread_local(library) == thread_local]


class _Limits:
    """The `original` limits of some BLAS libraries, and the `cap` that is applied to them."""

    def __init__(self, thread_local: bool) -> None:
        self.original = {lib: lib.num_threads or 1 for lib in _find_libraries(thread_local)}
        self.cap = math.inf

    def set_cap(self, cap: float) -> None:
        for library, original in self.original.items():
            old, new = min(original, self.cap), min(original, cap)
            if new != old and library.num_threads == old:  # Otherwise the host has changed it.
                # OpenBLAS's `set_num_threads` makes its caller the owner of the limit and ignores
                # other threads from then on. We must neither be ignored nor lock the host out.
                is_openblas = library.internal_api == "openblas"
                (library._real_set_num_threads if is_openblas else library.set_num_threads)(new)
        self.cap = cap


class _ProcessLimits:
    """The process-wide limits, capped by every active context."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.caps: dict[object, int] = {}
        self.limits: _Limits | None = None

    def enter(self, context: object, cap: int) -> _Limits:
        with self.lock:
            self.limits = self.limits or _Limits(thread_local=False)
            self.caps[context] = cap
            self.limits.set_cap(min(self.caps.values()))
            return self.limits

    def exit(self, context: object) -> None:
        with self.lock:
            self.caps.pop(context, None)
            if self.limits:
                self.limits.set_cap(min(self.caps.values(), default=math.inf))
            if not self.caps:
                self.limits = None

    def reset_after_fork(self) -> None:
        """A child process has none of its parent's threads, so none of their contexts."""
        self.lock, self.caps = threading.Lock(), {}
        self.exit(None)


class _ThreadState(threading.local):
    thread_count = 0  # Inside `limit_blas_threads`, the number that it yielded.


_process_limits, _thread_state = _ProcessLimits(), _ThreadState()


@contextmanager
def _cap_blas_threads(cap: int) -> Iterator[list[int]]:
    """Lower BLAS's limits to at most `cap`, and yield what they were."""
    local_limits = _Limits(thread_local=True)
    try:
        local_limits.set_cap(cap)
        process_limits = _process_limits.enter(local_limits, cap)
        yield [*local_limits.original.values(), *process_limits.original.values()]
    finally:
        _process_limits.exit(local_limits)
        local_limits.set_cap(math.inf)


def _read_environment_limits() -> list[int]:
    """The thread limits where threadpoolctl finds no BLAS, as with Apple's Accelerate."""
    if not _has_threadpoolctl():
        return [1]  # BLAS keeps its threads, and ours would compete with them.
    values = [os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")]
    return [max(int(value), 1) for value in values if value.isdecimal()]


@contextmanager
def limit_blas_threads() -> Iterator[int]:
    """Limit BLAS to one thread, and yield the number of threads that our pool may use instead."""
    if _thread_state.thread_count:
        yield _thread_state.thread_count
        return
    with _cap_blas_threads(1) as limits:
        try:
            _thread_state.thread_count = min(
                [count_cores(), *(limits or _read_environment_limits())]
            )
            yield _thread_state.thread_count
        finally:
            _thread_state.thread_count = 0


def is_blas_limited() -> bool:
    """Whether any thread is inside `limit_blas_threads`."""
    return 1 in tuple(_process_limits.caps.values())


def limit_threads_to_cores() -> AbstractContextManager[object]:
    """With more threads than cores, as under a CPU quota, each BLAS barrier costs a time slice."""
    cores, libraries = count_cores(), _find_libraries(False) + _find_libraries(True)
    is_oversubscribed = any((library.num_threads or 1) > cores for library in libraries)
    return _cap_blas_threads(cores) if is_oversubscribed else nullcontext()


def limit_threads_for_size(size: int) -> AbstractContextManager[object]:
    """Limit BLAS's threads for operations on matrices of this `size`: to one, or else to the cores.

    On a small matrix they gain little, and keep spinning through the next pass over the data.
    """
    if size <= _MAX_SERIAL_SIZE:
        return nullcontext()
    return limit_blas_threads() if size <= MIN_THREADED_SIZE else limit_threads_to_cores()


class _Pool:
    """Threads that are started when first needed, and then kept.

    A ThreadPoolExecutor would reject a fit that outlives the main thread.
    """

    def __init__(self) -> None:
        self.size = 0
        self.jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def start(self, job: Callable[[], None], copies: int) -> None:
        """Run `job` on up to this many threads."""
        with suppress(RuntimeError):  # No thread may start now, so the caller does the work.
            while self.size < copies:
                threading.Thread(target=self._process_jobs, name="numfeat", daemon=True).start()
                self.size += 1
        for _ in range(min(copies, self.size)):
            self.jobs.put(job)

    def _process_jobs(self) -> None:
        while True:
            self.jobs.get()()


_get_pool = cache(_Pool)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_pool.cache_clear)
    os.register_at_fork(after_in_child=_process_limits.reset_after_fork)


class _OrderedSum[T]:
    """Each thread claims the next task. A result is buffered until its predecessors are added."""

    total: T

    def __init__(
        self, task: Callable[[int], T], count: int, add: Callable[[T, T], T], window: int
    ) -> None:
        self.task, self.count, self.add = task, count, add
        self.window = window  # How far the tasks may run ahead of the sum.
        self.lock = threading.RLock()  # Entered directly: Ctrl-C can split a Condition's `with`.
        self.condition = threading.Condition(self.lock)
        self.started = self.added = self.active_workers = 0
        self.results: dict[int, T] = {}
        self.error: BaseException | None = None

    def run_tasks(self) -> None:
        while (index := self._claim_index()) is not None:
            self._add_result(index, self.task(index))

    def run_worker(self) -> None:
        """`run_tasks` on one of the pool's threads."""
        with self.lock:
            if self.started == self.count:
                return
            self.active_workers += 1
        try:
            with limit_blas_threads():  # In some BLAS libraries each thread has a limit of its own.
                self.run_tasks()
        except BaseException as error:
            self.error = error
        with self.lock:
            self.started, self.active_workers = self.count, self.active_workers - 1
            self.condition.notify_all()

    def finish(self) -> None:
        """Start no more tasks, and wait for those that are running."""
        with self.lock:
            self.started = self.count
            self.condition.notify_all()
            while self.active_workers:
                self.condition.wait()

    def _claim_index(self) -> int | None:
        with self.lock:
            while self.added + self.window <= self.started < self.count:
                self.condition.wait()
            if self.started == self.count:
                return None
            self.started += 1
            return self.started - 1

    def _add_result(self, index: int, result: T) -> None:
        with self.lock:
            self.results[index] = result
            while self.added in self.results:
                part = self.results.pop(self.added)
                self.total = self.add(self.total, part) if self.added else part
                self.added += 1
            self.condition.notify_all()


def sum_in_order[T](task: Callable[[int], T], count: int, add: Callable[[T, T], T]) -> T:
    """``task(0) + ... + task(count - 1)``, added left to right whatever the number of threads."""
    if count == 1:
        return task(0)
    with limit_blas_threads() as threads:
        job = _OrderedSum(task, count, add, 2 * threads)
        try:
            _get_pool().start(job.run_worker, min(threads, count) - 1)
            job.run_tasks()
            job.finish()
        except BaseException:  # Also Ctrl-C during that wait.
            job.finish()
            raise
    if job.error is not None:
        raise job.error
    return job.total

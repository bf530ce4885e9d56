"""Threads, forks and Ctrl-C."""

import gc
import os
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from numfeat import ICA, LDA, PCA, ZCA, ReconstructionICA, SparseFiltering
from numfeat._data.threads import _find_libraries, count_cores, limit_threads_for_size, sum_in_order
from tests.processes import output, start

pytestmark = pytest.mark.filterwarnings("ignore:.*reached max_iter")

X = np.random.default_rng(0).laplace(size=(20_000, 40))
Y = np.arange(len(X)) % 3
# At these odd sizes, BLAS's products have other last bits on two threads than on one.
WIDE = np.random.default_rng(0).laplace(size=(251, 3001))
SOLVER = {"n_components": 9, "max_iter": 4, "random_state": 0}
MODELS = [PCA, ZCA, LDA] + [
    lambda kind=kind: kind(**SOLVER) for kind in (SparseFiltering, ReconstructionICA, ICA)
]


def limits():
    return [library["num_threads"] for library in threadpool_info()]


@pytest.mark.parametrize(
    ("make", "data"), [*((make, X) for make in MODELS), (lambda: ICA(**SOLVER), WIDE)]
)
def test_the_thread_count_does_not_change_a_bit(make, data):
    results = []
    for threads in (1, 2, 5):
        with threadpool_limits(threads):
            results.append(make().fit(data, Y[: len(data)]).components_.tobytes())
    assert len(set(results)) == 1


def test_results_are_added_in_order_though_they_finish_out_of_it():
    second_done = threading.Event()

    def task(index):
        if index == 0:
            assert second_done.wait(300)
        second_done.set()
        return [index]

    with threadpool_limits(2):
        assert sum_in_order(task, 50, list.__add__) == list(range(50))


def test_a_limit_of_one_uses_no_other_thread():
    with threadpool_limits(1):
        assert sum_in_order(lambda _: {threading.get_ident()}, 500, set.union) == {
            threading.get_ident()
        }


@pytest.mark.parametrize("failing", range(4))
def test_an_error_in_any_thread_ends_the_sum(failing):
    started = []

    def task(index):
        started.append(index)
        return 1 // (index - failing)

    with threadpool_limits(2):
        before = limits()
        with pytest.raises(ZeroDivisionError):
            sum_in_order(task, 1000, int.__add__)
        assert limits() == before
    assert len(started) < 10


@pytest.mark.skipif(sys.platform != "linux", reason="needs sched_getaffinity")
def test_the_callers_cores_are_never_changed():
    cores = frozenset(os.sched_getaffinity(0))
    with threadpool_limits(2):
        affinities = sum_in_order(lambda _: {frozenset(os.sched_getaffinity(0))}, 200, set.union)
    assert affinities == {cores}


def test_overlapping_fits_leave_the_limits_as_they_were_and_the_host_in_control():
    code = """
        from concurrent.futures import ThreadPoolExecutor
        started, first_done = [threading.Event(), threading.Event()], threading.Event()
        def overlap(index):
            def wait(*_):
                started[index].set()
                [started[1], first_done][index].wait()
            if index:
                started[0].wait()
            numfeat.SparseFiltering(9, max_iter=2, callback=wait).fit(X)
            first_done.set()
        def limited():
            with threadpoolctl.threadpool_limits(1):
                return set(limits())
        fit()
        before = limits()
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(overlap, range(2)))
            both = threading.Barrier(2)
            in_each = list(pool.map(lambda _: (both.wait(), limits())[1], range(2)))
            print(in_each == [before] * 2, limits() == before, end=" ")
            print(limited(), pool.submit(limited).result())
    """
    assert output(start(code, OMP_NUM_THREADS="2")) == "True True {1} {1}"


def test_blas_is_limited_in_every_thread_that_runs_a_task():
    both = threading.Barrier(2)

    def task(_):
        both.wait()
        return {i["num_threads"] for i in threadpool_info() if i["filepath"] in paths}

    paths = [
        library.filepath
        for thread_local in (True, False)
        for library in _find_libraries(thread_local)
    ]
    with (
        threadpool_limits(2),
        ThreadPoolExecutor(1) as pool,
    ):  # The host's limit is another thread's.
        assert pool.submit(sum_in_order, task, 2, set.union).result() == {1}


@pytest.mark.skipif(sys.platform != "linux", reason="needs sched_setaffinity")
@pytest.mark.parametrize(("setting", "cores"), [("1", 64), ("8", 1)])
def test_with_no_visible_blas_the_environment_and_the_cores_set_the_threads(setting, cores):
    code = f"""
        threadpoolctl.ThreadpoolController._load_libraries = lambda self: None
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{cores}])
        fit()
        print(threading.active_count())
    """
    assert output(start(code, OMP_NUM_THREADS=setting)) == "1"


def test_a_fit_may_outlive_the_main_thread():
    code = """
        def fit_after_main_thread():
            threading.main_thread().join()
            print(numfeat.PCA().fit(X).rank_)
        threading.Thread(target=fit_after_main_thread).start()
    """
    assert output(start(code)) == "40"


def test_fits_from_several_threads():
    with threadpool_limits(2):
        before, expected = limits(), [make().fit(X, Y).components_ for make in MODELS]
        with ThreadPoolExecutor(6) as pool:
            results = list(pool.map(lambda make: make().fit(X, Y).components_, MODELS * 3))
        assert limits() == before
    for result, alone in zip(results, expected * 3, strict=True):
        np.testing.assert_array_equal(result, alone)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_can_fit_even_if_its_parent_was_in_the_middle_of_one():
    code = """
        before, expected, running = limits(), fit().components_, threading.Event()
        forever = dict(max_iter=10**6, step_tol=0, gradient_tol=0)
        busy = numfeat.SparseFiltering(9, **forever, callback=lambda *_: running.set())
        threading.Thread(target=busy.fit, args=[X], daemon=True).start()
        running.wait()
        codes = []
        for _ in range(5):
            if not os.fork():
                signal.alarm(60)
                same = (fit().components_ == expected).all()
                os._exit(0 if same and limits()[0] == before[0] else 1)
            codes.append(os.wait()[1])
        print(codes, flush=True)
        os._exit(0)
    """
    assert output(start(code)) == "[0, 0, 0, 0, 0]"


def test_ctrl_c_leaves_the_old_state_and_no_busy_thread():
    code = """
        model = fit()
        before, old = limits(), model.components_
        def interrupt_soon(record, _):
            if not record.iteration:
                threading.Timer(0.02, os.kill, [os.getpid(), signal.SIGINT]).start()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        model.set_params(n_components=200, max_iter=10**4, callback=interrupt_soon)
        for _ in range(10):
            try:
                model.fit(X)
            except KeyboardInterrupt:
                import sys
                running = {frame.f_code.co_name for frame in sys._current_frames().values()}
                is_idle = "run_tasks" not in running
                print(model.components_ is old and limits() == before and is_idle)
    """
    assert output(start(code)).split() == ["True"] * 10


def test_a_thousand_fits_leak_neither_threads_nor_memory():
    def fit(count):
        for index in range(count):
            rows = slice(None if index % 50 < 6 else 100 + index)  # A few use the thread pool.
            MODELS[index % 6]().fit(X[rows, :20], Y[rows])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    fit(6)
    tracemalloc.start()
    try:
        baseline = fit(100)
        assert fit(1000) - baseline < 200_000
    finally:
        tracemalloc.stop()
    assert (
        sum(thread.name.startswith("numfeat") for thread in threading.enumerate()) <= os.cpu_count()
    )


def test_blas_gets_no_more_threads_than_cores_and_one_for_small_matrices():
    paths = [library.filepath for local in (True, False) for library in _find_libraries(local)]

    def get_blas_limits():
        return {info["num_threads"] for info in threadpool_info() if info["filepath"] in paths}

    with threadpool_limits(count_cores() + 3):
        original = get_blas_limits()
        with limit_threads_for_size(1000):
            assert get_blas_limits() == {count_cores()}
            with limit_threads_for_size(100):
                assert get_blas_limits() == {1}
            assert get_blas_limits() == {count_cores()}
        assert get_blas_limits() == original

"""How near the machine's limits we run: peak rate, threads, float32, size, and a new process."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

import numfeat
from benchmarks.suite import data, estimators, startup
from benchmarks.suite.memory import measure_peak_bytes
from benchmarks.timing import (
    create_parser,
    format_duration,
    print_table,
    time_in_new_process,
    time_interleaved,
    wrap_thread_limit,
)


def _measure_rates(
    shapes: list[tuple[int, int, int]], size: int, budget: float
) -> Iterator[list[str]]:
    """The peak is BLAS's float64 rate on square matrices of this `size`."""
    A = np.random.default_rng(0).standard_normal((size, size))
    square = partial(np.matmul, A, A.copy(), out=A.copy())
    for n, p, q in shapes:
        X, W = data.make_super_gaussian(n, p), np.random.default_rng(0).standard_normal((p, q))
        for name, module in ("RICA", numfeat.rica), ("Sparse filtering", numfeat.sparse_filtering):
            double, single = (partial(module.objective(x), W) for x in (X, X.astype(np.float32)))
            calls = {
                "": double,
                "one": wrap_thread_limit(1, double),
                "single": single,
                "peak": square,
            }
            time, one_thread, float32_time, product = time_interleaved(
                calls, 4 * budget, all_turns=True
            ).values()
            peak = 2 * size**3 / product
            fraction = f"{4 * n * p * q / time / peak:.0%} of {peak / 1e9:.0f} Gflop/s"
            ratios = f"{one_thread / time:.2f}x", f"{time / float32_time:.2f}x"
            yield [f"{name}, {n} x {p} x {q}", format_duration(time), fraction, *ratios]


def _measure_growth(size: str, budget: float) -> Iterator[list[str]]:
    """The time of an iterative fit is that for each evaluation."""
    n, p, q = estimators.SIZES[size]
    for name in "PCA", "ZCA", "LDA", "SparseFiltering", "ReconstructionICA", "ICA":
        jobs = [getattr(estimators, name)().prepare(rows, p, q, "f8") for rows in (n, 10 * n)]
        fits = {str(len(X)): partial(model.fit, X, y) for model, X, y in jobs}
        times = time_interleaved(fits, budget).values()
        time_at_n, time_at_10n = (
            t / getattr(job[0], "n_evaluations_", 1) for t, job in zip(times, jobs, strict=True)
        )
        yield [
            name,
            f"{time_at_10n / time_at_n:.1f}x",
            *(f"{measure_peak_bytes(fit) / 1e6:.1f} MB" for fit in fits.values()),
        ]


def _measure_startup(repeats: int) -> Iterator[list[str]]:
    for suite, arguments in (startup.Embedding(), ()), (startup.FirstFit(), ("ReconstructionICA",)):
        suite.setup(*arguments)
        names = [name for name in vars(type(suite)) if name.startswith("timeraw_")]
        codes = [getattr(suite, name)(*arguments) for name in names]
        timings = [[time_in_new_process(*code) for code in codes] for _ in range(repeats)]
        for name, time in zip(names, np.min(timings, axis=0), strict=True):
            yield [name.removeprefix("timeraw_").replace("_", " "), format_duration(time)]


def main(arguments: Sequence[str] | None = None) -> None:
    small = create_parser(__doc__).parse_args(arguments).small
    warnings.simplefilter("ignore", numfeat.ConvergenceWarning)
    budget = 0 if small else 0.5
    shapes = [(500, 8, 8)] if small else [(50_000, 256, 256), (100_000, 363, 100)]
    header = "Fraction of BLAS's peak", "Over one thread", "float32 over float64"
    print_table(
        ["One evaluation", "Time", *header], _measure_rates(shapes, 50 if small else 2400, budget)
    )
    header = "Time", "Working memory at n", "At 10 n"
    print_table(
        ["Ten times the rows", *header], _measure_growth("small" if small else "large", budget)
    )
    print_table(["In a new process", "Time"], _measure_startup(1 if small else 7))


if __name__ == "__main__":
    main()

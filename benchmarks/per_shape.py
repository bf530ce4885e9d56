"""Time numfeat against the fastest peer, method by method and shape by shape, in one run."""

import statistics
import warnings
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from benchmarks.fit_times import FitTimes
from benchmarks.timing import create_parser, format_duration, print_table

_LEARNERS = [
    (100_000, 16, 16),
    (10_000, 81, 50),
    (50_000, 256, 256),
    (100_000, 363, 100),
    (20_000, 64, 256),
    (7919, 131, 37),
]
_MOMENTS = [
    (500_000, 8, 4),
    (20_000, 100, 10),
    (60_000, 784, 50),
    (400, 10_000, 40),
    (7919, 131, 37),
]
# Narrow, mid-sized, large, overcomplete or wide, and of sizes that are no multiple of a SIMD width.
SHAPES = {
    "RICA": _LEARNERS,  # n, p, q
    "Sparse filtering": _LEARNERS,
    "ICA": [(200_000, 4), (30_000, 32), (100_000, 64), (20_000, 100), (7919, 13)],  # n, p
    "Small ICA": [(2000, 3), (4000, 2), (3000, 8), (5000, 5), (2500, 20), (6000, 40)],
    "LDA": _MOMENTS,  # n, p, classes
    "PCA": _MOMENTS,  # n, p, components
    "ZCA": [shape[:2] for shape in _MOMENTS],
    "minimize": [(65_536,), (100,), (4096,), (500_000,), (10_007,)],  # unknowns
    "RICA by Gram": _LEARNERS,
}


def _measure_ratios(
    timer: FitTimes, method: str, shapes: Sequence[tuple[int, ...]], ratios: list[float]
) -> Iterator[list[str]]:
    """A row for each shape. Its ratio is also appended to `ratios`."""
    measure = getattr(
        timer, f"time_{method.split()[-1].lower()}", partial(timer.time_learner, method)
    )
    for shape in shapes:
        times = measure(*shape)
        ours = times.pop("numfeat")
        ratios.append(min(times.values()) / ours)
        others = ", ".join(
            f"{name} {format_duration(times[name])}" for name in sorted(times, key=times.get)
        )
        yield [" x ".join(map(str, shape)), format_duration(ours), f"{ratios[-1]:.2f}x", others]


def _save_chart(results: dict[str, list[float]], path: str) -> None:
    from matplotlib.figure import Figure

    axes = Figure(figsize=(7, 3.2), layout="constrained").subplots()
    for row, ratios in enumerate(results.values()):
        mean = statistics.geometric_mean(ratios)
        axes.barh(row, mean - 1, 0.6, left=1, color="#a8c8e8")
        axes.plot(ratios, [row] * len(ratios), "o", color="#16406a", markersize=4)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    axes.set_xticks([1, 2, 3, 5, 10, 20], ["1x", "2x", "3x", "5x", "10x", "20x"])
    axes.set_xticks([], minor=True)
    axes.set_yticks(range(len(results)), results)
    axes.invert_yaxis()
    axes.set_xlabel("Speed over the fastest peer: each shape (dots) and their geometric mean (bar)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.figure.savefig(path, dpi=110)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = create_parser(__doc__, fresh=True)
    add = parser.add_argument
    add("methods", nargs="*", choices=SHAPES, help="run only these methods; by default all")
    add("--dtype", choices=["float64", "float32"], default="float64")
    add("--chart", metavar="PNG", help="also draw the ratios")
    options = parser.parse_args(arguments)
    warnings.simplefilter("ignore")  # The learners stop early on purpose.
    timer, results = FitTimes(options.dtype, 0 if options.small else 0.5), {}
    for method in options.methods or SHAPES:
        shapes = SHAPES[method]
        if options.small:
            shapes = [(2000, 6, 3)[: len(shapes[0])]]
        elif options.fresh is not None:
            factors = np.random.default_rng(options.fresh).uniform(0.6, 1.4, np.shape(shapes))
            shapes = np.rint(factors * shapes).astype(int).clip(2).tolist()
        rows = _measure_ratios(timer, method, shapes, results.setdefault(method, []))
        print_table([method, "numfeat", "Ratio", "Peers"], rows)
    print_table(
        [options.dtype, "Geometric mean", "Worst shape"],
        ([m, f"{statistics.geometric_mean(r):.2f}x", f"{min(r):.2f}x"] for m, r in results.items()),
    )
    if options.chart:
        _save_chart(results, options.chart)


if __name__ == "__main__":
    main()

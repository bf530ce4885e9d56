"""`PCA(k)` against scikit-learn's default and its fastest exact solver, and streaming."""

import statistics
import tracemalloc
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn import decomposition
from sklearn.preprocessing import OneHotEncoder

from benchmarks.suite import data
from benchmarks.timing import create_parser, format_duration, print_table, time_at_best_threads
from numfeat import PCA


class Shape(NamedTuple):
    n: int
    p: int
    k: int
    kind: str
    dtype: str = "float64"

    def __str__(self) -> str:
        return f"{self.n:,} x {self.p:,}, {self.k}, {self.kind}, {self.dtype}"

    def generate(self) -> Any:
        n, p, _, kind, dtype = self
        if kind == "word counts":
            return data.make_word_counts(n, p).astype(dtype)
        if kind == "one-hot":  # Ten variables with equally likely levels: a flat spectrum.
            codes = np.random.default_rng(0).integers(p // 10, size=(n, 10))
            return OneHotEncoder(dtype=dtype).fit_transform(codes)
        return data.make_spectrum(n, p, kind, dtype)


SHAPES = [
    Shape(60_000, 784, 50, "usual"),
    Shape(100_000, 768, 64, "usual", "float32"),
    Shape(20_000, 1536, 256, "usual", "float32"),
    Shape(20_000, 3000, 50, "steep"),
    Shape(10_000, 5000, 2, "usual"),
    Shape(8000, 6000, 3, "steep", "float32"),
    Shape(4000, 4000, 20, "tied"),
    Shape(3000, 2000, 10, "flat"),
    Shape(4000, 10_000, 50, "usual", "float32"),
    Shape(500, 40_000, 10, "steep"),
]
SPARSE_SHAPES = [
    Shape(20_000, 30_000, 50, "word counts"),
    Shape(100_000, 5000, 10, "word counts", "float32"),
    Shape(5000, 60_000, 20, "word counts"),
    Shape(50_000, 20_000, 10, "one-hot"),
    Shape(200_000, 1000, 5, "one-hot"),
]


def _measure_peak_bytes(model: Any, X: Any) -> int:
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _compare_fits(shape: Shape, budget: float, ratios: list[tuple[float, float]]) -> list[str]:
    X, model = shape.generate(), PCA(shape.k)
    is_sparse = not isinstance(X, np.ndarray)
    solvers = ["arpack"] + ["covariance_eigh"] * (shape.p <= 3000 and not is_sparse)
    solvers += ["full"] * (min(X.shape) <= 1000 and not is_sparse)
    peers = {
        name: decomposition.PCA(shape.k, svd_solver=name, random_state=0)
        for name in solvers + ["auto"] * (not is_sparse)  # On sparse input, "auto" is ARPACK.
    }
    calls = {name: partial(each.fit, X) for name, each in ({"numfeat": model} | peers).items()}
    times = time_at_best_threads(calls, budget)
    fastest, default = min(solvers, key=times.get), "arpack" if is_sparse else "auto"
    solver = "full" if shape.kind == "tied" else "arpack"  # ARPACK can miss a tied variance.
    expected = decomposition.PCA(shape.k, svd_solver=solver, random_state=0)
    expected.fit(X.astype(np.float64))
    errors = [
        abs(each.explained_variance_ / expected.explained_variance_ - 1).max()
        for each in (model, peers[fastest], peers[default])
    ]
    assert errors[0] < (1e-5 if shape.dtype == "float32" else 1e-10)
    ratios.append((times[fastest] / times["numfeat"], times[default] / times["numfeat"]))
    return [
        str(shape),
        format_duration(times["numfeat"]),
        f"{ratios[-1][0]:.2f}x ({fastest})",
        f"{ratios[-1][1]:.2f}x",
        "{:.0e}, {:.0e}, {:.0e}".format(*errors),
        f"{_measure_peak_bytes(model, X) / _measure_peak_bytes(peers[fastest], X):.2f}x",
    ]


def _print_comparison(shapes: list[Shape], budget: float, seed: int | None) -> None:
    if seed is not None:
        factors = np.random.default_rng(seed).uniform(0.6, 1.4, (len(shapes), 3))
        sizes = np.rint(factors * [shape[:3] for shape in shapes]).astype(int).tolist()
        shapes = [Shape(*size, *shape[3:]) for size, shape in zip(sizes, shapes, strict=True)]
    header = [
        "n x p, k",
        "numfeat",
        "Fastest exact",
        "Default",
        "Errors of the 3",
        "Memory / exact's",
    ]
    ratios: list[tuple[float, float]] = []
    print_table(header, (_compare_fits(shape, budget, ratios) for shape in shapes))
    for name, column in zip(header[2:], np.transpose(ratios), strict=False):
        print(f"{name}: mean {statistics.geometric_mean(column):.2f}x, worst {min(column):.2f}x")


def _compare_streaming(shapes: list[tuple[int, int, int]], budget: float) -> Iterator[list[str]]:
    def fit_batches(kind: Any, batches: list[Any]) -> None:
        model = kind(16)
        for batch in batches:
            model.partial_fit(batch)
        model.transform(batches[0])

    for n, p, size in shapes:
        batches = np.split(data.make_spectrum(n, p, "usual"), n // size)
        kinds = {"numfeat": PCA, "IncrementalPCA": decomposition.IncrementalPCA}
        calls = {name: partial(fit_batches, kind, batches) for name, kind in kinds.items()}
        ours, theirs = time_at_best_threads(calls, budget).values()
        yield [f"{n // size} of {size} x {p}", format_duration(ours), f"{theirs / ours:.2f}x"]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = create_parser(__doc__, fresh=True)
    parser.add_argument("--only", choices=["dense", "sparse"])
    options = parser.parse_args(arguments)
    groups, budget = {"dense": SHAPES, "sparse": SPARSE_SHAPES}, 0.5
    streams = [(6400, 784, 32), (6400, 64, 32), (6400, 3000, 32), (6400, 784, 640)]
    if options.small:
        groups = {"dense": [Shape(300, 200, 3, "usual")], "sparse": [Shape(300, 200, 3, "one-hot")]}
        streams, budget = [(64, 20, 32)], 0
    if options.only:
        return _print_comparison(groups[options.only], budget, options.fresh)
    for shapes in groups.values():
        _print_comparison(shapes, budget, options.fresh)
    print_table(["Batches", "numfeat", "IncrementalPCA"], _compare_streaming(streams, budget))


if __name__ == "__main__":
    main()

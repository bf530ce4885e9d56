"""LDA on thousands of float32 features, and PCA, ZCA and LDA of 8-bit pixels."""

import tracemalloc
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray
from sklearn import decomposition
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from benchmarks.suite.many_columns import make_features, make_pixels
from benchmarks.timing import create_parser, format_duration, print_table, time_interleaved
from numfeat import LDA, PCA, ZCA

_TEST_ROWS = 2000


def _compare_with_product(n: int, p: int, budget: float, with_peer: bool) -> Sequence[object]:
    X, y = make_features(n + _TEST_ROWS, p)
    (X, X_test), (y, y_test) = np.split(X, [n]), np.split(y, [n])
    model, peer = LDA(), LinearDiscriminantAnalysis(solver="lsqr")
    times = time_interleaved({"fit": lambda: model.fit(X, y), "product": lambda: X.T @ X}, budget)
    tracemalloc.start()
    model.fit(X, y)
    matrix_count = tracemalloc.get_traced_memory()[1] / (8 * p * p)
    tracemalloc.stop()
    peer_result = ""
    if with_peer:  # Its fastest solver, given our shrinkage.
        peer.set_params(shrinkage=model.shrinkage_)
        time = time_interleaved({"peer": lambda: peer.fit(X, y)}, 0)["peer"]
        peer_result = f"{format_duration(time)}, accuracy {peer.score(X_test, y_test):.3f}"
    ratio, accuracy = times["fit"] / times["product"], model.score(X_test, y_test)
    ours = format_duration(times["fit"]), f"{ratio:.2f}", f"{matrix_count:.1f}", f"{accuracy:.3f}"
    return f"{n:,} x {p:,}", *ours, peer_result


def _compare_on_bytes(X: NDArray, y: NDArray, budget: float) -> Iterator[Sequence[object]]:
    make_pca = partial(decomposition.PCA, svd_solver="covariance_eigh")  # Its fastest here.
    for name, model, peer in [
        ("PCA(20)", PCA(20), make_pca(20)),
        ("PCA()", PCA(), make_pca()),
        ("ZCA(), against PCA whitening", ZCA(), make_pca(whiten=True)),
        ("LDA()", LDA(), LinearDiscriminantAnalysis(solver="lsqr")),
    ]:
        calls = {"ours": partial(model.fit, X, y), "peer": partial(peer.fit, X, y)}
        ours, theirs = time_interleaved(calls, budget).values()
        shape = f"{len(X):,} x {X.shape[1]:,}"
        yield name, shape, format_duration(ours), format_duration(theirs), f"{theirs / ours:.2f}x"


def main(arguments: list[str] | None = None) -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--peer", action="store_true", help="time scikit-learn on every shape")
    options = parser.parse_args(arguments)
    feature_shapes = [(30_000, 4096, 0.0), (4500, 4096, 0.0), (10_000, 2304, 0.1)]
    pixel_shapes, budget = [(60_000, 784), (200_000, 144)], 0.1
    if options.small:
        feature_shapes, pixel_shapes, budget = [(300, 80, 0.0)], [(500, 36)], 0
    print_table(
        ["float32", "LDA().fit", "Products X'X", "p x p matrices", "Accuracy", "scikit-learn"],
        (_compare_with_product(n, p, b, options.peer or p < 4096) for n, p, b in feature_shapes),
    )
    print_table(
        ["uint8", "Shape", "numfeat", "scikit-learn", "Speedup"],
        (row for n, p in pixel_shapes for row in _compare_on_bytes(*make_pixels(n, p), budget)),
    )


if __name__ == "__main__":
    main()

"""Test accuracy of `PatchFeatures` and `LDA`, with other filters in place of the learned ones.

Only the learner differs, in both layers. With no paths it runs on scikit-learn's digits.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from benchmarks.image_data import PATH_HELP, Split, load_split
from benchmarks.timing import create_parser, print_table
from numfeat import LDA, PatchFeatures

METHODS = "default", "k-means", "patches", "random", "pixels"


class _BaselineLearner:
    """Standard normal filters, sampled whitened patches, or spherical k-means from those."""

    def __init__(self, method: str, n_components: int, seed: int) -> None:
        self.method, self.n_components, self.seed = method, n_components, seed

    def fit(self, X: NDArray) -> Self:
        random, q = np.random.default_rng(self.seed), self.n_components
        if self.method == "random":
            W = random.standard_normal((q, X.shape[1]))
        else:
            W = X[random.choice(len(X), q, replace=False)]
        for _ in range(10 if self.method == "k-means" else 0):
            W /= np.linalg.norm(W, axis=1, keepdims=True)
            responses = X @ W.T
            W += (responses * (responses == responses.max(axis=1, keepdims=True))).T @ X
        self.components_ = W.astype(np.float64)
        return self


class _BaselineFeatures(PatchFeatures):
    method: str

    def _create_learner(self, random: np.random.Generator) -> Any:
        learner = super()._create_learner(random)
        return _BaselineLearner(self.method, learner.n_components, learner.random_state)


def _compute_accuracy(split: Split, method: str, seed: int) -> float:
    X_train, y_train, X_test, y_test = split
    if method == "pixels":
        X_train, X_test = (X.reshape(len(X), -1) for X in (X_train, X_test))
    else:
        model = (PatchFeatures if method == "default" else _BaselineFeatures)(random_state=seed)
        model.method = method
        X_train, X_test = model.fit_transform(X_train), model.transform(X_test)
    return LDA().fit(X_train, y_train).score(X_test, y_test)


def _build_row(methods: list[str], seed_count: int, path: Path | None) -> list[str]:
    split, cells = load_split(path), []
    for method in methods:
        seeds = range(1 if method == "pixels" else seed_count)
        accuracies = [_compute_accuracy(split, method, seed) for seed in seeds]
        cells.append(f"{np.mean(accuracies):.4f} ({np.ptp(accuracies):.4f})")
    return [path.stem if path else "digits", *cells]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = create_parser(__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help=PATH_HELP)
    parser.add_argument("--only", nargs="+", choices=METHODS, default=list(METHODS))
    options = parser.parse_args(arguments)
    rows = map(
        partial(_build_row, options.only, 1 if options.small else 3), options.paths or [None]
    )
    print_table(["Mean (range) over seeds", *options.only], rows)


if __name__ == "__main__":
    main()

"""`PCA(missing="em")`: its errors beside simple imputation, and a race against iterative peers.

The errors are those of the top k components against the PCA of the complete data: the largest
principal angle in degrees, and the mean relative error of the variances.
"""

import importlib.util
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from skimage import data as photographs
from sklearn import datasets, decomposition
from sklearn.impute import IterativeImputer

from benchmarks.timing import create_parser, format_duration, print_table, time_at_best_threads
from numfeat import PCA, images

type Estimate = tuple[np.ndarray, np.ndarray]  # The components (k x p), and their variances.


class Dataset(NamedTuple):
    name: str
    X: np.ndarray
    k: int

    def __str__(self) -> str:
        return f"{self.name}, {len(self.X):,} x {self.X.shape[1]}, k = {self.k}"


def load_datasets() -> list[Dataset]:
    cancer, wine = datasets.load_breast_cancer().data, datasets.load_wine().data
    patches = images.sample_patches(photographs.camera() / 255, 6, 20_000, random_state=0)
    return [
        Dataset("Breast cancer, standardised", cancer / cancer.std(axis=0), 5),
        Dataset("Digits", datasets.load_digits().data, 10),
        Dataset("Image patches", patches.astype(np.float64), 6),
        Dataset("Wine, standardised", wine / wine.std(axis=0), 3),
        Dataset("Wine, raw", wine, 3),
        Dataset("Breast cancer, raw", cancer, 3),
        Dataset("Diabetes, raw", datasets.load_diabetes(scaled=False).data, 3),
    ]


def remove_entries(X: np.ndarray, fraction: float, in_blocks: bool, seed: int) -> np.ndarray:
    """`X` with NaN at random entries, or in blocks of 5% of the rows by 20% of the columns."""
    random, (n, p) = np.random.default_rng(seed), X.shape
    mask = random.random((n, p)) < fraction * (not in_blocks)
    height, width = n // 20, max(p // 5, 1)
    while in_blocks and mask.mean() < fraction:
        row, column = random.integers(1 - height, n), random.integers(1 - width, p)
        mask[max(row, 0) : row + height, max(column, 0) : column + width] = True
    return np.where(mask, np.nan, X)


def fit_complete(X: np.ndarray, k: int) -> Estimate:
    model = decomposition.PCA(k, svd_solver="covariance_eigh").fit(X)
    return model.components_, model.explained_variance_


def fit_numfeat(X: np.ndarray, k: int) -> Estimate:
    model = PCA(k, missing="em").fit(X)
    return model.components_, model.explained_variance_


def fit_mean_imputed(X: np.ndarray, k: int) -> Estimate:
    return fit_complete(np.where(np.isnan(X), np.nanmean(X, axis=0), X), k)


def fit_complete_rows(X: np.ndarray, k: int) -> Estimate:
    complete = X[~np.isnan(X).any(axis=1)]
    if len(complete) <= k:
        raise ValueError(f"{len(complete)} complete rows are too few for k={k}.")
    return fit_complete(complete, k)


def fit_iteratively_imputed(X: np.ndarray, k: int) -> Estimate:
    with warnings.catch_warnings(action="ignore"):  # It often stops at its iteration limit.
        return fit_complete(IterativeImputer(random_state=0).fit_transform(X), k)


def fit_statsmodels(X: np.ndarray, k: int, **options: object) -> Estimate:
    from statsmodels.multivariate import pca

    model = pca.PCA(X, k, standardize=False, missing="fill-em", **options)
    return model.eigenvecs.T, model.eigenvals / (len(X) - 1)


def measure_errors(estimate: Estimate, expected: Estimate) -> tuple[float, float]:
    cosine = min(np.linalg.svdvals(estimate[0] @ expected[0].T).min(), 1)
    return np.degrees(np.arccos(cosine)), abs(estimate[1] / expected[1] - 1).mean()


def compare_errors(dataset: Dataset, seed_count: int) -> Iterator[list[str]]:
    expected = fit_complete(dataset.X, dataset.k)
    for in_blocks in False, True:
        for fraction in 0.05, 0.2, 0.4:
            inputs = [remove_entries(dataset.X, fraction, in_blocks, s) for s in range(seed_count)]
            cells = [str(dataset), f"{fraction:.0%} {'in blocks' if in_blocks else 'at random'}"]
            for fit in fit_numfeat, fit_mean_imputed, fit_complete_rows:
                try:
                    errors = [measure_errors(fit(X, dataset.k), expected) for X in inputs]
                    cells.append("{:.1f}°, {:.1%}".format(*np.mean(errors, axis=0)))
                except ValueError:
                    cells.append("too few rows")
            yield cells


def race_peers(
    dataset: Dataset, fraction: float, fits: dict[str, Callable[..., Estimate]], budget: float
) -> list[str]:
    X, estimates = remove_entries(dataset.X, fraction, False, 0), {}

    def record_estimate(name: str) -> None:
        estimates[name] = fits[name](X, dataset.k)

    times = time_at_best_threads({name: partial(record_estimate, name) for name in fits}, budget)
    expected, cells = fit_complete(dataset.X, dataset.k), [str(dataset), f"{fraction:.0%}"]
    for name, seconds in times.items():
        speed = (
            format_duration(seconds) if name == "numfeat" else f"{seconds / times['numfeat']:.1f}x"
        )
        cells.append(
            "{} ({:.1f}°, {:.1%})".format(speed, *measure_errors(estimates[name], expected))
        )
    return cells


def main(arguments: Sequence[str] | None = None) -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--errors", action="store_true", help="compare the errors; do not race")
    parser.add_argument("--data", metavar="FILE", help="use this complete .npy matrix, with k = 5")
    options = parser.parse_args(arguments)
    selected = [Dataset("Data", np.load(options.data), 5)] if options.data else load_datasets()
    if options.small:
        selected = [Dataset("Iris", datasets.load_iris().data, 1)]
    if options.errors or options.small:
        rows = (row for d in selected for row in compare_errors(d, 1 if options.small else 10))
        print_table(["Data", "Missing", "numfeat", "Mean imputation", "Complete rows"], rows)
    if not options.errors:
        fits: dict[str, Callable[..., Estimate]] = {"numfeat": fit_numfeat}
        if importlib.util.find_spec("statsmodels"):
            fits["statsmodels"] = fit_statsmodels
            fits["statsmodels, eig, tol_em=1e-3"] = partial(
                fit_statsmodels, method="eig", tol_em=1e-3
            )
        fits["IterativeImputer"] = fit_iteratively_imputed
        budget, fractions = (0, [0.1]) if options.small else (0.2, [0.1, 0.3])
        rows = (
            race_peers(d, fraction, fits, budget) for d in selected[:3] for fraction in fractions
        )
        print_table(["Data", "Missing", *fits], rows)


if __name__ == "__main__":
    main()

"""Print the table of docs/accuracy.md: hard inputs, and each library's result.

SciPy has no estimators, so its column is the textbook formula on `scipy.linalg`.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import permutations
from typing import Any, Self

import numpy as np
import scipy.linalg
import scipy.optimize
import sklearn
from sklearn import decomposition
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import numfeat
from benchmarks.timing import create_parser
from numfeat._validation.arrays import Array


class SciPyPCA:
    """Whitening by the SVD of the centred data."""

    def fit(self, X: Array) -> Self:
        self.mean_ = X.mean(axis=0)
        _, s, self.components_ = scipy.linalg.svd(X - self.mean_, full_matrices=False)
        self.explained_variance_ = s**2 / (len(X) - 1)
        return self

    def transform(self, X: Array) -> Array:
        return (X - self.mean_) @ self.components_.T / np.sqrt(self.explained_variance_)


class SciPyLDA:
    """The nearest class mean, by solving with the pooled covariance. The priors are equal."""

    def fit(self, X: Array, y: Array) -> Self:
        self.means = np.array([X[y == label].mean(axis=0) for label in range(y.max() + 1)])
        self.W = scipy.linalg.solve(np.cov((X - self.means[y]).T), self.means.T)
        return self

    def predict(self, X: Array) -> Array:
        return (X @ self.W - (self.means @ self.W).diagonal() / 2).argmax(axis=1)


PCAS = partial(numfeat.PCA, whiten=True), partial(decomposition.PCA, whiten=True), SciPyPCA
LDAS = numfeat.LDA, LinearDiscriminantAnalysis, SciPyLDA
ICAS = partial(numfeat.ICA, random_state=0), partial(decomposition.FastICA, random_state=0), None
SOLVERS = numfeat.minimize, None, partial(scipy.optimize.minimize, jac=True, method="L-BFGS-B")


def _draw_normal(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).standard_normal(shape)


def _get_min_variance(X: Array, factory: Any) -> float:
    """0 for a direction that is dropped."""
    return np.append(factory().fit(X).explained_variance_, 0)[X.shape[1] - 1]


def _count_components(X: Array, factory: Any) -> float:
    return len(factory().fit(X).components_)


def _compute_max_output(X: Array, factory: Any) -> float:
    return abs(factory().fit(X).transform(_draw_normal(100, X.shape[1], seed=1))).max()


def _compute_whitening_error(arrays: list[Array], factory: Any) -> float:
    outputs = [factory().fit(X).transform(X)[:, : len(X) - 1] for X in arrays]
    return max(abs(np.cov(Z.T) - np.eye(Z.shape[1])).max() for Z in outputs)


def _compute_accuracy(X: Array, y: Array, n: int, factory: Any) -> float:
    return (factory().fit(X[:n], y[:n]).predict(X[n:]) == y[n:]).mean()


def _compute_min_correlation(X: Array, S: Array, factory: Any) -> float:
    q = S.shape[1]
    return abs(np.corrcoef(S.T, factory().fit_transform(X).T)[:q, q:]).max(axis=1).min()


def _find_minimum(fun: Any, x0: list[float], minimize: Any) -> float:
    return minimize(fun, np.array(x0)).x[0]


def _evaluate_barrier(x: Array) -> tuple[float, Array]:
    return 10 * x[0] - np.log(x[0]) if x[0] > 0 else np.inf, 10 - 1 / x


def _evaluate_offset_rosenbrock(x: Array) -> tuple[float, Array]:
    return scipy.optimize.rosen(x) + 1e9, scipy.optimize.rosen_der(x)


def _generate_cases() -> Iterator[tuple[str, str, Any, Callable[[Any], float]]]:
    """The input, the expected answer, the three libraries, and the measurement of one."""
    B = _draw_normal(2000, 3) * [3, 2, 1]
    for name, X in ("Offset of 1.7e9", B + 1.7e9), ("float32, offset of 1e3", np.float32(B + 1e3)):
        yield name, "smallest variance 0.995", PCAS, partial(_get_min_variance, X)
    X = _draw_normal(500, 8)
    X -= X.mean(axis=1, keepdims=True)
    yield (
        "Row means removed; new rows",
        "largest output near 3",
        PCAS,
        partial(_compute_max_output, X),
    )
    yield "5 x 40", "4 components", PCAS, partial(_count_components, _draw_normal(5, 40))
    mixed = B @ _draw_normal(3, 3, seed=1)
    for name, arrays in {
        "Units 1e7, 1, 1e-3, in any order": [mixed * u for u in permutations([1e7, 1, 1e-3])],
        "float32, units of 1e-13": [np.float32(B * 1e-13)],
        "10 x 30, units from 1e-6 to 1e6": [_draw_normal(10, 30) * np.logspace(-6, 6, 30)],
        "Two columns equal to 5 digits": [_draw_normal(500, 2) @ [[1, 1], [0, 1e-5]]],
    }.items():
        yield name, "whitening error 0", PCAS, partial(_compute_whitening_error, arrays)
    X = _draw_normal(500, 2) @ [[1, 1], [0, 1e-9]]
    yield (
        "Two columns equal to 9 digits",
        "smallest variance 5e-19",
        PCAS,
        partial(_get_min_variance, X),
    )

    y = np.arange(1204) % 3
    X = np.column_stack([y, _draw_normal(1204)])
    yield (
        "LDA, a column equal to the label",
        "accuracy 1",
        LDAS,
        partial(_compute_accuracy, X, y, 204),
    )
    X = _draw_normal(1204, 200) + 0.4 * _draw_normal(3, 200, seed=1)[y]
    yield "LDA, 204 x 200", "held-out accuracy near 1", LDAS, partial(_compute_accuracy, X, y, 204)
    S = np.random.default_rng(0).laplace(size=(5000, 3))
    X = (S @ _draw_normal(3, 3, seed=1))[:, [0, 1, 2, 0]]
    yield (
        "ICA, a duplicate channel",
        "smallest correlation 1",
        ICAS,
        partial(_compute_min_correlation, X, S),
    )
    yield (
        "Minimise `10 x - log(x)` from 0.5",
        "0.1",
        SOLVERS,
        partial(_find_minimum, _evaluate_barrier, [0.5]),
    )
    yield (
        "Minimise Rosenbrock + 1e9",
        "1",
        SOLVERS,
        partial(_find_minimum, _evaluate_offset_rosenbrock, [-1.2, 1]),
    )


def _format_cell(measure: Callable[[Any], float], library: Any) -> str:
    if library is None:
        return ""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            return f"{measure(library):.3g}" + (", with a warning" if caught else "")
        except ValueError as error:
            return type(error).__name__


def main(arguments: Sequence[str] | None = None) -> None:
    create_parser(__doc__).parse_args(arguments)  # The inputs are small in any case.
    peers = f"scikit-learn {sklearn.__version__} | SciPy {scipy.__version__}"
    print(f"| Input | Expected | numfeat | {peers} |\n|---|---|---|---|---|")
    for name, expected, libraries, measure in _generate_cases():
        print(
            "|",
            " | ".join([name, expected, *(_format_cell(measure, each) for each in libraries)]),
            "|",
        )


if __name__ == "__main__":
    main()

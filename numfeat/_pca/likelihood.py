"""Probabilistic PCA (Tipping and Bishop 1999): distances and densities, with no p x p matrix.

The rows are Gaussian, with the kept variances along the components, and the noise variance in every
other direction.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from numfeat._data.affine import Affine
from numfeat._data.moments import remove_row_means
from numfeat._data.rows import Rows, as_rows
from numfeat._linalg.rank import EPS64
from numfeat._pca.observed import ImputedRows, Imputer, find_incomplete_batches, split_batches
from numfeat._validation.arrays import Array, is_sparse

_MAX_CANCELLATION = 1e8  # The largest ratio of an expanded square to the noise variance.


class Gaussian(NamedTuple):
    """The distribution of ``(x - mean) / scale``, after any removal of the row's own mean."""

    U: Array  # p x k
    S: Array  # k, all positive.
    noise: float
    total_variance: float
    degrees_of_freedom: float  # Of the training rows.
    mean: Array
    scale: Array
    center_rows: bool

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """The distribution that the attributes of a fitted `PCA` describe."""
        S, mean, scale = state["explained_variance_"], state["mean_"], state["scale_"]
        k = np.count_nonzero(S)
        return cls(
            state["components_"][:k].T,
            S[:k],
            state["noise_variance_"],
            S[0] / state["explained_variance_ratio_"][0],
            state["singular_values_"][0] ** 2 / S[0],
            mean,
            np.ones_like(mean) if scale is None else scale,
            state["center_rows_"],
        )

    @property
    def residual_dimensions(self) -> int:
        return len(self.U) - self.center_rows - len(self.S)

    @property
    def positive_noise(self) -> float:
        """`noise`, or else the rounding error of a variance, so that every density is finite."""
        return self.noise or 4 * EPS64 * len(self.U) ** 0.5 * self.total_variance

    def build_imputer(self) -> Imputer:
        """This distribution in the data's own units, with a positive noise variance."""
        v = self.positive_noise if self.residual_dimensions else self.S[-1]
        W = self.U * np.sqrt(np.maximum(self.S - v, 0)) * self.scale[:, None]
        return Imputer(self.mean, W, v * self.scale**2)

    def compute_distances(self, rows: Rows) -> Any:
        """Each row's Hotelling T^2 and squared residual (n x 2); lazy for a Dask array."""
        if is_sparse(rows.X):
            return self._compute_sparse_distances(rows.X)
        return rows.map(self._fill_distances, 2, np.float64)

    def compute_log_densities(self, rows: Rows) -> Any:
        """Each row's log density (n) in its own units; that of its observed entries if imputed."""
        if isinstance(rows, ImputedRows):
            unchanged = ImputedRows(rows.source, np.asarray)
            return unchanged.map(self._fill_marginal_log_densities, 1, np.float64)[:, 0]
        return self._convert_distances(self.compute_distances(rows))

    def compute_residuals(self, block: Array) -> tuple[Array, Array]:
        """The scores (m x k) of the dense rows `block`, and their residuals (m x p)."""
        T = remove_row_means(block) if self.center_rows else block
        T = np.subtract(T, self.mean, dtype=np.float64)
        T /= self.scale
        Z = T @ self.U
        T -= Z @ self.U.T
        return Z, T

    def expand_residuals(self, X: Any) -> tuple[Array, tuple[Any, Array], tuple[Any, Array]]:
        """The residuals of the sparse `X` as ``A - L M``, with sparse A, and L the scores and more.

        It returns L, A and M for the columns whose square can be expanded, and A and M for those in
        which that would cancel.
        """
        (n, p), inverse = X.shape, 1 / self.scale
        projection = Affine(self.U * inverse[:, None], self.mean, center_rows=self.center_rows)
        X = X.astype(np.float64, copy=False)
        row_means = X @ np.full(p, self.center_rows / p)
        L = np.column_stack([projection.apply(as_rows(X)), np.ones(n), row_means])
        A, M = X.multiply(inverse).tocsr(), np.vstack([self.U.T, self.mean * inverse, inverse])
        is_large = (L**2).mean(axis=0) @ M**2 > _MAX_CANCELLATION * self.positive_noise
        return L, (A[:, ~is_large], M[:, ~is_large]), (A[:, is_large], M[:, is_large])

    def _fill_distances(self, block: Array, out: Array) -> None:
        Z, residuals = self.compute_residuals(block)
        out[:, 0] = Z**2 @ (1 / self.S)
        out[:, 1] = np.einsum("ij,ij->i", residuals, residuals) * bool(self.residual_dimensions)

    def _compute_sparse_distances(self, X: Any) -> Array:
        L, (small, M_small), (large, M_large) = self.expand_residuals(X)
        squares = small.multiply(small) @ np.ones(small.shape[1])
        squares += np.einsum("ij,ij->i", L, L @ (M_small @ M_small.T) - 2 * (small @ M_small.T))
        for batch in split_batches(len(L), large.shape[1]) if M_large.size else ():
            squares[batch] += ((large[batch].toarray() - L[batch] @ M_large) ** 2).sum(axis=1)
        squares = np.maximum(squares, 0) * bool(self.residual_dimensions)
        return np.column_stack([L[:, :-2] ** 2 @ (1 / self.S), squares])

    def _convert_distances(self, distances: Any) -> Any:
        """The log densities of rows with these `distances`."""
        noise, dimensions = self.positive_noise, self.residual_dimensions
        constant = np.log(2 * math.pi * self.S).sum() + 2 * np.log(self.scale).sum()
        constant += dimensions * math.log(2 * math.pi * noise)
        return -(distances[:, 0] + distances[:, 1] / noise + constant) / 2

    def _fill_marginal_log_densities(self, block: Array, out: Array) -> None:
        self._fill_distances(block, distances := np.empty((len(block), 2)))
        out[:, 0] = self._convert_distances(distances)
        imputer = self.build_imputer()
        for indices in find_incomplete_batches(block, len(self.S)):
            posterior = imputer.compute_posterior(block[indices])
            deviances = posterior.penalties + (posterior.residuals**2).sum(axis=1)
            deviances += posterior.observed @ np.log(2 * math.pi * imputer.noise)
            out[indices, 0] = -deviances / 2

"""Classification by normal densities with one covariance for each class."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from numfeat._data.rows import Rows, split_range
from numfeat._lda.posterior import MAX_BLOCK_SCORES
from numfeat._validation.arrays import Array, get_float_type

_PANEL_HEIGHT = 32  # Rows of a triangular matrix in one product, which skips the zeros after them.
_TILE_FLOATS = 2**17  # A panel's product with a tile of rows stays in the cache.
_MIN_TILE_ROWS = 128


class _NormalDensities(NamedTuple):
    means: Array  # K x p
    whitening: Array  # K x p x p, lower triangular
    log_determinants: Array  # K, of the covariances
    priors: Array  # K


class QuadraticClassifier(_NormalDensities):
    """The inverse covariance of class k is ``whitening[k].T @ whitening[k]``."""

    @cached_property
    def _panels(self) -> list[Array]:
        """The maps from ``[1, x - means[0]]`` to each range of whitened coordinates, with all the
        classes stacked, and without the columns that are zero."""
        W, p = np.asarray(self.whitening), self.means.shape[1]
        intercepts = W @ (self.means[0] - self.means)[:, :, None]
        count = -(-p // _PANEL_HEIGHT)
        return [
            np.dstack([intercepts[:, start:stop], W[:, start:stop, :stop]]).reshape(-1, stop + 1)
            for start, stop in pairwise(p * index // count for index in range(count + 1))
        ]

    def compute_squared_distances(self, X: Array) -> Array:
        """The squared Mahalanobis distance (K x m) of each row of `X` (m x p) from each mean."""
        (K, p), distances = self.means.shape, np.zeros((len(self.means), len(X)))
        for tile in _split_rows(len(X), _TILE_FLOATS // max(len(self._panels[0]), p)):
            T = np.empty((len(X[tile]), p + 1))
            T[:, 0] = 1
            np.subtract(X[tile], self.means[0], out=T[:, 1:])
            for panel in self._panels:
                Z = (panel @ T[:, : panel.shape[1]].T).reshape(K, -1, len(T))
                distances[:, tile] += np.einsum("kij,kij->kj", Z, Z)
        return distances

    def apply(self, rows: Rows, finish: Callable[[Array], Array], width: int) -> Any:
        """The n x `width` result of `finish`, a function of `posterior`, on the class scores."""
        return rows.map(partial(self.fill_block, finish), width, get_float_type(rows.dtype))

    def fill_block(self, finish: Callable[[Array], Array], X: Array, out: Array) -> None:
        """Write `finish` of ``log prior - (squared distance + log determinant) / 2`` to `out`."""
        constants = np.log(self.priors) - self.log_determinants / 2
        for tile in _split_rows(len(X), MAX_BLOCK_SCORES // len(constants)):
            out[tile] = finish(constants[:, None] - self.compute_squared_distances(X[tile]) / 2)


def _split_rows(row_count: int, tile_rows: int) -> list[slice]:
    return split_range(row_count, max(tile_rows, _MIN_TILE_ROWS))


def factorize_covariance(covariance: Array) -> tuple[Array, float]:
    """The inverse of the Cholesky factor of `covariance` (p x p), and its log determinant.

    Raises `numpy.linalg.LinAlgError` unless `covariance` is positive definite.
    """
    L = np.linalg.cholesky(covariance)
    log_determinant = 2 * float(np.log(L.diagonal()).sum())
    _invert_lower_triangular(L)
    return L, log_determinant


def _invert_lower_triangular(L: Array) -> None:
    """Invert `L` in place, by halves. NumPy has only a general inverse, of 8 times the work."""
    if len(L) <= _PANEL_HEIGHT:
        L[...] = np.linalg.inv(L.T).T  # An upper triangular matrix needs no pivoting.
        return
    half = len(L) // 2
    _invert_lower_triangular(L[:half, :half])
    _invert_lower_triangular(L[half:, half:])
    L[half:, :half] = -(L[half:, half:] @ L[half:, :half]) @ L[:half, :half]

"""The covariance of the preprocessed rows as a linear operator, which is never formed.

The covariance is ``T' T``, where T is ``(X - shift) / scale`` with each row multiplied by
``sqrt(weight / divisor)``, and with zeros in the constant columns. Vectors are rows here.
"""

from functools import partial
from typing import Any

import numpy as np

from numfeat._data.moments import select_weighted_rows
from numfeat._data.rows import Rows
from numfeat._data.sparse_rows import CenteredMatrix
from numfeat._pca.columns import ColumnStatistics
from numfeat._validation.arrays import Array

# The largest ratio of the squared shift to the total variance for which the shift is subtracted
# from the products, and not from a copy of the rows.
_MAX_IMPLICIT_SHIFT = {np.float32: 16, np.float64: 1000}


class CovarianceOperator:
    """Lanczos runs on `multiply_gram`, a matrix of `gram_size` with the same nonzero eigenvalues.

    That is the covariance itself, unless a subclass has a smaller one.
    """

    def __init__(self, columns: ColumnStatistics) -> None:
        self.columns, self.gram_size = columns, len(columns.shift)
        self.factors = columns.nonconstant / columns.scale_or_ones

    def multiply(self, V: Array) -> Array:
        """The product of the rows `V` (b x p) with the covariance."""
        raise NotImplementedError

    def project(self, Q: Array) -> Array:
        """The covariance of ``T Q``, in float64. A weak direction keeps its digits in this form."""
        raise NotImplementedError

    def multiply_gram(self, V: Array) -> Array:
        return self.multiply(V)

    def expand(self, U: Array) -> Array:
        """The directions (p x k), not normalised, for eigenvectors `U` of `multiply_gram`."""
        return U


class SparseOperator(CovarianceOperator):
    """For wide data, Lanczos runs on ``T T'``, whose vectors are shorter."""

    def __init__(self, matrix: CenteredMatrix, columns: ColumnStatistics) -> None:
        super().__init__(columns)
        self.matrix, self.gram_size = matrix, min(matrix.n, matrix.p)
        self.is_wide = matrix.n < matrix.p
        weights = np.ones(1) if matrix.weights is None else matrix.weights
        self.row_factors = np.sqrt(weights / np.float64(columns.divisor))[:, None]

    def multiply(self, V: Array) -> Array:
        result = self.matrix.multiply_scatter((V * self.factors).T, self.columns.shift).T
        result *= self.factors
        result /= self.columns.divisor
        return result

    def project(self, Q: Array) -> Array:
        Z = self._compute_scores(Q)
        return Z.T @ Z

    def multiply_gram(self, V: Array) -> Array:
        return self._compute_scores(self.expand(V.T)).T if self.is_wide else self.multiply(V)

    def expand(self, U: Array) -> Array:
        if not self.is_wide:
            return U
        result = self.matrix.multiply_transposed(U * self.row_factors, self.columns.shift)
        result *= self.factors[:, None]
        return result

    def _compute_scores(self, Q: Array) -> Array:
        Z = self.matrix.multiply(Q * self.factors[:, None], self.columns.shift)
        Z *= self.row_factors
        return Z


class DenseOperator(CovarianceOperator):
    """Each product is one pass over `rows`, in `dtype`."""

    def __init__(
        self, rows: Rows, center_rows: bool, columns: ColumnStatistics, dtype: Any
    ) -> None:
        super().__init__(columns)
        shift = columns.shift / columns.scale_or_ones
        is_implicit = bool(shift @ shift < _MAX_IMPLICIT_SHIFT[dtype] * columns.total_variance)
        self.rows, self.dtype = rows, dtype
        self.task = partial(_multiply_block, center_rows, columns.shift, is_implicit)

    def multiply(self, V: Array) -> Array:
        V = (V * self.factors).astype(self.dtype, copy=False)
        result = self.rows.sum(partial(self.task, V, False), len(V))
        return result * self.factors / self.columns.divisor

    def project(self, Q: Array) -> Array:
        result = self.rows.sum(partial(self.task, Q.T * self.factors, True), Q.shape[1])
        return result / self.columns.divisor


def _multiply_block(
    center_rows: bool,
    shift: Array,
    is_implicit: bool,
    V: Array,
    project: bool,
    X: Array,
    **columns: Array,
) -> Array:
    """With ``Z = T V'`` for a block: ``Z' T``, or with `project`, ``Z' Z``. It works in V's dtype.

    A `shift` that `is_implicit` is subtracted from the products, which avoids a copy of the block.
    """
    X, weights, _ = select_weighted_rows(center_rows, X, **columns)
    if not is_implicit:
        rounded = shift.astype(V.dtype)
        X, shift = np.subtract(X, rounded, dtype=V.dtype), shift - rounded
    X = X.astype(V.dtype, copy=False)
    Z = V @ X.T
    Z -= (V @ shift).astype(V.dtype)[:, None]
    weighted = Z if weights is None else (Z * weights).astype(V.dtype, copy=False)
    if project:
        return weighted @ Z.T
    return weighted @ X - np.outer(weighted.sum(axis=1, dtype=np.float64), shift)

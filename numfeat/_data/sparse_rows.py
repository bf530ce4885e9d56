"""A SciPy sparse matrix as `Rows`. It is never converted whole, and SciPy is not imported."""

import operator
from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from numfeat._data.affine import Affine
from numfeat._data.moments import Moments, check_moment_range
from numfeat._data.rows import Add, Rows, split_range
from numfeat._data.threads import sum_in_order
from numfeat._validation.arrays import Array
from numfeat._validation.errors import raise_nonfinite_entry, raise_overflow, raise_zero_weights

_MAX_DENSE_FLOATS = 2**18  # In a slice of rows that is converted to a dense array.
_BLOCK_ENTRIES = 2**17  # Such a block stays in the cache, and outweighs the cost of a call.
_MIN_ENTRIES_PER_COLUMN = 4  # In a block, so that adding its result is a small part of its cost.
_MAX_CANCELLATION = 16  # A column whose squared mean exceeds this many variances is shifted.


class SparseRows(Rows):
    """`X` is a CSR matrix of floats. It may be the user's, with unsorted or duplicate entries.

    `sum`, `map` and `take` convert blocks to dense arrays, so they take O(n p) time.
    `apply_affine` and `CenteredMatrix` read only the stored entries.
    """

    def __init__(self, X: Any, **columns: Any) -> None:
        self._frame, self.dtype, (self.n, self.p) = None, X.dtype, X.shape
        self.columns = {name: np.asarray(column) for name, column in columns.items()}
        self.X = X.tocsr()
        if X.dtype not in (np.float32, np.float64):
            self.X = self.X.copy()
            self.X.sum_duplicates()  # In the matrix's own dtype, as by `toarray`: True + True is 1.
            self.X.data = self.X.data.astype(np.float64)
        self.require_finite()

    def sum[T](
        self, task: Callable[..., T], width: int, add: Add[T] = operator.iadd, group_count: int = 1
    ) -> T:
        def sum_block(block: Any, **columns: Array) -> T:
            results = (
                task(block[rows].toarray(), **{name: c[rows] for name, c in columns.items()})
                for rows in self._slice_block(block)
            )
            return reduce(add, results)

        return super().sum(sum_block, width, add, group_count)

    def map(self, task: Callable[[Array, Array], object], width: int, dtype: Any) -> Any:
        def map_block(block: Any, out: Array) -> None:
            for rows in self._slice_block(block):
                task(block[rows].toarray(), out[rows])

        return super().map(map_block, width, dtype)

    @np.errstate(all="ignore")
    def apply_affine(self, affine: Affine, width: int, dtype: Any, in_float32: bool) -> Any:
        if any(x is not None for x in (affine.bias, affine.second, affine.diagonal, affine.finish)):
            return super().apply_affine(affine, width, dtype, in_float32)
        shift = np.zeros(self.p) if affine.shift is None else affine.shift
        if affine.center_rows or self.X.nnz > _BLOCK_ENTRIES or _has_dense_column(self.X):
            result = CenteredMatrix(self.X, None, affine.center_rows).multiply(affine.matrix, shift)
        else:  # One block with no large offset. The column statistics would dominate the time.
            result = self.X @ affine.matrix
            result -= shift @ affine.matrix
        result = result.astype(dtype, copy=False)
        if not np.isfinite(result).all():
            raise_overflow(result.dtype)
        return result

    def take(self, indices: Array) -> Array:
        return self.X[indices].toarray()

    def gather(self) -> Rows:
        return Rows(self.X.toarray(), **self.columns)

    @np.errstate(all="ignore")
    def require_finite(self) -> None:
        entries = self.X.data
        if not np.isfinite(entries.sum()) and (bad := np.flatnonzero(~np.isfinite(entries))).size:
            row = self.X.indptr.searchsorted(bad[0], "right") - 1
            raise_nonfinite_entry(int(row), self.X.indices[bad[0]], entries[bad[0]])

    def build_centered_matrix(self, center_rows: bool) -> "CenteredMatrix":
        """The `CenteredMatrix` of the rows whose weight is not zero."""
        X, weights = self.X, self.columns.get("weights")
        if weights is not None and not weights.all():
            if not weights.any():
                raise_zero_weights()
            X, weights = X[weights > 0], weights[weights > 0]
        return CenteredMatrix(X, weights, center_rows)

    def _slice_block(self, block: Any) -> list[slice]:
        return split_range(block.shape[0], max(_MAX_DENSE_FLOATS // self.p, 1))


def _has_dense_column(X: Any) -> bool:
    """Whether a column is stored in enough rows of `X` to exceed `_MAX_CANCELLATION`."""
    max_count = np.bincount(X.indices, minlength=1).max()
    return bool(max_count > X.shape[0] * (1 - 1 / _MAX_CANCELLATION))


class _SparseBlock(NamedTuple):
    rows: slice
    matrix: Any
    transposed: Any


class CenteredMatrix:
    """Products with ``T = X - shift`` for a CSR matrix X, a block of rows at a time.

    With `center_rows`, each row of X first loses its own mean. The shift is subtracted from the
    products, which would cancel for a column with a large offset. So such a column, which is nearly
    dense anyway, has its `origin` subtracted from its entries.
    """

    @np.errstate(all="ignore")
    def __init__(self, X: Any, weights: Array | None, center_rows: bool) -> None:
        self.n, self.p = X.shape
        self.weights, self.center_rows = weights, center_rows
        self.total_weight = self.n if weights is None else weights.sum(dtype=np.float64)
        self._set_entries(X)
        is_offset = self.mean**2 > _MAX_CANCELLATION * self.variances
        self.origin = np.where(is_offset, self.mean, 0)
        if is_offset.any():
            self._set_entries(X - type(X)(np.ones((self.n, 1))) @ type(X)(self.origin[None]))
        if center_rows:
            self.origin -= self.origin.mean()

    @np.errstate(all="ignore")
    def compute_moments(self, require_finite: Callable[[], None]) -> Moments:
        """The means, and the diagonal of the scatter."""
        offset, squares = self.mean, self.variances * self.total_weight
        weights = np.broadcast_to(1.0, self.n) if self.weights is None else self.weights
        if self.center_rows:
            row_means = self._map(lambda block: block.matrix @ np.full(self.p, 1 / self.p))
            row_means -= (grand_mean := weights @ row_means / self.total_weight)
            weighted = weights * row_means
            cross_terms = self._sum(lambda block: block.transposed @ weighted[block.rows])
            offset, squares = offset - grand_mean, squares + weighted @ row_means - 2 * cross_terms
        counts = np.array([self.total_weight], np.float64)
        moments = Moments(self.n, np.zeros(1), counts, self.origin[None], offset[None], squares)
        if self.weights is None:
            moments.squared_weights = float(self.n)
        else:
            moments.squared_weights = float(weights @ weights)
            moments.has_integer_weights = bool((weights == np.rint(weights)).all())
        return check_moment_range(moments, require_finite).with_means_as_origin()

    def multiply(self, V: Array, shift: Array) -> Array:
        """``T V``, for `V` of p x b."""
        V, bias = self._prepare_vectors(V, shift)
        result = self._map(lambda block: block.matrix @ V, V.shape[1])
        result -= bias
        return result

    def multiply_transposed(self, Z: Array, shift: Array) -> Array:
        """``T' Z``, for `Z` of n x b."""
        Z = np.ascontiguousarray(Z)
        result = self._sum(lambda block: block.transposed @ Z[block.rows])
        return self._correct_transposed(result, Z.sum(axis=0), shift)

    def multiply_scatter(self, V: Array, shift: Array) -> Array:
        """``T' diag(weights) T V``. A block is multiplied twice while it is in the cache."""
        V, bias = self._prepare_vectors(V, shift)

        def multiply_block(block: _SparseBlock) -> tuple[Array, Array]:
            Z = block.matrix @ V
            Z -= bias
            if self.weights is not None:
                Z *= self.weights[block.rows, None]
            return block.transposed @ Z, Z.sum(axis=0)

        result, sums = self._sum(multiply_block, lambda a, b: (a[0] + b[0], a[1] + b[1]))
        return self._correct_transposed(result, sums, shift)

    def _prepare_vectors(self, V: Array, shift: Array) -> tuple[Array, Array]:
        """W and bias such that ``T V = A W - bias``, where A has the stored entries."""
        W = V - V.mean(axis=0) if self.center_rows else V
        return np.ascontiguousarray(W), (shift - self.origin) @ V

    def _correct_transposed(self, product: Array, sums: Array, shift: Array) -> Array:
        """``T' Z``, from the `product` ``A' Z`` and the column `sums` of Z."""
        if self.center_rows:
            product -= product.mean(axis=0)
        product -= (shift - self.origin)[:, None] * sums
        return product

    def _set_entries(self, A: Any) -> None:
        self._blocks = _split_rows(A)
        self.mean, mean_squares = self._sum(self._sum_powers) / self.total_weight
        self.variances = mean_squares - self.mean**2

    @np.errstate(all="ignore")
    def _sum_powers(self, block: _SparseBlock) -> Array:
        """The weighted sums (2 x p) of each column's entries, and of their squares."""
        weights = np.ones(block.matrix.shape[0])
        if self.weights is not None:
            weights *= self.weights[block.rows]
        A = block.transposed.astype(np.float64)
        A.sum_duplicates()
        sums = A @ weights
        A.data *= A.data
        return np.stack([sums, A @ weights])

    def _sum(self, task: Callable[[_SparseBlock], Any], add: Add[Any] = operator.iadd) -> Any:
        return sum_in_order(lambda index: task(self._blocks[index]), len(self._blocks), add)

    def _map(self, task: Callable[[_SparseBlock], Array], *width: int) -> Array:
        result = np.empty((self.n, *width))
        self._sum(lambda block: np.copyto(result[block.rows], task(block)), lambda *_: None)
        return result


def _split_rows(A: Any) -> list[_SparseBlock]:
    """Blocks with about equal numbers of entries. They share the arrays of the CSR matrix `A`."""
    n, p = A.shape
    count = A.nnz // max(_BLOCK_ENTRIES, _MIN_ENTRIES_PER_COLUMN * p)
    count = count - count % 2 or (2 if A.nnz > _BLOCK_ENTRIES else 1)
    edges = np.unique([0, *A.indptr.searchsorted(np.arange(1, count) * A.nnz // count), n])
    blocks = []
    for start, stop in pairwise(edges.tolist()):
        # SciPy's constructors copy a view of a larger array, so the views are assigned afterwards.
        matrix = type(A)((stop - start, p), dtype=A.dtype)
        block = _SparseBlock(slice(start, stop), matrix, matrix.T)
        entries = slice(A.indptr[start], A.indptr[stop])
        indptr = A.indptr[start : stop + 1] - A.indptr[start]
        for view in block.matrix, block.transposed:
            view.data, view.indices, view.indptr = A.data[entries], A.indices[entries], indptr
        blocks.append(block)
    return blocks

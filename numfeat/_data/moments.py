"""Counts, means and scatter: the sufficient statistics of PCA, ZCA, LDA and ICA's whitening."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from numfeat._data import products
from numfeat._data.rows import Rows
from numfeat._linalg.covariance import Covariance
from numfeat._validation.arrays import Array
from numfeat._validation.errors import InsufficientDataError, raise_zero_weights, require_memory

_MAX_INDICATOR_CLASSES = 64  # Up to here a product with an indicator matrix is the fastest sum.
_MAX_CANCELLATION = 64  # A block is shifted again if its scatter would lose more than six bits.
_MIN_PANEL_COLUMNS = 1024  # From here, merging each block's p x p scatter would dominate the time.
_WEIGHT_TOLERANCE = 1e-5  # Weights scaled to a mean of 1 may sum to slightly more than their count.


class MomentRangeError(ValueError):
    """The squares of X overflow or underflow."""


@dataclass
class Moments:
    """The moments of K classes of rows; K is 1 if there are no labels.

    A mean is stored as `origin` + `offset`, so that sums merge to full precision however far the
    data is from zero. A block's origin consists of its entries, so a constant column stays exact.
    """

    n_rows: int
    classes: Array  # K, sorted
    counts: Array  # K, the total weight of each class
    origin: Array  # K x p
    offset: Array  # K x p
    scatter: Array  # p x p, or only its diagonal: the sum of squares about the class means
    squared_weights: float = 0.0  # The sum of the rows' squared weights.
    has_integer_weights: bool = True

    @property
    def means(self) -> Array:
        return self.origin + self.offset

    @property
    def sums_of_squares(self) -> Array:
        """The diagonal of the scatter."""
        return self.scatter if self.scatter.ndim == 1 else self.scatter.diagonal()

    def with_means_as_origin(self) -> "Moments":
        """These moments with the means as the origin, so that a model keeps no row of its data."""
        means = self.means
        shift = means - self.origin
        error = (self.origin - (means - shift)) + (self.offset - shift)  # Knuth's exact two-sum.
        return replace(self, origin=means, offset=error)

    def __add__(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows (Chan, Golub and LeVeque's update)."""
        if not (self.n_rows and other.n_rows):
            return self if self.n_rows else other
        a, b = self, other
        if not np.array_equal(a.classes, b.classes):
            a, b = a._add_classes(b), b._add_classes(a)
        with np.errstate(all="ignore"):
            counts = a.counts + b.counts
            fraction = (b.counts / counts)[:, None]
            delta = (b.origin - a.origin) + (b.offset - a.offset)
            scaled_delta = delta * np.sqrt(a.counts[:, None] * fraction)
            scatter = _compute_cross_products(scaled_delta, a.scatter.ndim == 2)
            scatter += a.scatter
            scatter += b.scatter
            # Update the mean of the side with more weight, since it changes least.
            origin = np.where(fraction > 0.5, b.origin, a.origin)
            offset_from_b = b.offset - delta * (a.counts / counts)[:, None]
            offset = np.where(fraction > 0.5, offset_from_b, a.offset + delta * fraction)
        squares = a.squared_weights + b.squared_weights
        is_integer = a.has_integer_weights and b.has_integer_weights
        n_rows = a.n_rows + b.n_rows
        return Moments(n_rows, a.classes, counts, origin, offset, scatter, squares, is_integer)

    def _add_classes(self, other: "Moments") -> "Moments":
        """These moments, with the classes that only `other` has added at zero weight."""
        classes, first = np.unique(np.concatenate([self.classes, other.classes]), return_index=True)
        counts = np.concatenate([self.counts, np.zeros_like(other.counts)])[first]
        origin = np.concatenate([self.origin, other.origin])[first]
        offset = np.concatenate([self.offset, other.offset])[first]
        return replace(self, classes=classes, counts=counts, origin=origin, offset=offset)


@dataclass
class Summary:
    """The input of a solver. `machine_epsilon` (p) is that of each column's coarsest dtype."""

    moments: Moments
    scatter: Covariance  # The sum of outer products about the means, not yet divided.
    machine_epsilon: Array

    @classmethod
    def from_moments(cls, moments: Moments, machine_epsilon: Array) -> "Summary":
        return cls(moments, Covariance(moments.scatter), machine_epsilon)

    def get_resumable_state(self, center_rows: bool = False) -> dict[str, Any]:
        """The attributes from which an estimator's `partial_fit` continues."""
        return {
            "_moments": None if self.scatter.wide else self.moments,
            "machine_epsilon_": self.machine_epsilon,
            "center_rows_": center_rows,
            "max_components_": None,
        }


def summarize_rows(rows: Rows, *, center_rows: bool = False, dtype: Any = np.float64) -> Summary:
    """The moments of `rows` with their p x p scatter, or for wide data with the centered rows."""
    if rows.p <= rows.n:
        moments = compute_moments(rows, center_rows=center_rows, dtype=dtype)
        return Summary.from_moments(moments, rows.machine_epsilon)
    require_memory(
        3 * rows.n * rows.p + 5 * rows.n**2,
        f"Decomposing wide data of {rows.n} x {rows.p}",
        "Use fewer rows or columns, or PCA with a few components.",
    )
    rows = rows.gather()
    moments = compute_moments(rows, full=False, center_rows=center_rows)
    scatter = Covariance(compute_deviations(rows, moments, center_rows, dtype), wide=True)
    return Summary(moments, scatter, rows.machine_epsilon)


def compute_moments(
    rows: Rows,
    *,
    full: bool = True,
    center_rows: bool = False,
    dtype: Any = np.float64,
    earlier: Moments | None = None,
) -> Moments:
    """The moments of `rows`, with their "weights" and "labels" if any, added to `earlier`.

    Without `full`, only the scatter's diagonal is computed. `center_rows` first removes each row's
    own mean. Rows are multiplied in `dtype`, and blocks are always added in float64. Unweighted
    8-bit rows are multiplied in float32, which is exact.
    """
    if full:
        require_scatter_memory(rows.p)
    is_bytes = rows.dtype.itemsize == 1 and not center_rows and "weights" not in rows.columns
    if full and rows.in_memory and rows.p >= _MIN_PANEL_COLUMNS:
        result = _sum_by_panels(rows, center_rows, dtype, is_bytes)
    elif full and is_bytes:
        result = _center_bytes(*rows.sum(_sum_byte_block, rows.p, _add_byte_sums), rows.dtype)
    else:
        task = partial(compute_block_moments, full=full, center_rows=center_rows, dtype=dtype)
        result = rows.sum(task, rows.p if full else 1, Moments.__add__)
    return finalize_moments(rows, result, earlier)


def finalize_moments(rows: Rows, moments: Moments, earlier: Moments | None = None) -> Moments:
    """The summed `moments` of `rows`, added to `earlier` and validated."""
    if earlier is not None:
        if moments.n_rows and len({m.classes.dtype.kind in "SU" for m in (earlier, moments)}) > 1:
            raise ValueError("The batches mix strings and numbers as labels. Use one kind in y.")
        moments = earlier + moments
    if not moments.n_rows:
        raise_zero_weights()
    return check_moment_range(moments, rows.require_finite).with_means_as_origin()


@np.errstate(all="ignore")
def compute_block_moments(
    X: Array,
    weights: Array | None = None,
    labels: Array | None = None,
    *,
    full: bool = True,
    center_rows: bool = False,
    dtype: Any = np.float64,
) -> Moments:
    """`compute_moments` for one block, unchecked.

    It sums about an estimate of the means, since squares about zero lose digits to an offset.
    """
    X, weights, labels = select_weighted_rows(center_rows, X, weights, labels)
    if not len(X):
        empty = np.zeros(0)
        return Moments(0, empty, empty, empty, empty, empty)
    codes, classes, counts, end_indices = _group_rows(len(X), weights, labels)
    root_weights = None if weights is None else np.sqrt(weights, dtype=np.float64)

    def sum_about(origin: Array) -> Moments:
        # With T the rows minus `origin`, the scatter is T'T - sum_k count_k offset_k offset_k'.
        T = _subtract_origin(X, origin, codes, dtype)
        if root_weights is not None:
            T *= root_weights[:, None]
        offset = _sum_classes(T, codes, len(counts), root_weights) / counts[:, None]
        scatter = _compute_cross_products(offset * np.sqrt(counts)[:, None], full)
        np.subtract(_compute_cross_products(T, full), scatter, out=scatter)
        return Moments(len(X), classes, counts, origin, offset, scatter)

    first, last = X[end_indices].astype(np.float64)
    result = sum_about(np.where(abs(first) < abs(last), first, last))  # The less likely outlier.
    if (counts @ result.offset**2 > _MAX_CANCELLATION * result.sums_of_squares).any():
        result = sum_about(result.means.astype(dtype).astype(np.float64))
    result.squared_weights = float(len(X) if weights is None else weights @ weights)
    result.has_integer_weights = weights is None or bool((weights == np.rint(weights)).all())
    return result


def _sum_by_panels(rows: Rows, center_rows: bool, dtype: Any, is_bytes: bool) -> Moments:
    """One pass for the means, and one that accumulates a single p x p scatter about them."""
    task = partial(compute_block_moments, full=False, center_rows=center_rows)
    moments = rows.sum(task, 128, Moments.__add__)  # This width gives blocks of at least 512 rows.
    if not moments.n_rows:
        return moments
    squares = check_moment_range(moments, rows.require_finite).sums_of_squares
    sum_products = partial(products.sum_cross_products, rows.n, rows.p)
    if is_bytes:
        total = sum_products(
            lambda block: products.shift_bytes(rows.X[block]), np.float32, products.MAX_EXACT_ROWS
        )
        return _center_bytes(moments, total, rows.dtype)
    if squares.max() > 1e30 or squares[squares > 0].min(initial=1) < 1e-25:
        dtype = np.float64  # The products could overflow or underflow float32.
    moments = moments.with_means_as_origin()

    def read_rows(block: slice) -> Array:
        columns = {name: column[block] for name, column in rows.columns.items()}
        return compute_deviations(Rows(rows.X[block], **columns), moments, center_rows, dtype)

    return replace(moments, scatter=sum_products(read_rows, dtype, min(rows.p, 2048)))


def _sum_byte_block(X: Array, labels: Array | None = None) -> tuple[Moments, Array]:
    """The counts and means of 8-bit rows, and their exact cross products about the midpoint."""
    (n, p), total = X.shape, np.zeros((X.shape[1], X.shape[1]))
    codes, classes, counts, _ = _group_rows(n, None, labels)
    sums = np.zeros((len(counts), p))
    for start in range(0, n, products.MAX_EXACT_ROWS):
        block = slice(start, start + products.MAX_EXACT_ROWS)
        T = products.shift_bytes(X[block])
        total += T.T @ T
        sums += _sum_classes(T, None if codes is None else codes[block], len(counts), None)
    origin = np.full_like(sums, products.get_byte_midpoint(X.dtype))
    return Moments(n, classes, counts, origin, sums / counts[:, None], np.zeros(p), n), total


def _add_byte_sums(a: tuple[Moments, Array], b: tuple[Moments, Array]) -> tuple[Moments, Array]:
    return a[0] + b[0], np.add(a[1], b[1], out=a[1])


def _center_bytes(moments: Moments, total: Array, dtype: Any) -> Moments:
    """`moments` with the scatter, from the `total` of the cross products about the midpoint."""
    midpoint = products.get_byte_midpoint(dtype)
    sums = np.rint((moments.means - midpoint) * moments.counts[:, None])  # They are integers.
    origin, offset = products.center_integer_products(total, sums, moments.counts)
    return replace(moments, origin=origin + midpoint, offset=offset, scatter=total)


def compute_deviations(rows: Rows, moments: Moments, center_rows: bool, dtype: Any) -> Array:
    """The matrix A for which ``A' A`` is the scatter: one row for each of nonzero weight."""
    X, weights, labels = select_weighted_rows(center_rows, rows.X, **rows.columns)
    codes = None if labels is None else moments.classes.searchsorted(labels)
    origin = moments.origin.astype(dtype)
    offset = ((moments.origin - origin) + moments.offset).astype(dtype)
    A = _subtract_origin(X, origin, codes, dtype)
    A -= offset if codes is None else offset[codes]
    if weights is not None:
        A *= np.sqrt(weights, dtype=np.float64)[:, None]
    return A


def select_weighted_rows(
    center_rows: bool, X: Array, weights: Array | None = None, labels: Array | None = None
) -> tuple[Array, Array | None, Array | None]:
    """The rows of `X` whose weight is not zero; with `center_rows`, each minus its own mean."""
    if weights is not None and not weights.all():
        mask = weights > 0
        X, weights, labels = X[mask], weights[mask], None if labels is None else labels[mask]
    return remove_row_means(X) if center_rows else X, weights, labels


def remove_row_means(block: Array) -> Array:
    """Each row minus its own mean, in float64. A common offset is first subtracted exactly."""
    result = np.subtract(block, block[:, :1], dtype=np.float64)
    result -= (result @ np.full(block.shape[1], 1 / block.shape[1]))[:, None]
    return result


def encode_labels(labels: Array) -> Array:
    """Each label's index among the sorted classes. Small integers are counted, not sorted."""
    if labels.dtype.kind not in "SU" and 0 <= labels.min() <= labels.max() <= np.intp(len(labels)):
        integers = labels.astype(np.intp, copy=False)
        if labels.dtype.kind != "f" or (integers == labels).all():
            present = np.bincount(integers) > 0
            return integers if present.all() else (present.cumsum() - 1).take(integers)
    return np.unique(labels).searchsorted(labels)


def _group_rows(
    n: int, weights: Array | None, labels: Array | None
) -> tuple[Array | None, Array, Array, Array]:
    """The rows' codes, the classes, their weights, and their first and last rows (2 x K)."""
    if labels is None:
        counts = np.array([n if weights is None else weights.sum()], np.float64)
        return None, np.zeros(1), counts, np.array([[0], [-1]])
    codes = encode_labels(labels)
    counts = np.bincount(codes, weights).astype(np.float64)
    end_indices, index = np.empty((2, len(counts)), np.intp), np.arange(n)
    end_indices[0][codes[::-1]] = index[::-1]  # For a repeated code, the last assignment is kept.
    end_indices[1][codes] = index
    return codes, labels[end_indices[0]], counts, end_indices


def _subtract_origin(X: Array, origin: Array, codes: Array | None, dtype: Any) -> Array:
    """Each row minus its class's `origin`, which must be representable in `dtype`."""
    if codes is None:
        return np.subtract(X, origin, dtype=dtype)
    T = origin.astype(dtype, copy=False).take(codes, axis=0)
    return np.subtract(X, T, out=T)


def _sum_classes(T: Array, codes: Array | None, K: int, factors: Array | None) -> Array:
    """The sum of each class's rows, each row times its entry in `factors`."""
    n, p = T.shape
    if codes is None:
        return ((np.ones(n, T.dtype) if factors is None else factors) @ T)[None]
    if K <= min(_MAX_INDICATOR_CLASSES, 4 * p):
        indicator = np.zeros((K, n), T.dtype)
        indicator[codes, np.arange(n)] = 1 if factors is None else factors
        return indicator @ T
    cells = (codes * p)[:, None] + np.arange(p)
    terms = T if factors is None else T * factors[:, None]
    return np.bincount(cells.ravel(), terms.ravel(), K * p).reshape(K, p)


def _compute_cross_products(T: Array, full: bool) -> Array:
    """``T' T``, or only its diagonal."""
    if not full:
        return np.einsum("ij,ij->j", T, T)
    return T.T * T if len(T) == 1 else T.T @ T


def require_scatter_memory(p: int) -> None:
    require_memory(
        6 * p**2,
        f"Working with the {p} x {p} covariance of X",
        "Use fewer columns, PCA with a few components, or `fit` on fewer rows than columns.",
    )


@np.errstate(all="ignore")
def check_moment_range(moments: Moments, require_finite: Callable[[], None]) -> Moments:
    """`moments`, unless they show that X has a NaN, or values whose squares leave float64."""
    size = np.maximum(abs(moments.origin), abs(moments.offset)).max(axis=0)
    total, squares = moments.counts.sum(), moments.sums_of_squares
    # These limits leave a margin below float64's 1e308 for sums of squares, centered or not.
    if not (squares.max() < 1e300 and size.max() < min(1e145, 1e152 / total**0.5)):
        require_finite()
        raise MomentRangeError(
            "X is too large: its squares overflow float64. Rescale it, or its weights, "
            "so that its values are below 1e140."
        )
    weighted_size = size * min(total, 1) ** 0.5
    underflows = (size > 0) & (weighted_size < 1e-140) & (squares < 1e-280 * max(total, 1))
    if underflows.any():
        raise MomentRangeError(
            f"Column {underflows.argmax()} of X is too small: its squares underflow float64. "
            "Rescale it, or its weights, so that its values are above 1e-140."
        )
    return moments


def get_rows_per_weight(moments: Moments) -> float:
    """The number of rows that a weight of 1 represents: 1, unless the weights are only relative.

    Frequencies sum to at least the number of rows. A smaller total implies relative weights, such
    as boosting's, and those count as if their mean were 1.
    """
    return max(moments.n_rows / float(moments.counts.sum()), 1)


def get_divisor(moments: Moments, ddof: int) -> float:
    """The divisor n - `ddof` that turns the scatter into the covariance.

    With weights, n is their total. If they are only relative, `ddof` is scaled down to match.
    """
    total, scaled_ddof = float(moments.counts.sum()), ddof / get_rows_per_weight(moments)
    if total <= scaled_ddof * (1 + _WEIGHT_TOLERANCE):
        raise InsufficientDataError(
            f"X has {moments.n_rows} sample(s), and this fit needs more than {ddof}."
        )
    return total - scaled_ddof

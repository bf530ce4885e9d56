"""The top principal directions by Lanczos on a `CovarianceOperator`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numfeat._data.threads import limit_blas_threads
from numfeat._linalg import eigen, lanczos
from numfeat._linalg.covariance import Covariance
from numfeat._linalg.lanczos import LanczosOptions, RitzPairs
from numfeat._linalg.rank import EPS64, MIN_RESOLVED_RATIO, Tolerance
from numfeat._pca.columns import ColumnStatistics
from numfeat._pca.scatter import CovarianceOperator
from numfeat._pca.spectrum import Spectrum, decompose_covariance
from numfeat._validation.arrays import Array
from numfeat._validation.errors import require_variance

_MIN_STRONG_RATIO = 1e-4  # Of the largest variance. A smaller one is recomputed in one more pass.
_MIN_UNEXPLAINED_RATIO = 1e-8  # Of a column's variance. Less may be the error of a subtraction.


def compute_truncated_spectrum(
    build_operator: Callable[[Any], CovarianceOperator],
    columns: ColumnStatistics,
    n_components: float | None,
    options: LanczosOptions,
) -> Spectrum | None:
    """The top `n_components` directions; None if they need more than `options.max_steps`.

    `build_operator` takes the products' dtype. An inaccurate float32 run is repeated in float64.
    """
    require_variance(columns.nonconstant.sum())
    with limit_blas_threads():
        if options.precision is lanczos.SINGLE and fits_float32(columns):
            operator = build_operator(np.float32)
            if not (pairs := _compute_ritz_pairs(operator, n_components, options)):
                return None
            if is_accurate_in_float32(pairs.S, columns) and _exceeds_tolerance(pairs.S, columns):
                return _build_spectrum(operator, pairs)

        operator, options = build_operator(np.float64), options._replace(precision=lanczos.DOUBLE)
        if not (pairs := _compute_ritz_pairs(operator, n_components, options)):
            return None
        if pairs.S[-1] > _MIN_STRONG_RATIO * pairs.S[0] and _exceeds_tolerance(pairs.S, columns):
            return _build_spectrum(operator, pairs)
        if _has_uniform_scale(columns):
            Q = np.linalg.qr(operator.expand(pairs.U)[columns.nonconstant])[0]
            return _decompose_projection(operator, Q, n_components)
        if options.max_steps < math.inf and not (options.random or eigen.is_resolved(pairs.S)):
            return None  # The covariance is affordable, and resolves mixed units in one pass.
        Q = _deflate_levels(operator, pairs, n_components, options)
        return _decompose_projection(operator, Q[columns.nonconstant], n_components)


def fits_float32(columns: ColumnStatistics) -> bool:
    """Whether the data is so far inside float32's range that its sums of squares stay there."""
    squares = columns.mean_squares * columns.scale_or_ones**2
    resolved = squares.max(keepdims=True) if columns.scale is None else squares[columns.nonconstant]
    smallest = resolved.min(initial=math.inf) * min(columns.divisor, 1)
    largest = (squares + columns.shift**2).max() * columns.divisor
    return bool(columns.nonconstant.any() and smallest > 1e-20 and largest < 1e28)


def is_accurate_in_float32(S: Array, columns: ColumnStatistics) -> bool:
    """Whether float32 products resolve the kept variances `S`, and the sum of the others."""
    total = columns.total_variance
    return lanczos.SINGLE.resolves(S) and total - S.sum() > lanczos.SINGLE.min_ratio * total


def _count_components(S: Array, n_components: float | None, operator: CovarianceOperator) -> int:
    """The number of directions to keep, given the top variances `S`. It may exceed their number."""
    if n_components is None or n_components >= 1:
        return int(n_components or operator.gram_size)
    target = n_components * operator.columns.total_variance * (1 - 1e-12)
    return int(S.cumsum().searchsorted(target)) + 1


def _compute_ritz_pairs(
    operator: CovarianceOperator, n_components: float | None, options: LanczosOptions
) -> RitzPairs | None:
    def get_count(S: Array) -> int:
        return _count_components(S, n_components, operator)

    count = get_count if n_components and n_components < 1 else get_count(np.zeros(0))
    return lanczos.run_lanczos(operator.multiply_gram, operator.gram_size, count, options)


def _exceeds_tolerance(S: Array, columns: ColumnStatistics) -> bool:
    """Whether all the variances `S` are above the rank tolerance, whatever their directions."""
    tolerance = columns.tolerance.select_columns(columns.nonconstant)
    return bool(S[-1] > tolerance.compute_upper_bound(columns.mean_squares[columns.nonconstant]))


def _has_uniform_scale(columns: ColumnStatistics) -> bool:
    units, nonconstant = columns.tolerance.compute_units(columns.variances), columns.nonconstant
    return eigen.has_uniform_scale(columns.mean_squares[nonconstant], units[nonconstant])


def _build_spectrum(operator: CovarianceOperator, pairs: RitzPairs) -> Spectrum:
    """The spectrum for resolved `pairs`. It may overwrite them."""
    U, columns = operator.expand(pairs.U), operator.columns
    U[~columns.nonconstant] = 0
    U /= np.sqrt(np.einsum("ij,ij->j", U, U))
    small = eigen.find_small_columns(columns.mean_squares) & columns.nonconstant
    if small.any() and len(U) == len(pairs.U):  # Otherwise `expand` has done this product.
        U[small] = operator.multiply(U.T).T[small] / pairs.S
    U *= eigen.compute_signs(U)
    return Spectrum(U, pairs.S, len(pairs.S))


def _deflate_levels(
    operator: CovarianceOperator,
    pairs: RitzPairs,
    n_components: float | None,
    options: LanczosOptions,
) -> Array:
    """An orthonormal basis (p x r) that contains the top directions of columns in mixed units.

    A run resolves only the variances near its largest. So those directions are locked, and the
    next run is on their orthogonal complement. `pairs` is the result of the first run.
    """
    columns = operator.columns
    units = np.sqrt(columns.mean_squares) * columns.nonconstant
    tolerances = _compute_projection_noise(columns)
    basis, variances, unexplained = np.zeros((0, len(units))), np.zeros(0), units**2
    if not options.random:
        options = options._replace(max_steps=math.inf)

    def multiply_deflated(V: Array) -> Array:
        image = operator.multiply(eigen.project_out(V, basis, units))
        return eigen.project_out(image, basis, units)

    U, S = operator.expand(pairs.U), pairs.S
    while S[0] > tolerances[columns.nonconstant].min():
        is_resolved = S > MIN_RESOLVED_RATIO * S[0]
        V, S = U.T[is_resolved], S[is_resolved]
        # One power iteration makes each entry accurate in its own column's unit.
        V = multiply_deflated(V / np.linalg.norm(V, axis=1, keepdims=True)) / S[:, None]
        in_rank = S > V**2 @ tolerances
        variances, unexplained = np.append(variances, S[in_rank]), unexplained - S @ V**2
        basis = np.vstack([basis, level := _orthonormalize(V)])
        remaining = _count_components(variances, n_components, operator) - len(variances)
        is_explained = (unexplained <= _MIN_UNEXPLAINED_RATIO * units**2 + tolerances).all()
        max_count = min(operator.gram_size, columns.nonconstant.sum()) - len(basis)
        if min(remaining, max_count, len(level)) <= 0 or (is_explained and not in_rank.any()):
            break
        if n_components and n_components < 1:  # Double the count until the fraction is reached.
            remaining = max(len(variances), 1)
        count = int(min(remaining, max_count))
        result = lanczos.run_lanczos(multiply_deflated, len(units), count, options)
        assert result is not None
        U, S = result
    require_variance(len(basis))
    return basis.T


def _orthonormalize(V: Array) -> Array:
    """An orthonormal basis of the rows `V`, which are near unit length unless they are noise.

    Unlike a QR, this only combines rows, so each column keeps the accuracy of its own unit.
    """
    for _ in range(2):
        squares, rotation = np.linalg.eigh(V @ V.T)
        is_kept = squares > MIN_RESOLVED_RATIO
        V = (rotation[:, is_kept] / np.sqrt(squares[is_kept])).T @ V
    return V


def _compute_projection_noise(columns: ColumnStatistics) -> Array:
    """The variance (p) that rounding errors can give each column's term of a projection."""
    relative, noise, _ = columns.tolerance
    shift = columns.shift / columns.scale_or_ones
    arithmetic_noise = relative * (columns.variances + EPS64 * columns.mean_squares)
    return noise + arithmetic_noise + len(shift) * (EPS64 * shift) ** 2


def _decompose_projection(
    operator: CovarianceOperator, Q: Array, n_components: float | None
) -> Spectrum:
    """Distinguish weak directions from rounding errors, by decomposing the scores along `Q`.

    `Q` has orthonormal columns, and a row for each nonconstant column of the data.
    """
    columns = operator.columns
    projected = Covariance(operator.project(eigen.insert_zero_rows(Q, columns.nonconstant)))
    noise = _compute_projection_noise(columns)[columns.nonconstant] @ Q**2
    U, S, _, exact, _ = decompose_covariance(
        projected, Tolerance(columns.tolerance.relative, noise, noise)
    )
    k = min(_count_components(S, n_components, operator), len(S))
    maps = exact and eigen.WhiteningMaps(*(Q @ A[:, :k] for A in exact))
    return Spectrum(Q @ U[:, :k], S[:k], k, maps).restore_columns(columns.nonconstant)

"""The symmetric eigen-solver, for covariances in any units.

`compute_top_eigenpairs` gives each variance to the rounding error of the largest, which is enough
for ordinary data. `refine_decomposition` then checks that it is enough, and otherwise falls back on
`decompose_via_correlation`, which is accurate whatever the columns' units.
"""

import math
from typing import NamedTuple

import numpy as np

from numfeat._linalg import lanczos, rank
from numfeat._linalg.covariance import Covariance
from numfeat._linalg.rank import MIN_RESOLVED_RATIO
from numfeat._validation.arrays import Array
from numfeat._validation.errors import require_memory

_MAX_CACHED_SIZE = 1000  # A matrix of up to this size stays in the cache.
_MAX_UNIFORM_RATIO = 1e3  # Scaling columns whose variances are within this factor gains little.
_LEVEL_RATIO = 1e-4  # The range of the variances that one pass of `_decompose_graded` accepts.
_DIGITS_PER_PROJECTION = 10  # A projection on a computed basis removes at least this many.
_MAX_AMPLIFICATION = 1e3  # Of rounding errors by ``U / s``, relative to the best whitening.
_SIGN_TIE = 1e-6  # Entries this close in relative size tie for a direction's largest.


class Eigenpairs(NamedTuple):
    """Orthonormal directions `U` (p x k), and their variances `S` (k) in descending order."""

    U: Array
    S: Array


class WhiteningMaps(NamedTuple):
    """``x @ whitening`` has unit variances, and ``z @ dewhitening.T`` inverts it. Both p x k."""

    whitening: Array
    dewhitening: Array


def solve_dense(sigma: Array) -> Eigenpairs:
    """Every eigenpair of the covariance `sigma`."""
    S, U = np.linalg.eigh(sigma)
    if S[0] < -1e-4 * S[-1]:  # More than rounding, even of a matrix that was stored in float32.
        raise ValueError(f"sigma is not a covariance: it has the negative eigenvalue {S[0]:.3g}.")
    return Eigenpairs(np.ascontiguousarray(U[:, ::-1]), np.maximum(S[::-1], 0))


def prefers_lanczos(size: int, k: float) -> bool:
    """Whether Lanczos finds `k` eigenpairs of a matrix of this `size` faster than `solve_dense`."""
    return k >= 1 and size >= 300 + 8 * k  # The measured break-even line.


def compute_top_eigenpairs(sigma: Array, k: int) -> Eigenpairs:
    """The first `k` pairs of `solve_dense`, by Lanczos where that is faster."""
    size = len(sigma)
    if prefers_lanczos(size, k):
        width = 1 if k <= 3 else 4 if size <= _MAX_CACHED_SIZE else 8 if k <= 128 else 16
        max_steps = size / 2 / max(width, 4)  # These cost about as much as `solve_dense`.
        options = lanczos.LanczosOptions(width, max_steps=max_steps)
        if pairs := lanczos.run_lanczos(lambda V: V @ sigma, size, k, options):
            return Eigenpairs(*pairs)
    U, S = solve_dense(sigma)
    return Eigenpairs(U[:, :k], S[:k])


def has_uniform_scale(variances: Array, units: Array) -> bool:
    """Whether the columns' `variances` are so similar that no method beats `solve_dense`."""
    return bool(variances.max() < _MAX_UNIFORM_RATIO * (units**2).min())


def is_resolved(S: Array) -> bool:
    """Whether `solve_dense` gives ten digits of each of the descending variances `S`."""
    return bool(S[-1] > MIN_RESOLVED_RATIO * S[0])


def refine_decomposition(
    covariance: Covariance,
    pairs: Eigenpairs,
    tolerance: rank.Tolerance,
    mean: Array | None = None,
) -> tuple[Eigenpairs, WhiteningMaps | None]:
    """The result of `decompose_via_correlation` for the top `pairs`, by the cheapest means.

    `pairs` are those of ``covariance.add_mean(mean).gram``. No column may be constant.
    """
    (U, S), sigma = pairs, covariance.add_mean(mean)
    if S[-1] > tolerance.compute_upper_bound(sigma.variances):
        if sigma.wide:  # Its directions are divided by their variances, so those must be resolved.
            if is_resolved(S):
                return Eigenpairs(sigma.compute_directions(U, S), S), None
        elif is_resolved(S) or has_uniform_scale(
            sigma.variances, tolerance.compute_units(covariance.variances)
        ):
            if (small := find_small_columns(sigma.variances)).any():
                U = U.copy()
                U[small] = sigma.matrix[small] @ U / S  # ``sigma U = U S``, in those rows.
            return Eigenpairs(U, S), None
    return decompose_via_correlation(covariance, tolerance, mean, len(S))


def find_small_columns(variances: Array) -> Array:
    """The columns whose entries in an eigenvector may be inaccurate in their own unit."""
    return variances < MIN_RESOLVED_RATIO * variances.max()


def refine_eigenpairs(sigma: Array, pairs: Eigenpairs) -> Eigenpairs:
    """`refine_decomposition` for a given matrix `sigma`. Beyond its rank, the variances are 0."""
    (p, k), nonconstant = pairs.U.shape, sigma.diagonal() > 0
    variances = sigma.diagonal()[nonconstant]
    if not nonconstant.any() or has_uniform_scale(variances, np.sqrt(variances)):
        return pairs
    (U, S), _ = refine_decomposition(
        Covariance(sigma).select_columns(nonconstant),
        Eigenpairs(pairs.U[nonconstant], pairs.S),
        rank.compute_exact_tolerance(p).select_columns(nonconstant),
    )
    return Eigenpairs(complete_basis(insert_zero_rows(U, nonconstant), k), pad_columns(S, k))


def decompose_via_correlation(
    covariance: Covariance,
    tolerance: rank.Tolerance,
    mean: Array | None = None,
    max_count: int | None = None,
) -> tuple[Eigenpairs, WhiteningMaps | None]:
    """The eigenpairs up to the rank or `max_count`, for columns in very different units.

    The correlation has no units, so `solve_dense` resolves it as ``V L V'``. The covariance is then
    ``F F'`` with ``F = diag(units) V sqrt(L)``, and the SVD ``F = U s Q'`` gives its eigenpairs.
    With a `mean`, they are those of the moments about zero.

    The second result is None, unless ``U / s`` would not whiten to the documented accuracy. That
    takes dependent columns whose rounding errors are as large as other columns.
    """
    row_count, p = covariance.matrix.shape
    require_memory(
        14 * row_count * p,
        f"Resolving {p} columns in very different units",
        "Bring the columns to one unit, as PCA(scale=True) does, or lower n_components.",
    )
    units = tolerance.compute_units(covariance.variances)
    correlation = covariance.rescale(units)
    V, L = solve_dense(correlation.gram)
    in_rank = L > tolerance.relative
    V, roots = correlation.compute_directions(V[:, in_rank], L[in_rank]), np.sqrt(L[in_rank])
    F = V * roots
    if mean is not None:  # It joins F as a column: its square would dominate the correlation.
        F = np.column_stack([mean / units, F])
        V, roots, Q = _decompose_graded(F, tolerance.relative**0.5)
        F = F @ Q
    F *= units[:, None]
    U, s, Q = _decompose_graded(F)
    U, s, Q = U[:, :max_count], s[:max_count], Q[:, :max_count]

    amplification = (abs(U) * units[:, None]).max(axis=0) * roots.min(initial=1)
    if (amplification <= _MAX_AMPLIFICATION * s).all():
        return Eigenpairs(U, s**2), None
    # The correlation's pseudo-inverse has each row accurate in its own unit. But only ``U / s``
    # maps the null space to 0, so it is kept for the directions in which it is accurate.
    whitening = (V / roots / units[:, None]) @ Q
    is_strong = s > MIN_RESOLVED_RATIO * s[0]
    whitening[:, is_strong] = U[:, is_strong] / s[is_strong]
    return Eigenpairs(U, s**2), WhiteningMaps(whitening, F @ Q)


def _decompose_graded(F: Array, min_value: float = 0.0) -> tuple[Array, Array, Array]:
    """The thin SVD ``F = U diag(s) Q'`` down to `min_value`, for rows of very different sizes.

    LAPACK gives each value to the rounding error of the largest. So a pass accepts only the top
    level of values, and the next pass decomposes the remainder. Each entry of U is then accurate
    enough for both ``U / s`` and ``U * s``.
    """
    (p, r), row_sizes = F.shape, abs(F).max(axis=1, initial=0)
    U, s, Q = np.empty((r, p)), np.empty(r), np.eye(r)  # Their vectors are rows here.
    remainder, start = F.T, 0
    while start < r and (scale := abs(remainder).max()):
        remainder = remainder / scale
        rotation, squares = solve_dense(remainder @ remainder.T)
        count = int((squares > max(_LEVEL_RATIO * squares[0], (min_value / scale) ** 2)).sum())
        if not count:
            break
        Q[start:], remainder = rotation.T @ Q[start:], rotation.T @ remainder
        norms, level = np.linalg.norm(remainder[:count], axis=1), slice(start, start + count)
        U[level], s[level], start = remainder[:count] / norms[:, None], norms * scale, level.stop
        remainder = project_out(remainder[count:], U[:start], row_sizes) * scale
    return U[:start].T, np.minimum.accumulate(s[:start]), Q[:start].T


def project_out(V: Array, basis: Array, units: Array) -> Array:
    """The rows `V`, less their components along the orthonormal rows `basis`.

    A product with the covariance amplifies what remains by the squared ratio of the columns'
    `units`, so the projection is repeated until that is negligible too.
    """
    decades = math.log10(units.max()) - math.log10(units[units > 0].min())
    for _ in range(1 + math.ceil(2 * decades / _DIGITS_PER_PROJECTION)):
        V = V - (V @ basis.T) @ basis
    return V


def compute_signs(U: Array) -> Array:
    """For each column of `U` (p x k), the +1 or -1 that makes its largest entry positive.

    A near-tie goes to the first entry, so that rounding cannot flip a direction.
    """
    threshold = (1 - _SIGN_TIE) * np.maximum(U.max(axis=0), -U.min(axis=0))
    first = ((U >= threshold) | (U <= -threshold)).argmax(axis=0)
    return np.copysign(1.0, U[first, np.arange(U.shape[1])])


def insert_zero_rows(U: Array, nonconstant: Array) -> Array:
    """`U`, with zero rows inserted for the columns of the data that are not `nonconstant`."""
    if len(U) == len(nonconstant):
        return U
    result = np.zeros((len(nonconstant), U.shape[1]))
    result[nonconstant] = U
    return result


def pad_columns(A: Array, k: int) -> Array:
    """`A`, a vector or a matrix, with its last axis padded to `k` with zeros."""
    missing = k - A.shape[-1]
    return np.concatenate([A, np.zeros((*A.shape[:-1], missing))], axis=-1) if missing else A


def complete_basis(U: Array, k: int) -> Array:
    """The orthonormal columns `U`, extended to `k` orthonormal columns."""
    count = U.shape[1]
    if count == k:
        return U
    extra = np.linalg.qr(pad_columns(U, k))[0][:, count:]
    return np.hstack([U, extra * compute_signs(extra)])

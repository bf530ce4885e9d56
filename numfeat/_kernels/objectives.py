"""The fused kernels: a product, a pass over the tile and a second product, all in cache.

`passes` prepares their arguments. Every matrix but X has rows padded to whole registers.
Where `affine` has rows, it first shifts and scales each tile of X into `packed`.
Constants for `multiply_matrices` are cast, since each literal would compile it again.
"""

import math
from typing import Any

from numba import boolean, intp

from numfeat._kernels.elementary import exp_parts, rsqrt
from numfeat._kernels.jit import inlined, inner
from numfeat._kernels.layout import KINDS, TILE
from numfeat._kernels.products import multiply_matrices
from numfeat._kernels.simd import (
    broadcast_scalar,
    contiguous,
    copysign,
    count_lanes,
    load,
    store,
    sum_lanes,
)
from numfeat._validation.arrays import Array

_COMMON = "data const_doubles matrix int matrix matrix matrix matrix matrix doubles"
SIGNATURES = {
    "contrast": f"{_COMMON} int float bool",
    "sparse_filtering": f"{_COMMON} const_matrix float",
}
LOGCOSH, EXP, SQUARE = map(KINDS.index, ("logcosh", "exp", "square"))
_MIN_VECTORIZED_ROW = 32  # Shorter rows do not fill a vectorised loop.


@inner
def _pack_tile(tile: Array, affine: Array, packed: Array) -> None:
    """``packed = (tile - affine[0]) * affine[1]``."""
    m, p = tile.shape
    if tile.strides[1] == tile.itemsize and p >= _MIN_VECTORIZED_ROW:
        for i in range(m):
            row = contiguous(tile[i])
            for k in range(p):
                packed[i, k] = (row[k] - affine[0, k]) * affine[1, k]
    else:
        for k in range(p):
            shift, factor = affine[0, k], affine[1, k]
            for i in range(m):
                packed[i, k] = (tile[i, k] - shift) * factor


@inlined
def _locate_next_tile(X: Array, start: int) -> int:
    """The address of the tile after this one, or 0 if it is not contiguous."""
    is_contiguous = X.strides[0] == X.shape[1] * X.itemsize
    return intp(X.ctypes.data) + (start + TILE) * X.strides[0] if is_contiguous else 0


@inlined
def _sum_logcosh(Z: Array, D: Array, m: int, j: int, zero: Any) -> tuple[Any, Any, Any]:
    """With t = exp(-4|z|): g = |z| + log((1 + t) / 2) / 2, and g' = sign(z) (1 - t) / (1 + t)."""
    value, factor, squares = zero, zero + 1.0, zero
    for i in range(m):
        z = load(Z, i, j, zero)
        s, u = exp_parts(-4.0 * abs(z))
        t_minus_1 = s * u + (s - 1.0)
        midpoint = 0.5 * t_minus_1 + 1.0
        slope = copysign(0.5 * t_minus_1 / midpoint, z)
        value, factor, squares = value + abs(z), factor * midpoint, squares + slope * slope
        store(D, i, j, slope)
    return value, factor, squares


@inlined
def _finish_logcosh(scratch: Array, j: int, m: int) -> tuple[float, float]:
    """The sums of g and g'' over `m` rows, from the results of `_sum_logcosh` for column `j`.

    For tiny z the two terms of g cancel, and ``g = -log(1 - g'^2) / 4`` is close to ``g'^2 / 4``.
    """
    squares = 1.0 * scratch[2, j]
    is_tiny = squares < (1e-7 if scratch.itemsize == 8 else 5e-4)
    value = squares / 4 if is_tiny else scratch[0, j] + 0.5 * math.log(1.0 * scratch[1, j])
    return value, 2 * (m - squares)


@inlined
def _sum_exp(Z: Array, D: Array, m: int, j: int, zero: Any) -> tuple[Any, Any, Any]:
    """g = -exp(-z^2 / 2)."""
    value, curvature = zero, zero
    for i in range(m):
        z = load(Z, i, j, zero)
        s, u = exp_parts(-0.5 * z * z)
        gaussian = s * u + s
        slope = z * gaussian
        value, curvature = value - gaussian, curvature + (gaussian - z * slope)
        store(D, i, j, slope)
    return value, zero + 1.0, curvature


@inlined
def _sum_sqrt(Z: Array, D: Array, m: int, j: int, zero: Any, e: float) -> tuple[Any, Any, Any]:
    """g = sqrt(z^2 + e). Nothing uses its second derivative."""
    value = zero
    for i in range(m):
        z = load(Z, i, j, zero)
        square = z * z + e
        inverse = rsqrt(square)
        value = value + square * inverse
        store(D, i, j, z * inverse)
    return value, zero + 1.0, zero


def contrast(
    X: Array, affine: Array, W: Array, q: int, packed: Array, Z: Array, F: Array,
    scratch: Array, G: Array, sums: Array, kind: int, e: float, rotation: bool,
) -> None:  # fmt: skip
    """With Z = X W, add X' g'(Z) to G, and the column sums of g(Z) and g''(Z) to `sums`.

    With `rotation`, G gets Z' g'(Z) instead. `sums` may have no rows.
    """
    zero = broadcast_scalar(Z, 0, 1)
    D = F if rotation else Z
    for start in range(0, X.shape[0], TILE):
        tile = X[start : start + TILE]
        m, p = tile.shape
        if len(affine):
            _pack_tile(tile, affine, packed)
            tile = packed[:m, :p]
        multiply_matrices(tile, W, Z, q, boolean(False), intp(0))
        if kind != SQUARE:
            for j in range(0, q, count_lanes(zero)):
                if kind == LOGCOSH:
                    value, factor, curvature = _sum_logcosh(Z, D, m, j, zero)
                elif kind == EXP:
                    value, factor, curvature = _sum_exp(Z, D, m, j, zero)
                else:
                    value, factor, curvature = _sum_sqrt(Z, D, m, j, zero, e)
                store(scratch, 0, j, value)
                store(scratch, 1, j, factor)
                store(scratch, 2, j, curvature)
            for j in range(q if len(sums) else 0):
                tile_value, tile_curvature = 1.0 * scratch[0, j], 1.0 * scratch[2, j]
                if kind == LOGCOSH:
                    tile_value, tile_curvature = _finish_logcosh(scratch, j, m)
                sums[0, j] += tile_value
                sums[1, j] += tile_curvature
        left = Z[:m, :q] if rotation else tile
        multiply_matrices(left.T, D, G, q, start > 0, _locate_next_tile(X, start))


def sparse_filtering(
    X: Array, affine: Array, W: Array, q: int, packed: Array, Z: Array, F: Array,
    scratch: Array, G: Array, sums: Array, inverse_norms: Array, e: float,
) -> None:  # fmt: skip
    """With D = dh/dF~, add X' (D Z / F) to G, the column sums of D F~ to ``sums[1]``, and h to
    ``sums[0, 0]``."""
    zero = broadcast_scalar(Z, 0, 1)
    for start in range(0, X.shape[0], TILE):
        tile = X[start : start + TILE]
        m, p = tile.shape
        if len(affine):
            _pack_tile(tile, affine, packed)
            tile = packed[:m, :p]
        multiply_matrices(tile, W, Z, q, boolean(False), intp(0))
        for i in range(m):
            l1, l2 = zero, zero
            for j in range(0, q, count_lanes(zero)):
                z = load(Z, i, j, zero)
                square = z * z + e
                inverse = rsqrt(square)
                f = square * inverse * load(inverse_norms, 0, j, zero)
                l1, l2 = l1 + f, l2 + f * f
                store(F, i, j, f)
                store(Z, i, j, z * inverse)
            scratch[0, i], scratch[1, i] = sum_lanes(l1), sum_lanes(l2)
        h = 0.0
        for i in range(m):  # D = a - b F~, with one a and one b for each row.
            a = 1.0 / math.sqrt(scratch[1, i] + e)
            h += a * scratch[0, i]
            scratch[0, i], scratch[1, i] = a, a * a * a * scratch[0, i]
        sums[0, 0] += h
        for j in range(0, q, count_lanes(zero)):
            s = zero
            for i in range(m):
                f = load(F, i, j, zero)
                d = scratch[0, i] - scratch[1, i] * f
                s = s + d * f
                store(Z, i, j, d * load(Z, i, j, zero))
            store(scratch, 2, j, s)
        for j in range(q):
            sums[1, j] += scratch[2, j]
        multiply_matrices(tile.T, Z, G, q, start > 0, _locate_next_tile(X, start))

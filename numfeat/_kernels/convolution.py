"""The fused convolution: a tile of patches is gathered, multiplied and pooled, all in cache."""

from typing import Any

from numba import boolean, intp, uint64

from numfeat._kernels.jit import inlined
from numfeat._kernels.layout import TILE
from numfeat._kernels.products import multiply_matrices
from numfeat._kernels.simd import broadcast_scalar, count_lanes, load, maximum, store
from numfeat._validation.arrays import Array

SIGNATURES = {
    "convolve_and_pool": "matrix int int int indices indices matrix indices indices matrix "
    "matrix matrix int bool bool matrix matrix matrix matrix matrix"
}


@inlined
def _add_to_row(sums: Array, i: int, j: int, value: Any) -> None:
    store(sums, i, j, load(sums, i, j, value) + value)


@inlined
def _add_rectified(
    Z: Array, q: int, split: bool, square: bool, weights: Array, sums: Array, cell: int
) -> None:
    """Add the rectified rows of `Z`, times their two `weights`, to a `cell` and to the next one.

    With `split` a cell is two rows of `sums`, the positive and the negative parts.
    """
    zero, row, step = broadcast_scalar(Z, 0, 1), 2 * cell if split else cell, 2 if split else 1
    for j in range(0, q, count_lanes(zero)):
        first = second = first_negative = second_negative = zero
        for i in range(uint64(len(Z))):
            z = load(Z, i, j, zero)
            value = maximum(z, zero) if split else z * z if square else abs(z)
            first, second = first + weights[i, 0] * value, second + weights[i, 1] * value
            if split:
                first_negative = first_negative + weights[i, 0] * (value - z)
                second_negative = second_negative + weights[i, 1] * (value - z)
        _add_to_row(sums, row, j, first)
        if split:
            _add_to_row(sums, row + 1, j, first_negative)
        if row + step < len(sums):
            _add_to_row(sums, row + step, j, second)
            if split:
                _add_to_row(sums, row + 3, j, second_negative)


@inlined
def _flush_row(sums: Array, q: int, weights: Array, pooled: Array, start: int) -> None:
    """Add `sums`, times each of two `weights`, to consecutive blocks of `pooled`, and zero it."""
    zero, first_weight, second_weight = broadcast_scalar(sums, 0, 1), weights[0], weights[1]
    for i in range(len(sums)):
        for j in range(0, q, count_lanes(zero)):
            value = load(sums, i, j, zero)
            store(sums, i, j, zero)
            _add_to_row(pooled, start + i, j, first_weight * value)
            if second_weight > 0:
                _add_to_row(pooled, start + i + len(sums), j, second_weight * value)


def convolve_and_pool(
    pixels: Array, height: int, run_length: int, row_length: int,
    tops: Array, row_cells: Array, row_weights: Array,
    lefts: Array, column_cells: Array, column_weights: Array,
    projection: Array, W: Array, q: int, split: bool, square: bool,
    patches: Array, Y: Array, Z: Array, row_sums: Array, pooled: Array,
) -> None:  # fmt: skip
    """Add the rectified responses ``patch @ projection @ W`` to the cells in `pooled`.

    Each row of `pixels` is a flattened image, followed by a register of padding. The patch at
    position (y, x) starts at ``tops[y] + lefts[x]``, and is `height` runs of `run_length` values,
    `row_length` apart. An empty `projection` is the identity. Pooling is separable: column x adds
    to the cell ``column_cells[x]`` and the next one with the two ``column_weights[x]``, and rows
    do likewise. `patches`, `Y`, `Z` and `row_sums` are scratch, the last one zeroed.
    """
    zero, position_count = broadcast_scalar(Z, 0, 1), len(tops) * len(lefts)
    for image in range(len(pixels)):
        for start in range(0, position_count, TILE):
            m = min(TILE, position_count - start)
            i, (y, x) = 0, divmod(start, len(lefts))
            while i < m:
                count = min(m - i, len(lefts) - x)
                # A run is copied in whole registers. The next run overwrites the excess.
                for run in range(height):
                    for k in range(0, run_length, count_lanes(zero)):
                        source, target = tops[y] + run * row_length + k, run * run_length + k
                        for t in range(count):
                            value = load(pixels, image, source + lefts[uint64(x + t)], zero)
                            store(patches, i + t, target, value)
                i, y, x = i + count, y + 1, 0
            factor = patches[:m, : height * run_length]
            if len(projection):
                multiply_matrices(factor, projection, Y, len(W), boolean(False), intp(0))
                factor = Y[:m, : len(W)]
            multiply_matrices(factor, W, Z, q, boolean(False), intp(0))
            i, (y, x) = 0, divmod(start, len(lefts))
            while i < m:
                cell, count = column_cells[x], 1
                while count < min(m - i, len(lefts) - x) and column_cells[x + count] == cell:
                    count += 1
                weights = column_weights[x : x + count]
                _add_rectified(Z[i : i + count], q, split, square, weights, row_sums, cell)
                i, x = i + count, x + count
                if x == len(lefts):
                    first_row = image * (len(pooled) // len(pixels)) + row_cells[y] * len(row_sums)
                    _flush_row(row_sums, q, row_weights[y], pooled, first_row)
                    y, x = y + 1, 0

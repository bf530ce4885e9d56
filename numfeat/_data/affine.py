"""The linear map that every `transform` applies to blocks of rows."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from numfeat._data.moments import remove_row_means
from numfeat._data.rows import Rows
from numfeat._validation.arrays import Array, get_float_type

_MIN_FLOAT32_ROWS = 64  # Fewer rows are cheaper to convert to float64 than the matrix to float32.
_SMALL_PRODUCT = 10**6  # OpenBLAS has a faster routine for up to this many multiplications.
_MIN_GROUP_ROWS, _MAX_GROUP_ROWS = 32, 256  # Rows in each such product.


def _multiply_block(block: Array, matrix: Array, out: Array | None) -> Array:
    """``block @ matrix``. A tall block is faster as a stack of small products."""
    group = min(_SMALL_PRODUCT // matrix.size // 8 * 8, _MAX_GROUP_ROWS)
    if group < _MIN_GROUP_ROWS or len(block) < 2 * _MAX_GROUP_ROWS:
        return np.matmul(block, matrix, out=out)
    (m, p), q = block.shape, matrix.shape[1]
    out = np.empty((m, q), matrix.dtype) if out is None else out
    grouped, matrix = m - m % group, np.ascontiguousarray(matrix)
    np.matmul(
        block[:grouped].reshape(-1, group, p), matrix, out=out[:grouped].reshape(-1, group, q)
    )
    np.matmul(block[grouped:], matrix, out=out[grouped:])
    return out


@dataclass
class Affine:
    """``finish((x - shift) @ (matrix @ second + diag(diagonal)) + bias)`` for each row x.

    The shift comes first, so that a large offset costs no accuracy. `second` and `diagonal`
    give a low-rank map without its p x p matrix. `center_rows` first removes each row's own mean.
    """

    matrix: Array
    shift: Array | None = None
    bias: Array | None = None
    second: Array | None = None
    diagonal: Array | None = None
    center_rows: bool = False
    finish: Callable[[Array], Array] | None = None

    def apply(self, rows: Rows, width: int | None = None, *, force_float64: bool = False) -> Any:
        """The mapped rows: float32 for float32, else float64; lazy for a Dask array.

        `width` is that of `finish`, if it changes it. `force_float64` disables float32 products.
        """
        dtype = get_float_type(rows.dtype)
        in_float32 = dtype is np.float32 and not (force_float64 or rows.n < _MIN_FLOAT32_ROWS)
        width = width or (self.matrix if self.second is None else self.second).shape[1]
        return rows.apply_affine(self, width, dtype, in_float32)

    def build_task(self, in_float32: bool) -> Callable[[Array, Array], None]:
        """This map as a task for `Rows.map`. It works `in_float32` only where that is safe."""
        single = self._convert_to_float32() if in_float32 else self
        return self._fill if single is self else partial(self._fill_with_fallback, single)

    def _fill_with_fallback(self, single: "Affine", block: Array, out: Array) -> None:
        """Fill `out` in float32, or in float64 where an intermediate result overflows."""
        with suppress(FloatingPointError), np.errstate(over="raise"):
            single._fill(block, out)
            if self.finish is None or np.isfinite(out[:, 0]).all():  # Not every sum raises.
                return
        self._fill(block, out)

    def _convert_to_float32(self) -> "Affine":
        """This map in float32, or itself unless its values are well inside float32's range."""
        if self.second is not None or self.center_rows:
            return self
        sizes = abs(self.matrix).max(axis=1)
        if not 1e-15 < sizes[sizes > 0].min(initial=1) <= sizes.max() < 1e15:
            return self
        shift, bias = self.shift, self.bias
        if shift is not None:
            if abs(shift).max() > 1e15:
                return self
            rounded = shift.astype(np.float32)
            shift, bias = rounded, (rounded - shift) @ self.matrix + (0 if bias is None else bias)
        if bias is not None:
            if abs(bias).max() > 1e30:
                return self
            bias = bias.astype(np.float32)
        return replace(self, matrix=self.matrix.astype(np.float32), shift=shift, bias=bias)

    def _fill(self, block: Array, out: Array) -> None:
        dtype = self.matrix.dtype
        T = remove_row_means(block) if self.center_rows else block
        T = (
            T.astype(dtype, copy=False)
            if self.shift is None
            else np.subtract(T, self.shift, dtype=dtype)
        )
        left, right = (T, self.matrix) if self.second is None else (T @ self.matrix, self.second)
        is_in_place = out.dtype == dtype and out.shape[1] == right.shape[1]
        result = _multiply_block(left, right, out if is_in_place else None)
        if self.diagonal is not None:
            result += np.multiply(T, self.diagonal, out=None if T is block else T)
        if self.bias is not None:
            result += self.bias
        if self.finish is not None:
            result = self.finish(result)
        if result is not out:
            out[...] = result

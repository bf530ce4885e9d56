"""What the kernels and their callers agree on: tiles, kinds of contrast, and padded arrays."""

from typing import Any

import numpy as np

from numfeat._validation.arrays import Array

TILE = 96  # Rows. At most 126, or the running product of the logcosh could underflow in float32.
EPSILON = 1e-8  # Under every square root of both objectives, as in MATLAB.
CONTRASTS = ("logcosh", "exp", "sqrt")
KINDS = (*CONTRASTS, "square")  # What the `contrast` kernel can compute, by index.
SPARSE_FILTERING = len(KINDS)  # The `kind` that selects that objective in `run_adam`.
_CACHE_LINE = 64  # Bytes in a cache line, and in the widest register.
PADDING = _CACHE_LINE // 4  # Values in the widest register.


def allocate_padded(rows: int, columns: int, dtype: Any, fill: Any = np.empty) -> Array:
    """An aligned matrix whose rows are an odd number of cache lines, so they share no cache set."""
    item_size = np.dtype(dtype).itemsize
    width = (-(-columns * item_size // _CACHE_LINE) | 1) * _CACHE_LINE // item_size
    buffer = fill(rows * width + _CACHE_LINE // item_size, dtype)
    offset = -buffer.ctypes.data % _CACHE_LINE // item_size
    return buffer[offset : offset + rows * width].reshape(rows, width)


def copy_padded(matrix: Array, dtype: Any) -> Array:
    """A copy of `matrix` in one from `allocate_padded`, with zeros to its right."""
    result = allocate_padded(len(matrix), matrix.shape[1], dtype, np.zeros)
    result[:, : matrix.shape[1]] = matrix
    return result

"""Faster ways to form the scatter: by panels for many columns, and exactly for 8-bit data."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from numfeat._data.threads import sum_in_order
from numfeat._validation.arrays import Array

# A product of two 8-bit values in [-128, 127] is at most 2^14, and float32 holds every integer up
# to 2^24. So a float32 sum over this many rows is exact.
MAX_EXACT_ROWS = 1024
_PANEL_WIDTH = 256
_CACHE_FLOATS = 2**17


def sum_cross_products(
    n: int, p: int, read_rows: Callable[[slice], Array], dtype: Any, block_rows: int
) -> Array:
    """``T' T`` in float64, for the n x p matrix T whose rows `read_rows` returns.

    `read_rows` may omit rows that are zero. Each `block_rows` rows are multiplied in `dtype`. The
    threads divide the result, one panel of its lower triangle each, so there is only one p x p
    matrix, and it does not depend on their number.
    """
    total, buffer = np.zeros((p, p)), allocate_strided(min(n, block_rows), p, dtype)
    panels, step = range(0, p, _PANEL_WIDTH)[::-1], max(_CACHE_FLOATS // p, 1)

    def fill_buffer(T: Array, offset: int, start: int) -> None:
        stop = min(start + step, len(T))
        rows = read_rows(slice(offset + start, offset + stop))
        T[start : start + len(rows)], T[start + len(rows) : stop] = rows, 0

    def add_panel(T: Array, start: int) -> None:
        panel = slice(start, start + _PANEL_WIDTH)
        total[panel, :start] += T[:, panel].T @ T[:, :start]
        total[panel, panel] += T[:, panel].T @ T[:, panel]

    def mirror_panel(start: int) -> None:
        for column in range(0, start, _PANEL_WIDTH):  # A square tile is transposed in the cache.
            tile = slice(start, start + _PANEL_WIDTH), slice(column, column + _PANEL_WIDTH)
            total[tile[::-1]] = total[tile].T

    for offset in range(0, n, block_rows):
        T = buffer[: n - offset]
        _run_in_threads(partial(fill_buffer, T, offset), range(0, len(T), step))
        _run_in_threads(partial(add_panel, T), panels)
    _run_in_threads(mirror_panel, panels)
    return total


def allocate_strided(n: int, p: int, dtype: Any) -> Array:
    """An n x p matrix of zeros whose row stride is no power of two, which thrashes the cache."""
    return np.zeros((n, (p + 15) // 32 * 32 + 16), dtype)[:, :p]


def _run_in_threads(task: Callable[[int], None], arguments: range) -> None:
    sum_in_order(lambda index: task(arguments[index]), len(arguments), lambda *_: None)


def get_byte_midpoint(dtype: Any) -> int:
    """The shift that moves the values of an 8-bit `dtype` into [-128, 127]."""
    return 128 if dtype == np.uint8 else 0


def shift_bytes(X: Array) -> Array:
    """The 8-bit array `X` minus its dtype's midpoint, in float32."""
    return np.subtract(X, get_byte_midpoint(X.dtype), dtype=np.float32)


def center_integer_products(products: Array, sums: Array, counts: Array) -> tuple[Array, Array]:
    """Turn ``T' T`` of integer rows into their scatter, in place, given the class `sums` (K x p).

    Returns each class mean as an integer and a remainder. The shift to that integer is exact, so
    the only rounding is in the last correction, which cancels at most one bit.
    """
    origin = np.rint(sums / counts[:, None])
    residuals = sums - counts[:, None] * origin
    products -= np.vstack([origin, residuals]).T @ np.vstack([sums, origin])
    scaled = residuals / np.sqrt(counts)[:, None]
    products -= scaled.T @ scaled
    return origin, residuals / counts[:, None]

"""One pass of a fused kernel over all the rows. Numba is imported by the first of them."""

import threading
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from numfeat._data.rows import Rows
from numfeat._kernels.launch import load_kernel
from numfeat._kernels.layout import KINDS, TILE, allocate_padded, copy_padded
from numfeat._validation.arrays import Array

_scratch = threading.local()


def get_tiles(p: int, q: int, dtype: Any) -> tuple[Array, ...]:
    """This thread's tiles, kept from block to block until their shape changes."""
    if getattr(_scratch, "shape", None) != (p, q, dtype):
        shapes = (TILE, p), (TILE, q), (TILE, q), (3, max(TILE, q))
        _scratch.tiles = tuple(allocate_padded(*shape, dtype) for shape in shapes)
        _scratch.shape = p, q, dtype
    return _scratch.tiles


def _sum_block(
    name: str, affine: Array | None, W: Array, q: int, height: int, arguments: tuple[Any, ...],
    block: Array,
) -> Array:  # fmt: skip
    """A block's padded G (`height` x q), with the kernel's two rows of sums below, in float64."""
    p = len(W)
    dtype: Any = W.dtype.type
    if block.dtype != dtype or not block.flags.aligned:
        block = block.astype(dtype)
    if not W.flags.writeable:  # As it may arrive at a Dask worker.
        W = copy_padded(W[:, :q], dtype)
    affine = np.empty((0, p)) if affine is None else affine
    G = allocate_padded(height + 2, q, dtype)
    result = G if dtype is np.float64 else np.empty(G.shape)
    result[height:] = 0
    kernel = load_kernel(f"objectives.{name}", dtype)
    kernel(block, affine, W, q, *get_tiles(p, q, dtype), G, result[height:], *arguments)
    if result is not G:
        result[:height, :q] = G[:height, :q]
    return result


@dataclass(frozen=True)
class Passes:
    """Sums over the rows of ``(X - affine[0]) * affine[1]``, with tiles of `dtype`."""

    rows: Rows
    dtype: Any
    affine: Array | None = None
    row_weight: float = 1.0  # n / m, where m sampled rows stand for n.

    def sum_contrast(
        self, W: Array, kind: str, e: float = 0.0, *, rotation: bool = False
    ) -> tuple[Array, Array, Array]:
        """With Z = X W: ``X' g'(Z)``, and the column sums of ``g(Z)`` and of ``g''(Z)``.

        With `rotation` the first is ``Z' g'(Z)``. The kind "square" gives only ``X' X W``.
        """
        p, q = W.shape
        return self._sum_rows("contrast", W, q if rotation else p, KINDS.index(kind), e, rotation)

    def sum_sparse_filtering(self, W: Array, norms: Array, e: float) -> tuple[Array, float, Array]:
        """With D = dh/dF~: ``X' (D Z / F)``, h, and the column sums of ``D F~``."""
        inverse_norms = copy_padded(1 / norms[None], self.dtype)
        G, h, s = self._sum_rows("sparse_filtering", W, len(W), inverse_norms, e)
        return G, float(h[0]), s

    def _sum_rows(
        self, name: str, W: Array, height: int, *arguments: Any
    ) -> tuple[Array, Array, Array]:
        q = W.shape[1]
        if self.rows.in_memory:  # Compile before the threads start, so that only one does.
            load_kernel(f"objectives.{name}", self.dtype)
        W = copy_padded(W, self.dtype)
        task = partial(_sum_block, name, self.affine, W, q, height, arguments)
        result = self.rows.sum(task, q, _add_padded)[:, :q]
        if self.row_weight != 1:
            result = result * self.row_weight
        return result[:-2], result[-2], result[-1]


def _add_padded(total: Array, part: Array) -> Array:
    with np.errstate(all="ignore"):  # The padding is never read, and may hold anything.
        return np.add(total, part, out=total)

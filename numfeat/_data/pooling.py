"""Convolution, rectification and pooling of a stack of images, in blocks on the thread pool."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from numfeat._data.threads import sum_in_order
from numfeat._kernels.launch import load_kernel
from numfeat._kernels.layout import PADDING, TILE, allocate_padded, copy_padded
from numfeat._validation.arrays import Array
from numfeat._validation.images import Pair, require_finite_images

_BLOCK_FLOPS = 2e8  # Enough work to amortise a block's Python overhead.
_BLOCK_FLOATS = 2**17  # The limit on a block's pixels, and on its pooled responses.


class Layer(NamedTuple):
    """Filters for patches of `size`, as ``(patch - mean) @ projection @ weights``."""

    size: Pair
    stride: int
    weights: Array  # k x q, or p x q without a projection.
    projection: Array | None = None  # p x k
    mean: Array | None = None  # One value for each channel.
    rectifier: str = "abs"  # Or "split"; or "square", which is summed and not averaged.
    window: str = "box"  # Or "triangular".


def count_positions(shape: tuple[int, ...], size: Pair, stride: int) -> Pair:
    """The number of patch positions down and across an image of this `shape`."""
    return (shape[0] - size[0]) // stride + 1, (shape[1] - size[1]) // stride + 1


@lru_cache(16)
def _compute_window(position_count: int, cell_count: int, window: str) -> tuple[Array, Array]:
    """Along one axis: each position's first cell, and its two weights, in that cell and the next.

    A "box" assigns a position to one cell. A "triangular" window interpolates linearly between the
    two nearest cell centres. Each cell's weights sum to 1.
    """
    positions: Array = np.arange(position_count)
    cells: Array
    if window == "box":
        cells = (positions * cell_count // position_count)[:, None] + [0, 1]
        weights = np.tile([1.0, 0.0], (position_count, 1))
    else:
        coordinates = (positions[:, None] + 0.5) * cell_count / position_count - 0.5
        cells = np.maximum(coordinates, 0).astype(np.intp) + np.arange(2)
        weights = np.maximum(1 - abs(coordinates - cells), 0) * (cells < cell_count)
    cells = np.minimum(cells, cell_count - 1)
    return cells[:, 0].copy(), weights / np.bincount(cells.ravel(), weights.ravel())[cells]


def build_pooling_matrix(shape: Pair, grid: Pair, window: str) -> Array:
    """The matrix (cells x positions) that averages a flattened map of this `shape` in a `grid`."""
    factors = []
    for position_count, cell_count in zip(shape, grid, strict=True):
        cells, weights = _compute_window(position_count, cell_count, window)
        factor = np.zeros((cell_count + 1, position_count))
        factor[cells[:, None] + [0, 1], np.arange(position_count)[:, None]] = weights
        factors.append(factor[:-1])
    return np.kron(*factors)


class Convolution:
    """A `layer` prepared for images of one `shape` (H x W x C) and `dtype`, and one `grid`."""

    def __init__(self, layer: Layer, shape: tuple[int, ...], grid: Pair, dtype: Any) -> None:
        self.layer, self.shape, self.grid = layer, shape, grid
        self.dtype = np.float32 if np.can_cast(dtype, np.float32) else np.float64
        self.kernel = load_kernel("convolution.convolve_and_pool", self.dtype)
        (_, W, C), q = shape, layer.weights.shape[1]
        self.sign_count = 2 if layer.rectifier == "split" else 1
        self.output_shape = (*grid, self.sign_count * q)
        counts = count_positions(shape, layer.size, layer.stride)
        self.arguments: list[Any] = [layer.size[0], layer.size[1] * C, W * C]
        for count, cell_count, step in zip(counts, grid, (W * C, C), strict=True):
            cells, weights = _compute_window(count, cell_count, layer.window)
            weights = weights > 0 if layer.rectifier == "square" else weights
            offsets = np.arange(count) * min(layer.stride, max(shape)) * step
            self.arguments += [offsets, cells, weights.astype(self.dtype)]
        projection = np.empty((0, 1)) if layer.projection is None else layer.projection
        self.arguments += [copy_padded(A, self.dtype) for A in (projection, layer.weights)]
        self.arguments += [q, layer.rectifier == "split", layer.rectifier == "square"]
        flops = 2 * math.prod(counts) * (projection.size + layer.weights.size)
        floats = max(math.prod(shape), math.prod(self.output_shape))
        self.block_length = int(max(min(_BLOCK_FLOPS // flops, _BLOCK_FLOATS // floats), 1))
        self.row_mean = None if layer.mean is None else np.tile(layer.mean, W).astype(self.dtype)
        self.is_offset_invariant = layer.mean is None and (
            abs(layer.weights.sum(axis=0)).max() <= 1e-13 * abs(layer.weights).max()
        )

    def apply(self, images: Array) -> Array:
        """The pooled responses, m x rows x columns x q. "split" gives q positive, q negative."""
        m, (H, W, C), (k, q) = len(images), self.shape, self.layer.weights.shape
        pixels = allocate_padded(m, H * W * C + PADDING, self.dtype, np.zeros)
        rows = pixels[:, : H * W * C].reshape(m, H, W * C)
        rows[...] = images.reshape(m, H, W * C)
        if self.row_mean is not None:
            rows -= self.row_mean
        elif self.is_offset_invariant:
            # A large offset would cost digits. The value of the image's range that is nearest to 0
            # enlarges no pixel, so an outlier cannot degrade the cells that do not contain it.
            rows -= np.clip(0, rows.min((1, 2), keepdims=True), rows.max((1, 2), keepdims=True))
        row_length = self.grid[1] * self.sign_count
        widths = math.prod(self.layer.size) * C + PADDING, k, q
        tiles = [allocate_padded(TILE, width, self.dtype) for width in widths]
        row_sums = allocate_padded(row_length, q, self.dtype, np.zeros)
        pooled = allocate_padded(m * self.grid[0] * row_length, q, self.dtype, np.zeros)
        self.kernel(pixels, *self.arguments, *tiles, row_sums, pooled)
        return pooled[:, :q].reshape(m, *self.output_shape)


def map_blocks(
    function: Callable[[Array], Array],
    stack: Array,
    block_length: int,
    result: Array,
    indices: Array | None = None,
) -> Array:
    """Fill `result` with `function` of blocks of the images at `indices`, by default all."""

    def compute_block(index: int) -> bool:
        block = slice(index * block_length, (index + 1) * block_length)
        with np.errstate(all="ignore"):  # The cause is reported below.
            result[block] = function(stack[block if indices is None else indices[block]])
        return bool(np.isfinite(result[block].max()))

    if not sum_in_order(compute_block, -(-len(result) // block_length), bool.__and__):
        require_finite_images(stack)
        raise ValueError(
            f"The responses overflow {result.dtype}: the pixels range from {stack.min():.3g} to "
            f"{stack.max():.3g}. Rescale the images."
        )
    return result

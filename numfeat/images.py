"""Patches from images, convolution and pooling, mosaics of filters, and generated scenes."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from numfeat._data.patches import draw_patches, draw_patches_with_contrast
from numfeat._data.pooling import Convolution, Layer, count_positions, map_blocks
from numfeat._validation.arrays import Array
from numfeat._validation.data import check_matrix
from numfeat._validation.images import (
    check_filter_bank,
    check_image_stack,
    check_image_stacks,
    check_pair,
    require_channel_count,
    require_image_size,
)
from numfeat._validation.parameters import (
    check_boolean,
    check_choice,
    check_finite,
    check_integer,
    check_nonnegative,
    check_random_state,
    is_integer,
    raise_invalid_parameter,
)


def sample_patches(
    images: ArrayLike | Sequence[ArrayLike],
    size: int | tuple[int, int],
    count: int,
    *,
    order: Literal["C", "F"] = "C",
    skip_flat: bool = False,
    random_state: Any = None,
) -> Array:
    """`count` random patches, one a row: count x (height * width * channels).

    `images` is one image (H x W, or H x W x up to 4 channels), a stack, or a list of images that
    may differ in size. `size` is a side, or (height, width). Every position is equally likely.
    `skip_flat` rejects patches below the median contrast, and any of one colour. `order` "F"
    flattens a patch as MATLAB does. Pixels keep their values, as float32 if the images are float32
    and as float64 otherwise.

    Examples
    --------
    >>> sample_patches(np.zeros((20, 30, 3), np.uint8), 8, 100).shape
    (100, 192)
    """
    size, count = check_pair("size", size), check_integer("count", count, 1)
    check_choice("order", order, ("C", "F"))
    random, stacks = check_random_state(random_state), check_image_stacks(images, size)
    for index, stack in enumerate(stacks):
        require_image_size(f"Image {index}", stack, size)
    if check_boolean("skip_flat", skip_flat):
        patches = draw_patches_with_contrast(stacks, size, count, random, quantile=0.5)
    else:
        patches = draw_patches(stacks, size, count, random)
    return (patches if order == "C" else patches.transpose(0, 3, 2, 1)).reshape(count, -1)


def convolve_and_pool(
    images: ArrayLike,
    filters: ArrayLike,
    *,
    stride: int = 1,
    pool: int | tuple[int, int] = 1,
    pooling: Literal["mean_abs", "sqrt_squares"] = "mean_abs",
    epsilon: float = 0.0,
) -> Array:
    """Each filter's responses over each image, pooled in a grid: n x q x rows x columns.

    Parameters
    ----------
    images : (n, H, W) or (n, H, W, C)
        The work and the result are float32 where that holds every pixel, as for 8- and 16-bit
        images, and float64 otherwise.
    filters : (q, h, w) or (q, h, w, C)
        A response is the sum of a filter times a patch. The filter is not flipped, and only
        patches that lie wholly inside the image count.
    stride : int
        The step between patches.
    pool : int or (rows, columns)
        The grid's number of cells along a side. The cells are as nearly equal as they can be.
    pooling : "mean_abs" or "sqrt_squares"
        A cell's mean absolute response; or the UFLDL course's ``sqrt(sum of squares + epsilon)``.

    Examples
    --------
    >>> convolve_and_pool(np.eye(3)[None], [[[1, -1]]], pool=(3, 1)).ravel()
    array([0.5, 1. , 0.5])
    """
    bank = check_filter_bank(filters)
    q, size = len(bank), (bank.shape[1], bank.shape[2])
    stack = check_image_stack(images, "images", size)
    require_channel_count(stack, bank.shape[3])
    require_image_size("Each image", stack, size)
    stride, epsilon = check_integer("stride", stride, 1), check_nonnegative("epsilon", epsilon)
    check_choice("pooling", pooling, ("mean_abs", "sqrt_squares"))
    positions = count_positions(stack.shape[1:], size, stride)
    grid = check_pair("pool", pool, positions, ", the number of patch positions")

    rectifier = "abs" if pooling == "mean_abs" else "square"
    layer = Layer(size, stride, bank.reshape(q, -1).T, rectifier=rectifier)
    convolution = Convolution(layer, stack.shape[1:], grid, stack.dtype)

    def pool_block(block: Array) -> Array:
        pooled = np.moveaxis(convolution.apply(block), 3, 1)
        return pooled if pooling == "mean_abs" else np.sqrt(pooled + epsilon)

    result = np.empty((len(stack), q, *grid), convolution.dtype)
    return map_blocks(pool_block, stack, convolution.block_length, result)


def mosaic(
    filters: ArrayLike,
    shape: Sequence[int] | None = None,
    *,
    order: Literal["C", "F"] = "C",
    columns: int | None = None,
    shared_scale: bool = False,
    border: float = 0.0,
) -> Array:
    """The rows of `filters` (q x p) as tiles of one image, with values from 0 to 1.

    `shape` is a tile's: (height, width) or (height, width, 3), and by default square, grey or
    colour. `order` is that of `sample_patches`. There are `columns` tiles across, by default about
    as many as down. Each is scaled by its largest magnitude, or with `shared_scale` by the largest
    of all, so that zero is mid-grey. A `border` of one pixel surrounds it: 0 is black, 1 white.

    Examples
    --------
    >>> mosaic(np.eye(9)).shape
    (13, 13)
    """
    check_choice("order", order, ("C", "F"))
    rows = check_finite("filters", check_matrix(filters, "filters"))
    q, p = rows.shape
    if shape is None:
        grey_side, color_side = math.isqrt(p), math.isqrt(p // 3)
        shape = (grey_side, grey_side) if grey_side**2 == p else (color_side, color_side, 3)
        if math.prod(shape) != p:
            raise ValueError(
                f"A filter of {p} values is not square: give its shape. Is each filter a row?"
            )
    is_shape = np.ndim(shape) == 1 and all(is_integer(side) and side > 0 for side in shape)
    if not (is_shape and len(shape) in (2, 3) and math.prod(shape) == p):
        raise_invalid_parameter(
            "shape", shape, f"(height, width) or (height, width, 3), of {p} values"
        )
    scales = abs(rows).max(
        axis=None if check_boolean("shared_scale", shared_scale) else 1, keepdims=True
    )
    rows = 0.5 + 0.5 * rows / np.where(scales > 0, scales, 1)
    columns = math.isqrt(q - 1) + 1 if columns is None else check_integer("columns", columns, 1)
    height, width = shape[0] + 1, shape[1] + 1
    extent = -(-q // columns) * height + 1, columns * width + 1, *shape[2:]
    image = np.full(extent, check_nonnegative("border", border))
    for index, row in enumerate(rows):
        top, left = index // columns * height, index % columns * width
        image[top + 1 : top + height, left + 1 : left + width] = row.reshape(shape, order=order)
    return image


def dead_leaves(size: int = 512, *, random_state: Any = None) -> Array:
    """A size x size scene of overlapping grey discs, with values from 0 to 1.

    The radii have density proportional to ``r^-3``, which gives the edges and the scale
    invariance of natural images (Lee, Mumford and Huang 2001).
    """
    size = check_integer("size", size, 1)
    random = check_random_state(random_state)
    min_radius, max_radius, coverage = 4.0, max(size / 4, 8.0), 6
    mean_area = 2 * math.pi * min_radius**2 * math.log(max_radius / min_radius)
    count = math.ceil(coverage * size**2 / mean_area)
    radii = random.uniform(max_radius**-2, min_radius**-2, count) ** -0.5
    image, pixels = np.full((size, size), 0.5), np.arange(size)
    for radius, (y, x, grey) in zip(
        radii, random.random((count, 3)) * [size, size, 1], strict=True
    ):
        rows, columns = (slice(max(int(c - radius), 0), int(c + radius) + 2) for c in (y, x))
        distance = np.hypot(pixels[rows, None] - y, pixels[columns] - x)
        opacity = np.clip(radius + 0.5 - distance, 0, 1)  # Anti-aliased over one pixel.
        image[rows, columns] += opacity * (grey - image[rows, columns])
    return image

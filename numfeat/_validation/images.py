"""Conversion of images to stacks of n x H x W x C, and checks of their size and range."""

import math
import os
from typing import Any

import numpy as np

from numfeat._validation.arrays import Array, as_float, is_masked, is_sparse
from numfeat._validation.data import convert_palette_image
from numfeat._validation.parameters import check_finite, check_integer

type Pair = tuple[int, int]

_MAX_COLOR_CHANNELS = 4  # An axis of up to this length is taken for colours, not for pixels.
_RANGE_RATIO = 32  # Pixels that differ from the training pixels by this factor are in another unit.
_MIN_BATCH = 8  # One image may be dim, but not this many.


def _convert_to_real(images: Any, name: str) -> Array:
    if isinstance(images, str | os.PathLike):
        raise TypeError(f"{name} is a path. Read it first, as with matplotlib's imread.")
    if is_sparse(images):
        raise TypeError(f"{name} is sparse. Pass {name}.toarray().reshape(-1, H, W).")
    array = np.asarray(convert_palette_image(images))
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has dtype {array.dtype}.")
    return as_float(images) if array.dtype.kind not in "biuf" or is_masked(images) else array


def is_image_list(images: Any) -> bool:
    """Whether `images` is a list, a tuple, or a pandas Series or 1-D array of objects."""
    holds_objects = str(getattr(images, "dtype", None)) == "object" and images.ndim == 1
    return holds_objects or isinstance(images, list | tuple)


def check_image_stack(images: Any, name: str = "X", size: Any = None) -> Array:
    """`images`, n x H x W or n x H x W x C, as n x H x W x C. An array is not copied.

    A patch `size` of (1, width) confirms that n x 1 x T x C holds signals, whatever T and C.
    """
    if is_image_list(images):
        images = [_convert_to_real(image, f"Image {index}") for index, image in enumerate(images)]
        if len(shapes := sorted({image.shape for image in images})) > 1:
            raise ValueError(
                f"The images differ in size, from {shapes[0]} to {shapes[-1]}. Resize them, or "
                "pass one at a time."
            )
    array = _convert_to_real(images, name)
    if array.ndim not in (3, 4) or not array.size:
        raise ValueError(
            f"{name} has shape {array.shape}, not n x H x W or n x H x W x C. Reshape flattened "
            f"images with {name}.reshape(-1, H, W); pass one image as {name}[None], and signals "
            f"as {name}[:, None]."
        )
    if array.ndim == 3 and array.shape[2] <= _MAX_COLOR_CHANNELS < min(array.shape[:2]):
        raise ValueError(
            f"{name} has shape {array.shape}, which looks like one colour image. Pass "
            f"{name}[None]; or {name}[..., None] for narrow grey images, or {name}[:, None] for "
            "signals."
        )
    if array.ndim == 4 and _is_channels_first(array.shape[1:], size):
        raise ValueError(
            f"{name} has shape {array.shape}, which looks like channels first. "
            f"Pass np.moveaxis({name}, 1, -1); or size=(1, width), if these are signals."
        )
    return array if array.ndim == 4 else array[..., None]


def _is_channels_first(shape: tuple[int, ...], size: Any) -> bool:
    H, W, C = shape
    is_signal = H == 1 and (W > 2 * C or (np.shape(size) == (2,) and size[0] == 1))
    return H <= _MAX_COLOR_CHANNELS < C and not is_signal


def check_image_stacks(images: Any, size: Any = None) -> list[Array]:
    """One image or a stack, as one stack; or a list of images of any sizes, as one for each."""
    is_nested_rows = isinstance(images, list | tuple) and images and np.ndim(images[0]) == 1
    if is_nested_rows or not is_image_list(images):
        array = _convert_to_real(images, "Image 0")
        if array.ndim == 4 or (array.ndim == 3 and array.shape[2] > _MAX_COLOR_CHANNELS):
            return [check_image_stack(array, "images", size)]
        return [_check_image(array, "Image 0", size)]
    stacks = [_check_image(image, f"Image {index}", size) for index, image in enumerate(images)]
    if len(channel_counts := {stack.shape[3] for stack in stacks}) != 1:
        raise ValueError(
            "Give one or more images with the same number of channels, not "
            f"{sorted(channel_counts)}."
        )
    return stacks


def check_training_images(X: Any, size: Any) -> list[Array]:
    """`X` as one stack, or as one for each image of a list in which they differ in shape."""
    if is_image_list(X) and len({np.shape(image) for image in X}) > 1:
        return check_image_stacks(X, size)
    return [check_image_stack(X, "X", size)]


def _check_image(image: Any, name: str, size: Any) -> Array:
    array = _convert_to_real(image, name)
    if array.ndim not in (2, 3) or not array.size:
        raise ValueError(f"{name} has shape {array.shape}, not H x W or H x W x C.")
    if array.ndim == 3 and _is_channels_first(array.shape, size):
        raise ValueError(
            f"{name} has shape {array.shape}, which looks like channels first. "
            "Pass np.moveaxis(image, 0, -1)."
        )
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        check_finite(name, array)
    return np.atleast_3d(array)[None]


def check_filter_bank(filters: Any) -> Array:
    """`filters`, q x h x w or q x h x w x C, as q x h x w x C."""
    bank = check_finite("filters", filters)
    if bank.ndim not in (3, 4) or not bank.size:
        raise ValueError(
            f"filters has shape {bank.shape}, not q x h x w or q x h x w x C. Reshape flattened "
            "filters with filters.reshape(-1, h, w)."
        )
    return bank if bank.ndim == 4 else bank[..., None]


def check_pair(
    name: str, value: Any, maximum: tuple[float, float] = (math.inf, math.inf), reason: str = ""
) -> Pair:
    """Rows and columns, given as one integer or as two, each from 1 to its `maximum`."""
    rows, columns = value if np.shape(value) == (2,) else (value, value)
    return (
        check_integer(name, rows, 1, maximum[0], reason),
        check_integer(name, columns, 1, maximum[1], reason),
    )


def require_image_size(name: str, stack: Array, minimum: Pair, purpose: str = "patches of") -> None:
    """Raise if the images of `stack` are smaller than `minimum`."""
    H, W = stack.shape[1:3]
    if H < minimum[0] or W < minimum[1]:
        raise ValueError(
            f"{name} is {H} x {W}: too small for {purpose} {minimum[0]} x {minimum[1]}."
        )


def require_channel_count(stack: Array, expected: int) -> None:
    if (C := stack.shape[3]) != expected:
        raise ValueError(f"The images have {C} channel(s), and the filters {expected}.")


def require_finite_images(stack: Array) -> None:
    """Raise an error that names the first image with a NaN or an infinity, if there is one."""
    for index, image in enumerate(stack):
        check_finite(f"Image {index}", image[..., 0] if image.shape[2] == 1 else image)


def require_same_unit(stack: Array, training_range: Array) -> None:
    """Raise if `stack` is in another unit than the training pixels, such as 0-1 for 0-255."""
    n, H, W, _ = stack.shape
    sample = stack[:: -(-n // 16), :: -(-H // 64), :: -(-W // 64)]
    training_peak = abs(training_range).max()
    peak = max(-float(sample.min()), float(sample.max()))
    if _RANGE_RATIO * training_peak < peak < math.inf:
        values = np.unique(sample).astype(np.float64)
        # Either extreme may be a no-data value, unless these are binary 8-bit images.
        inner_peak = abs(values[1:-1]).max(initial=0)
        differs = inner_peak > _RANGE_RATIO * training_peak or np.array_equal(values, [0, 255])
    elif peak <= 1 and training_peak >= _RANGE_RATIO and stack.dtype.kind == "f":
        value_count = len(np.unique(sample))
        is_bright = training_range[0] >= 0 and peak > 0.25 and value_count > 2
        differs = (is_bright or (n >= _MIN_BATCH and value_count > 1)) and stack.max() <= 1
    else:
        differs = False
    if differs:
        raise ValueError(
            f"X has pixels from {stack.min():.3g} to {stack.max():.3g}, but the model was fitted "
            f"to pixels from {training_range[0]:.3g} to {training_range[1]:.3g}. Scale X as in fit."
        )

"""Random patches from validated stacks of images."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from numfeat._validation.arrays import Array, get_float_type
from numfeat._validation.images import Pair, require_finite_images

_MAX_DRAWS = 100  # Rounds of rejection sampling.


def draw_patches(
    stacks: list[Array], size: Pair, count: int, random: "np.random.Generator"
) -> Array:
    """`count` patches (count x height x width x C), uniform over all positions of all images."""
    views = [np.moveaxis(sliding_window_view(stack, size, (1, 2)), 3, 5) for stack in stacks]
    starts = np.cumsum([0] + [math.prod(view.shape[:3]) for view in views])
    positions = random.integers(starts[-1], size=count)
    dtype = np.result_type(*{get_float_type(view.dtype) for view in views})

    def extract_patches(index: int, positions: Array) -> Array:
        return views[index][np.unravel_index(positions - starts[index], views[index].shape[:3])]

    if len(views) == 1:
        patches = extract_patches(0, positions)
        if len(stacks[0]) > 1 and not np.isfinite(patches).all():  # Single images were validated.
            require_finite_images(stacks[0])
        return patches.astype(dtype, copy=False)
    owners = starts.searchsorted(positions, side="right") - 1
    groups = np.split(owners.argsort(), np.bincount(owners, minlength=len(views)).cumsum()[:-1])
    patches = np.empty((count, *views[0].shape[3:]), dtype)
    for index, group in enumerate(groups):
        patches[group] = extract_patches(index, positions[group])
    return patches


def _compute_contrast(patches: Array) -> Array:
    """The square root of each patch's variance, summed over the channels. Exactly 0 if flat."""
    pixels = patches.reshape(len(patches), -1, patches.shape[3])
    differences = np.subtract(pixels, pixels[:, :1], dtype=np.float64)
    differences /= (scale := abs(differences).max() or 1)  # So that no square overflows.
    means = np.einsum("ijk->ik", differences) / pixels.shape[1]
    mean_squares = np.einsum("ijk,ijk->i", differences, differences) / pixels.shape[1]
    return scale * np.sqrt(mean_squares - np.einsum("ik,ik->i", means, means))


def draw_patches_with_contrast(
    stacks: list[Array], size: Pair, count: int, random: "np.random.Generator", quantile: float
) -> Array:
    """`draw_patches`, with a contrast above 0 and at least this `quantile` of the first draw's."""
    accepted: list[Array] = []
    min_contrast = None
    for _ in range(_MAX_DRAWS):
        patches = draw_patches(stacks, size, count, random)
        contrast = _compute_contrast(patches)
        min_contrast = np.quantile(contrast, quantile) if min_contrast is None else min_contrast
        accepted.append(patches[(contrast >= min_contrast) & (contrast > 0)])
        if sum(map(len, accepted)) >= count:
            break
    patches = np.concatenate(accepted)
    if not len(patches):
        raise ValueError(
            f"Too few patches of {size[0]} x {size[1]} have any contrast. Use other images, or a "
            "larger size."
        )
    return np.resize(patches, (count, *patches.shape[1:]))  # The sampling is with replacement.

"""One layer of `PatchFeatures`: its patch size, stride and grids, and its learned filters."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from numfeat import pca, whitening
from numfeat._data.pooling import count_positions
from numfeat._data.threads import limit_blas_threads
from numfeat._pca.pca import PCA
from numfeat._validation.arrays import Array
from numfeat._validation.images import Pair, check_pair
from numfeat._validation.parameters import check_integer, raise_invalid_parameter

_SECOND_FILTER_COUNT = 256
_MAX_MAP_SIDE, _MAX_MAP_LENGTH = 10, 32  # Of the second layer's input, for images and for signals.
_MIN_MAP_SIDE = 5  # A smaller input gets no second layer by default.

# The attributes that store a `Geometry`, flattened.
GEOMETRY_ATTRIBUTES = (
    "patch_height_", "patch_width_", "stride_",
    "pool_rows_", "pool_columns_", "map_rows_", "map_columns_",
)  # fmt: skip

# Of the variance. With all of it, the sparsest filters are pairs of pixels, not edges.
_RETAINED_VARIANCE = 0.96
_MAX_RANK = 64  # Of the filter bank; or a quarter of the number of filters, if that is more.
_PRODUCT_OVERHEAD = 400  # The fixed cost of a second product, in multiplications for each patch.
_OUTLIER_RATIO = 100  # A patch with this many times the typical range holds a no-data value.


class Geometry(NamedTuple):
    size: Pair
    stride: int
    pool: Pair  # The grid of the layer's features.
    map_shape: Pair  # The grid of the next layer's input; `pool` if there is no next layer.

    def to_state(self) -> dict[str, int]:
        values = *self.size, self.stride, *self.pool, *self.map_shape
        return dict(zip(GEOMETRY_ATTRIBUTES, values, strict=True))

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Geometry":
        height, width, stride, *cells = (state[name] for name in GEOMETRY_ATTRIBUTES)
        return cls((height, width), stride, (cells[0], cells[1]), (cells[2], cells[3]))

    @property
    def min_image_shape(self) -> Pair:
        """The smallest image that has a patch position for each cell."""
        (height, width), (rows, columns) = self.size, self.map_shape
        return height + (rows - 1) * self.stride, width + (columns - 1) * self.stride


def check_geometry(
    shape: tuple[int, int, int], size: Any, stride: Any, pool: Any, second_layer: Any
) -> tuple[Geometry, int]:
    """The first layer for images of this `shape`, and the second layer's number of filters."""
    H, W, C = shape
    reason = f", as an image is {H} x {W}"
    if H * W == 1:
        raise ValueError("The images are 1 x 1: too small for patches of at least 2 pixels.")
    patch = _select_size(H, W, C) if size is None else check_pair("size", size, (H, W), reason)
    if patch == (1, 1):
        raise_invalid_parameter("size", size, "at least 2 in height or in width")
    stride = _select_stride(H, W, patch) if stride is None else check_integer("stride", stride, 1)
    positions = count_positions(shape, patch, stride)
    rows, columns = _select_grid(positions, _MAX_MAP_SIDE if min(H, W) > 1 else _MAX_MAP_LENGTH)
    if second_layer is None:
        second_layer = _SECOND_FILTER_COUNT if max(rows, columns) >= _MIN_MAP_SIDE else 0
    elif check_integer("second_layer", second_layer, 0) and rows * columns == 1:
        raise_invalid_parameter("second_layer", second_layer, f"0{reason}")
    if pool is None:
        pool = _select_grid(positions, 3 if second_layer else 4)
    pool = check_pair("pool", pool, positions, ", the number of patch positions")
    map_shape = (max(rows, pool[0]), max(columns, pool[1])) if second_layer else pool
    return Geometry(patch, stride, pool, map_shape), int(second_layer)


def select_second_geometry(map_shape: Pair) -> Geometry:
    """Patches of 2 x 2 cells, or 1 x 4 in a signal, pooled in two cells along an axis."""
    length = 2 if min(map_shape) > 1 else 4
    size = min(map_shape[0], length), min(map_shape[1], length)
    pool = _select_grid(count_positions(map_shape, size, 1), 2)
    return Geometry(size, 1, pool, pool)


def _select_size(H: int, W: int, C: int) -> Pair:
    """An eighth of the image: 3 to 8 pixels on a side, or up to 64 samples of a signal."""
    length = min(H * W // 8, 64, 512 // C) if min(H, W) == 1 else min(H // 8, W // 8, 8)
    length = max(length, 4 if max(H, W) >= 12 else 3)
    return min(length, H), min(length, W)


def _select_stride(H: int, W: int, size: Pair) -> int:
    """The stride that leaves about 30 positions a side, or 250 in a signal, with overlap."""
    if min(H, W) == 1:
        return max(min(H * W // 256, max(size) // 4), 1)
    return max(min(min(H, W) // 32, min(size) // 2), 1)


def _select_grid(positions: Pair, max_cells: int) -> Pair:
    """Up to `max_cells` along each axis, with at least two `positions` in each."""
    rows, columns = (min(max(count // 2, 1), max_cells) for count in positions)
    return rows, columns


@limit_blas_threads()  # Otherwise the last bits would depend on the number of BLAS's threads.
def learn_filters(
    patches: Array,
    q: int,
    epsilon: float,
    learn: Callable[[Array], Array],
    random: "np.random.Generator",
) -> dict[str, Any]:
    """The attributes of a bank of `q` filters whose responses have a mean square of 1.

    `patches` is n x height x width x C, and `learn` gives filters (q x k) for whitened patches.
    Removing a patch's mean, whitening it and filtering are all linear, so they compose. The
    whitening adds `epsilon` times the mean variance to each eigenvalue.
    """
    X, C = patches.reshape(len(patches), -1), patches.shape[3]
    if (X == X[0]).all():
        raise ValueError(
            f"The {len(X)} sampled patches are all the same. Use more images, or a smaller size."
        )
    channel_ranges = np.ptp(X.reshape(len(X), -1, C), axis=1).max(axis=1)
    X = X[channel_ranges / _OUTLIER_RATIO <= (np.quantile(channel_ranges, 0.9) or math.inf)]
    pixel_range = np.array([X.min(), X.max()], np.float64)
    mean = X.mean(axis=0, dtype=np.float64).reshape(-1, C).mean(axis=0)
    X -= np.resize(mean, X.shape[1]).astype(X.dtype)
    scale = np.resize(_compute_channel_scales(X, C), X.shape[1])
    X = (X / scale.astype(X.dtype)).astype(np.float32, copy=False)

    # In smooth images two or three directions hold nearly all the variance, and a signal's high
    # frequencies hold little of its variance but much of its information.
    p = X.shape[1]
    min_rank = p if 1 in patches.shape[1:3] else min(p // 3, max(24, 2 * C))
    projection = _compute_whitening(X, epsilon, min_rank, max(_MAX_RANK, q // 4))
    white = X @ projection.astype(np.float32)
    # The learners give every row the same influence, so resample in proportion to the energy.
    energies = np.einsum("ij,ij->i", white, white, dtype=np.float64)
    weights = learn(white[random.choice(len(X), len(X), p=energies / energies.sum())]).T
    mean_squares = np.sum(weights * (white.T @ white / len(white) @ weights), axis=0)
    weights = weights / np.sqrt(np.where(mean_squares > 0, mean_squares, 1))
    projection /= scale[:, None]
    components = (projection @ weights).T
    is_cheaper = projection.size + weights.size + _PRODUCT_OVERHEAD < 0.9 * components.size
    return {
        "components_": components,
        "mean_": mean,
        "pixel_range_": pixel_range,
        "projection_": projection if is_cheaper else None,
        "weights_": weights if is_cheaper else None,
    }


def _compute_channel_scales(X: Array, C: int) -> Array:
    """Each channel's spread, rounded to the largest over a power of 4: colours share one scale."""
    spreads = abs(X).mean(axis=0, dtype=np.float64).reshape(-1, C).mean(axis=0)
    is_constant = np.ptp(X, axis=0).reshape(-1, C).max(axis=0) == 0
    ratios = np.where(is_constant, 1, spreads / spreads.max())
    return spreads.max() * 4 ** np.round(np.log2(ratios) / 2)


def _compute_whitening(X: Array, epsilon: float, min_rank: int, max_rank: int) -> Array:
    """The matrix (p x k) that removes a row's mean and whitens its leading principal components."""
    model = PCA(center="sample").fit(X)
    U, S, p = model.components_.T, model.explained_variance_, X.shape[1]
    k = max(pca.choose_k(S, _RETAINED_VARIANCE), min_rank)
    k, epsilon = min(k, max_rank, len(S)), epsilon * S.sum() / p
    gain = np.mean(S[:k] / (S[:k] + epsilon)) ** -0.5  # For a mean square of 1.
    matrix = gain * whitening.pca_matrix(U[:, :k], S[:k], epsilon).T
    return matrix - matrix.mean(axis=0)

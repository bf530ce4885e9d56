"""The estimator that turns images and signals into features."""

import copy
import math
from typing import Any, ClassVar, Self

import numpy as np

from numfeat._data.patches import draw_patches, draw_patches_with_contrast
from numfeat._data.pooling import Convolution, Layer, build_pooling_matrix, map_blocks
from numfeat._estimator.base import State, Transformer
from numfeat._filters.patch_layer import (
    GEOMETRY_ATTRIBUTES,
    Geometry,
    check_geometry,
    learn_filters,
    select_second_geometry,
)
from numfeat._filters.rica import ReconstructionICA
from numfeat._filters.sparse_filtering import SparseFiltering
from numfeat._validation.arrays import Array
from numfeat._validation.images import (
    Pair,
    check_image_stack,
    check_training_images,
    require_channel_count,
    require_image_size,
    require_same_unit,
)
from numfeat._validation.parameters import (
    check_choice,
    check_integer,
    check_random_state,
    raise_invalid_parameter,
)

_FILTER_COUNT = 48
_EPSILON, _SECOND_EPSILON = 0.5, 2.0  # Mild whitening leaves fine detail and noise damped.
_RECTIFIERS, _WINDOWS = ("split", "abs"), ("triangular", "box")
_MAX_MAP_COUNT = 1000  # The number of images whose maps train the second layer.


def _create_default_learner() -> SparseFiltering:
    """A few steps from sampled patches: filters at a lower objective classify worse."""
    return SparseFiltering(init="samples", solver="adam", max_iter=20)


class PatchFeatures(Transformer):
    """One row of features for each image or signal, for a linear classifier such as `LDA`.

    `X` is n x H x W or n x H x W x C, of any real dtype and range; signals have H = 1. `fit`
    samples patches, whitens them and learns filters. `transform` convolves, rectifies, averages in
    each cell of a grid, and takes the square root. A second layer does the same to a finer grid of
    the first layer's output, and its features follow the first layer's.

    Parameters
    ----------
    learner : SparseFiltering, ReconstructionICA or None
        Learns the first layer; a copy is fitted, with 48 filters unless it has `n_components`.
        None is ``SparseFiltering(init="samples", solver="adam", max_iter=20)``.
    size : int, (height, width) or None
        The patch. None is 3 to 8 pixels on a side, or up to 1 x 64 for signals.
    stride : int or None
        The step between patches in `transform`. None is 1, and more from a side of 64 pixels.
    pool : int, (rows, columns) or None
        The first layer's grid. None is 3 cells a side, 4 with no second layer, fewer if tiny.
    second_layer : int or None
        The second layer's number of filters; 0 omits it. None is 256, or 0 for tiny images.
    rectifier : "split" or "abs"
        Two features of a response z, ``max(z, 0)`` and ``max(-z, 0)``; or one, ``abs(z)``.
    window : "triangular" or "box"
        Overlapping cells with linear weights, or disjoint cells with equal weights.
    n_patches : int
        How many patches each layer learns from.
    random_state : int, Generator or None
        For the patches, and for a learner that has no seed of its own.

    Attributes
    ----------
    components_ : (q, height * width * C)
        The first layer's filters for ``pixels - mean_``, with the whitening included.
    filters_ : (q, height, width, C)
        The same, as `images.convolve_and_pool` takes them. `plot.filters` draws them.
    mean_ : (C,)
    learner_ : SparseFiltering or ReconstructionICA
        It was fitted to the patches' leading principal components, whitened.
    second_layer_ : PatchFeatures or None
    size_ : int, or (height, width) if they differ
    stride_ : int
    pool_ : (rows, columns)

    Examples
    --------
    >>> from numfeat import images
    >>> stack = [images.dead_leaves(20, random_state=seed) for seed in range(10)]
    >>> PatchFeatures(random_state=0).fit_transform(stack).shape
    (10, 2912)
    """

    _schema: ClassVar = {
        "components_": "q r",
        "projection_": "r k?",  # With weights_, the factors of components_.T, if they are cheaper.
        "weights_": "k q?",
        "mean_": "C?",
        "pixel_range_": "R?",
        "learner_": "model",
        "second_layer_": "model?",
        "rectifier_": "str",
        "window_": "str",
        **dict.fromkeys(GEOMETRY_ATTRIBUTES, "int"),
    }
    projection_: Array | None
    weights_: Array | None
    mean_: Array | None
    pixel_range_: Array | None
    learner_: Any
    second_layer_: "PatchFeatures | None"
    rectifier_: str
    window_: str
    patch_height_: int
    patch_width_: int
    stride_: int
    pool_rows_: int
    pool_columns_: int

    def __init__(
        self,
        learner: Any = None,
        *,
        size: int | tuple[int, int] | None = None,
        stride: int | None = None,
        pool: int | tuple[int, int] | None = None,
        second_layer: int | None = None,
        rectifier: str = "split",
        window: str = "triangular",
        n_patches: int = 30_000,
        random_state: Any = None,
    ) -> None:
        self.learner = learner
        self.size = size
        self.stride = stride
        self.pool = pool
        self.second_layer = second_layer
        self.rectifier = rectifier
        self.window = window
        self.n_patches = n_patches
        self.random_state = random_state

    @property
    def size_(self) -> int | Pair:
        height, width = self.patch_height_, self.patch_width_
        return height if height == width else (height, width)

    @property
    def pool_(self) -> Pair:
        return self.pool_rows_, self.pool_columns_

    @property
    def filters_(self) -> Array:
        """`components_` as q x height x width x C, as `images.convolve_and_pool` takes them."""
        shape = len(self.components_), self.patch_height_, self.patch_width_, -1
        return self.components_.reshape(shape)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn filters from the images `X`. In a list they may differ in size. `y` is ignored."""
        stacks, random = check_training_images(X, self.size), check_random_state(self.random_state)
        H, W, C = (min(stack.shape[axis] for stack in stacks) for axis in (1, 2, 3))
        geometry, q = check_geometry(
            (H, W, C), self.size, self.stride, self.pool, self.second_layer
        )
        check_choice("rectifier", self.rectifier, _RECTIFIERS)
        check_choice("window", self.window, _WINDOWS)
        count = check_integer("n_patches", self.n_patches, 2)
        if not isinstance(self.learner, ReconstructionICA | SparseFiltering | None):
            raise_invalid_parameter(
                "learner", self.learner, "None, a ReconstructionICA or a SparseFiltering"
            )
        patches = draw_patches_with_contrast(stacks, geometry.size, count, random, quantile=0)
        model = copy.copy(self)._fit_layer(patches, geometry, _EPSILON, random)
        model.second_layer_ = model._fit_second_layer(stacks, q, random) if q else None
        state = {name: getattr(model, name) for name in self._schema}
        return self._set_state(state | {"n_features_in_": stacks[0][0].size})

    def transform(self, X: Any) -> Any:
        """The features of the images `X`, one row each: float32 if that holds their pixels."""
        self._require_fitted()
        geometry = Geometry.from_state(vars(self))
        stack = check_image_stack(X, "X", geometry.size)
        require_channel_count(stack, self.filters_.shape[3])
        min_shape = geometry.min_image_shape
        require_image_size("Each image", stack, min_shape, "this model, which needs at least")
        if self.pixel_range_ is not None:
            require_same_unit(stack, self.pixel_range_)
        first = self._prepare_convolution(stack.shape[1:], stack.dtype)
        feature_count = first.output_shape[2] * math.prod(self.pool_)
        if second_layer := self.second_layer_:
            second = second_layer._prepare_convolution(first.output_shape, first.dtype)
            pooling = build_pooling_matrix(first.grid, self.pool_, self.window_).astype(first.dtype)
            feature_count += math.prod(second.output_shape)

        def transform_block(block: Array) -> Array:
            outputs = [maps := first.apply(block)]
            if second_layer:
                cells = pooling @ maps.reshape(len(block), -1, maps.shape[3])
                outputs = [cells, second.apply(np.sqrt(maps))]
            return np.sqrt(np.hstack([np.moveaxis(A, -1, 1).reshape(len(A), -1) for A in outputs]))

        result = np.empty((len(stack), feature_count), first.dtype)
        return self._wrap_output(map_blocks(transform_block, stack, first.block_length, result), X)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """A name for each feature, such as "filter3_positive_row0_column2"."""
        self._require_fitted()
        names = [
            f"filter{index}{sign}_row{row}_column{column}"
            for sign in (["_positive", "_negative"] if self.rectifier_ == "split" else [""])
            for index, row, column in np.ndindex(len(self.components_), *self.pool_)
        ]
        if self.second_layer_:
            names += [f"layer2_{name}" for name in self.second_layer_.get_feature_names_out()]
        return np.array(names, object)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters by name; with `deep`, the learner's too, as "learner__n_components"."""
        inner = self.learner.get_params() if deep and hasattr(self.learner, "get_params") else {}
        return super().get_params() | {f"learner__{name}": value for name, value in inner.items()}

    def set_params(self, **params: Any) -> Self:
        """Change parameters by name, the learner's included. They take effect at the next `fit`."""
        inner = {k.removeprefix("learner__"): v for k, v in params.items() if "learner__" in k}
        super().set_params(**{k: v for k, v in params.items() if "learner__" not in k})
        if inner:
            self.learner = (self.learner or _create_default_learner()).set_params(**inner)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags

    def _fit_layer(
        self, patches: Array, geometry: Geometry, epsilon: float, random: "np.random.Generator"
    ) -> Self:
        learner = self._create_learner(random)
        q = check_integer("n_components", learner.n_components, 1)
        state = learn_filters(patches, q, epsilon, lambda X: learner.fit(X).components_, random)
        state |= {"learner_": learner, "rectifier_": self.rectifier, "window_": self.window}
        return self._set_state(state | geometry.to_state() | {"second_layer_": None})

    def _fit_second_layer(self, stacks: list[Array], q: int, random: "np.random.Generator") -> Self:
        """A layer of `q` filters, fitted to this layer's maps of a sample of the images."""
        parts = []
        for stack in (stacks[index] for index in random.permutation(len(stacks))[:_MAX_MAP_COUNT]):
            indices = np.sort(random.permutation(len(stack))[:_MAX_MAP_COUNT])
            first = self._prepare_convolution(stack.shape[1:], stack.dtype)
            result = np.empty((len(indices), *first.output_shape), first.dtype)
            parts.append(map_blocks(first.apply, stack, first.block_length, result, indices))
        maps, geometry = np.sqrt(np.concatenate(parts)), select_second_geometry(first.grid)
        learner = _create_default_learner().set_params(n_components=q)
        layer = copy.copy(self).set_params(learner=learner, size=geometry.size, stride=1)
        layer.set_params(pool=geometry.pool, second_layer=0, random_state=None)
        patches = draw_patches([maps], geometry.size, self.n_patches, random)
        layer._fit_layer(patches, geometry, _SECOND_EPSILON, random).n_features_in_ = maps[0].size
        return layer

    def _create_learner(self, random: "np.random.Generator") -> Any:
        learner = _create_default_learner() if self.learner is None else copy.copy(self.learner)
        if learner.standardize:
            raise_invalid_parameter("learner.standardize", True, "False: the patches are whitened")
        if learner.n_components is None:
            has_weights = np.ndim(learner.init) == 2
            learner.n_components = len(learner.init) if has_weights else _FILTER_COUNT
        if learner.random_state is None:
            learner.random_state = int(random.integers(2**63))
        return learner

    def _prepare_convolution(self, shape: tuple[int, ...], dtype: Any) -> Convolution:
        size, stride, _, map_shape = Geometry.from_state(vars(self))
        weights = self.components_.T if self.weights_ is None else self.weights_
        layer = Layer(
            size, stride, weights, self.projection_, self.mean_, self.rectifier_, self.window_
        )
        return Convolution(layer, shape, map_shape, dtype)

    @classmethod
    def _import_state(cls, state: State) -> State:
        """The kernel does not check its indices, so the geometry must be consistent."""
        geometry = Geometry.from_state(
            {name: check_integer(name, state[name], 1) for name in GEOMETRY_ATTRIBUTES}
        )
        check_choice("rectifier_", state["rectifier_"], _RECTIFIERS)
        check_choice("window_", state["window_"], _WINDOWS)
        (q, r), second = state["components_"].shape, state["second_layer_"]
        if r % math.prod(geometry.size):
            raise ValueError("the patch size does not match components_")
        if (state["projection_"] is None) != (state["weights_"] is None):
            raise ValueError("projection_ does not match weights_")
        if second is not None and (
            Geometry.from_state(vars(second)) != select_second_geometry(geometry.map_shape)
            or second.filters_.shape[3] != q * (1 + (state["rectifier_"] == "split"))
        ):
            raise ValueError("second_layer_ does not match the first layer")
        return state

"""PatchFeatures: images in, features out."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view
from skimage.transform import resize
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks
from threadpoolctl import threadpool_limits

import numfeat
from numfeat import LDA, PCA, PatchFeatures, ReconstructionICA, SparseFiltering, images, plot
from tests.common import assert_close
from tests.memory import measure_peak_bytes

learners = pytest.mark.parametrize("learner", [None, SparseFiltering()], ids=repr)
y = load_digits().target
ONE_ABS_LAYER = {"second_layer": 0, "rectifier": "abs", "window": "box"}


@cache
def load_shifted_digits():
    """Strokes on a blank background, each digit moved by up to two pixels."""
    large = resize(load_digits().images.transpose(1, 2, 0) / 16, (20, 20), order=3)
    ink = np.pad(np.clip(3 * large - 1.2, 0, 1), [(4, 4), (4, 4), (0, 0)]).transpose(2, 0, 1)
    shifts = np.random.default_rng(0).integers(-2, 3, (len(ink), 2))
    shifted = [np.roll(image, shift, (0, 1)) for image, shift in zip(ink, shifts, strict=True)]
    return (255 * np.array(shifted)).astype(np.uint8)


@learners
def test_features_beat_pixels_and_the_filters_are_strokes(learner):
    X = load_shifted_digits()
    pipeline = make_pipeline(PatchFeatures(learner, random_state=0), LDA()).fit(X[:1200], y[:1200])
    flat = X.reshape(len(X), -1)
    pixel_accuracy = LDA().fit(flat[:1200], y[:1200]).score(flat[1200:], y[1200:])
    assert pipeline.score(X[1200:], y[1200:]) > max(0.9, pixel_accuracy + 0.2)
    # A stroke changes in one direction far more than in the other. For noise this is about 0.15.
    down, across = np.gradient(pipeline[0].filters_[..., 0], axis=(1, 2))
    doubled = (across + 1j * down) ** 2
    assert np.median(abs(doubled.sum(axis=(1, 2))) / abs(doubled).sum(axis=(1, 2))) > 0.35


def test_transform_is_the_root_of_the_pooled_responses():
    model = PatchFeatures(size=5, stride=2, pool=(2, 3), random_state=0, **ONE_ABS_LAYER)
    model.set_params(learner__n_components=64).fit(load_shifted_digits())
    pooled = images.convolve_and_pool(
        1.0 * load_shifted_digits()[:4], model.filters_, stride=2, pool=(2, 3)
    )
    assert_close(
        model.transform(1.0 * load_shifted_digits()[:4]), np.sqrt(pooled).reshape(4, 64 * 6)
    )
    assert model.get_feature_names_out()[[1, -1]].tolist() == [
        "filter0_row0_column1",
        "filter63_row1_column2",
    ]
    patches = images.sample_patches(load_shifted_digits(), 5, 5000, skip_flat=True, random_state=1)
    assert_close(((patches @ model.components_.T) ** 2).mean(axis=0), np.ones(64), 0.25)


@pytest.mark.parametrize(
    ("unit", "offset", "dtype"), [(1e-6, 0, "f8"), (1e200, 0, "f8"), (1, 1e6, "f4"), (1, -9, "i2")]
)
def test_brightness_and_unit_do_not_matter(unit, offset, dtype):
    X = load_shifted_digits()[:200]

    def compute_features(stack):
        learner = ReconstructionICA(8, callback=lambda record, _: record.iteration == 0)
        return PatchFeatures(learner, second_layer=0, n_patches=2000, random_state=0).fit_transform(
            stack
        )

    assert_close(
        compute_features((X * float(unit) + offset).astype(dtype)) ** 2,
        compute_features(X) ** 2,
        1e-2,
    )


@pytest.mark.parametrize(
    "shape", [(9, 2, 2), (9, 8, 8), (3, 40, 130, 3), (5, 12, 9, 2), (4, 9, 9, 6)]
)
def test_any_shape_fits_and_is_drawn(shape):
    X = np.random.default_rng(0).random(shape)
    model = PatchFeatures(SparseFiltering(6), n_patches=500, random_state=0).fit(X)
    features = model.transform(X)
    second_count = 512 * np.prod(model.second_layer_.pool_) if model.second_layer_ else 0
    assert features.shape == (len(X), 12 * np.prod(model.pool_) + second_count)
    assert features.std() > 0 and len(set(model.get_feature_names_out())) == features.shape[1]
    tiles = plot.filters(model, ax=Figure().subplots()).images[0].get_array()
    assert (tiles.ndim == 3) == (shape[3:] == (3,))


@pytest.mark.parametrize("learner", [None, SparseFiltering(5, max_iter=7)], ids=repr)
def test_a_model_is_saved_whole(learner, tmp_path):
    model = PatchFeatures(learner, pool=(2, 3), n_patches=2000, random_state=0).fit(
        load_shifted_digits()
    )
    model.save(tmp_path / "model.npz")
    loaded = numfeat.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(
        loaded.transform(load_shifted_digits()[:9]), model.transform(load_shifted_digits()[:9])
    )
    np.testing.assert_array_equal(loaded.learner_.components_, model.learner_.components_)
    np.testing.assert_array_equal(
        clone(loaded).fit(load_shifted_digits()).components_, model.components_
    )
    assert not hasattr(loaded.learner, "components_")


def test_a_grid_search_reaches_the_learner_and_leaves_it_unfitted():
    learner = SparseFiltering(max_iter=5)
    pipeline = make_pipeline(PatchFeatures(learner, n_patches=1000, random_state=0), LDA())
    grid = {"patchfeatures__learner__n_components": [1, 16]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(load_shifted_digits()[:400], y[:400])
    assert len(search.best_estimator_[0].components_) == 16
    assert learner.n_components is None and not hasattr(learner, "components_")


@pytest.mark.parametrize("second_layer", [0, 2])
def test_working_memory_does_not_grow_with_the_images(second_layer):
    model = PatchFeatures(SparseFiltering(4), pool=1, second_layer=second_layer, n_patches=1000)
    model.set_params(random_state=0).fit(load_shifted_digits())
    many = np.broadcast_to(load_shifted_digits()[0], (20_000, 28, 28))
    with threadpool_limits(1):
        row_bytes = model.transform(many[:9])[0].nbytes
        overhead = measure_peak_bytes(lambda: model.transform(many)) - 20_000 * row_bytes
        assert (
            overhead
            < measure_peak_bytes(lambda: model.transform(many[:2000])) - 2000 * row_bytes + 1e4
        )
        assert second_layer or overhead < 3e6


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({}, np.ones((9, 20, 20)), "have any contrast"),
        ({}, np.ones((9, 400)), "Reshape flattened"),
        ({"size": 21}, np.ones((9, 20, 20)), "size=21 .* an image is 20 x 20"),
        ({}, list(np.eye(400)[:9]), "Reshape flattened"),
        ({}, list(np.ones((9, 3, 20, 20))), "channels first"),
        ({}, [np.ones((3, 20, 20)), np.ones((3, 20, 21))], "channels first"),
        ({}, np.ones((9, 1, 20, 20)), "channels first"),
        ({}, np.ones((9, 1, 1)), "images are 1 x 1"),
        ({"size": (2, 2)}, np.ones((9, 1, 20)), "size=2 .* an image is 1 x 20"),
        ({"second_layer": -1}, np.ones((9, 20, 20)), "second_layer=-1"),
        ({"second_layer": 4}, np.ones((9, 5, 5)), "second_layer=4 .* an image is 5 x 5"),
        ({"rectifier": "relu"}, np.ones((9, 20, 20)), "rectifier='relu'"),
        ({"window": "hann"}, np.ones((9, 20, 20)), "window='hann'"),
        ({"pool": 30}, np.ones((9, 20, 20)), "pool=30"),
        ({"learner": PCA()}, np.ones((9, 20, 20)), "a ReconstructionICA or a SparseFiltering"),
        ({}, np.full((9, 20, 20), np.nan), "Image 0 holds nan"),
    ],
)
def test_invalid_input_raises(options, X, message):
    with pytest.raises(ValueError, match=message):
        PatchFeatures(**options).fit(X)


def fit_small_model(X, **parameters):
    model = PatchFeatures(second_layer=8, n_patches=2000, random_state=0)
    return model.set_params(learner__n_components=8, **parameters).fit(X)


def pool_reference(A, grid, window):
    """The weighted means of A (n x rows x columns x q) in a grid."""
    matrices = []
    for count, cell_count in zip(A.shape[1:3], grid, strict=True):
        positions, cells = np.arange(count), np.arange(cell_count)[:, None]
        triangle = np.maximum(1 - abs((positions + 0.5) * cell_count / count - 0.5 - cells), 0)
        weights = positions * cell_count // count == cells if window == "box" else triangle
        matrices.append(weights / weights.sum(axis=1, keepdims=True))
    return np.einsum("ry,cx,nyxq->nrcq", *matrices, A, optimize=True)


def transform_reference(model, X):
    patches = sliding_window_view(X - model.mean_, model.filters_.shape[1:3], (1, 2))
    Z = np.einsum("nyxcij,qijc->nyxq", patches, model.filters_, optimize=True)
    Z = Z[:, :: model.stride_, :: model.stride_]
    A = np.maximum(np.concatenate([Z, -Z], axis=3), 0) if model.rectifier == "split" else abs(Z)
    maps = pool_reference(A, (model.map_rows_, model.map_columns_), model.window)
    cells = pool_reference(maps, model.pool_, model.window)
    features = [np.sqrt(np.moveaxis(cells, 3, 1).reshape(len(X), -1))]
    if model.second_layer_:
        features.append(transform_reference(model.second_layer_, np.sqrt(maps)))
    return np.hstack(features)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    shape=st.tuples(st.sampled_from([1, 9, 23]), st.integers(18, 130), st.integers(1, 6)),
    q=st.integers(1, 70),
    stride=st.integers(1, 3),
    second_layer=st.sampled_from([0, 3, 90]),
    rectifier=st.sampled_from(["split", "abs"]),
    window=st.sampled_from(["triangular", "box"]),
    dtype=st.sampled_from(["f4", "f8"]),
)
def test_transform_matches_the_reference(shape, q, dtype, **parameters):
    X = np.random.default_rng(q).standard_normal((6, *shape)).cumsum(axis=2).astype(dtype)
    model = PatchFeatures(size=(min(shape[0], 3), 5), n_patches=200, random_state=0, **parameters)
    features = model.set_params(learner__n_components=q).fit_transform(X)
    expected = transform_reference(model, X.astype("f8"))
    assert features.dtype == dtype
    assert_close(features**2, expected**2, 1e-3 if dtype == "f4" else 1e-7)
    assert_close(model.transform(X[-1:]), features[-1:], 1e-6)


def test_the_default_classifies_the_small_digits():
    X = load_digits().images
    pipeline = make_pipeline(PatchFeatures(random_state=0), LDA()).fit(X[:1000], y[:1000])
    assert pipeline.score(X[1000:], y[1000:]) > 0.965


def test_signals_are_classified_by_their_modulation():
    random, times = np.random.default_rng(0), np.arange(1000)
    labels, phases = np.arange(200) % 2, random.uniform(0, 2 * np.pi, (2, 200, 1))
    envelopes = 1 + np.sin(np.where(labels, 0.03, 0.045)[:, None] * times + phases[0])
    X = random.normal(envelopes * np.sin(0.5 * times + phases[1]), 0.3)[:, None]
    pipeline = make_pipeline(PatchFeatures(n_patches=5000, random_state=0), LDA())
    assert pipeline.fit(X[:100], labels[:100]).score(X[100:], labels[100:]) > 0.95
    assert pipeline[0].size_ == (1, 64)


def test_another_unit_raises_but_a_blank_or_dim_image_does_not():
    X = load_shifted_digits()[:50]
    model, unit_model = fit_small_model(X), fit_small_model(X / 255)
    for count in 1, 50:
        with pytest.raises(ValueError, match=r"from 0 to 1, but .* from 0 to 255"):
            model.transform(X[:count] / 255)
        with pytest.raises(ValueError, match=r"from 0 to 255, but .* from 0 to 1\."):
            unit_model.transform(X[:count])
    for dim in X * 0.0, X // 200, X * 0.02, X[:1] * 0.0005, X[:1] // 200 * 1.0:
        assert np.isfinite(model.transform(dim)).all()
    assert np.isfinite(unit_model.transform(X / 25_500)).all()


@pytest.mark.parametrize(("dtype", "no_data"), [("f4", 9.97e36), ("i2", -32768)])
def test_a_no_data_value_changes_only_the_cells_that_contain_it(dtype, no_data):
    X = load_shifted_digits()[:50].astype(dtype)
    model = fit_small_model(X)
    expected = model.transform(X)
    X[:, 0, 0] = no_data
    changed = model.get_feature_names_out()[(model.transform(X) != expected).any(axis=0)]
    assert {name[-12:] for name in changed} == {"row0_column0"}
    assert fit_small_model(X).pixel_range_.tolist() == [0, 255]


@pytest.mark.parametrize(("scale", "offset"), [(1, 290), (4096, 1e5)])
def test_the_offset_and_the_unit_of_a_channel_do_not_matter(scale, offset):
    X = load_shifted_digits()[:50] / 255
    expected_X, X = np.stack([X, X.mT], axis=3), np.stack([X, scale * X.mT + offset], axis=3)
    features, expected = (fit_small_model(A, second_layer=0).transform(A) for A in (X, expected_X))
    assert_close(features**2, expected**2, 1e-2)


@pytest.mark.parametrize("container", [list, lambda X: pd.Series(list(X))])
def test_a_list_or_a_series_equals_the_stack(container):
    X = np.random.default_rng(0).random((9, 16, 16, 6))
    features = fit_small_model(container(X)).transform(container(X))
    np.testing.assert_array_equal(features, fit_small_model(X).transform(X))


def test_images_of_several_sizes_fit_and_one_that_is_too_small_is_named():
    scenes = [images.dead_leaves(size, random_state=0) for size in (24, 31, 40)]
    model = fit_small_model(scenes)
    assert len({model.transform(scene[None]).shape for scene in scenes}) == 1
    with pytest.raises(ValueError, match=r"image is 8 x 8: too small .* at least 13 x 13"):
        model.transform(np.ones((2, 8, 8)))


def test_the_thread_count_does_not_change_the_features():
    X = load_shifted_digits()[:300]
    with threadpool_limits(1):
        expected = fit_small_model(X).transform(X)
    np.testing.assert_array_equal(fit_small_model(X).transform(X), expected)


@pytest.mark.parametrize(
    "check",
    [
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_get_params_invariance",
        "check_mixin_order",
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_set_params",
        "check_transformers_unfitted",
        "check_valid_tag_types",
    ],
)
def test_scikit_learn_checks_that_need_no_table(check):
    getattr(estimator_checks, check)("PatchFeatures", PatchFeatures())

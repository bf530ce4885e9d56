"""The model does not depend on batches, blocks or row order, and weights equal repeated rows."""

import numpy as np
import pytest
from sklearn.base import clone

from numfeat import LDA, PCA, ZCA
from numfeat._data.rows import Rows, count_blocks
from tests.common import assert_close, compute_pooled, draw_normal, make_classes, make_correlated

X, y = make_classes(120, 5)
MODELS = [
    PCA(),
    PCA(0.9, center="both", whiten=True),
    PCA(2, center=None, scale=True),
    ZCA(),
    ZCA(epsilon=0, center="sample"),
    LDA(),
    LDA(1, priors=[1, 2, 3], shrinkage=0.2),
]
each_model = pytest.mark.parametrize("model", MODELS, ids=repr)


def assert_models_equal(a, b, X, tolerance=1e-10):
    for name, value in vars(b).items():
        if name.endswith("_") and value is not None:
            assert_close(getattr(a, name), value, tolerance)
    assert_close(a.transform(X), b.transform(X), tolerance)


@each_model
@pytest.mark.parametrize("seed", range(4))
def test_batches_in_any_order_equal_one_fit(model, seed):
    random, incremental = np.random.default_rng(seed), clone(model)
    weights = random.integers(0, 4, 120) * random.random(120) if seed % 2 else np.ones(120)
    weights[y.argsort()[0]] = 1
    order = random.permutation(120) if seed < 2 else y.argsort()
    for rows in np.split(order, [5, 6, 7, 20, 90]):
        incremental.partial_fit(X[rows], y[rows], sample_weight=weights[rows])
    assert_models_equal(incremental, clone(model).fit(X, y, sample_weight=weights), X)


@each_model
def test_single_rows_far_from_zero_equal_one_fit(model):
    offset = 1e9 * (getattr(model, "center", "feature") is not None)
    incremental = clone(model)
    for row in range(120):
        incremental.partial_fit(X[row : row + 1] + offset, y[row : row + 1])
    assert_close(incremental.components_, clone(model).fit(X + offset - offset, y).components_)


@each_model
def test_wide_batches_equal_one_wide_fit(model):
    X, y = make_classes(12, 30)
    incremental = clone(model).partial_fit(X[:5], y[:5]).partial_fit(X[5:], y[5:])
    assert_models_equal(incremental, clone(model).fit(X, y), draw_normal(4, 30))


@each_model
def test_partial_fit_continues_a_fit_and_fit_resets_the_state(model):
    continued = clone(model).fit(X[:50], y[:50]).partial_fit(X[50:], y[50:])
    assert_models_equal(continued, clone(model).fit(X, y), X)
    assert_models_equal(continued.fit(X[:50], y[:50]), clone(model).fit(X[:50], y[:50]), X)


@each_model
@pytest.mark.parametrize("shape", [(120, 5), (14, 60), (14, 16)])
def test_weights_equal_repeated_rows(model, shape):
    X, y = make_classes(*shape)
    weights = np.arange(len(X)) % 5
    repeated = clone(model).fit(X.repeat(weights, axis=0), y.repeat(weights))
    X[weights == 0] = 1e200
    assert_models_equal(
        clone(model).fit(X, y, sample_weight=weights), repeated, draw_normal(4, shape[1])
    )


def test_a_scalar_weight_applies_to_every_row_and_may_allow_more_components_than_rows():
    weighted = PCA(4).fit(X[:3], sample_weight=2)
    assert_close(
        weighted.explained_variance_, PCA(4).fit(X[:3].repeat(2, axis=0)).explained_variance_
    )
    with pytest.raises(ValueError, match="n_components=4 must be at most the 3 sample"):
        PCA(4).fit(X[:3], sample_weight=1)


@pytest.mark.parametrize("K", [3, 70])
def test_many_blocks_sum_to_the_reference_moments(K):
    X, y = make_classes(20_011, 40, K)
    X, y, weights = X[y.argsort()], np.sort(y), np.arange(len(X)) % 3
    assert count_blocks(*X.shape, 10) > 2
    rows, labels = X.repeat(weights, axis=0), y.repeat(weights)
    pca = PCA().fit(X, sample_weight=weights)
    assert_close(pca.explained_variance_, np.linalg.eigvalsh(np.cov(rows.T))[::-1])
    assert_close(pca.transform(X), (X - rows.mean(axis=0)) @ pca.components_.T)
    lda, (within, means) = LDA().fit(X, y, sample_weight=weights), compute_pooled(rows, labels)
    assert_close(lda.means_, means)
    assert_close(lda.components_ @ within @ lda.components_.T, np.eye(min(K - 1, 40)))


def test_a_distant_first_batch_of_tiny_weight_costs_the_mean_no_precision():
    incremental = PCA().partial_fit(X[:1] + 1e12, sample_weight=1e-40).partial_fit(X)
    assert_close(incremental.mean_, X.mean(axis=0))


def test_the_coarsest_dtype_among_the_batches_sets_the_rank():
    X = make_correlated(100, 2) @ draw_normal(2, 3) + 1e3
    assert PCA().partial_fit(X.astype("f4")).partial_fit(X).rank_ == 2


@each_model
def test_a_model_that_needs_more_batches_reports_the_reason(model):
    unfitted = clone(model).partial_fit(0 * X[:1], y[:1])
    with pytest.raises(ValueError, match="partial_fit needs more data"):
        unfitted.transform(X)
    with pytest.raises(AttributeError, match="partial_fit needs more data"):
        _ = unfitted.components_


@pytest.mark.parametrize("model", [PCA(), ZCA(), LDA()], ids=repr)
@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (np.zeros(120), "sample_weight is zero in every row"),
        (np.arange(120) - 1, "sample_weight=-1.0 .* at least 0"),
        (np.full(120, np.nan), "sample_weight holds nan"),
        (np.ones(119), "each of the 120 rows"),
    ],
)
def test_invalid_weights_raise(model, weights, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y, sample_weight=weights)


@each_model
def test_weights_that_make_the_squares_overflow_raise(model):
    with pytest.raises(ValueError, match="Rescale it, or its weights"):
        clone(model).fit(1e100 * np.eye(5)[y], y, sample_weight=1e200)


def test_batches_that_cannot_continue_the_fit_raise():
    with pytest.raises(ValueError, match="cannot continue a wide"):
        PCA().fit(X[:3]).partial_fit(X)
    with pytest.raises(ValueError, match=r"'randomized' .* one of 'exact'"):
        PCA(2, solver="randomized").partial_fit(X)
    with pytest.raises(ValueError, match="center has changed"):
        ZCA().fit(X).set_params(center="both").partial_fit(X)
    with pytest.raises(ValueError, match="mix strings and numbers"):
        LDA().fit(X, y).partial_fit(X, y.astype(str))
    with pytest.raises(ValueError, match=r"classes=\[0, 1\] .* every label in y"):
        LDA().partial_fit(X, y, classes=[0, 1])


@each_model
def test_a_model_keeps_no_row_of_its_data(model, tmp_path):
    clone(model).fit(X, y).save(tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz") as saved:
        floats = [array for array in saved.values() if array.dtype == float]
    assert floats and not any(np.isin(array, X).any() for array in floats)


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u8", "f2", "f8"])
@pytest.mark.parametrize("labels", [[0, 1], [1, 0], [7, 2], [100, 0], [1, 127]], ids=str)
def test_small_labels_of_any_type_keep_their_classes(labels, dtype):
    labels = np.array(labels).astype(dtype) if dtype != "?" else np.array(labels) == max(labels)
    model = LDA().fit(X, labels[y % 2])
    assert (model.classes_.dtype, model.classes_.tolist()) == (dtype, sorted(labels.tolist()))
    assert_close(model.means_, [X[labels[y % 2] == label].mean(axis=0) for label in model.classes_])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("n", "p"), [(499, 3), (1024, 3), (1031, 24), (777, 25), (1001, 131)])
def test_tall_blocks_are_transformed_to_the_last_row(n, p, order):
    data = np.array(make_correlated(n, p) + 7, order=order)
    model = PCA().fit(data)
    assert_close(model.mean_, data.mean(axis=0))
    assert_close(model.transform(data), (data - model.mean_) @ model.components_.T)


def test_blocks_on_blas_threads_give_the_same_sum():
    data = make_correlated(4200, 260) + 7
    assert Rows(data).uses_blas_threads(260) and count_blocks(*data.shape, 260) > 1
    whitened = ZCA(epsilon=0).fit_transform(data)
    assert_close(np.cov(whitened.T), np.eye(260), 1e-8)


@pytest.mark.parametrize("shape", [(60_000, 784, 784), (100_000, 144, 64), (10**7, 16, 16)])
def test_a_large_job_has_a_block_for_each_of_32_cores(shape):
    assert count_blocks(*shape) >= 32


@each_model
@pytest.mark.parametrize("shape", [(120, 5), (7, 3), (14, 60)])
@pytest.mark.parametrize("total", [1e-6, 1, 1.0003, 6])
def test_relative_weights_count_as_if_their_mean_were_one(model, shape, total):
    X, y = make_classes(*shape)
    weights = np.random.default_rng(0).uniform(1, 2, len(X))
    weights /= weights.mean()
    fractions, expected = weights * total / len(X), clone(model).fit(X, y, sample_weight=weights)
    assert_models_equal(clone(model).fit(X, y, sample_weight=fractions), expected, X)
    incremental = clone(model).partial_fit(X[:4], y[:4], sample_weight=fractions[:4])
    assert_models_equal(
        incremental.partial_fit(X[4:], y[4:], sample_weight=fractions[4:]), expected, X
    )

"""QDA against the textbook formula, against LDA, and on hard inputs."""

import io
import pickle

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_softmax
from scipy.stats import multivariate_normal
from sklearn import datasets
from sklearn.utils import estimator_checks

import numfeat
from numfeat import LDA, QDA, cross_validate
from tests.common import assert_close
from tests.test_manual import run

TEXTBOOK = {"shrinkage": 0, "pooled_weight": 0}
each_setting = pytest.mark.parametrize(
    "parameters", [{}, TEXTBOOK, {"shrinkage": 0.2, "pooled_weight": 0.4}], ids=str
)


def generate_classes(n=150, p=4, K=3, seed=0):
    """X and y for K classes of unequal size, each with its own covariance."""
    random = np.random.default_rng(seed)
    y = random.permutation(n) % (K + 1) % K
    mixing = np.eye(p) + random.normal(size=(K, p, p)) / (2 * p**0.5)
    mixing *= np.arange(1, K + 1)[:, None, None]
    X = np.einsum("ij,ijk->ik", random.normal(size=(n, p)), mixing[y])
    return X + random.normal(size=(K, p))[y], y


def compute_reference_log_probabilities(X, y, X_new, pooled_weight, shrinkage, priors):
    groups = [X[y == k] for k in np.unique(y)]
    covariances = [np.atleast_2d(np.cov(group.T)) for group in groups]
    pooled = np.average(covariances, axis=0, weights=[len(group) - 1 for group in groups])
    scores = []
    for group, covariance, prior in zip(groups, covariances, priors, strict=True):
        covariance = (1 - pooled_weight) * covariance + pooled_weight * pooled
        covariance = (1 - shrinkage) * covariance + shrinkage * np.diag(pooled.diagonal())
        scores.append(np.log(prior) + multivariate_normal(group.mean(0), covariance).logpdf(X_new))
    return log_softmax(np.transpose(scores), axis=1)


X, y = generate_classes()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    p=st.sampled_from([1, 2, 5, 33, 70]),
    K=st.integers(2, 5),
    pooled_weight=st.floats(0, 1),
    shrinkage=st.floats(0, 1),
    seed=st.integers(0, 99),
)
def test_posteriors_equal_the_formula(p, K, pooled_weight, shrinkage, seed):
    X, y = generate_classes(600, p, K, seed)
    priors = np.arange(1.0, K + 1)
    model = QDA(priors=priors, shrinkage=shrinkage, pooled_weight=pooled_weight).fit(X, y)
    expected = compute_reference_log_probabilities(X, y, X, pooled_weight, shrinkage, priors)
    assert_close(model.predict_log_proba(X), expected, 1e-9)
    assert_close(model.predict_proba(X), np.exp(expected), 1e-9)
    assert (model.predict(X) == expected.argmax(axis=1)).all()


def test_attributes_are_the_factors_and_determinants_of_the_class_covariances():
    X, y = generate_classes(20_000, 40)
    model = QDA(**TEXTBOOK).fit(X, y)
    for k, W in enumerate(model.whitening_):
        covariance = np.cov(X[y == k].T)
        assert_close(W @ covariance @ W.T, np.eye(40))
        assert_close(model.log_determinants_[k], np.linalg.slogdet(covariance).logabsdet)
        assert not np.triu(W, 1).any()
    assert_close(model.shrinkage_target_, ((X - model.means_[y]) ** 2).sum(axis=0) / (20_000 - 3))
    expected = compute_reference_log_probabilities(X, y, X, 0, 0, np.bincount(y))
    assert_close(model.predict_log_proba(X), expected)


@pytest.mark.parametrize("a", [0, 0.4])
def test_the_automatic_target_equals_the_documented_formula(a):
    data = X * np.where(y[:, None] == 0, 1, [1, 1, 0.1, 0])
    model = QDA(pooled_weight=a).fit(data, y)
    own = np.array([np.cov(data[y == k].T) for k in range(3)])
    pooled = np.average(own, axis=0, weights=np.bincount(y) - 1)
    blends, g = (1 - a) * own + a * pooled, model.shrinkage_
    variances = blends.diagonal(0, 1, 2)
    dispersion = (variances**2).mean(axis=0) / variances.mean(axis=0) ** 2
    target = pooled.diagonal() * (dispersion / dispersion.min()) ** 2
    assert_close(model.shrinkage_target_, target, 1e-8)
    covariances = np.linalg.inv(model.whitening_.mT @ model.whitening_)
    assert_close(covariances, (1 - g) * blends + g * np.diag(target), 1e-8)


@pytest.mark.parametrize("shrinkage", ["auto", None, 0.3, 1])
@pytest.mark.parametrize("n", [16, 150])
def test_a_pooled_weight_of_one_equals_lda(shrinkage, n):
    data = np.column_stack([X, X[:, 0] - X[:, 1], np.ones(150)])[:n]
    X_new = np.random.default_rng(0).normal(size=(20, 6))  # These leave the span of the data.
    model = QDA(shrinkage=shrinkage, pooled_weight=1).fit(data, y[:n])
    expected = LDA(shrinkage=shrinkage).fit(data, y[:n])
    assert_close(model.predict_proba(X_new), expected.predict_proba(X_new))
    assert model.shrinkage_ == pytest.approx(expected.shrinkage_)


@each_setting
def test_units_offsets_and_constant_columns_do_not_change_the_result(parameters):
    expected = QDA(**parameters).fit(X, y).predict_proba(X)
    data = np.insert(
        np.add(X, [1e7, 0, -1e5, 0]) * [1, 1e-60, 1e60, 3], [0, 2], [0.1, 1e12], axis=1
    )
    model = QDA(**parameters).fit(data, y)
    data[:, 0] = 5  # A column that was constant in training has no effect.
    assert_close(model.predict_proba(data), expected, 1e-7)


def test_duplicate_columns_do_not_change_textbook_qda():
    data = np.column_stack([X, X[:, 0], X @ [1, 2, 3, 4]])
    expected = QDA(**TEXTBOOK).fit(X, y).predict_proba(X)
    assert_close(QDA(**TEXTBOOK).fit(data, y).predict_proba(data), expected)


def generate_singular_class(kind):
    data, labels = X + 4 * np.eye(4)[y] * (1 + y[:, None]), y
    match kind:
        case "fewer rows than columns":
            mask = (y != 1) | (np.cumsum(y == 1) <= 3)
            data, labels = data[mask], y[mask]
        case "constant in one class":
            data[y == 1, 3] = 0.1
        case "collinear in one class":
            data[y == 1, 3] = data[y == 1, :3].sum(axis=1)
        case "collinear in float32":
            data[y == 1, 3] = data[y == 1, :3].sum(axis=1)
            data = (data + 1000).astype(np.float32)
        case "identical rows":
            data[y == 1] = data[y == 1].mean(axis=0)
    return data, labels


@pytest.mark.parametrize(
    "kind",
    [
        "fewer rows than columns",
        "constant in one class",
        "collinear in one class",
        "collinear in float32",
        "identical rows",
    ],
)
def test_a_singular_class_is_an_error_only_without_regularization(kind):
    data, labels = generate_singular_class(kind)
    for model in QDA(), QDA(shrinkage=0), QDA(pooled_weight=0):
        assert model.fit(data, labels).score(data, labels) > 0.93
        assert (model.predict(data[labels == 1]) == 1).mean() > 0.6
    with pytest.raises(ValueError, match=r"shrinkage=0.*pooled_weight=0.*class 1 is singular"):
        QDA(**TEXTBOOK).fit(data, labels)


def test_a_perfect_feature_is_used():
    data = np.column_stack([X, y])
    assert QDA().fit(data[:75], y[:75]).score(data[75:], y[75:]) == 1
    with pytest.raises(ValueError, match="Use shrinkage='auto'"):
        QDA(shrinkage=0).fit(data, y)


@each_setting
def test_a_class_of_one_row_has_the_pooled_covariance(parameters):
    data, labels = np.vstack([X, np.full(4, 30)]), np.append(y, 7)
    model = QDA(**parameters).fit(data, labels)
    residuals, g, W = X - model.means_[y], model.shrinkage_, model.whitening_[3]
    expected = (1 - g) * residuals.T @ residuals / 147 + g * np.diag(model.shrinkage_target_)
    assert_close(np.linalg.inv(W.T @ W), expected)
    assert model.predict([[29, 31, 30, 28]]) == 7


@each_setting
def test_integer_weights_equal_repeated_rows(parameters):
    weights = np.arange(150) % 4
    expected = QDA(**parameters).fit(X.repeat(weights, axis=0), y.repeat(weights))
    model = QDA(**parameters).fit(np.where(weights[:, None], X, np.nan), y, weights)
    assert_close(model.predict_proba(X), expected.predict_proba(X))


@each_setting
@pytest.mark.parametrize("weight", [1e-170, 1 / 150, 10.3])
def test_equal_fractional_weights_change_nothing(parameters, weight):
    expected = QDA(**parameters).fit(X, y).predict_proba(X)
    assert_close(QDA(**parameters).fit(X, y, weight).predict_proba(X), expected)


def test_class_weights_change_only_the_priors_of_textbook_qda():
    weights = np.array([0.001, 1, 10.3])[y]
    expected = QDA(**TEXTBOOK, priors=np.bincount(y, weights)).fit(X, y)
    assert_close(QDA(**TEXTBOOK).fit(X, y, weights).predict_proba(X), expected.predict_proba(X))


@each_setting
@pytest.mark.parametrize("p", [4, 20])
def test_batches_equal_one_fit(parameters, p):
    X, y = generate_classes(p=p)
    X, y, weights = X + 1e6, np.array(["a", "bb", "ccc"])[y], 0.5 + np.arange(150) % 3
    model = QDA(**parameters)
    for batch in np.split(y.argsort()[::-1], [1, 2, 5, 60, 61, 148]):
        model.partial_fit(X[batch], y[batch].tolist(), sample_weight=weights[batch])
    expected = QDA(**parameters).fit(X, y, weights)
    assert_close(model.predict_proba(X), expected.predict_proba(X), 1e-8)


@each_setting
def test_memory_maps_and_dask_arrays_equal_arrays(parameters, tmp_path):
    expected = QDA(**parameters).fit(X, y).predict_proba(X)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_close(QDA(**parameters).fit(mapped, y).predict_proba(mapped), expected)
    chunked = da.from_array(X, (13, 3))
    lazy = QDA(**parameters).fit(chunked, da.from_array(y, 40)).predict_proba(chunked)
    assert isinstance(lazy, da.Array)
    assert_close(lazy.compute(), expected)


def save_and_load(model, **options):
    file = io.BytesIO()
    model.save(file, **options)
    return numfeat.load(io.BytesIO(file.getvalue())), file.tell()


def test_saved_and_pickled_models_predict_and_resume():
    model, expected = QDA().fit(X[:70], y[:70]), QDA().fit(X, y).predict_proba(X)
    for restored in save_and_load(model)[0], pickle.loads(pickle.dumps(model)):
        assert (restored.predict_proba(X) == model.predict_proba(X)).all()
        assert_close(restored.partial_fit(X[70:], y[70:]).predict_proba(X), expected)
    unfitted, _ = save_and_load(QDA().partial_fit(X[:1], y[:1]))
    assert_close(unfitted.partial_fit(X[1:], y[1:]).predict_proba(X), expected)


def test_a_file_that_is_not_resumable_stores_each_matrix_once():
    X, y = generate_classes(300, 60)
    model = QDA(shrinkage=0.1, pooled_weight=0).fit(X, y)
    restored, byte_count = save_and_load(model, resumable=False)
    assert byte_count < 1.1 * model.whitening_.nbytes
    assert (restored.predict_proba(X) == model.predict_proba(X)).all()


def test_fit_load_and_predict_need_only_numpy(tmp_path):
    code = """
import sys
sys.modules.update(dict.fromkeys(["numba", "llvmlite", "threadpoolctl", "scipy", "sklearn"]))
import numpy, numfeat
y = numpy.arange(50_000) % 2
X = numpy.random.default_rng(0).normal(size=(50_000, 4)) * (1 + 9 * y[:, None])
numfeat.QDA().fit(X, y).save("model.npz")
assert numfeat.load("model.npz").score(X, y) > 0.98
assert numfeat.cross_validate(numfeat.QDA(), X, y, cv=2, random_state=0).best_accuracy > 0.98
"""
    run(tmp_path, "-c", code)


@pytest.mark.filterwarnings("ignore:.*does not inherit from `sklearn.base.BaseEstimator`")
def test_scikit_learn_checks_pass():
    estimator_checks.check_estimator(QDA(), on_skip=None)
    estimator_checks.check_dataframe_column_names_consistency("QDA", QDA())


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("n", [400, 10_000])
def test_covariances_that_exceed_memory_are_refused(method, n, monkeypatch):
    monkeypatch.setattr("numfeat._validation.errors.get_memory_limit", lambda: 2e9)
    with pytest.raises(MemoryError, match="1000 x 1000 covariance to each of the 200 classes"):
        getattr(QDA(), method)(np.broadcast_to(1.0, (n, 1000)), np.arange(n) % 200)


@pytest.mark.parametrize("value", [-0.1, 1.5, None, "pooled", True, np.nan])
def test_an_invalid_pooled_weight_is_named(value):
    with pytest.raises(ValueError, match=f"pooled_weight={value!r} .* from 0 to 1"):
        QDA(pooled_weight=value).fit(X, y)


def test_nan_is_located_in_fit_and_predict():
    data = X.copy()
    data[17, 2] = np.nan
    for call in lambda: QDA().fit(data, y), lambda: QDA().fit(X, y).predict(data):
        with pytest.raises(ValueError, match="NaN at row 17, column 2"):
            call()


def test_the_default_accuracy_on_digits():
    X, y = datasets.load_digits(return_X_y=True)
    assert cross_validate(QDA(), X, y, random_state=0).best_accuracy >= 0.985


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "shared covariance"])
@pytest.mark.parametrize("rows_per_class", [5, 12, 30])
def test_the_default_is_within_two_points_of_lda(name, rows_per_class):
    random, differences = np.random.default_rng(0), []
    if name == "shared covariance":
        y = np.arange(900) % 3
        X = random.normal(size=(900, 20)) + random.normal(size=(3, 20))[y] / 2
    else:
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    for _ in range(8):
        mask = np.zeros(len(y), bool)
        for k in np.unique(y):
            mask[random.choice(np.flatnonzero(y == k), rows_per_class, replace=False)] = True
        qda, lda = (m.fit(X[mask], y[mask]).score(X[~mask], y[~mask]) for m in (QDA(), LDA()))
        differences.append(qda - lda)
    assert np.mean(differences) > -0.02


def test_the_default_is_not_misled_when_the_pooled_covariance_is_almost_singular():
    random, y = np.random.default_rng(0), np.arange(1000) % 10
    X = random.normal(size=(1000, 40)) + 0.35 * random.normal(size=(10, 40))[y]
    # With n - K = p, chance can give the training rows a direction of tiny variance like this one.
    means = X[:50].reshape(5, 10, 40).mean(axis=0)[y[:50]]
    U, s, Vt = np.linalg.svd(X[:50] - means, full_matrices=False)
    s[-1] = s[0] / 10_000
    qda, lda = (m.fit(means + U * s @ Vt, y[:50]).score(X[50:], y[50:]) for m in (QDA(), LDA()))
    assert qda > lda - 0.02 > 0.35


def test_the_default_recalls_a_class_of_few_rows_beside_large_ones():
    X, y = datasets.load_digits(return_X_y=True)
    mask = (np.arange(len(y)) < 900) & ((y != 0) | (np.cumsum(y == 0) <= 5))
    default, unpooled = (
        QDA(priors="uniform", pooled_weight=a).fit(X[mask], y[mask]).score(X[y == 0], y[y == 0])
        for a in ("auto", 0)
    )
    assert default > max(unpooled, 0.9)


def test_the_default_keeps_weak_directions_in_which_the_covariances_differ():
    random, y = np.random.default_rng(0), np.arange(4000) % 2
    X = random.normal(size=(4000, 1)) + random.normal(size=(4000, 8)) * (1 + 2 * y[:, None]) / 100
    scores = [
        QDA(**parameters).fit(X[:2000], y[:2000]).score(X[2000:], y[2000:])
        for parameters in ({}, TEXTBOOK, {"shrinkage": 0.3, "pooled_weight": 0})
    ]
    assert scores[0] > scores[1] - 0.02 > scores[2] + 0.3

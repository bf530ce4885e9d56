"""Both learners on data that is not whitened: mixed units, offsets, outliers and tiny scales."""

import warnings

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_iris, load_wine

from numfeat import LDA, ReconstructionICA, SparseFiltering, rica

both_learners = pytest.mark.parametrize("learner", [SparseFiltering, ReconstructionICA])


def compute_rank(model):
    """RICA's weights must be well conditioned. Sparse filtering's follow the columns' units."""
    W = model.components_
    tolerance = 1e-6 if isinstance(model, ReconstructionICA) else None
    return np.linalg.matrix_rank(W / np.linalg.norm(W, axis=1, keepdims=True), tol=tolerance)


def fit_lbfgs(learner, X, q):
    with warnings.catch_warnings(action="ignore"):  # It often stops at max_iter on such data.
        return learner(q, solver="lbfgs", random_state=0).fit(X)


def draw_problem(seed):
    """X of 50 to 50,000 rows with column scales from 1e-4 to 1e6, and a number of features."""
    random = np.random.default_rng(seed)
    n = int(50 * 1000 ** random.random())
    p = int(random.integers(3, np.clip(100_000 // n, 5, 25)))
    X = random.laplace(size=(n, p))
    if random.random() < 0.5:
        X = X @ random.standard_normal((p, p)) / p**0.5
    exponents = random.uniform(-4, 6, p)
    each, one, common = exponents, exponents * (np.arange(p) == 0), exponents[0]
    X *= 10.0 ** [each, one, common, 0.3 * each][seed % 4]
    if random.random() < 0.4:
        X += X.std(axis=0) * 10 ** random.uniform(0, 4)
    if random.random() < 0.3:
        X[0, random.choice([0, p - 1]) :] *= 10 ** random.uniform(2, 6)  # A row, or one entry.
    return X, max(1, int(p * random.choice([0.3, 0.6, 1, 1, 1.3, 2])))


def count_dead_filters(model, X):
    """RICA: filters whose mean square is under 1% of that along the median principal axis.
    Sparse filtering: filters whose response comes mostly from the outlier in the first row."""
    squares = (X @ model.components_.T) ** 2
    if isinstance(model, SparseFiltering):
        return (squares[0] > 0.5 * squares.sum(axis=0)).sum()
    median = np.median(np.linalg.svd(X, compute_uv=False) ** 2)
    return (squares.sum(axis=0) < 0.01 * median).sum() if len(squares.T) > X.shape[1] else 0


@both_learners
@pytest.mark.parametrize("seed", range(24))
def test_the_default_solver_is_at_least_as_good_as_lbfgs(learner, seed):
    X, q = draw_problem(seed)
    model = learner(q, random_state=0).fit(X)
    try:
        reference = fit_lbfgs(learner, X, q)
    except ValueError as error:
        assert "scale of X" in str(error) and compute_rank(model) == min(q, X.shape[1])
        return
    assert compute_rank(model) >= compute_rank(reference)
    if count_dead_filters(reference, X) <= count_dead_filters(model, X):  # They lower the value.
        assert model.objective_history_[-1] < 1.02 * reference.objective_history_[-1]


@pytest.mark.parametrize(
    ("load", "q", "min_accuracy"),
    [(load_wine, 14, 0.95), (load_breast_cancer, 30, 0.93), (load_iris, 8, 0.95)],
)
def test_rica_of_a_raw_table_has_full_rank(load, q, min_accuracy):
    X, y = load(return_X_y=True)
    model = ReconstructionICA(q, random_state=0).fit(X[::2])
    features = model.transform(X)
    assert compute_rank(model) == X.shape[1]
    assert LDA().fit(features[::2], y[::2]).score(features[1::2], y[1::2]) > min_accuracy


@pytest.mark.parametrize("q", [2, 3, 6, 10])
def test_rica_of_raw_wine_reaches_the_objective_of_lbfgs(q):
    X = load_wine().data
    expected = fit_lbfgs(ReconstructionICA, X, q).objective_history_[-1]
    assert ReconstructionICA(q, random_state=0).fit(X).objective_history_[-1] < 1.02 * expected


@both_learners
@pytest.mark.parametrize("defect", ["offset", "column", "outlier"])
def test_one_dominant_direction_does_not_hide_the_sources(learner, defect):
    sources = np.random.default_rng(0).laplace(size=(20_000, 24))
    X = sources + (1e4 if defect == "offset" else 0)
    X[:, 0] *= 1e5 if defect == "column" else 1
    X[0, 0] += 1e6 if defect == "outlier" else 0
    model = learner(random_state=0).fit(X)
    assert compute_rank(model) == 24
    assert model.transform(X)[1:].std(axis=0).min() > (
        0.5 if learner is ReconstructionICA else 0.01
    )
    correlations = np.corrcoef(sources[1:].T, model.components_ @ X[1:].T)[:24, 24:]
    assert np.median(abs(correlations).max(axis=1)) > 0.9


def test_sparse_filtering_of_few_correlated_channels_reaches_the_objective_of_lbfgs():
    random = np.random.default_rng(0)
    X = (random.laplace(size=(10_000, 24)) / np.arange(1, 25) ** 1.2) @ random.normal(size=(24, 24))
    expected = fit_lbfgs(SparseFiltering, X, 24).objective_history_[-1]
    assert SparseFiltering(random_state=0).fit(X).objective_history_[-1] < 1.01 * expected


def test_an_outlier_that_exhausts_the_precision_of_the_gram_matrix_keeps_full_rank():
    X = np.random.default_rng(0).laplace(size=(200, 8))
    X[0] *= 1e10
    with warnings.catch_warnings(action="ignore"):
        assert compute_rank(ReconstructionICA(random_state=0).fit(X)) == 8


def test_surplus_filters_keep_a_weak_column():
    X = np.random.default_rng(0).laplace(size=(2000, 8)) * ([1] * 7 + [1e-4])
    model = ReconstructionICA(16, random_state=0).fit(X)
    np.testing.assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-10)


@both_learners
@pytest.mark.parametrize("n", [500, 5000])
def test_float32_data_in_volts_gives_the_features_of_data_in_microvolts(learner, n):
    X = np.random.default_rng(0).laplace(size=(n, 8)).astype(np.float32)
    tiny, unit = (learner(random_state=0).fit(scale * X) for scale in (1e-5, 1))
    assert tiny.objective_history_.min() > 0
    correlations = np.corrcoef(tiny.transform(1e-5 * X).T, unit.transform(X).T)[:8, 8:]
    assert abs(correlations).max(axis=1).min() > 0.95


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("scale", [1e-12, 1e-8, 1e-5, 1e-4, 1e-3, 1e-2])
def test_logcosh_of_tiny_responses_does_not_cancel(dtype, scale):
    X = (scale * np.random.default_rng(0).laplace(size=(500, 3))).astype(dtype)
    Z = X.astype(np.float64) @ rica.normalize(np.eye(3))[0]
    expected = np.log1p(2 * np.sinh(Z) ** 2).sum() / 2 / len(X)
    assert rica.objective(X, 0)(np.eye(3))[0] == pytest.approx(expected, rel=1e-7, abs=0)

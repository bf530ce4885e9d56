"""LDA: Fisher's problem, scikit-learn's numbers, and data on which the textbook fit fails."""

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_array_equal
from scipy.special import log_softmax
from sklearn.datasets import load_iris, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import AdaBoostClassifier
from sklearn.feature_selection import RFE

from numfeat import LDA
from tests.common import (
    assert_close,
    assert_close_up_to_sign,
    compute_pooled,
    draw_normal,
    make_classes,
)
from tests.memory import measure_peak_bytes

X, y = make_classes()


@pytest.mark.parametrize("load", [load_iris, load_wine])
def test_agrees_with_scikit_learn(load):
    X, y = load(return_X_y=True)
    model, reference = LDA().fit(X, y), LinearDiscriminantAnalysis().fit(X, y)
    assert model.shrinkage_ == 0
    assert_close(model.means_, reference.means_)
    assert_close(model.priors_, reference.priors_)
    assert_close(model.explained_variance_ratio_, reference.explained_variance_ratio_)
    # Its divisor is n or n - K, depending on the version.
    ratio = compute_pooled(reference.transform(X), y)[0][0, 0]
    assert min(abs(ratio - 1), abs(ratio - len(X) / (len(X) - 3))) < 1e-10
    assert_close_up_to_sign(model.transform(X), reference.transform(X) / ratio**0.5)
    evidence = (reference.decision_function(X) - np.log(reference.priors_)) / ratio
    assert_close(
        model.predict_log_proba(X), log_softmax(evidence + np.log(reference.priors_), axis=1)
    )


@pytest.mark.parametrize("priors", [None, "uniform", "rising"])
@pytest.mark.parametrize(("p", "K"), [(1, 2), (2, 5), (6, 2), (6, 4), (4, 70)])
def test_components_solve_fishers_problem(p, K, priors):
    X, y = make_classes(700, p, K, seed=p + K)
    fractions = {None: np.bincount(y), "uniform": np.ones(K), "rising": np.arange(K) + 1}[priors]
    model = LDA(priors=fractions if priors == "rising" else priors).fit(X, y)
    fractions, W, q = fractions / fractions.sum(), model.components_.T, min(p, K - 1)
    within, means = compute_pooled(X, y)
    between = np.atleast_2d(np.cov(means.T, aweights=fractions, ddof=0))
    values = scipy.linalg.eigvalsh(between, within)[::-1][:q]
    assert_close(model.priors_, fractions)
    assert_close(between @ W, within @ W * values)
    assert_close(W.T @ within @ W, np.eye(q))
    assert (W.max(axis=0) == abs(W).max(axis=0)).all()
    assert_close(model.explained_variance_ratio_, values / values.sum())
    assert_close(model.transform(X), (X - fractions @ means) @ W)


@pytest.mark.parametrize("gap", [1.5, 1e6])
@pytest.mark.parametrize(("K", "q"), [(2, 1), (4, 1), (4, 3)])
def test_the_nearest_mean_in_the_reduced_space_is_predicted(K, q, gap):
    X, y = make_classes(200, 5, K, gap=gap)
    model = LDA(q).fit(X, y)
    differences = model.transform(X)[:, None] - model.transform(model.means_)
    expected = log_softmax(np.log(model.priors_) - (differences**2).sum(axis=2) / 2, axis=1)
    assert_close(model.predict_log_proba(X), expected)
    assert_close(model.predict_proba(X), np.exp(expected))
    assert_array_equal(model.predict(X), expected.argmax(axis=1))
    if K == 2:
        assert_close(model.decision_function(X), expected[:, 1] - expected[:, 0])
    else:
        assert_close(log_softmax(model.decision_function(X), axis=1), expected)
    is_correct = expected.argmax(axis=1) == y
    assert_close(model.score(X, y, sample_weight=y + 1), np.average(is_correct, weights=y + 1))
    assert_close(model.explained_variance_ratio_, LDA().fit(X, y).explained_variance_ratio_[:q])


def test_a_distant_class_costs_two_near_ones_no_precision():
    X, y = draw_normal(120, 1), np.arange(120) % 4 % 3
    X += np.array([[0], [1], [1e7]])[y]
    model = LDA().fit(X, y)
    near = X[y < 2]
    z, centroids = model.transform(near), model.transform(model.means_)[:2, 0]
    expected = log_softmax(np.log(model.priors_[:2]) - (z - centroids) ** 2 / 2, axis=1)
    assert_close(model.predict_log_proba(near)[:, :2], expected, 1e-8)


def test_wine_is_classified_in_one_dimension_when_asked():
    X, y = load_wine(return_X_y=True)
    assert round(LDA(1).fit(X, y).score(X, y), 3) == 0.949
    assert LDA(2).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("K", [2, 3])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("mixing", [[[1, 0], [0, 1]], [[1e-9, 0], [0, 1e9]], [[1, -1], [1, 1]]])
def test_a_perfect_feature_is_used(mixing, dtype, K):
    y = np.arange(200) % K
    X = (np.column_stack([y, 0.3 * draw_normal(200)]) @ mixing).astype(dtype)
    assert LDA().fit(X[:100], y[:100]).score(X[100:], y[100:]) == 1
    for shrinkage in (None, 0):
        with pytest.raises(ValueError, match=r"does not exist.*shrinkage='auto'"):
            LDA(shrinkage=shrinkage).fit(X, y)


@pytest.mark.parametrize("shrinkage", ["auto", None])
@pytest.mark.parametrize(
    ("data", "tolerance"),
    [
        (np.column_stack([X, np.full(90, 0.1)]), 1e-12),
        (np.column_stack([np.zeros(90), X]), 1e-12),
        (np.column_stack([X, X[:, 0]]), 1e-12),
        (np.column_stack([X, X @ [1, -2, 3]]), 1e-12),
        (np.column_stack([X, X @ [1, -2, 3]]).astype("f4"), 1e-5),
        ((np.column_stack([X, X @ [1, -2, 3]]) + 1e3).astype("f4"), 1e-3),
        (X * [1e-9, 1, 1e9], 1e-12),
        (X * [1e100, -1, 1e-100], 1e-12),
        (X @ draw_normal(3, 3), 1e-11),
        (X @ draw_normal(3, 200), 1e-11),
        (X + 1e8, 1e-7),
    ],
)
def test_redundant_columns_units_and_offsets_change_nothing(data, tolerance, shrinkage):
    model, reference = LDA(shrinkage=shrinkage).fit(data, y), LDA().fit(X, y)
    assert_close(model.predict_proba(data), reference.predict_proba(X), tolerance)
    assert_close_up_to_sign(model.transform(data), reference.transform(X), tolerance)


def test_priors_shift_the_odds_and_leave_the_covariance_alone():
    model, reference = LDA(priors=[0.8, 0.1, 0.1]).fit(X, y), LDA().fit(X, y)
    assert_close(compute_pooled(model.transform(X), y)[0], np.eye(2))
    odds = reference.predict_log_proba(X) + np.log(model.priors_ / reference.priors_)
    assert_close(model.predict_log_proba(X), log_softmax(odds, axis=1))


@pytest.mark.parametrize("priors", [[0.5, 0.5], [0.25] * 4])
def test_priors_of_the_wrong_length_are_refused(priors):
    with pytest.raises(ValueError, match=r"priors=.* each of the 3 classes"):
        LDA(priors=priors).fit(X, y)


@pytest.mark.filterwarnings("ignore:A column-vector y")
@pytest.mark.parametrize(
    "convert", [np.array, list, lambda v: v[:, None], lambda v: v.astype(object)]
)
@pytest.mark.parametrize("names", [["a", "bb", "c"], [1, 2, 3], [-5.0, 0.0, 1e9]], ids=str)
def test_labels_of_any_kind(names, convert):
    names = np.array(names)
    model, reference = LDA().fit(X, convert(names[y])), LDA().fit(X, y)
    assert_array_equal(model.classes_, names)
    assert_array_equal(model.predict(X), names[reference.predict(X)])
    assert model.score(X, convert(names[y])) == reference.score(X, y)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.zeros(90), "only one class"),
        (np.arange(90), "needs more than 90"),
        (y + 0.5, "continuous"),
        (y[1:], "each of the 90 rows"),
        ([*y[1:], np.nan], "nan at row 89"),
        (["a", "b"] * 44 + ["a", np.nan], "nan at row 89"),
        (["a", "b"] * 44 + [None, "b"], "None at row 88. Drop the rows"),
        (None, "requires y"),
    ],
)
def test_unusable_labels_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        LDA().fit(X, labels)


def test_a_class_of_one_row():
    data, labels = np.vstack([X, [30, 30, 30]]), np.append(y, 3)
    model = LDA().fit(data, labels)
    assert model.predict(data[-1:]) == 3
    assert_close(compute_pooled(model.transform(data), labels)[0], np.eye(3))


@pytest.mark.parametrize("n", [30, 204, 240])
def test_few_rows_for_each_column_still_classify_well(n):
    y = np.arange(n + 1000) % 3
    X = draw_normal(n + 1000, 200) + 0.4 * draw_normal(3, 200, seed=1)[y]
    model = LDA().fit(X[:n], y[:n])
    assert model.shrinkage_ > 0.5
    assert model.score(X[n:], y[n:]) > 0.9


@pytest.mark.parametrize("shrinkage", [0.3, 1, "auto"])
@pytest.mark.parametrize("shape", [(40, 12), (15, 40)])
def test_shrinkage_moves_the_correlation_toward_the_identity(shape, shrinkage):
    X, y = make_classes(*shape)
    X = (X + 3 * draw_normal(len(X), 1, seed=5)) * np.logspace(-2, 2, shape[1])
    model, (within, means) = LDA(shrinkage=shrinkage).fit(X, y), compute_pooled(X, y)
    if shrinkage == "auto":
        shrinkage = model.shrinkage_
        assert 0 < shrinkage < 1
    assert_close(model.shrinkage_, shrinkage)
    shrunk = (1 - shrinkage) * within + shrinkage * np.diag(within.diagonal())
    A = np.linalg.solve(shrunk, means.T)
    scores = X @ A - (means.T * A).sum(axis=0) / 2 + np.log(model.priors_)
    assert_close(model.predict_log_proba(X), log_softmax(scores, axis=1))


def test_textbook_lda_needs_five_degrees_of_freedom_for_each_dimension():
    assert LDA().fit(*make_classes(23, 4, gap=30)).shrinkage_ == 0
    assert LDA().fit(*make_classes(22, 4, gap=30)).shrinkage_ > 0
    assert LDA().fit(*make_classes(22, 4)).shrinkage_ > 0


def test_wide_data_needs_no_square_matrix():
    X, y = draw_normal(30, 20_000), np.arange(30) % 3
    assert measure_peak_bytes(lambda: LDA().fit(X, y).predict(X)) < 10 * X.nbytes


@pytest.mark.parametrize("seed", range(3))
def test_rounding_is_not_taken_for_a_direction_that_separates_the_classes(seed):
    X, y = make_classes(30, 4, seed=seed, gap=30)
    stored = (X @ draw_normal(4, 7, seed=9) + 1e4).astype("f4")
    model = LDA(shrinkage=None).fit(stored, y)
    assert_close_up_to_sign(model.transform(stored), LDA().fit_transform(X, y), 1e-2)


def test_a_perfect_feature_is_scaled_by_a_ten_thousandth_of_its_deviation():
    model = LDA(shrinkage=1).fit([[0], [0], [2], [2]], [0, 0, 1, 1])
    assert_close(model.components_, [[1e4]])


def test_only_the_ratios_of_priors_and_of_scoring_weights_matter():
    model = LDA(priors=[1e308] * 3).fit(X, y)
    assert_close(model.priors_, np.full(3, 1 / 3))
    assert model.score(X, y, sample_weight=1e308) == model.score(X, y)


def test_an_undefined_score_is_refused():
    model = LDA().fit(X, y)
    with pytest.raises(ValueError, match="mix strings and numbers"):
        model.score(X, y.astype(str))
    with pytest.raises(ValueError, match="sample_weight is zero in every row"):
        model.score(X, y, sample_weight=0)


@pytest.mark.parametrize("seed", range(10, 20))
def test_wide_and_streamed_fits_agree_where_the_classes_hardly_vary_in_some_directions(seed):
    r, y = np.random.default_rng(seed), np.arange(30) % 3
    latent = r.standard_normal((30, 12)) * np.geomspace(1, 1e-6, 12) + r.standard_normal((3, 12))[y]
    X = latent @ r.standard_normal((12, 70))
    assert_close(LDA().fit_transform(X, y), LDA().partial_fit(X, y).transform(X), 1e-4)


@pytest.mark.parametrize(("p", "K"), [(4, 1000), (1, 64)])
def test_many_classes_need_little_memory(p, K):
    X, y = draw_normal(60_000, p), np.arange(60_000) % K
    assert measure_peak_bytes(lambda: LDA().fit(X, y).predict(X)) < 20e6
    model = LDA().fit(X, y)
    assert (model.predict(X)[-50:] == model.predict(X[-50:])).all()


@pytest.mark.parametrize("options", [{"n_components": 3}, {"priors": [1, 1, 1, 1]}])
def test_options_that_the_declared_classes_rule_out_fail_at_once(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        LDA(**options).partial_fit(draw_normal(2, 5), [0, 1], classes=[0, 1, 2])


@pytest.mark.parametrize("n", [80, 100, 102, 150, 300, 501, 502, 600])
def test_spectra_are_classified_at_any_number_of_rows(n):
    y = np.arange(n + 2000) % 2
    X = draw_normal(len(y), 100).cumsum(axis=1).cumsum(axis=1)
    X[:, 50] += 5 * y
    model = LDA().fit(X[:n], y[:n])
    assert model.score(X[n:], y[n:]) > 0.95
    streamed = LDA().partial_fit(X[:30], y[:30]).partial_fit(X[30:n], y[30:n])
    assert_close(streamed.decision_function(X), model.decision_function(X), 1e-6)


def test_a_perfect_marker_of_one_class_does_not_affect_the_others():
    y, c = np.arange(3000) % 3, 1000 * draw_normal(3000)
    X = np.column_stack([c, c + 10 * (y == 1) + draw_normal(3000, seed=1), y == 2])
    assert LDA().fit(X, y).score(X, y) == 1


def test_boosting_may_pass_weights_that_sum_to_one():
    X, y = load_wine(return_X_y=True)
    assert AdaBoostClassifier(LDA(), n_estimators=5).fit(X[:, :3], y).score(X[:, :3], y) > 0.7


def test_one_distant_axis_among_many_classes_costs_no_accuracy():
    y = np.arange(2000) % 500
    X = np.column_stack([draw_normal(2000, 3) + draw_normal(500, 3, seed=1)[y], y // 5])
    model = LDA().fit(X, y)
    differences = model.transform(X[:50])[:, None] - model.transform(model.means_)
    expected = log_softmax(np.log(model.priors_) - (differences**2).sum(axis=2) / 2, axis=1)
    assert_close(model.predict_proba(X[:50]), np.exp(expected), 1e-8)


@pytest.mark.parametrize(("K", "q"), [(2, 1), (4, 1), (4, 3)])
def test_coef_and_intercept_are_the_decision_function(K, q):
    X, y = make_classes(200, 5, K)
    model = LDA(q).fit(X, y)
    assert model.coef_.shape == (1 if K == 2 else K, 5)
    assert_close((X @ model.coef_.T + model.intercept_).squeeze(), model.decision_function(X))


def test_recursive_elimination_keeps_the_columns_that_separate():
    data = np.column_stack([draw_normal(90, 3, seed=8), draw_normal(90, 2) + 3 * np.eye(3, 2)[y]])
    assert RFE(LDA(), n_features_to_select=2).fit(data, y).support_.tolist() == [0, 0, 0, 1, 1]

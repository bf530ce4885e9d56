"""`shrinkage="auto"`, judged by held-out accuracy, and its sample size under weights."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

from numfeat import LDA
from tests.common import assert_close, draw_normal, make_classes

X, y = load_digits(return_X_y=True)


def test_the_default_is_near_the_best_fixed_value_along_a_learning_curve():
    gaps = []
    for class_size in (3, 5, 10, 20, 40, 80):
        scores = []
        for seed in range(3):
            order = np.random.default_rng(seed).permutation(len(y))
            train = np.concatenate([order[y[order] == k][:class_size] for k in range(10)])
            test = np.setdiff1d(order, train)
            models = [LDA(shrinkage=g) for g in ("auto", 0.01, 0.1, 0.2, 0.4, 0.6, 0.8, 1)]
            scores.append([m.fit(X[train], y[train]).score(X[test], y[test]) for m in models])
        default, *fixed = np.mean(scores, axis=0)
        gaps.append(max(fixed) - default)
    assert np.mean(gaps) < 0.007
    assert max(gaps) < 0.015


def test_shrinkage_continues_past_five_rows_for_each_dimension():
    labels = np.arange(4600) % 5
    data = draw_normal(4600, 100) + 0.12 * draw_normal(5, 100, seed=1)[labels]
    default, textbook = (
        LDA(shrinkage=g).fit(data[:600], labels[:600]).score(data[600:], labels[600:])
        for g in ("auto", None)
    )
    assert default > textbook + 0.015


@pytest.mark.parametrize("weight", [1e-170, 0.01, 1.5, 10.3, 1e6 + 0.5])
def test_equal_weights_that_are_not_integers_change_nothing(weight):
    expected, weights = LDA().fit(X[:80], y[:80]), np.full(80, weight)
    streamed = LDA().partial_fit(X[:30], y[:30], sample_weight=weights[:30])
    streamed.partial_fit(X[30:80], y[30:80], sample_weight=weights[30:])
    for model in LDA().fit(X[:80], y[:80], weights), streamed:
        assert model.shrinkage_ == expected.shrinkage_ > 0.1
        assert_close(model.predict_proba(X), expected.predict_proba(X), 1e-8)


def test_rows_of_negligible_weight_do_not_count_as_samples():
    weights = np.where(np.arange(len(y)) < 80, 10.3, 1e-6)
    assert LDA().fit(X, y).shrinkage_ < 0.1
    assert LDA().fit(X, y, weights).shrinkage_ > 0.2


def test_integer_weights_are_frequencies():
    weights = np.arange(80) % 3 + 1
    repeated = LDA().fit(X[:80].repeat(weights, axis=0), y[:80].repeat(weights))
    assert LDA().fit(X[:80], y[:80], weights).shrinkage_ == repeated.shrinkage_ > 0


@pytest.mark.parametrize("weight", [None, 0.2, 10.3])
def test_one_row_for_each_class_is_named_as_the_cause(weight):
    with pytest.raises(ValueError, match="3 classes in 3 samples, one row for each class"):
        LDA().fit(*make_classes(3), sample_weight=weight)

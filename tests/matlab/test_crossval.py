"""`cvpartition`, `crossval`, `kfoldPredict`, `kfoldLoss` and `confusionmat`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix

from numfeat import LDA, cross_validate
from numfeat import matlab as m
from tests.matlab.common import MEAS, SPECIES, assert_close

X, NAMES = MEAS[20:, :2], SPECIES[20:]  # 30, 50 and 50 rows.
Y = np.unique_inverse(NAMES)[1]


@pytest.fixture(autouse=True)
def seed_stream():
    m.rng(0)


@pytest.mark.parametrize(
    ("arguments", "kind", "fold_count", "test_size"),
    [
        ((100,), "kfold", 10, 10),
        ((100, "kfold"), "kfold", 10, 10),
        ((100.0, "k", 4), "kfold", 4, 25),
        ((100, "Holdout"), "holdout", 1, 10),
        ((100, "HoldOut", 0.29), "holdout", 1, 29),
        ((100, "Holdout", 7.0), "holdout", 1, 7),
        ((100, "Leaveout"), "leaveout", 100, 1),
        ((NAMES[:100], "Holdout", 0.255), "holdout", 1, 25),
        ((NAMES[:100], "KFold", "Stratify", False), "kfold", 10, 10),
    ],
)
def test_partition_forms(arguments, kind, fold_count, test_size):
    c = m.cvpartition(*arguments)
    assert (c.Type, c.NumTestSets, c.NumObservations) == (kind, fold_count, 100)
    assert np.all(c.TestSize == test_size) and np.all(c.TrainSize == 100 - test_size)
    masks = m.test(c, "all").reshape(100, -1)
    assert (masks.sum(axis=0) == test_size).all() and masks.sum(axis=1).max() == 1
    assert (m.training(c, "all").reshape(100, -1) == ~masks).all()
    assert (m.test(c, fold_count) == masks[:, -1]).all()


def test_resubstitution_uses_every_row_twice():
    c = m.cvpartition(5, "Resubstitution")
    assert c.test.all() and c.training.all() and c.TrainSize == c.TestSize == 5


def test_masks_are_both_properties_and_methods():
    c = pickle.loads(pickle.dumps(m.cvpartition(130, KFold=3)))
    assert (X[c.test] == X[c.test()]).all() and (X[~c.training, :] == X[m.test(c, 1)]).all()
    assert len(pd.DataFrame(X)[c.test]) == c.TestSize[0]
    assert type(~c.test) is type(c.test(2)) is np.ndarray and c.test([1, 3]).shape == (130, 2)


@pytest.mark.parametrize("options", [{"KFold": 7}, {"Holdout": 0.3}])
def test_stratification_keeps_the_proportions_and_discards_missing_labels(options):
    labels = np.random.default_rng(0).permutation([*NAMES, "", ""])
    c = m.cvpartition(labels, **options)
    for i in range(1, c.NumTestSets + 1):
        assert ((c.test(i) | c.training(i)) == (labels != "")).all()
        counts = np.unique_counts(labels[c.test(i)]).counts
        assert (abs(counts - np.bincount(Y) * counts.sum() / 130) < 1).all()
    other = m.repartition(c)
    assert np.all(other.TestSize == c.TestSize) and (other.test != c.test).any()


@pytest.mark.parametrize("kind", ["linear", "diagLinear", "quadratic", "pseudoQuadratic"])
@pytest.mark.parametrize(
    "options",
    [{}, {"Prior": [1, 2, 3], "Cost": [[0, 1, 1], [1, 0, 4], [1, 1, 0]]}, {"Prior": "uniform"}],
)
def test_crossval_equals_refitting(kind, options):
    weights = np.linspace(1, 3, 130)
    CVMdl = m.fitcdiscr(X, NAMES, "KFold", 4, DiscrimType=kind, Weights=weights, **options)
    (label, score, cost), c = m.kfoldPredict(CVMdl, nargout=3), CVMdl.Partition
    for i, model in enumerate(CVMdl.Trained, 1):
        train, test = c.training(i), c.test(i)
        expected = m.fitcdiscr(
            X[train], NAMES[train], DiscrimType=kind, Weights=weights[train], **options
        )
        assert_close(model.Sigma, expected.Sigma)
        assert_close(score[test], expected.predict(X[test]).score)
        assert (label[test] == expected.predict(X[test]).label).all()
    assert_close(cost, score @ CVMdl.Cost)
    weights *= (CVMdl.Prior / np.bincount(Y, weights))[Y]
    costs, masks = CVMdl.Cost[Y, cost.argmin(axis=1)], c.test("all")
    assert_close(m.kfoldLoss(CVMdl), weights @ costs)
    assert_close(CVMdl.kfoldLoss(Mode="individual"), (weights * costs) @ masks / (weights @ masks))
    assert_close(
        CVMdl.kfoldLoss("Folds", [2, 4]),
        np.average(costs, weights=weights * masks[:, 1::2].any(axis=1)),
    )
    assert_close(CVMdl.kfoldLoss(LossFun="classiferror"), weights @ (score.argmax(axis=1) != Y))
    assert (CVMdl.X == X).all() and (CVMdl.Y == NAMES).all() and CVMdl.NumObservations == 130


def test_crossval_equals_cross_validate():
    CVMdl = m.fitcdiscr(X, NAMES, "CrossVal", "on")
    folds = CVMdl.Partition.test("all").argmax(axis=1)
    expected = cross_validate(LDA(shrinkage=0), X, NAMES, cv=folds).predictions
    assert CVMdl.KFold == 10 and (CVMdl.kfoldPredict().label == expected).all()


def test_float32_data_gives_float32_scores():
    _, score, cost = m.fitcdiscr(X.astype("f4"), Y, KFold=3).kfoldPredict(nargout=3)
    assert score.dtype == cost.dtype == np.float32


def test_crossval_uses_the_assigned_prior_and_cost():
    Mdl = m.fitcdiscr(X, Y)
    Mdl.Prior, Mdl.Cost[1, 2] = [1, 1, 2], 5
    CVMdl = m.crossval(Mdl, "Leaveout", "on")
    Mdl.Cost[1, 2] = 7
    assert CVMdl.KFold == 130 and CVMdl.Cost[1, 2] == CVMdl.Trained[3].Cost[1, 2] == 5
    assert_close(CVMdl.Trained[3].Prior, [0.25, 0.25, 0.5])


@pytest.mark.parametrize("labels", [NAMES, Y])
def test_holdout_predicts_only_the_test_rows(labels):
    CVMdl = m.fitcdiscr(X, labels, "Holdout", 0.3)
    (label, score), test = CVMdl.kfoldPredict(), CVMdl.Partition.test
    assert (np.isnan(score).all(axis=1) == ~test).all()
    C = m.confusionmat(labels, label).C
    assert C.sum() == 39
    assert_close(CVMdl.kfoldLoss(), 1 - C.trace() / 39)


def test_a_partition_may_include_the_ignored_rows():
    labels = np.where(np.arange(130) % 9, NAMES, "")
    c, mask = m.cvpartition(labels, "KFold", 3), labels != ""
    CVMdl, train = m.fitcdiscr(X, labels, CVPartition=c), c.training(2)
    assert_close(CVMdl.Trained[1].Sigma, m.fitcdiscr(X[train], Y[train]).Sigma)
    assert len(CVMdl.kfoldPredict().label) == mask.sum()
    assert m.fitcdiscr(X, labels, CVPartition=m.cvpartition(mask.sum(), KFold=3)).KFold == 3


def test_a_pickled_partitioned_model_has_no_training_data():
    data = X + np.random.default_rng(0).normal(size=X.shape)
    stored = pickle.dumps(CVMdl := m.fitcdiscr(data, Y, KFold=3))
    assert data[7].tobytes() not in stored and pickle.loads(stored).kfoldLoss() == CVMdl.kfoldLoss()
    assert pickle.loads(pickle.dumps(m.kfoldLoss)) is m.kfoldLoss


def test_crossval_of_functions():
    c = m.cvpartition(NAMES, "KFold", 5)
    CVMdl = m.fitcdiscr(X, NAMES, CVPartition=c)

    def predict(X_train, y_train, X_test):
        return m.classify(X_test, X_train, y_train, "linear", "empirical")

    def count_pairs(X_train, y_train, X_test, y_test):
        return m.confusionmat(y_test, predict(X_train, y_train, X_test).label).C

    for data in X, pd.DataFrame(X):
        rate = m.crossval("mcr", data, NAMES, "Predfun", predict, "Partition", c)
        assert_close(rate, CVMdl.kfoldLoss())
    counts = m.crossval(count_pairs, X, NAMES, Partition=c).sum(axis=0).reshape(3, 3, order="F")
    assert_close(counts, m.confusionmat(NAMES, CVMdl.kfoldPredict().label).C)
    assert m.crossval(lambda train, test: (test == 0).sum(), Y, "Stratify", Y).tolist() == [3] * 10
    error = m.crossval("mse", X, X[:, 0], Predfun=lambda _, y, test: test[:, 1], Leaveout=1)
    assert_close(error, np.mean((X[:, 0] - X[:, 1]) ** 2))


def test_confusionmat_orders():
    actual, predicted = ["b", "a", "b", "", "a"], ["c", "a", "b", "a", None]
    C, order = m.confusionmat(actual, predicted)
    assert order.tolist() == ["b", "a", "c"] and C.tolist() == [[1, 0, 1], [0, 1, 0], [0, 0, 0]]
    C = m.confusionmat(actual, predicted, "Order", list("dcba"), nargout=1)
    assert C.shape == (4, 4) and C[2, 1] == C[2, 2] == C[3, 3] == 1
    actual, predicted = np.random.default_rng(0).integers(-3, 4, (2, 500))
    assert_close(
        m.confusionmat(actual[:, None], predicted * 1.0).C, confusion_matrix(actual, predicted)
    )
    assert m.confusionmat([True, False], [1, 1]).C.tolist() == [[0, 1], [0, 1]]
    assert m.confusionmat([np.nan], [np.nan]).C.shape == (0, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: m.cvpartition(5, "KFold", 6), "KFold=6 .* from 2 to 5"),
        (lambda: m.cvpartition(5, "Holdout", 0.1), "Holdout=0.1 .* from 1 to 4 rows"),
        (lambda: m.cvpartition(5, "Holdout", 1.5), "Holdout=1.5"),
        (lambda: m.cvpartition(5, "Holdout", "half"), "Holdout='half'"),
        (lambda: m.cvpartition(5, KFold=2, Holdout=0.5), "KFold and Holdout are exclusive"),
        (lambda: m.cvpartition(5, KFold=2, Stratify=True), "Stratify=True"),
        (lambda: m.cvpartition(["", "a"]), "at least 2 rows"),
        (lambda: m.test(m.cvpartition(10), 0), "i=0 .* from 1 to 10"),
        (lambda: m.training(Y), "a partition from cvpartition"),
        (lambda: m.fitcdiscr(X, Y, CVPartition=m.cvpartition(9)), "a cvpartition of 130 rows"),
        (
            lambda: m.fitcdiscr(X[29:], NAMES[29:], KFold=5),
            "'setosa' has no training row in fold 2",
        ),
        (lambda: m.fitcdiscr(X, Y, KFold=5).kfoldLoss(Folds=6), "Folds=6"),
        (lambda: m.kfoldLoss(m.fitcdiscr(X, Y)), "a model from crossval"),
        (lambda: m.predict(m.fitcdiscr(X, Y, KFold=2), X), "kfoldLoss"),
        (lambda: m.crossval("mcr", X, Y), "Predfun=None"),
        (lambda: m.crossval("mcr", X, Y[1:], Predfun=max), r"\[130, 129\]"),
        (lambda: m.crossval("auc", X, Y), "criterion='auc'"),
        (lambda: m.confusionmat(Y, NAMES), "both be text or both numbers"),
        (lambda: m.confusionmat(Y, Y[1:]), "grouphat .* 130 rows"),
        (lambda: m.confusionmat(Y, Y, Order=[0, 1]), r"Order=\[0, 1\] .*\[0, 1, 2\]"),
    ],
)
def test_invalid_calls(call, message):
    with pytest.raises(ValueError, match=message):
        call()

"""`fitcdiscr` and `classify`, against reference implementations."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.datasets import load_digits

from numfeat import matlab as m
from tests.matlab.common import assert_close, draw_normal

Y = np.arange(90) % 3
C = draw_normal(90, 3) + np.eye(3)[Y] * 2
NAMES = np.array(["pear", "fig", "lime"])[Y]
UNEVEN = np.minimum(np.arange(90) % 6, 2)  # 15, 15 and 60 rows, which C hardly separates.
WIDE = draw_normal(90, 200) * np.linspace(1, 9, 200) + 3 * np.eye(3, 200)[Y]


def compute_posterior(Mdl, inverse, X):
    centered = X[:, None] - Mdl.Mu
    return softmax(np.log(Mdl.Prior) - (centered @ inverse * centered).sum(axis=2) / 2, axis=1)


@pytest.mark.parametrize(
    "X", [np.c_[C, np.full(90, 0.1)], C[:, [0, 1, 2, 0]], C * [1e-9, 1, 1e9], C + 1e8]
)
def test_fitcdiscr_ignores_constants_duplicates_units_and_offsets(X):
    assert_close(m.fitcdiscr(X, Y).predict(X).score, m.fitcdiscr(C, Y).predict(C).score, 1e-6)


def test_fitcdiscr_priors():
    baseline, with_priors = m.fitcdiscr(C, Y), m.fitcdiscr(C, Y, Prior=[[8, 1, 1]])
    assert_close(with_priors.Prior, [0.8, 0.1, 0.1])
    assert_close(with_priors.Sigma, baseline.Sigma)
    odds = baseline.predict(C).score * with_priors.Prior
    assert_close(with_priors.predict(C).score, odds / odds.sum(axis=1, keepdims=True))
    assert_close(m.fitcdiscr(C[:80], Y[:80], Prior="Uniform").Prior, np.full(3, 1 / 3))


def test_fitcdiscr_takes_a_column_of_cells():
    cells = np.empty((90, 1), object)
    cells[:, 0] = [np.array([name]) for name in np.array(["a", "bb", "c"])[Y]]
    Mdl = m.fitcdiscr(C, cells)
    assert Mdl.ClassNames.tolist() == ["a", "bb", "c"]
    expected = Mdl.ClassNames[m.fitcdiscr(C, Y + 1.0).predict(C).label.astype(int) - 1]
    assert (Mdl.predict(C).label == expected).all()


@pytest.mark.parametrize("X", [np.c_[Y, C[:, 0]], WIDE, C[:, [0, 1, 2, 0]]])
@pytest.mark.parametrize("options", [{}, {"Gamma": 0}])
def test_a_singular_covariance_gets_min_gamma(X, options):
    Mdl = m.fitcdiscr(X, Y, **options)
    assert 0 < Mdl.Gamma == Mdl.MinGamma < 1e-11
    assert Mdl.resubLoss() <= m.fitcdiscr(C, Y).resubLoss()
    assert_close(Mdl.Sigma.diagonal(), ((X - Mdl.Mu[Y]) ** 2).sum(axis=0) / 87)
    assert m.fitcdiscr(X, Y, Gamma=0.1).Gamma == 0.1 and m.fitcdiscr(C, Y, **options).Gamma == 0


def test_min_gamma_gives_the_labels_of_its_limit():
    X, y = load_digits(return_X_y=True)
    Mdl = m.fitcdiscr(X[:50], y[:50])
    nonconstant = X[:50].any(axis=0)
    sigma = Mdl.Sigma[nonconstant][:, nonconstant]
    inverse = np.zeros((64, 64))
    inverse[np.ix_(nonconstant, nonconstant)] = np.linalg.inv(
        sigma + 1e-9 * np.diag(sigma.diagonal())
    )
    assert (Mdl.predict(X).label == compute_posterior(Mdl, inverse, X).argmax(axis=1)).all()


def test_min_gamma_keeps_the_precision_of_the_other_classes():
    """The last column's difference from the first marks class 2, and says nothing of 0 or 1."""
    X = np.c_[C, C[:, 0] + (Y == 2)]
    baseline = m.fitcdiscr(C, Y).predict(C[Y < 2]).score[:, :2]
    assert_close(
        m.fitcdiscr(X, Y).predict(X[Y < 2]).score[:, :2],
        baseline / baseline.sum(axis=1)[:, None],
        1e-6,
    )


@pytest.mark.parametrize("X", [C, WIDE, np.c_[C, Y], np.c_[C, 5 * C[:, 0] + Y]])
def test_the_pseudo_and_diagonal_types(X):
    new = X + np.random.default_rng(1).normal(size=X.shape)
    Mdl = m.fitcdiscr(X, Y, "DiscrimType", "pseudolinear", "Prior", [1, 2, 3])
    inverse = np.linalg.pinv(Mdl.Sigma, rtol=1e-10)
    assert_close(Mdl.predict(new).score, compute_posterior(Mdl, inverse, new), 1e-9)
    assert (Mdl.Gamma, Mdl.DiscrimType) == (0, "pseudoLinear")
    Mdl = m.fitcdiscr(X, Y, DiscrimType="diagLinear")
    assert_close(Mdl.predict(new).score, m.fitcdiscr(X, Y, Gamma=1).predict(new).score)


def test_the_pseudo_type_keeps_a_column_in_a_small_unit():
    X = C[:, [0, 1, 2, 0]] * [1e-9, 1, 1e9, 1e-9]
    Mdl = m.fitcdiscr(X, Y, DiscrimType="pseudoLinear")
    assert_close(Mdl.predict(X).score, m.fitcdiscr(C, Y).predict(C).score, 1e-6)


@pytest.mark.parametrize(
    "prior",
    [
        [1, 2, 5],
        {"fig": 5, "pear": 2, "lime": 1},
        {"ClassNames": ["pear", "fig", "lime"], "ClassProbs": [2, 5, 1]},
    ],
)
def test_class_names_order_everything(prior):
    Mdl = m.fitcdiscr(C, NAMES, ClassNames=["lime", "pear", "fig"], Prior=prior)
    baseline = m.fitcdiscr(C, Y, Prior=[2, 5, 1])
    assert Mdl.ClassNames.tolist() == ["lime", "pear", "fig"]
    assert_close(Mdl.Prior, np.array([1, 2, 5]) / 8)
    assert_close(Mdl.Mu, baseline.Mu[[2, 0, 1]])
    assert_close(Mdl.predict(C).score, baseline.predict(C).score[:, [2, 0, 1]])
    assert (Mdl.predict(C).label == NAMES[baseline.predict(C).label]).all()
    assert_close([Mdl.loss(C, NAMES), Mdl.resubLoss()], [baseline.resubLoss()] * 2)


def test_class_names_select_rows():
    X = np.where(Y[:, None] == 1, np.nan, C)
    Mdl, subset = m.fitcdiscr(X, Y, "ClassNames", [[0.0], [2.0]]), m.fitcdiscr(C[Y != 1], Y[Y != 1])
    assert_close(Mdl.Sigma, subset.Sigma)
    assert_close(Mdl.resubPredict().score, subset.resubPredict().score)
    assert_close(Mdl.resubLoss(), subset.resubLoss())


@pytest.mark.parametrize("unit", [1, 1e-200, 1e200])
def test_weights(unit):
    w = np.random.default_rng(1).uniform(size=90) * (np.arange(90) > 4)
    Mdl, w = m.fitcdiscr(C, Y, Weights=w * unit), w / w.sum()
    totals, squares = np.bincount(Y, w), np.bincount(Y, w**2)
    means = np.array([np.average(C[Y == k], axis=0, weights=w[Y == k]) for k in range(3)])
    centered = C - means[Y]
    assert_close(Mdl.Mu, means)
    assert_close(Mdl.Prior, totals)
    assert_close(Mdl.Sigma, (centered.T * w) @ centered / (1 - (squares / totals).sum()))
    assert_close(Mdl.predict(C).score, compute_posterior(Mdl, np.linalg.inv(Mdl.Sigma), C))
    error = w @ (Mdl.predict(C).label != Y)
    assert_close([Mdl.resubLoss(), m.loss(Mdl, C, Y, "Weights", w)], [error] * 2)
    assert_close(m.fitcdiscr(C, Y, Weights=np.full(90, unit)).Sigma, m.fitcdiscr(C, Y).Sigma)


@pytest.mark.parametrize("dtype", [bool, "u1", "i1", "i8", "u8", "f8"])
def test_many_labels_of_any_type(dtype):
    X, y = np.tile(C, (20, 1)), np.tile(Y * 60, 20).astype(dtype)
    baseline = m.fitcdiscr(X, y)
    weighted = m.fitcdiscr(X, y, Weights=np.ones(1800))
    reordered = m.fitcdiscr(X, y, ClassNames=baseline.ClassNames[::-1].tolist())
    assert weighted.ClassNames.dtype == y.dtype
    assert_close(weighted.Mu, baseline.Mu)
    assert_close(reordered.Mu[::-1], baseline.Mu)
    assert_close(
        [reordered.loss(X, y), baseline.resubLoss()], [(baseline.predict(X).label != y).mean()] * 2
    )


def test_coeffs_are_the_log_odds():
    Mdl = m.fitcdiscr(C + 5, NAMES, Prior=[1, 2, 3])
    logs = np.log(Mdl.predict(C + 5).score)
    for i, j in [(0, 1), (2, 0), (1, 2)]:
        boundary = Mdl.Coeffs[i, j]
        assert_close(boundary.Const + (C + 5) @ boundary.Linear, logs[:, i] - logs[:, j])
        assert [boundary.Class1, boundary.Class2] == Mdl.ClassNames[[i, j]].tolist()


def test_a_call_from_the_classification_learner():
    table = pd.DataFrame(C, columns=list("abc"))
    options = "DiscrimType", "linear", "Gamma", 0, "FillCoeffs", "off", "SaveMemory", "on"
    options += "ScoreTransform", "none", "CrossVal", "off", "Cost", []
    Mdl = m.fitcdiscr(table, NAMES, *options, PredictorNames=list("abc"), ResponseName="fruit")
    assert not Mdl.Coeffs.size
    assert_close(Mdl.resubLoss(), m.fitcdiscr(C, Y).resubLoss())
    with pytest.raises(ValueError, match="feature names"):
        m.fitcdiscr(table, NAMES, PredictorNames=["a", "b"])


def test_a_pickled_model_predicts_but_carries_no_training_data():
    stored = pickle.dumps(Mdl := m.fitcdiscr(C, Y))
    assert C[7].tobytes() not in stored
    assert_close(pickle.loads(stored).loss(C, Y), Mdl.resubLoss())
    with pytest.raises(ValueError, match="no training data"):
        pickle.loads(stored).resubLoss()


def test_loss_weighs_each_class_to_its_prior():
    Mdl = m.fitcdiscr(C, UNEVEN, Prior=[5, 3, 2])
    misclassified = Mdl.predict(C).label != UNEVEN
    rates = np.array([misclassified[UNEVEN == k].mean() for k in range(3)])
    assert_close(
        [m.loss(Mdl, C, UNEVEN), m.resubLoss(Mdl, "LossFun", "classiferror")],
        [rates @ Mdl.Prior] * 2,
    )
    assert_close(Mdl.loss(C[UNEVEN > 0], UNEVEN[UNEVEN > 0]), rates[1:] @ [0.6, 0.4])
    assert abs(misclassified.mean() - rates @ Mdl.Prior) > 0.05


@pytest.mark.parametrize(
    "index", [np.s_[:], np.s_[4321], np.s_[77, 2]], ids=["all", "row", "entry"]
)
def test_changed_training_data_is_detected(index):
    X = np.tile(C, (100, 1))
    Mdl = m.fitcdiscr(X, np.tile(Y, 100))
    X[index] += 1e-3
    with pytest.raises(ValueError, match="changed in place"):
        Mdl.resubLoss()


def test_changed_labels_do_not_affect_the_model():
    Mdl = m.fitcdiscr(C, labels := Y.copy())
    labels += 1
    assert Mdl.resubLoss() == m.fitcdiscr(C, Y).resubLoss()


def wrap_in_cells(labels):
    """A cell array as loadmat returns it, in which an empty string has no elements."""
    cells = np.empty((len(labels), 1), object)
    cells[:, 0] = [np.array([label] if label else [], str) for label in labels]
    return cells


MISSING = np.arange(90) % 7 == 0


@pytest.mark.parametrize(
    "labels",
    [
        np.where(MISSING, "", NAMES),
        np.where(MISSING, "    ", NAMES),
        np.where(MISSING, "", NAMES).astype("S"),
        np.where(MISSING, "", NAMES).astype("T"),
        np.where(MISSING, None, NAMES).tolist(),
        wrap_in_cells(np.where(MISSING, "", NAMES)),
        pd.Series(NAMES).mask(MISSING),
        pd.Series(NAMES, dtype="category").mask(MISSING),
        pd.Series(Y, dtype="Int64").mask(MISSING),
        np.ma.array(Y, mask=MISSING),
        np.where(MISSING, np.nan, Y),
        np.where(MISSING, np.nan, Y + 0.5).tolist(),
    ],
)
def test_rows_with_missing_labels_are_ignored(labels):
    Mdl, expected = m.fitcdiscr(C, labels), m.fitcdiscr(C[~MISSING], Y[~MISSING])
    assert len(Mdl.ClassNames) == 3 and len(Mdl.resubPredict().label) == (~MISSING).sum()
    assert_close(Mdl.Sigma, expected.Sigma)
    assert_close([Mdl.resubLoss(), Mdl.loss(C, labels)], [expected.resubLoss()] * 2)
    actual, expected = m.classify(C, C, labels), m.classify(C, C[~MISSING], Y[~MISSING])
    assert_close(np.sort(actual.posterior), np.sort(expected.posterior))
    assert_close(actual.err, expected.err)


@pytest.mark.parametrize("names", [[0.25, 0.5, 3.5], [-1.5, 1.25, 1.5], [1, 2**63, 2**63 + 1]])
def test_any_number_is_a_label(names):
    labels = [names[k] for k in Y]
    expected = [names[k] for k in m.fitcdiscr(C, Y).predict(C).label]
    assert m.fitcdiscr(C, labels).predict(C).label.tolist() == expected
    assert m.classify(C, C, labels).label.tolist() == expected


def test_a_dask_array():
    options = {"ClassNames": [2, 0], "Weights": np.arange(90)}
    for call_options in {}, options:
        Mdl = m.fitcdiscr(
            da.from_array(C, chunks=(40, 3)), da.from_array(Y, chunks=30), **call_options
        )
        assert_close(
            Mdl.resubPredict().score, m.fitcdiscr(C, Y, **call_options).resubPredict().score
        )


@pytest.mark.parametrize(
    ("prior", "probabilities"), [([], [1, 1, 1]), ("empirical", [1, 1, 4]), ([3, 2, 1], [3, 2, 1])]
)
def test_classify_has_equal_priors_by_default(prior, probabilities):
    label, err, posterior = m.classify(C[:9] + 1, C, UNEVEN, [], prior)
    Mdl = m.fitcdiscr(C, UNEVEN, Prior=probabilities)
    assert_close(posterior, compute_posterior(Mdl, np.linalg.inv(Mdl.Sigma), C[:9] + 1))
    assert_close(err, Mdl.resubLoss())
    assert (label == posterior.argmax(axis=1)).all()


def test_one_predictor_may_be_a_vector():
    assert_close(
        m.classify(C[:5, 0], C[:, 0], Y).posterior, m.classify(C[:5, :1], C[:, :1], Y).posterior
    )


def test_classify_orders_text_by_first_appearance():
    by_name, by_number = (m.classify(C, C, y, "linear", [1, 2, 3]) for y in (NAMES, Y))
    assert_close(by_name.posterior, by_number.posterior)
    assert (by_name.label == NAMES[by_number.label]).all()

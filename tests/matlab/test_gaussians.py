"""The six discriminant types, Cost, tables and `classify`'s outputs, against SciPy's densities."""

import copy
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from numfeat import QDA
from numfeat import matlab as m
from tests.matlab.common import MEAS, SPECIES, assert_close, draw_normal

X, NAMES = MEAS[20:], SPECIES[20:]  # 30, 50 and 50 rows.
Y = np.unique_inverse(NAMES)[1]
PRIOR, COST = np.array([0.2, 0.3, 0.5]), np.array([[0, 1, 2], [3, 0, 10], [1, 1, 0]])
QUADRATIC = ["quadratic", "diagQuadratic", "pseudoQuadratic"]
for_each_type = pytest.mark.parametrize(
    "kind", ["linear", "diagLinear", "pseudoLinear", *QUADRATIC]
)


def compute_covariances(kind, data=X, gamma=0):
    covariances = np.array([np.cov(data[Y == k].T) for k in range(3)])
    if kind.lower().endswith("linear"):
        covariances[:] = np.average(covariances, axis=0, weights=np.bincount(Y) - 1)
    gamma = 1 if kind.startswith("diag") else gamma
    return covariances * (1 - gamma + gamma * np.eye(data.shape[1]))


def compute_distances(Mdl, covariances, data):
    centered = data - Mdl.Mu[:, None]
    return np.vecdot(centered @ np.linalg.pinv(covariances, rtol=1e-10), centered).T


@pytest.mark.parametrize(
    ("kind", "gamma"),
    [
        ("linear", 0),
        ("linear", 0.3),
        ("diagLinear", 1),
        ("pseudoLinear", 0),
        *zip(QUADRATIC, [0, 1, 0], strict=True),
    ],
)
def test_densities(kind, gamma):
    Mdl = m.fitcdiscr(X, NAMES, DiscrimType=kind, Gamma=gamma, Prior=PRIOR)
    covariances, new = compute_covariances(kind, gamma=gamma), X + 0.2
    logs = np.log(PRIOR) + np.transpose(
        [multivariate_normal.logpdf(new, X[Y == k].mean(axis=0), covariances[k]) for k in range(3)]
    )
    assert_close(Mdl.predict(new).score, softmax(logs, axis=1))
    assert_close(m.logp(Mdl, new), logsumexp(logs, axis=1))
    assert_close(m.mahal(Mdl, new), distances := compute_distances(Mdl, covariances, new))
    assert_close(m.mahal(Mdl, new, "ClassLabels", NAMES), distances[range(130), Y])
    log_determinants = np.linalg.slogdet(covariances)[1]
    assert_close(Mdl.LogDetSigma, log_determinants if kind in QUADRATIC else log_determinants[0])
    sigma = covariances.T if kind in QUADRATIC else covariances[0]
    diagonals = {"diagLinear": sigma.diagonal(), "diagQuadratic": sigma.diagonal().T[None]}
    assert_close(Mdl.Sigma, diagonals.get(kind, sigma))
    for i, j in (0, 1), (2, 1):
        b = Mdl.Coeffs[i, j]
        assert (b.Quadratic is None, b.DiscrimType) == (kind not in QUADRATIC, kind)
        quadratic_term = 0 if b.Quadratic is None else np.vecdot(new @ b.Quadratic, new)
        assert_close(b.Const + new @ b.Linear + quadratic_term, logs[:, i] - logs[:, j])


def test_the_quadratic_type_equals_unregularized_qda():
    expected = QDA(shrinkage=0, pooled_weight=0).fit(X, Y).predict_proba(X)
    assert_close(m.fitcdiscr(X, Y, DiscrimType="quadratic").predict(X).score, expected)


def test_a_gamma_of_1_selects_the_diagonal_quadratic_type():
    assert m.fitcdiscr(X, Y, DiscrimType="quadratic", Gamma=1).DiscrimType == "diagQuadratic"


@for_each_type
@pytest.mark.parametrize("data", [X * [1e-9, 1, 1e9, 1], X + 1e7, X.astype("f4")])
def test_units_offsets_and_float32(kind, data):
    actual, expected = (m.fitcdiscr(A, Y, DiscrimType=kind) for A in (data, X))
    assert_close(actual.predict(data).score, expected.predict(X).score, 1e-5)
    assert_close(actual.mahal(data), expected.mahal(X), 1e-5)
    assert actual.logp(data).dtype == actual.predict(data, nargout=3)[2].dtype == data.dtype


@pytest.mark.parametrize("kind", QUADRATIC)
@pytest.mark.parametrize("convert", [np.asarray, da.from_array])
def test_weights_and_class_names(kind, convert):
    w = np.arange(130) % 5 * 1e-30
    Mdl = m.fitcdiscr(convert(X), Y, DiscrimType=kind, Weights=w, ClassNames=[2, 1])
    for index, k in enumerate([2, 1]):
        expected = np.cov(X[Y == k].T, aweights=w[Y == k])
        assert_close(Mdl.Sigma[..., index], expected.diagonal()[None] if Mdl.Gamma else expected)
    assert len(Mdl.X) == len(Mdl.Y) == Mdl.NumObservations == 80


SINGULAR = {
    "duplicate": X[:, [0, 1, 2, 3, 0]],
    "sum": np.c_[X, X[:, 0] + X[:, 1] / 3],
    "constant in one class": np.c_[X, np.where(Y == 0, 0.1, draw_normal(130))],
    "few rows": np.c_[X, draw_normal(130, 26)],
    "wide": np.c_[X, draw_normal(130, 200)],
}


@pytest.mark.parametrize("data", SINGULAR.values(), ids=SINGULAR)
def test_a_singular_class(data):
    for A in data, data.astype("f4"):
        with pytest.raises(ValueError, match=r"class 'setosa' is singular.*numfeat\.QDA"):
            m.fitcdiscr(A, NAMES, DiscrimType="quadratic")
    for kind in "pseudoQuadratic", "diagQuadratic", "pseudoLinear":
        Mdl, covariances = m.fitcdiscr(data, Y, DiscrimType=kind), compute_covariances(kind, data)
        assert_close(Mdl.mahal(data + 0.1), compute_distances(Mdl, covariances, data + 0.1), 1e-8)
        expected = [np.log(S[S > 1e-10]).sum() for S in np.linalg.eigvalsh(covariances)]
        assert_close(np.broadcast_to(Mdl.LogDetSigma, 3), expected, 1e-8)


@pytest.mark.parametrize("kind", ["pseudoQuadratic", "diagQuadratic"])
def test_a_class_of_one_row(kind):
    Mdl = m.fitcdiscr(X[29:], Y[29:], DiscrimType=kind)
    assert not Mdl.Sigma[..., 0].any() and np.isfinite(Mdl.predict(X).score).all()


@pytest.mark.parametrize("data", [SINGULAR["wide"], np.c_[X, Y, np.ones(130)]])
def test_mahal_agrees_with_predict_for_a_shrunk_singular_covariance(data):
    Mdl = m.fitcdiscr(data, Y, Gamma=0.2)
    expected = softmax(np.log(Mdl.Prior) - Mdl.mahal(data) / 2, axis=1)
    assert_close(Mdl.predict(data).score, expected, 1e-6)


def test_mahal_of_a_sample():
    centered = MEAS[:9] - X.mean(axis=0)
    assert_close(m.mahal(MEAS[:9], X), np.vecdot(centered @ np.linalg.inv(np.cov(X.T)), centered))
    assert_close(m.mahal([1, 5], [0, 1, 2]), [0, 16])
    with pytest.raises(ValueError, match=r"covariance of X \(4 x 4\) is singular"):
        m.mahal(X, X[:4])


@for_each_type
def test_assigning_prior_and_cost_equals_fitting_with_them(kind):
    Mdl = m.fitcdiscr(X, Y, DiscrimType=kind)
    expected = m.fitcdiscr(X, Y, DiscrimType=kind, Prior=PRIOR, Cost=COST)
    original, stale = copy.copy(Mdl), Mdl.Coeffs[0, 1].Const
    Mdl.Prior, Mdl.Cost[:] = 10 * PRIOR, COST
    for model in Mdl, pickle.loads(pickle.dumps(Mdl)), copy.deepcopy(Mdl):
        label, score, cost = model.predict(X, nargout=3)
        assert_close(score, expected.predict(X).score)
        assert_close(cost, score @ COST)
        assert (label == cost.argmin(axis=1)).all() and (label == model.predict(X, nargout=1)).all()
        assert_close(model.Coeffs[0, 1].Const, expected.Coeffs[0, 1].Const)
    assert (label != score.argmax(axis=1)).any()
    assert original.Coeffs[0, 1].Const == stale and original.Cost.max() == 1
    assert copy.deepcopy(Mdl).resubLoss() == Mdl.resubLoss()


def test_invalid_assignments():
    Mdl = m.fitcdiscr(X, Y)
    with pytest.raises(AttributeError, match="Gamma is read-only"):
        Mdl.Gamma = 0.5
    with pytest.raises(ValueError, match="Prior="):
        Mdl.Prior = [1, 2]
    Mdl.Cost[0, 1] = np.nan
    with pytest.raises(ValueError, match="Cost holds nan"):
        Mdl.predict(X)


def test_a_cost_struct_has_its_own_order():
    order = [2, 0, 1]
    cost = {"ClassNames": np.unique(NAMES)[order], "ClassificationCosts": COST[order][:, order]}
    assert_close(m.fitcdiscr(X, NAMES, Cost=cost).Cost, COST)
    with pytest.raises(ValueError, match=r"Cost\.ClassNames="):
        m.fitcdiscr(X, Y, Cost=cost)


def test_loss_functions():
    Mdl = m.fitcdiscr(X[:, :2], Y, Prior=PRIOR, Cost=COST)
    (label, score), weights = Mdl.resubPredict(), (PRIOR / np.bincount(Y))[Y]
    expected = {
        "mincost": weights @ COST[Y, label],
        "classifcost": weights @ COST[Y, label],
        "classiferror": weights @ (score.argmax(axis=1) != Y),
        lambda C, S, W, Cost: Cost[1, 2] * W @ S[C]: 10 * weights @ score[range(130), Y],
    }
    for loss, value in expected.items():
        assert_close(
            [Mdl.resubLoss(LossFun=loss), m.loss(Mdl, X[:, :2], Y, "LossFun", loss)], [value] * 2
        )
    assert_close(Mdl.resubLoss(), expected["mincost"])


@pytest.mark.parametrize("create_table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_table_with_the_name_of_its_response(create_table):
    columns = {"a": X[:, 0], "species": NAMES, "b": X[:, 1]}
    table, expected = create_table(columns), m.fitcdiscr(X[:, :2], NAMES)
    Mdl = m.fitcdiscr(table, "species")
    for new in table, create_table({"a": X[:, 0], "b": X[:, 1]}), X[:, :2]:
        assert_close(Mdl.predict(new).score, expected.resubPredict().score)
    losses = [Mdl.loss(table), Mdl.loss(table, "species"), Mdl.loss(table, NAMES)]
    assert_close(losses, [expected.resubLoss()] * 3)
    assert m.fitcdiscr(table, "species", "KFold", 5).kfoldLoss() < 0.35
    with pytest.raises(ValueError, match=r"Y='kind' .*\['a', 'species', 'b'\]"):
        m.fitcdiscr(table, "kind")


@pytest.mark.parametrize("kind", ["linear", "diaglinear", "quadratic", "diagquadratic"])
def test_all_outputs_of_classify(kind):
    prior = {"group": ["virginica", "setosa", "versicolor"], "prob": PRIOR[[2, 0, 1]]}
    label, err, posterior, logp, coeff = m.classify(MEAS, X, NAMES, kind, prior, nargout=5)
    Mdl = m.fitcdiscr(X, NAMES, DiscrimType=kind, Prior=PRIOR)
    assert (label == Mdl.predict(MEAS).label).all()
    assert_close(err, Mdl.resubLoss())
    assert_close(posterior, Mdl.predict(MEAS).score)
    assert_close(logp, Mdl.logp(MEAS))
    assert (coeff[1, 2].name1, coeff[1, 2].type.lower()) == ("versicolor", kind)
    assert_close(coeff[1, 2].const, Mdl.Coeffs[1, 2].Const)
    assert_close(coeff[1, 2].linear, Mdl.Coeffs[1, 2].Linear)


def test_classify_by_mahalanobis_distance():
    data = X[:, :2]
    label, err, posterior, logp, coeff = m.classify(data, data, Y, "mahalanobis", PRIOR, nargout=5)
    distances = np.transpose([m.mahal(data, data[Y == k]) for k in range(3)])
    assert (label == distances.argmin(axis=1)).all() and posterior.size == logp.size == 0
    assert_close(err, (PRIOR / np.bincount(Y))[Y] @ (label != Y))
    b = coeff[1, 2]
    boundary = b.const + data @ b.linear + np.vecdot(data @ b.quadratic, data)
    assert_close(boundary, (distances[:, 2] - distances[:, 1]) / 2)

"""Numbers that MATLAB printed, to the digits shown. Their sources are in published.json."""

import json

import numpy as np
import pytest
from sklearn.datasets import load_iris

from numfeat import matlab as m
from numfeat import minimize
from tests.matlab.common import MEAS, PARITY, SPECIES, ignore_iteration_limit

PUBLISHED = json.loads((PARITY / "published.json").read_text())
HALD = PUBLISHED["hald"]


def assert_printed(actual, expected, decimals=4):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=0.5 * 10.0**-decimals)


def fit_fixture(learn, fixture, **options):
    case = PUBLISHED[fixture]
    W = case["InitialTransformWeights"]
    return learn(
        case["X"], len(W[0]), "Lambda", case["Lambda"], InitialTransformWeights=W, **options
    )


@ignore_iteration_limit
def test_sparsefilt_at_the_start():
    start = fit_fixture(m.sparsefilt, "fixture_a", IterationLimit=1).FitInfo.Objective[0]
    assert_printed(start, PUBLISHED["fixture_a"]["sparsefilt_objective_at_start"], 6)


@pytest.mark.parametrize(
    ("fixture", "options", "decimals"),
    [
        ("fixture_a", {}, 4),
        ("fixture_b", {}, 9),
        ("fixture_b", {"GradientTolerance": 1e-7}, 10),
        ("fixture_b", {"GradientTolerance": 1e-10, "StepTolerance": 1e-10}, 10),
    ],
)
def test_rica_at_the_end(fixture, options, decimals):
    """On fixture_b the default tolerance accepts a gradient of 8e-4, which fixes the value only
    to about 1e-9. The run stops 5e-11 above the stationary value, and that rounds the tenth
    decimal up. One more iteration gives every printed digit."""
    final = fit_fixture(m.rica, fixture, **options).FitInfo.Objective[-1]
    assert_printed(final, PUBLISHED[fixture]["rica_final_objective"], decimals)


def test_solver_log():
    log = PUBLISHED["lbfgs_log"]
    m.rng(0)
    X, y = m.rand(100, 20), np.array(log["y"])
    distances, losses = abs(X[:, None] - X), abs(y[:, None] - y)

    def neighbourhood_loss(w):
        P = np.exp(-distances @ w**2) * (1 - np.eye(100))
        P /= P.sum(axis=1, keepdims=True)
        mean = (P * losses).sum(axis=1, keepdims=True)
        slope = np.tensordot(P * (mean - losses), distances) / 100
        return mean.mean() + 0.005 * w @ w, 2 * w * (slope + 0.005)

    trace = minimize(neighbourhood_loss, np.ones(20), max_iter=11).trace
    rows = [
        [r.iteration, float(f"{r.fun:.7g}"), *(float(f"{v:.4g}") for v in r[2:6])] for r in trace
    ]
    assert rows == log["rows"]


def test_pca():
    result, expected = m.pca(HALD["ingredients"]), HALD["pca"]
    assert_printed(result.score[:10], expected["score_first10"])
    assert_printed(m.princomp(HALD["ingredients"]).score[:10], expected["score_first10"])
    for outputs in (result, m.pcacov(np.cov(np.transpose(HALD["ingredients"])))):
        for name in ("coeff", "latent", "explained"):
            assert_printed(getattr(outputs, name), expected[name])


def test_pca_with_variable_weights():
    X, expected = np.array(HALD["ingredients"]), HALD["pca_VariableWeights_variance"]
    for weights in ("variance", 1 / X.var(axis=0, ddof=1)):
        result = m.pca(X, "VariableWeights", weights)
        assert_printed(result.coeff, expected["wcoeff"])
        assert_printed(result.latent, expected["latent"])
        assert_printed(result.score @ result.coeff.T + result.mu, X, 10)


def test_pca_with_missing_values():
    m.rng(0)
    X = np.where(m.rand(13, 4) < 0.3, np.nan, HALD["ingredients"])
    result, has_nan = m.pca(X), np.isnan(X).any(axis=1)
    assert_printed(result.coeff, HALD["pca_with_nans"]["coeff"])
    assert_printed(result.mu, HALD["pca_with_nans"]["mu"])
    assert_printed(result.score, (X - result.mu) @ result.coeff, 10)
    assert (np.isnan(result.tsquared) == has_nan).all()


def test_pca_with_weights_and_variance_weights():
    case = PUBLISHED["pca_weighted_variance"]
    result = m.pca(case["X"], Weights=case["Weights"], **case["options"])
    for name in ("coeff", "score", "latent", "tsquared"):
        assert_printed(getattr(result, name), case[name], 14)


def test_tsquared_of_two_rows():
    case = PUBLISHED["pca_tsquared_two_rows"]
    assert_printed(m.pca(case["X"]).tsquared, case["centered"], 14)
    assert_printed(m.pca(case["X"], Centered=False).tsquared, case["uncentered"], 13)


def test_fitcdiscr_sigma_and_coeffs():
    case = PUBLISHED["fitcdiscr_small"]
    Mdl = m.fitcdiscr(case["X"], case["Y"])
    assert_printed(Mdl.Sigma, case["Sigma"])
    assert_printed(Mdl.Coeffs[0, 1].Const, case["Coeffs_1_2"]["Const"])
    assert_printed(Mdl.Coeffs[0, 1].Linear, case["Coeffs_1_2"]["Linear"])


def test_the_diagonal_type_on_iris():
    X, y = load_iris(return_X_y=True)
    expected = PUBLISHED["fitcdiscr_fisheriris_diagLinear"]["posterior_of_row_71"]
    assert_printed(m.fitcdiscr(X, y, "DiscrimType", "diagLinear").predict(X).score[70], expected)
    assert_printed(m.classify(X, X, y, "diaglinear").posterior[70], expected)


def test_fitcdiscr_on_iris():
    X, y = load_iris(return_X_y=True)
    Mdl, errors = m.fitcdiscr(X, y), PUBLISHED["fitcdiscr_fisheriris"]["resubstitution_errors"]
    label, score = m.resubPredict(Mdl)
    assert (label != y).sum() == errors
    assert_printed([m.resubLoss(Mdl), m.classify(X, X, y).err], errors / 150, 14)
    assert_printed(score[70], PUBLISHED["fitcdiscr_fisheriris"]["posterior_of_row_71"])


def test_random_numbers():
    expected = PUBLISHED["random"]
    for seed, values in expected["rand_by_seed"].items():
        m.rng(int(seed))
        assert_printed(m.rand(1, 5), values, 15)
    m.rng(1)
    assert [m.randi(10, 3).tolist(), m.randi(10, [3, 3]).tolist()] == expected[
        "randi_10_3x3_twice_seed_1"
    ]
    m.rng("default")
    assert m.randperm(6).tolist() == expected["randperm_6_seed_0"]


def get_values(name):
    return PUBLISHED[name]["values"]


def remove_entries(X, fraction):
    m.rng("default")
    return np.where(m.rand(np.shape(X)) < fraction, np.nan, X)


def test_mahal_of_the_quadratic_type():
    Mdl = m.fitcdiscr(MEAS, SPECIES, "DiscrimType", "quadratic")
    assert_printed(m.mahal(Mdl, MEAS.mean(axis=0)), [get_values("mahal_quadratic")])


@pytest.mark.parametrize(("name", "p"), [("margin_edge_sepal", 2), ("margin_edge_all", 4)])
def test_margin_and_edge(name, p):
    Mdl = m.fitcdiscr(X := MEAS[:, :p], SPECIES)
    assert_printed(m.edge(Mdl, X, SPECIES), get_values(name)["edge"])
    assert_printed(m.margin(Mdl, X, SPECIES)[139:], get_values(name)["margin"])


def test_resubloss_of_the_sepals():
    assert_printed(m.resubLoss(m.fitcdiscr(MEAS[:, :2], SPECIES)), get_values("resubLoss_sepal"))


def test_cvpartition():
    m.rng(0)
    c, expected = m.cvpartition(10, "KFold", 3), get_values("cvpartition_kfold")
    assert [c.TrainSize.tolist(), c.TestSize.tolist()] == [
        expected["TrainSize"],
        expected["TestSize"],
    ]
    assert (1 + np.flatnonzero(m.test(c, 1))).tolist() == expected["test_rows_fold_1"]
    m.rng("default")
    rows = 1 + np.flatnonzero(m.test(m.cvpartition(10, "Holdout", 0.3)))
    assert rows.tolist() == get_values("cvpartition_holdout")
    expected = get_values("cvpartition_sizes")
    c = m.cvpartition(np.arange(501) % 2, "KFold", 10)
    assert c.TestSize.tolist() == expected["stratified_501_rows_10_folds"]
    assert m.cvpartition(31572, "Holdout", 0.05).TestSize == expected["holdout_31572_rows"]


def test_confusionmat():
    C, order = m.confusionmat([1, 1, 2, 2, 3, 3], [1, 1, 2, 3, 4, np.nan])
    assert {"C": C.tolist(), "order": order.tolist()} == get_values("confusionmat")


def test_als_is_the_pca_of_its_reconstruction():
    """At k = p any values fit the missing entries, so MATLAB's imputed values are an input here."""
    y, expected = remove_entries(HALD["ingredients"], 0.3), get_values("pca_als")
    result, present = m.pca(y, "algorithm", "als"), ~np.isnan(y)
    assert_printed((result.score @ result.coeff.T + result.mu)[present], y[present], 10)
    y[~present] = expected["imputed_in_row_major_order"]
    result = m.pca(y, "algorithm", "als")
    assert_printed(result.coeff, expected["coeff"], 12)
    assert_printed(result.mu, expected["mu"], 12)


def test_pca_of_complete_rows_and_of_pairs():
    y, expected = remove_entries(HALD["ingredients"], 0.3), get_values("pca_complete")
    coeff, score = m.pca(y, "Rows", "complete", nargout=2)
    assert_printed(coeff, expected["coeff"], 12)
    assert_printed(coeff @ score[1], expected["score_times_coeff_row_2"], 12)
    with pytest.raises(ValueError, match="not positive semidefinite"):
        m.pca(y, "Rows", "pairwise")


def test_tsquared_and_mahal():
    result, expected = m.pca(HALD["ingredients"], "NumComponents", 2), get_values("pca_tsquared")
    assert_printed(result.tsquared, expected["tsquared"], 11)
    assert_printed(m.mahal(result.score, result.score), expected["mahal"], 12)


def test_pcares():
    rows = [m.pcares(HALD["ingredients"], k).residuals[0] for k in (1, 2, 3)]
    assert_printed(rows, get_values("pcares"))


def test_ppca():
    """MATLAB stops at a tolerance from a random start, so its last printed digit may differ."""
    result = m.ppca(remove_entries(MEAS, 0.2), 3)
    for name, expected in get_values("ppca_iris").items():
        np.testing.assert_allclose(getattr(result, name), expected, rtol=0, atol=1e-4)

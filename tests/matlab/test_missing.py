"""`pca` with 'pairwise' and 'als', and `ppca`, against their definitions."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal

from numfeat import ConvergenceWarning
from numfeat import matlab as m
from tests.matlab.common import assert_close, draw_normal

RANDOM = np.random.default_rng(1)
LOW_RANK = draw_normal(200, 2) * [3, 2] @ RANDOM.normal(size=(2, 8)) + np.arange(8)
COMPLETE = LOW_RANK + RANDOM.normal(size=(200, 8))
MISSING = RANDOM.random((200, 8)) < 0.1
X, WEIGHTS = np.where(MISSING, np.nan, COMPLETE), np.linspace(1, 5, 200)
for_each_weighting = pytest.mark.parametrize(
    "options", [{}, {"Centered": False}, {"VariableWeights": "variance"}, {"Weights": WEIGHTS}]
)


def reconstruct(result):
    return result.score @ result.coeff.T + result.mu


@for_each_weighting
def test_pairwise_covariance(options):
    data = X + RANDOM.normal(size=X.shape)  # With less noise, the matrix is not semidefinite.
    centered, w = options.get("Centered", True), options.get("Weights", np.ones(200))
    mu = np.nansum(w[:, None] * data, axis=0) / (w @ ~MISSING) * centered
    scale = np.nanstd(data, axis=0, ddof=1) if "VariableWeights" in options else 1
    T = ((data - mu) / scale).T
    sigma = [[np.nansum(w * a * b) / (np.isfinite(a * b).sum() - centered) for a in T] for b in T]
    result, expected = m.pca(data, "Rows", "pairwise", **options), m.pcacov(sigma)
    assert_close(result.latent, expected.latent)
    assert_close(abs(result.coeff.T / scale), abs(expected.coeff.T))
    assert_close(reconstruct(result), np.where(MISSING.any(axis=1)[:, None], np.nan, data))
    assert_close(result.tsquared, (result.score**2 / result.latent).sum(axis=1))


def test_pairwise_needs_no_complete_row():
    data = np.c_[draw_normal(90, 3), np.full(90, 0.1)]
    data[range(90), np.arange(90) % 3] = np.nan
    result = m.pca(data, Rows="pairwise")
    assert np.isnan(result.score).all() and result.latent[2] > result.latent[3] == 0


def test_pairwise_switches_from_svd_with_a_warning():
    with pytest.warns(UserWarning, match="Algorithm='eig'"):
        assert_close(m.pca(COMPLETE, Rows="pairwise", Algorithm="svd").coeff, m.pca(COMPLETE).coeff)


@for_each_weighting
@pytest.mark.parametrize("k", [2, 8])
def test_als_of_complete_data_is_pca(options, k):
    result = m.pca(COMPLETE, Algorithm="als", NumComponents=k, **options)
    expected = m.pca(COMPLETE, NumComponents=k, **options)
    assert_close(result.score, expected.score, 1e-3)
    assert_close(result.latent, expected.latent[:k], 1e-5)
    assert_close(result.explained.sum(), 100)


@for_each_weighting
def test_als_is_a_fixed_point_of_imputation(options):
    tight = {"TolFun": 0, "TolX": 1e-10, "MaxIter": np.inf}
    result = m.pca(X, Algorithm="als", NumComponents=2, Options=tight, **options)
    if "VariableWeights" in options:
        options = {"VariableWeights": 1 / np.nanvar(X, axis=0, ddof=1)}
    expected = m.pca(np.where(MISSING, reconstruct(result), X), NumComponents=2, **options)
    for name in "coeff", "score", "mu":
        assert_close(getattr(result, name), getattr(expected, name), 1e-6)
    assert_close(result.tsquared, (result.score**2 / result.latent).sum(axis=1))


@pytest.mark.parametrize(
    "start", [{}, {"Coeff0": draw_normal(8, 2)}, {"Score0": LOW_RANK[:, :2]}, {"Rows": "all"}]
)
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1e-30, 0), (1, 1e6)])
def test_als_recovers_a_low_rank_matrix(start, unit, offset):
    data = np.where(MISSING, np.nan, LOW_RANK) * unit + offset
    result = m.pca(data, Algorithm="als", NumComponents=2, **start)
    assert_close((reconstruct(result) - offset) / unit, LOW_RANK, 1e-5)


@pytest.mark.parametrize("data", [X, X[:6], X[:, :1], pd.DataFrame(X).astype("Float64")])
def test_als_with_all_components_keeps_the_present_entries(data):
    values = np.asarray(pd.DataFrame(data).astype(float))
    actual = reconstruct(m.pca(data, Algorithm="als"))
    assert np.isfinite(actual).all()
    assert_close(np.where(np.isnan(values), np.nan, actual), values)


def test_rows_with_few_entries_have_bounded_scores():
    data = X.copy()
    data[0], data[1, 1:] = np.nan, np.nan
    for result in m.pca(data, Algorithm="als", NumComponents=2), m.ppca(data, 2):
        assert abs(result.score[0]).max() < 1 and abs(result.score[1]).max() < 30


def test_ppca_of_complete_data_has_the_closed_form():
    result, expected = m.ppca(COMPLETE, 2), m.pca(COMPLETE, NumComponents=2)
    assert_close(result.score, expected.score, 1e-6)
    assert_close(result.pcvar, expected.latent[:2], 1e-6)
    assert_close(result.v, expected.latent[2:].mean() * 199 / 200, 1e-5)


@pytest.mark.parametrize("K", [1, 3])
def test_the_struct_of_ppca(K):
    result = m.ppca(X, K, "W0", draw_normal(8, K), "v0", 0.5)
    S, mu = result.S, result.mu
    sigma, nloglk = S.W @ S.W.T + S.v * np.eye(8), 0
    for x, present, latent in zip(X, ~MISSING, S.Xexp, strict=True):
        block, centered = sigma[present][:, present], (x - mu)[present]
        nloglk -= multivariate_normal.logpdf(centered, cov=block)
        assert_close(latent, S.W[present].T @ np.linalg.solve(block, centered), 1e-8)
    assert_close(S.nloglk, nloglk, 1e-8)
    assert_close(S.Recon, reconstruct(result))
    assert_close(S.RMSResid, np.nanmean((X - S.Recon) ** 2) ** 0.5)
    assert result.pcvar.shape == (K,) and np.isnan(X).sum() == MISSING.sum()


@pytest.mark.parametrize(
    "fit", [lambda **o: m.ppca(X, 3, **o), lambda **o: m.pca(X, Algorithm="als", Num=3, **o)]
)
def test_the_iteration_limit_warns(fit, capsys):
    with pytest.warns(ConvergenceWarning, match="MaxIter=2"):
        fit(Options={"MaxIter": 2, "Display": "final", "UseParallel": []})
    assert "2 iterations" in capsys.readouterr().out


NO_COLUMN = np.where(np.arange(8) == 5, np.nan, X)
NO_PAIR = np.array([[1, np.nan], [2, np.nan], [3, 1], [np.nan, 2]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: m.pca(NO_COLUMN, Algorithm="als"), "Column 5 of X has only NaN"),
        (lambda: m.pca(NO_COLUMN, Rows="pairwise"), "Column 5 of X has only NaN"),
        (lambda: m.ppca(NO_COLUMN, 2), "Column 5 of Y has only NaN"),
        (lambda: m.pca(NO_PAIR, Rows="pairwise"), "Columns 0 and 1 .* in 1 row"),
        (lambda: m.pca(X, Algorithm="als", Num=2, Coeff0=np.ones((2, 8))), "(?s)Coeff0=.* 8 x 2"),
        (lambda: m.ppca(X, 8), "K=8 .* from 1 to 7"),
        (lambda: m.ppca(X[:, :1], 1), "at least 3 rows and 2 columns"),
        (lambda: m.ppca(X, 2, v0=0), "v0=0"),
        (lambda: m.ppca(X, 2, Options={"TolX": -1}), "TolX=-1"),
    ],
)
def test_invalid_calls(call, message):
    with pytest.raises(ValueError, match=message):
        call()

"""Against reference implementations in NumPy."""

import itertools

import numpy as np
import pytest

from numfeat import matlab as m
from numfeat._pca import solvers
from numfeat.matlab import _pca
from tests.matlab.common import assert_close, draw_normal

B = draw_normal(2000, 3) * [3, 2, 1]


@pytest.mark.parametrize("shape", [(30, 4), (5, 40)])
@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("weighted", [False, True])
def test_pca_against_the_svd(shape, centred, weighted):
    X, (n, p) = draw_normal(*shape) + 2, shape
    w = np.linspace(0.01, 0.1, n) if weighted else np.ones(n)
    mu, k = np.average(X, axis=0, weights=w) * centred, min(n - centred, p)
    _, s, Vt = np.linalg.svd((X - mu) * np.sqrt(w)[:, None])
    V, latent = Vt[:k].T, s[:k] ** 2 / (n - centred)
    V = V * np.sign(V[abs(V).argmax(axis=0), range(k)])
    score = (X - mu) @ V
    tsquared, explained = (score**2 / latent).sum(axis=1), 100 * latent / latent.sum()
    options = {"Centered": centred, "Weights": w[:, None] if weighted else []}
    for kept, extra in [(k, ()), (2, ("NumComponents", 2, "Algorithm", "eig"))]:
        expected = V[:, :kept], score[:, :kept], latent, tsquared, explained, mu
        for actual, reference in zip(m.pca(X, *extra, **options), expected, strict=True):
            assert_close(actual, reference)


def test_pca_beyond_the_rank():
    full = m.pca(draw_normal(5, 8), Economy=False)
    assert_close(full.coeff.T @ full.coeff, np.eye(8))
    assert full.score.shape == (5, 8) and not full.latent[4:].any() and not full.score[:, 4:].any()
    duplicated = m.pca(B[:, [0, 1, 2, 0]])
    assert duplicated.latent[3] == 0
    assert_close(duplicated.tsquared, m.pca(B).tsquared)


@pytest.mark.parametrize(("X", "tolerance"), [(B + 1.7e9, 1e-6), ((B + 1e3).astype("f4"), 1e-4)])
def test_offsets(X, tolerance):
    result = m.pca(X)
    assert {output.dtype for output in result} == {X.dtype}
    assert_close(result.latent, m.pca(B).latent, tolerance)
    assert_close(result.score, m.pca(B).score, tolerance)
    assert_close(m.zscore(X).Z, m.zscore(B).Z, tolerance)
    assert_close(m.prewhiten(X), m.prewhiten(B), tolerance)


@pytest.mark.parametrize("units", [*itertools.permutations([1e7, 1, 1e-3]), 1e-13])
def test_units_are_not_rank(units):
    X = B * units
    assert_close(np.cov(m.prewhiten(X).T), np.eye(3))
    assert_close(m.pca(X).tsquared, m.pca(B).tsquared)
    assert_close(m.pcacov(np.cov(X.T)).latent / m.pca(X).latent, np.ones(3))


def test_prewhiten_drops_null_directions():
    X = draw_normal(500, 8)
    assert_close(np.cov(m.prewhiten(X - X.mean(axis=1, keepdims=True)).T), np.eye(7))


def test_tied_signs_do_not_depend_on_row_order():
    Z, r = m.zscore(B[:, :2] @ [[1, 1], [0, 1]]).Z, np.random.default_rng(0)
    assert all((m.pca(r.permutation(Z)).coeff[0] > 0).all() for _ in range(40))


def test_variance_weights_skip_missing_values():
    X = B[:40].copy()
    X[3, 1] = np.nan
    explicit = m.pca(X, VariableWeights=1 / np.nanvar(X, axis=0, ddof=1))
    assert_close(m.pca(X, VariableWeights="variance").latent, explicit.latent)
    X[7, 2] = np.inf
    with pytest.raises(ValueError, match="row 7, column 2"):
        m.pca(X)


def test_variance_weights_without_centring():
    X = B[:10] + 2
    latent = np.linalg.svd(X / X.std(axis=0, ddof=1), compute_uv=False) ** 2 / 10
    assert_close(m.pca(X, VariableWeights="variance", Centered=False).latent, latent)


def test_weights_with_missing_values():
    X, w = B[:20].copy(), np.arange(1.0, 21)
    X[3, 1] = np.nan
    mu = np.nansum(w[:, None] * X, axis=0) / (w @ ~np.isnan(X))
    weighted = np.delete((X - mu) * np.sqrt(w)[:, None], 3, axis=0)
    result = m.pca(X, Weights=w)
    assert_close(result.mu, mu)
    assert_close(result.latent, np.linalg.svd(weighted, compute_uv=False) ** 2 / 18)


def test_pcares():
    U, s, Vt = np.linalg.svd(B - B.mean(axis=0), full_matrices=False)
    residuals, reconstructed = m.pcares(B + 5, 2)
    assert_close(residuals, np.outer(U[:, 2] * s[2], Vt[2]))
    assert_close(reconstructed + residuals, B + 5)


@pytest.mark.parametrize("flag", [0, 1])
def test_zscore(flag):
    Z, mu, sigma = m.zscore(np.column_stack([B, np.full(2000, 0.1)]), flag)
    assert_close(mu, [*B.mean(axis=0), 0.1])
    assert_close(sigma, [*B.std(axis=0, ddof=1 - flag), 0])
    assert_close(Z[:, :3], (B - mu[:3]) / sigma[:3])
    assert not Z[:, 3].any()
    assert_close(m.zscore(B[None, :, 0], flag).Z, Z[None, :, 0])


def test_zscore_of_rows():
    Z, mu, sigma = m.zscore(B[:5], [], 2)
    assert_close(sigma, B[:5].std(axis=1, ddof=1))
    assert_close(Z, (B[:5] - mu[:, None]) / sigma[:, None])
    assert_close(mu, B[:5].mean(axis=1))
    assert not m.zscore(B[:1], 0, 1).Z.any()
    assert_close(m.zscore(B[0], 0, 2).Z, Z[0])


def test_zscore_propagates_a_nan_through_its_column():
    X = B.copy()
    X[7, 1] = np.nan
    for actual, rows, clean in zip(m.zscore(X), m.zscore(X.T, 0, 2), m.zscore(B), strict=True):
        assert_close(actual, clean * [1, np.nan, 1])
        assert_close(rows.T, actual)
    assert np.isnan(X).sum() == 1


@pytest.mark.parametrize("unit", [1, 1e-40, 1e40])
@pytest.mark.parametrize("has_nan", [False, True])
def test_variance_weights_use_the_weighted_variance(unit, has_nan):
    X, w = B[:20] + 5, np.arange(1.0, 21)
    X[3, 1] = np.nan if has_nan else 0
    present = ~np.isnan(X)
    variances = np.array([np.cov(x[s], aweights=w[s]) for x, s in zip(X.T, present.T, strict=True)])
    explicit = m.pca(X, Weights=w * unit, VariableWeights=1 / variances)
    assert_close(m.pca(X, Weights=w * unit, VariableWeights="variance").latent, explicit.latent)


def test_princomp_keeps_every_column_by_default():
    X = draw_normal(5, 8)
    for arguments, economy in [((), False), (("econ",), True), ((0,), True)]:
        outputs = m.princomp(X, *arguments)
        for actual, expected in zip(outputs, m.pca(X, Economy=economy)[:4], strict=True):
            assert_close(actual, expected)
        assert outputs.coeff.shape == (8, 4 if economy else 8)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize(
    "options",
    [{}, {"Centered": False}, {"VariableWeights": "variance", "Weights": np.linspace(1, 3, 900)}],
)
@pytest.mark.parametrize("has_nan", [False, True])
def test_the_truncated_solver_gives_the_same_components(dtype, options, has_nan, monkeypatch):
    signal = draw_normal(900, 5) * [9, 7, 5, 4, 3] @ np.random.default_rng(1).normal(size=(5, 1500))
    X = (signal + np.random.default_rng(2).normal(size=(900, 1500)) + 3).astype(dtype)
    X[4, 9] = np.nan if has_nan else 0
    dense = m.pca(X, NumComponents=3, nargout=3, **options)
    monkeypatch.setattr(solvers, "summarize_rows", None)  # So no covariance can be formed.
    coeff, score = m.pca(X, NumComponents=3, nargout=2, **options)
    assert_close(coeff, dense[0], 1e-9 if dtype == "f8" else 1e-4)
    assert_close(score, dense[1], 1e-9 if dtype == "f8" else 1e-4)
    assert coeff.dtype == score.dtype == dtype


@pytest.mark.parametrize("X", [B, B[:, [0, 1, 0, 1]], B * [1e7, 1, 1e-3], draw_normal(3, 8)])
@pytest.mark.parametrize("economy", [True, False])
def test_fewer_outputs_skip_tsquared_and_change_nothing(X, economy, monkeypatch):
    for k in 2, 3:
        full = m.pca(X, NumComponents=k, Economy=economy)
        with monkeypatch.context() as patch:
            patch.delattr(_pca._Fit, "compute_scores_and_tsquared")
            for nargout in 2, 3:
                coeff, score, *_ = m.pca(X, NumComponents=k, Economy=economy, nargout=nargout)
                sizes = np.where(full.score.any(axis=0), abs(full.score).max(axis=0), 1)
                assert_close(score / sizes, full.score / sizes)
                assert_close(coeff[:, :2], full.coeff[:, :2])

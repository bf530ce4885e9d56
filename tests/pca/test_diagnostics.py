"""What follows a PCA fit: the noise variance, parallel analysis, outliers and loadings."""

import io
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse, stats
from sklearn.datasets import load_breast_cancer, load_wine

import numfeat
from numfeat import PCA
from numfeat._pca.outliers import compute_f_quantile
from tests.common import CENTERS, assert_close, draw_normal, make_correlated
from tests.memory import measure_peak_bytes


def make_low_rank(n, p, k, noise, seed=0):
    return draw_normal(n, k, seed=seed) @ draw_normal(k, p, seed=seed + 1) + noise * draw_normal(
        n, p, seed=seed + 2
    )


@pytest.mark.parametrize(
    ("make_data", "k"),
    [
        (lambda: make_low_rank(500, 40, 5, 1e-4).astype("f4"), 5),
        (lambda: make_low_rank(8000, 200, 5, 1e-4).astype("f4"), 5),
        (lambda: make_low_rank(300, 3000, 5, 1e-4).astype("f4"), 5),
        (lambda: draw_normal(500, 6) * [1e8, 1, 1, 1, 1, 1], 1),
        (lambda: make_correlated(500, 6) * [1e8, 1, 1, 1, 1, 1], 3),
        (lambda: draw_normal(20, 60) * np.r_[1e8, np.ones(59)], 2),
    ],
    ids=["float32", "tall float32", "wide float32", "units", "correlated units", "wide units"],
)
def test_a_small_noise_variance_and_its_score_are_accurate(make_data, k):
    X = make_data()
    (n, p), model = X.shape, PCA(k).fit(X)
    S = np.linalg.svdvals(X - X.mean(axis=0, dtype="f8")) ** 2 / (n - 1)
    noise = S[k:].sum() / (p - k)
    log_determinant = np.log(2 * np.pi * S[:k]).sum() + (p - k) * np.log(2 * np.pi * noise)
    assert model.noise_variance_ == pytest.approx(noise, rel=1e-3)
    assert model.score(X) == pytest.approx(-(log_determinant + p * (n - 1) / n) / 2, rel=1e-3)


@pytest.mark.parametrize("center", CENTERS)
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("unit", [1, 1e8])
def test_sparse_rows_score_as_dense_ones(center, scale, unit):
    X = np.where(draw_normal(200, 30, seed=1) > 0.5, draw_normal(200, 30) + 2, 0)
    X[:, 0] = unit * (draw_normal(200, seed=2) + 10)
    model = PCA(3, center=center, scale=scale).fit(X)
    assert_close(model.score_samples(sparse.csc_array(X)), model.score_samples(X), 1e-7)


def test_sparse_rows_are_scored_without_a_dense_copy():
    X = sparse.random_array((5000, 5000), density=0.002, format="csr", rng=0)
    model = PCA(2, solver="randomized", random_state=0).fit(X)
    assert measure_peak_bytes(lambda: model.score(X)) < 20 * X.data.nbytes


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("load", "expected"), [(load_breast_cancer, 5), (load_wine, 3)])
def test_parallel_analysis_on_real_tables(load, expected, seed):
    X = load().data
    model = PCA("parallel", scale=True, whiten=True, random_state=seed).fit(X)
    assert model.n_components_ == expected
    assert_close(model.transform(X), PCA(expected, scale=True, whiten=True).fit_transform(X))


@pytest.mark.parametrize(("n", "p"), [(300, 20), (30, 100)])
@pytest.mark.parametrize("options", [{}, {"scale": True}, {"center": "both"}], ids=str)
def test_parallel_analysis_finds_the_number_of_factors(n, p, options):
    model = PCA("parallel", random_state=0, **options)
    assert model.fit(make_low_rank(n, p, 3, 1)).n_components_ == 3
    assert model.fit(draw_normal(n, p)).n_components_ == 1


def test_parallel_analysis_takes_batches_sparse_rows_and_missing_values():
    X, model = make_low_rank(300, 20, 3, 1), PCA("parallel", scale=True, random_state=0)
    assert model.partial_fit(X[:100]).partial_fit(X[100:]).n_components_ == 3
    assert model.fit(sparse.csr_array(X)).n_components_ == 3
    X[draw_normal(*X.shape, seed=9) > 1] = np.nan
    assert model.set_params(missing="em").fit(X).n_components_ == 3
    assert model.fit(X[:, :1]).n_components_ == 1


def test_parallel_analysis_uses_the_95th_percentile_and_its_seed():
    """The second variance is at that percentile of a direct simulation, so seeds disagree."""
    variances = np.linalg.eigvalsh([np.corrcoef(rows) for rows in draw_normal(2000, 6, 50)])[:, -2]
    correlation = np.eye(6)
    correlation[0, 1] = correlation[1, 0] = 0.9
    correlation[2, 3] = correlation[3, 2] = np.quantile(variances, 0.95) - 1
    X = PCA(whiten=True).fit_transform(draw_normal(50, 6)) @ np.linalg.cholesky(correlation).T
    counts = [PCA("parallel", random_state=s % 10).fit(X).n_components_ for s in range(20)]
    assert counts[:10] == counts[10:] and set(counts) == {1, 2}


@pytest.mark.parametrize("alpha", [0.9, 0.005, 1e-9])
@pytest.mark.parametrize("d1", [1, 2.5, 1e4])
@pytest.mark.parametrize("d2", [1, 50, 1e8])
def test_the_f_quantile_is_scipys(alpha, d1, d2):
    assert compute_f_quantile(alpha, d1, d2) == pytest.approx(stats.f.isf(alpha, d1, d2), rel=1e-4)


RESIDUAL_VARIANCES = {
    "equal": np.ones(20),
    "one large": np.r_[10, np.ones(19)],
    "decaying": 10 / np.arange(1, 21) ** 1.5,
    "none": np.ones(0),
}


@pytest.mark.parametrize("alpha", [0.01, 0.1])
@pytest.mark.parametrize(("n", "solver"), [(60, "exact"), (2000, "exact"), (2000, "randomized")])
@pytest.mark.parametrize("kind", RESIDUAL_VARIANCES)
def test_the_fraction_alpha_of_new_gaussian_rows_is_flagged(kind, n, solver, alpha):
    deviations = np.sqrt(np.r_[200, 100, 60, RESIDUAL_VARIANCES[kind]])
    p, model = len(deviations), PCA(3, solver=solver, random_state=0)
    rates = [
        model.fit(draw_normal(n, p, seed=seed) * deviations)
        .detect_outliers(draw_normal(2000, p, seed=seed + 100) * deviations, alpha)
        .is_outlier.mean()
        for seed in range(60 if n < 100 else 8)
    ]
    assert np.mean(rates) == pytest.approx(alpha, rel=0.35)


def test_each_statistic_finds_its_kind_of_outlier():
    X = make_low_rank(500, 10, 2, 0.1) * np.logspace(0, 3, 10)
    model = PCA(2, scale=True).fit(X)
    new = np.vstack([model.mean_, model.inverse_transform([[20, 0]]), X[0] + 2 * np.eye(10)[0]])
    result, Z = model.detect_outliers(new), model.transform(new)
    assert_close(result.t_squared, (Z**2 / model.explained_variance_).sum(axis=1))
    residuals = (new - model.inverse_transform(Z)) / model.scale_
    assert_close(result.squared_residual, (residuals**2).sum(axis=1))
    assert list(result.t_squared > result.t_squared_limit) == [False, True, False]
    assert list(result.squared_residual > result.squared_residual_limit) == [False, False, True]
    assert list(result.is_outlier) == [False, True, True]
    assert_array_equal(model.detect_outliers(da.from_array(new)).is_outlier, result.is_outlier)


@pytest.mark.parametrize(("dtype", "offset"), [("f8", 0), ("f8", 1e9), ("f4", 0), ("f4", 1e3)])
def test_without_noise_only_rows_outside_the_span_have_a_residual(dtype, offset):
    X = (make_low_rank(500, 6, 3, 0) + offset).astype(dtype)
    model = PCA(3).fit(X[:250])
    result = model.detect_outliers(X)
    assert model.noise_variance_ == 0
    assert (result.squared_residual <= result.squared_residual_limit).all()
    assert model.detect_outliers(X + np.eye(6, dtype=dtype)[0] / 10).is_outlier.all()


@pytest.mark.parametrize("unit", [1, 1e9])
def test_the_limits_agree_for_batches_files_and_sparse_rows(unit):
    X = draw_normal(3000, 12) * np.r_[unit, 0.7 ** np.arange(1, 12)]
    expected = PCA(2).fit(X).detect_outliers(X)
    batches = PCA(2).fit(X[:50])
    batches.detect_outliers(X)  # The next batch must discard what this computed.
    batches.partial_fit(X[50:]).save(file := io.BytesIO(), resumable=False)
    for model in batches, numfeat.load(io.BytesIO(file.getvalue())):
        assert model.detect_outliers(X)[2:4] == pytest.approx(expected[2:4], rel=1e-6)
    from_sparse = PCA(2).fit(sparse.csr_array(X)).detect_outliers(sparse.csr_array(X))
    assert from_sparse[2:4] == pytest.approx(expected[2:4], rel=0.1)


@pytest.mark.parametrize("alpha", [0, 1, 5, "0.01", np.nan])
def test_alpha_must_be_a_probability(alpha):
    with pytest.raises(ValueError, match=f"alpha={alpha!r}"):
        PCA(1).fit(X := draw_normal(9, 3)).detect_outliers(X, alpha)


@pytest.mark.parametrize("shape", [(100, 6), (8, 20)])
@pytest.mark.parametrize("options", [{}, {"scale": True}, {"whiten": True}], ids=str)
def test_loadings_are_correlations_with_the_scores(shape, options):
    X = make_correlated(*shape) * np.logspace(0, 4, shape[1])
    data = np.column_stack([X, np.full(len(X), 0.1)])
    model = PCA(3, **options).fit(data)
    assert_close(model.loadings_[:-1], np.corrcoef(X.T, model.transform(data).T)[:-3, -3:])
    assert not model.loadings_[-1].any()


def test_a_file_of_format_2_asks_for_a_new_fit():
    model = numfeat.load(Path(__file__).parents[1] / "estimator/saved/version2/PCA.npz")
    with pytest.raises(AttributeError, match="loadings_ needs statistics"):
        _ = model.loadings_
    with pytest.raises(ValueError, match="Fit the model again"):
        model.detect_outliers(np.eye(4))


@pytest.mark.parametrize(("n", "n_components"), [(100, 10), (200, 0.9), (500, 0.9), (2000, 0.9)])
def test_components_that_extend_into_the_noise_do_not_inflate_the_outlier_rate(n, n_components):
    deviations = np.r_[5, 5, 5, np.ones(47)]
    rates = [
        PCA(n_components)
        .fit(draw_normal(n, 50, seed=seed) * deviations)
        .detect_outliers(draw_normal(2000, 50, seed=seed + 100) * deviations)
        .is_outlier.mean()
        for seed in range(20)
    ]
    assert 0.005 < np.mean(rates) < 0.02

"""PCA of data with missing values: EM against dense Gaussian formulas, and every kind of input."""

import io
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.linalg import subspace_angles
from scipy.stats import multivariate_normal
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.utils.estimator_checks import check_estimator

import numfeat
from numfeat import PCA, ConvergenceWarning
from numfeat._data.rows import as_rows
from numfeat._pca import em
from tests.common import assert_close, draw_normal
from tests.memory import measure_peak_bytes


def make_factor_data(n, p, k, noise=0.3, seed=0):
    return (
        draw_normal(n, k, seed=seed) @ draw_normal(k, p, seed=seed + 1)
        + noise * draw_normal(n, p, seed=seed + 2)
        + 5
    )


def remove_entries(X, fraction, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < fraction, np.nan, X)


def compute_conditionals(X, mean, covariance):
    """The imputed rows, the sum of their conditional covariances, and each row's log density."""
    imputed, total, densities = X.copy(), np.zeros_like(covariance), np.zeros(len(X))
    for index, row in enumerate(imputed):
        m, o = np.isnan(row), ~np.isnan(row)
        gain = covariance[m][:, o] @ np.linalg.inv(covariance[o][:, o])
        if o.any():
            densities[index] = multivariate_normal(mean[o], covariance[o][:, o]).logpdf(row[o])
        row[m] = mean[m] + gain @ (row[o] - mean[o])
        total[np.ix_(m, m)] += covariance[m][:, m] - gain @ covariance[o][:, m]
    return imputed, total, densities


COMPLETE = make_factor_data(120, 8, 3)
X = remove_entries(COMPLETE, 0.2)
NAMES = list("abcdefgh")


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize(("n", "p", "k"), [(80, 4, 3), (60, 20, 2), (12, 140, 2), (50, 3, 1)])
def test_em_reaches_the_fixed_point_of_textbook_em(n, p, k, center):
    data = remove_entries(make_factor_data(n, p, k, seed=p) - 4, 0.25)
    result = em.fit_em(as_rows(data), k, center=center, tolerance=1e-8)
    W, v, mean = result.W, result.noise_variance, result.mean
    imputed, conditional, densities = compute_conditionals(data, mean, W @ W.T + v * np.eye(p))
    expected = ((imputed - mean).T @ (imputed - mean) + conditional) / n
    S, U = np.linalg.eigh(expected)
    assert result.converged
    assert_close(mean, imputed.mean(axis=0) * center, 1e-6)
    assert_close(v, S[:-k].mean(), 1e-6)
    assert_close(W @ W.T, U[:, -k:] * (S[-k:] - v) @ U[:, -k:].T, 1e-6)
    assert_close((W**2).sum(axis=1) + result.column_noise, expected.diagonal(), 1e-6)
    assert_close(result.log_likelihood, densities.sum(), 1e-8)


@pytest.mark.parametrize("fraction", [0.05, 0.4])
def test_the_default_tolerance_is_near_the_maximum(fraction):
    rows = as_rows(remove_entries(load_digits().data[:600], fraction))
    default, converged = em.fit_em(rows, 5), em.fit_em(rows, 5, tolerance=1e-7)
    assert default.n_iter <= 20
    assert_close(default.W, converged.W, 5e-3)


@pytest.mark.parametrize("k", [2, 0.9, None, "parallel"])
@pytest.mark.parametrize(
    "options", [{}, {"scale": True, "whiten": True}, {"center": None}], ids=str
)
def test_complete_data_gives_plain_pca(k, options):
    plain, model = (
        PCA(k, missing=m, random_state=0, **options).fit(COMPLETE) for m in ("raise", "em")
    )
    for name in "components_", "explained_variance_", "noise_variance_", "loadings_":
        assert_array_equal(getattr(model, name), getattr(plain, name))
    assert_close(model.transform(COMPLETE), plain.transform(COMPLETE))
    assert_close(model.score_samples(COMPLETE), plain.score_samples(COMPLETE))


@pytest.mark.parametrize("k", [3, 8])
@pytest.mark.parametrize(
    "options", [{}, {"scale": True, "whiten": True}, {"center": None}], ids=str
)
def test_new_rows_follow_the_conditional_gaussian(k, options):
    model, new = PCA(k, missing="em", **options).fit(X), remove_entries(COMPLETE[:30] + 0.1, 0.4, 1)
    new[0], new[1] = np.nan, COMPLETE[1]
    mean, W = model.imputation_mean_, model.imputation_weights_
    expected = compute_conditionals(new, mean, W @ W.T + np.diag(model.imputation_noise_))[0]
    imputed, observed = model.impute(new), ~np.isnan(new)
    assert_close(imputed, expected)
    assert_array_equal(imputed[observed], new[observed])
    assert_array_equal(imputed[0], model.mean_ if model.center else mean)
    assert_close(model.transform(new), model.transform(expected))

    U, v = model.components_.T, model.noise_variance_
    scale = np.ones(8) if model.scale_ is None else model.scale_
    covariance = (U * (model.explained_variance_ - v) @ U.T + v * np.eye(8)) * np.outer(
        scale, scale
    )
    assert_close(model.score_samples(new), compute_conditionals(new, model.mean_, covariance)[2])


@pytest.mark.parametrize("k", [3, 5])
def test_data_of_low_rank_is_recovered(k):
    complete = make_factor_data(200, 20, 3, noise=0)
    model = PCA(k, missing="em", whiten=True).fit(data := remove_entries(complete, 0.2))
    assert_close(model.impute(data), complete, 1e-5)
    assert model.rank_ == 3
    assert not model.transform(data)[:, 3:].any()


@pytest.mark.parametrize("fraction", [0.05, 0.3])
@pytest.mark.parametrize(
    ("complete", "k", "scale"),
    [
        (load_breast_cancer().data, 5, True),
        (load_breast_cancer().data, 3, False),
        (load_wine().data, 3, False),
        (load_digits().data, 10, False),
    ],
    ids=["breast cancer", "breast cancer in mixed units", "wine in mixed units", "digits"],
)
def test_it_beats_mean_imputation_on_real_data(complete, k, scale, fraction):
    expected, errors = PCA(k, scale=scale).fit(complete), np.zeros((2, 3))
    deviations = np.maximum(complete.std(axis=0), 1e-9)
    for seed in range(3):
        data = remove_entries(complete, fraction, seed)
        mean_imputed = np.where(np.isnan(data), np.nanmean(data, axis=0), data)
        for row, rows in zip(errors, (data, mean_imputed), strict=True):
            model = PCA(k, scale=scale, missing="em" if rows is data else "raise").fit(rows)
            row += [
                subspace_angles(model.components_.T, expected.components_.T).max(),
                abs(model.explained_variance_ / expected.explained_variance_ - 1).mean(),
                (((model.impute(data) if rows is data else rows) - complete) / deviations).std(),
            ]
    assert (errors[0] < errors[1] * [1, 0.5, 1]).all()


@pytest.mark.parametrize("k", [3, None])
def test_weights_are_frequencies(k):
    weights = np.arange(len(X)) % 3
    data = np.where(weights[:, None], X, np.inf)  # A row of weight 0 is ignored.
    model = PCA(k, missing="em", scale=True).fit(data, sample_weight=weights)
    expected = PCA(k, missing="em", scale=True).fit(X.repeat(weights, axis=0))
    assert_close(model.explained_variance_, expected.explained_variance_, 1e-7)
    assert_close(model.impute(X), expected.impute(X), 1e-7)


@pytest.mark.parametrize("k", [3, None])
def test_units_offsets_and_constant_columns_do_not_matter_with_scale(k):
    data = remove_entries(np.column_stack([COMPLETE, np.full(len(X), 0.1)]), 0.2)
    units, offsets = np.logspace(-40, 40, 9), 1e6 * np.arange(9)
    expected = PCA(k, missing="em", scale=True).fit(data)
    model = PCA(k, missing="em", scale=True).fit(converted := (data + offsets) * units)
    assert_close(model.transform(converted), expected.transform(data), 1e-6)
    assert (expected.impute(data)[:, 8] == 0.1).all()
    assert not model.loadings_[8].any()


def test_one_column_in_a_large_unit_does_not_hide_the_others():
    complete = make_factor_data(1000, 6, 2) * [1e8, 1, 1, 1, 1, 1]
    model, expected = PCA(2, missing="em").fit(remove_entries(complete, 0.1)), PCA(2).fit(complete)
    assert model.explained_variance_ == pytest.approx(expected.explained_variance_, rel=0.05)
    assert model.noise_variance_ == pytest.approx(expected.noise_variance_, rel=0.1)


@pytest.mark.parametrize("offset", [0, 1e8])
def test_a_large_mean_does_not_hide_the_other_uncentred_components(offset):
    model, expected = PCA(3, center=None, missing="em"), PCA(3, center=None).fit(COMPLETE + offset)
    variances = model.fit(X + offset).explained_variance_
    assert variances == pytest.approx(expected.explained_variance_, rel=0.1)


def test_a_fraction_of_the_variance_is_reached():
    model = PCA(0.9, missing="em").fit(X)
    assert model.explained_variance_ratio_[:-1].sum() < 0.9 <= model.explained_variance_ratio_.sum()


def test_frames_keep_their_type_labels_and_observed_values():
    frame = pd.DataFrame(X, columns=NAMES, index=np.arange(len(X))[::-1])
    frame["a"], frame["d"] = frame["a"].round(), COMPLETE[:, 3].astype(int)
    frame = frame.astype({"a": "Int64", "b": "Float64", "c": "float32"})
    original, model = frame.copy(), PCA(3, missing="em").fit(frame)
    imputed = model.impute(frame)
    assert frame.equals(original) and imputed.index.equals(frame.index)
    assert list(map(str, imputed.dtypes[:4])) == ["float64", "Float64", "float32", "int64"]
    values, observed = frame.to_numpy(float, na_value=np.nan), frame.notna().to_numpy()
    assert_array_equal(imputed.to_numpy(float)[observed], values[observed])
    assert_close(imputed.to_numpy(float), model.impute(values), 1e-7)
    for table in pl.from_pandas(frame), pa.Table.from_pandas(frame, preserve_index=False):
        result = model.impute(table)
        assert type(result) is type(table)
        assert list(map(str, result.to_pandas().dtypes[2:4])) == ["float32", "int64"]
        assert_close(result.to_pandas().to_numpy(float), imputed.to_numpy(float))


@pytest.mark.parametrize("k", [3, None])
def test_memory_maps_dask_and_float32_give_the_same_model(k, tmp_path):
    np.save(tmp_path / "X.npy", X)
    expected = PCA(k, missing="em").fit(X)
    memory_map = np.load(tmp_path / "X.npy", mmap_mode="r")
    for data in memory_map, da.from_array(X, (50, 4)), X.astype(np.float32):
        model = PCA(k, missing="em").fit(data)
        assert model.impute(data).dtype == model.transform(data).dtype == data.dtype
        assert_close(np.asarray(model.impute(data)), expected.impute(X), 1e-5)
        assert_close(model.score(data), expected.score(X), 1e-5)


def test_memory_does_not_grow_with_the_rows(monkeypatch):
    monkeypatch.setattr(em, "fit_em", partial(em.fit_em, tolerance=1))
    data = np.broadcast_to(X, (3000, *X.shape)).reshape(-1, 8)
    assert measure_peak_bytes(lambda: PCA(3, missing="em").fit(data)) < data.nbytes


def test_wide_data_needs_no_square_matrix():
    data = remove_entries(make_factor_data(30, 10_000, 2), 0.1)
    assert measure_peak_bytes(lambda: PCA(2, missing="em").fit(data).score(data)) < 20 * data.nbytes


@pytest.mark.parametrize("k", [3, "parallel"])
def test_a_saved_model_takes_missing_values(k):
    model = PCA(k, missing="em", scale=True, whiten=True, random_state=0).fit(X)
    model.save(file := io.BytesIO(), resumable=False)
    loaded = numfeat.load(io.BytesIO(file.getvalue()))
    assert loaded.get_params() == model.get_params()
    for method in "transform", "impute", "score_samples":
        assert_close(getattr(loaded, method)(X), getattr(model, method)(X), 1e-13)


def test_a_model_of_complete_batches_imputes():
    model, expected = (
        PCA(3, missing="em", scale=True),
        PCA(3, missing="em", scale=True).fit(COMPLETE),
    )
    model.partial_fit(COMPLETE[:50]).partial_fit(COMPLETE[50:])
    assert_close(model.impute(X), expected.impute(X))


def test_no_convergence_draws_a_warning(monkeypatch):
    monkeypatch.setattr(em, "fit_em", partial(em.fit_em, max_iter=2))
    with pytest.warns(ConvergenceWarning, match="2 iterations, with 3 components and 1.% of X"):
        PCA(3, missing="em").fit(X)


def test_errors_name_the_cause():
    model, infinite = PCA(3, missing="em").fit(X), X.copy()
    infinite[100, 2] = np.inf
    for method in model.fit, model.transform, model.impute, model.score, model.detect_outliers:
        with pytest.raises(ValueError, match="infinity at row 100, column 2"):
            method(infinite)
        with pytest.raises(TypeError, match="sparse, and missing='em'"):
            method(sparse.csr_array(COMPLETE))
    for call, message in [
        (lambda: PCA(3).fit(X), 'missing="em"'),
        (lambda: PCA(3).fit(COMPLETE).impute(X), "fitted with missing='em'"),
        (lambda: model.fit(pd.DataFrame(X, columns=NAMES).assign(c=np.nan)), "Column 2 of X, 'c'"),
        (lambda: model.fit(X, sample_weight=0), "weight"),
        (lambda: model.fit(0 * X), "does not vary"),
        (lambda: model.partial_fit(X), "not partial_fit"),
        (lambda: PCA(missing="drop").fit(X), "missing='drop'"),
        (lambda: PCA(missing="em", center="both").fit(X), "center='both'"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.filterwarnings("ignore:Estimator PCA does not inherit")
def test_it_passes_scikit_learns_checks():
    check_estimator(PCA(missing="em"), on_skip=None)

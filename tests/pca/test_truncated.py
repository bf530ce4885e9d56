"""A few components of large data: Lanczos, float32, sparse input and small batches."""

import math
import pickle
from contextlib import nullcontext
from unittest import mock

import dask.array as da
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

import numfeat
from numfeat import ICA, LDA, PCA, ZCA, pca
from numfeat._data.affine import Affine
from numfeat._data.moments import compute_moments
from numfeat._data.rows import as_rows
from numfeat._linalg import eigen, lanczos
from tests.common import (
    CENTERS,
    assert_close,
    assert_white,
    center_data,
    draw_normal,
    force_lanczos,
    make_correlated,
)
from tests.memory import measure_peak_bytes

SPECTRA = {
    "steep": lambda j: 0.7**j,
    "harmonic": lambda j: 1 / (j + 1),
    "flat": lambda j: 2 - j / len(j),
    "tied": lambda j: 1 / (j // 12 + 1),
    "one long tie": lambda j: np.where(j < 37, 2, 1 / (j + 1)),
    "nearly tied": lambda j: 1 / (j // 12 + 1) + 1e-11 * j[::-1],
    "all equal": lambda j: 1.0 + 0 * j,
    "rank 5": lambda j: np.maximum(5.0 - j, 0),
}


def make_spectrum(n, p, kind):
    """Centred rows whose covariance has exactly this kind of spectrum, and that spectrum."""
    S = SPECTRA[kind](np.arange(min(n - 1, p)))
    left = np.linalg.qr(center_data(draw_normal(n, len(S))))[0]
    return left * np.sqrt((n - 1) * S) @ np.linalg.qr(draw_normal(p, len(S), seed=1))[0].T, S


def assert_exact(model, X, S):
    U, k = model.components_.T, model.n_components_
    assert_close(model.explained_variance_, S[:k], 1e-12)
    assert_close(U.T @ U, np.eye(k), 1e-12)
    assert abs(X.T @ (X @ U) / (len(X) - 1) - U * S[:k]).max() < 1e-11 * S[0]


@pytest.mark.parametrize("k", [1, 2, 7, 20, 40])
@pytest.mark.parametrize("kind", SPECTRA)
@pytest.mark.parametrize("shape", [(400, 300), (150, 400)])
def test_every_solver_is_exact_on_every_spectrum(shape, kind, k):
    X, S = make_spectrum(*shape, kind)
    with force_lanczos():
        assert_exact(PCA(k).fit(X + 3), X, S)
        assert_exact(PCA(k).fit(scipy.sparse.csr_array(X)), X, S)
    with mock.patch.object(eigen, "prefers_lanczos", return_value=True):
        assert_exact(PCA(k).fit(X), X, S)


@pytest.mark.parametrize(("kind", "forms_scatter"), [("steep", False), ("flat", True)])
def test_a_flat_spectrum_falls_back_on_the_covariance_which_is_resumable(kind, forms_scatter):
    X, S = make_spectrum(1600, 1500, kind)
    model = PCA(2).fit(X)
    assert_exact(model, X, S)
    assert model.rank_ >= 2
    with threadpool_limits(1):
        assert_close(PCA(2).fit(X).components_, model.components_)
    assert_array_equal(PCA(2).fit(X).components_, model.components_)
    if forms_scatter:
        assert_close(model.partial_fit(X).explained_variance_, S[:2] * 3198 / 3199)
    else:
        with pytest.raises(ValueError, match="every batch to partial_fit"):
            model.partial_fit(X)


def test_lanczos_returns_none_at_max_steps():
    sigma = np.diag(np.linspace(2, 1, 500))
    options = lanczos.LanczosOptions(width=3, max_steps=10)
    assert lanczos.run_lanczos(lambda V: V @ sigma, 500, 3, options) is None
    assert_close(pca.svd(sigma, 3).U, np.eye(500, 3), 1e-9)


@pytest.mark.parametrize("center", CENTERS)
@pytest.mark.parametrize("offset", [0, 1.7e9])
@pytest.mark.parametrize("scale", [False, True])
def test_offsets_units_constants_and_weights_with_lanczos(center, offset, scale):
    X = make_spectrum(300, 90, "harmonic")[0] * np.linspace(1, 3, 90) + offset * (
        center is not None
    )
    X[:, 5], weights = X[0, 5], np.arange(300) % 3
    dense = PCA(4, center=center, scale=scale, whiten=True).fit(X, sample_weight=weights)
    with force_lanczos():
        model = PCA(**dense.get_params()).fit(X, sample_weight=weights)
    assert_close(model.explained_variance_ratio_, dense.explained_variance_ratio_)
    assert_close(model.transform(X), dense.transform(X), 1e-8)


def test_mixed_units_fall_back_on_the_covariance():
    X = make_correlated(300, 40) * np.r_[1e9, 1e-9, np.full(38, 1e-12)]
    with force_lanczos():
        assert_white(PCA(3, whiten=True).fit_transform(X))


def test_ica_whitens_a_large_matrix_by_lanczos():
    S = np.random.default_rng(0).laplace(size=(2000, 3))
    X = S @ draw_normal(3, 1500) + 0.1 * draw_normal(2000, 1500, seed=1)
    with mock.patch.object(pca, "svd", side_effect=AssertionError):
        result = ICA(3, random_state=0).fit_transform(X)
    assert abs(np.corrcoef(S.T, result.T)[:3, 3:]).max(axis=1).min() > 0.99


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1, 300), (1e-25, 0), (1e25, 0)])
@pytest.mark.parametrize(
    ("kind", "k"), [("harmonic", 30), ("steep", 18), ("steep", 40), ("rank 5", 9)]
)
@pytest.mark.parametrize("solver", ["tall", "wide", "lanczos"])
def test_float32_keeps_five_digits_of_each_variance(solver, kind, k, unit, offset):
    X = make_spectrum(*((300, 3000) if solver == "wide" else (3000, 300)), kind)[0]
    X = ((X + offset) * unit).astype("f4")
    with force_lanczos() if solver == "lanczos" else nullcontext():
        model = PCA(k, whiten=True).fit(X)
    rank = min(k, model.rank_)
    assert rank == min(k, PCA().fit(X).rank_)
    S = np.linalg.svdvals(center_data(X))[:rank] ** 2 / (len(X) - 1)
    assert_allclose(model.explained_variance_[:rank], S, rtol=1e-5)
    assert_white(model.transform(X.astype(float))[:, :rank], 2e-5)


def test_float32_sums_continue_only_for_as_many_components(tmp_path):
    X = make_spectrum(3000, 300, "harmonic")[0].astype("f4")
    PCA(5).fit(X).save(tmp_path / "pca.npz")
    model = numfeat.load(tmp_path / "pca.npz").partial_fit(X[:500])
    assert_close(
        model.explained_variance_, PCA().fit(np.vstack([X, X[:500]])).explained_variance_[:5], 1e-6
    )
    with pytest.raises(ValueError, match="made in float32, for n_components <= 5"):
        model.set_params(n_components=6).partial_fit(X)


def make_counts(n, p):
    return np.random.default_rng(0).poisson(2 / np.arange(1, p + 1) ** 0.7, (n, p))


@pytest.mark.parametrize("k", [3, 0.6, None])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("center", CENTERS)
@pytest.mark.parametrize("shape", [(200, 30), (25, 90)])
def test_sparse_input_gives_the_dense_result(shape, center, scale, k):
    X, weights = make_counts(*shape), np.arange(shape[0]) % 4
    X[:, 7], X[:, 9] = 0, 5
    options = {"center": center, "scale": scale, "whiten": True}
    dense = PCA(k, **options).fit(X, sample_weight=weights)
    with force_lanczos():
        model = PCA(k, **options).fit(scipy.sparse.csr_array(X), sample_weight=weights)
    assert_close(model.explained_variance_ratio_, dense.explained_variance_ratio_)
    assert_close(model.mean_, dense.mean_)
    assert_close(model.transform(scipy.sparse.csr_array(X)), dense.transform(X), 1e-8)


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f4"])
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize("kind", ["array", "matrix"])
def test_any_sparse_format_and_dtype(kind, form, dtype):
    X = (make_counts(40, 12) * 30).astype(dtype)
    matrix = getattr(scipy.sparse, f"{form}_{kind}")(X)
    Z, expected = PCA(3).fit_transform(matrix), PCA(3).fit_transform(X)
    assert (type(Z), Z.dtype) == (np.ndarray, expected.dtype)
    assert_close(Z, expected, 1e-6)
    assert_array_equal(matrix.toarray(), X)


def test_duplicate_entries_are_summed_without_changing_the_input():
    matrix = scipy.sparse.csr_array(([1.0, 2, 5, 4, 1], [1, 1, 0, 1, 0], [0, 3, 4, 5]), (3, 2))
    assert_close(
        PCA().fit(matrix).explained_variance_,
        PCA().fit([[5, 3], [0, 4], [1, 0]]).explained_variance_,
    )
    assert matrix.nnz == 5


def test_a_timestamp_among_sparse_columns_costs_no_accuracy():
    X = np.column_stack([make_counts(200, 30), np.rint(8 * draw_normal(200)) / 8])
    shifted = scipy.sparse.csr_array(X + np.eye(31)[30] * 1.7e9)
    assert_close(PCA(4).fit(shifted).components_, PCA(4).fit(X).components_)


def compute_graded_variances(X):
    """LAPACK's preconditioned Jacobi SVD is accurate for any scaling of the columns."""
    s, _, _, scale, *_ = scipy.linalg.lapack.dgejsv(center_data(X), joba=0, jobu=3, jobv=3, jobr=0)
    return (s * scale[0] / scale[1]) ** 2 / (len(X) - 1)


@pytest.mark.parametrize("units", [[1e7], [1e12], [1e9, 1e9], [1e4, 1e8, 1e30], [1e100, 1e50]])
@pytest.mark.parametrize("shape", [(500, 200), (100, 400)])
@pytest.mark.parametrize("k", [5, 1 - 1e-3, None])
def test_sparse_input_in_mixed_units(k, shape, units):
    X = make_counts(*shape).astype(float)
    X[:, 20 : 20 + len(units)] = (3 + draw_normal(len(X), len(units)) + X[:, :1]) * units
    dense = PCA(k, whiten=True).fit(X)
    with force_lanczos(math.inf):
        model = PCA(k, whiten=True).fit(scipy.sparse.csr_array(X))
    assert_allclose(model.explained_variance_, dense.explained_variance_, rtol=1e-9)
    assert_allclose(model.noise_variance_, dense.noise_variance_, rtol=1e-3)
    assert_white(model.transform(scipy.sparse.csr_array(X)), 1e-9)
    assert model.forward_matrix_ is None
    restored, expected = (m.inverse_transform(m.transform(X)) for m in (model, dense))
    assert_close(restored / (1 + X.std(axis=0)), expected / (1 + X.std(axis=0)), 1e-8)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rounding_errors_of_large_sparse_columns_displace_no_component(dtype):
    X = make_counts(500, 200).astype(float)
    X[:, :3] = draw_normal(500, 2) @ [[1e4, 0, 1e4], [0, 1e4, 1e4]]
    X = X.astype(dtype)
    model = PCA(5).fit(scipy.sparse.csr_array(X))
    assert_allclose(model.explained_variance_, PCA(5).fit(X).explained_variance_, rtol=1e-6)


def test_sparse_input_of_low_rank_in_mixed_units():
    X = draw_normal(300, 4) @ draw_normal(4, 200, seed=1) * np.logspace(0, 8, 200)
    model = PCA(9).fit(scipy.sparse.csr_array(X))
    assert model.rank_ == 4
    assert_allclose(model.explained_variance_, PCA(9).fit(X).explained_variance_, rtol=1e-9)


@pytest.mark.parametrize("decades", [4, 10, 100])
def test_every_variance_of_many_columns_in_mixed_units_is_accurate(decades):
    X = make_correlated(300, 80) * np.random.default_rng(0).permutation(np.logspace(0, decades, 80))
    model = PCA(whiten=True).fit(X)
    assert_allclose(model.explained_variance_, compute_graded_variances(X), rtol=1e-10)
    assert_white(model.transform(X))
    assert model.forward_matrix_ is None


def test_dependent_columns_in_extreme_units_keep_the_exact_maps():
    X = draw_normal(200, 4) * [1e30, 1e30, 1, 1]
    X = np.column_stack([X, X[:, 0] + X[:, 1]])
    model = PCA(whiten=True).fit(X)
    assert model.rank_ == 4 and model.forward_matrix_ is not None
    assert_white(model.transform(X))


@pytest.mark.parametrize("form", ["coo", "csr"])
@pytest.mark.parametrize("dtype", ["?", "u1", "f4"])
def test_duplicate_entries_are_summed_as_by_toarray(dtype, form):
    random = np.random.default_rng(0)
    entries, columns = random.integers(200, size=600).astype(dtype), random.integers(8, size=600)
    X = scipy.sparse.csr_array((entries, columns, np.arange(0, 601, 10)), (60, 8)).asformat(form)
    with force_lanczos():
        Z = PCA(3).fit_transform(X)
    assert X.nnz == 600
    assert_close(Z, PCA(3).fit_transform(X.toarray()), 1e-6)


def test_sparse_rows_have_the_interface_of_rows():
    X, weights = make_counts(700, 900).astype(float), 1.0 + np.arange(700) % 3
    sparse, dense = (as_rows(A, weights=weights) for A in (scipy.sparse.csr_array(X), X))
    assert_close(*(compute_moments(rows).scatter for rows in (sparse, dense)))
    assert_close(*(rows.sample(9, np.random.default_rng(0)) for rows in (sparse, dense)))
    assert_close(sparse.gather().X, X)
    for affine in (
        Affine(draw_normal(900, 2)),
        Affine(draw_normal(900, 2), bias=np.ones(2), finish=np.abs),
    ):
        assert_close(affine.apply(sparse), affine.apply(dense))


def test_a_flat_sparse_spectrum_needs_a_bounded_basis():
    X, model = scipy.sparse.random_array((6000, 5000), density=0.002, format="csr", rng=0), PCA(4)
    assert measure_peak_bytes(lambda: model.fit(X)) < 100 * 8 * 5000
    assert_close(np.cov(model.transform(X).T), np.diag(model.explained_variance_), 1e-11)


@pytest.mark.parametrize("seed", range(25))
def test_repeated_diagonal_blocks_give_every_tied_variance(seed):
    random = np.random.default_rng(seed)
    X = np.kron(np.eye(3), random.poisson(0.3, (100, 60)))
    S = np.linalg.eigvalsh(np.cov(X.T))[::-1]
    for k in 4, 11, 17, 24:
        with force_lanczos():
            assert_close(PCA(k).fit(scipy.sparse.csr_array(X)).explained_variance_, S[:k], 1e-12)


def test_one_hot_columns_with_equal_counts_give_every_tied_variance():
    codes = np.arange(600).repeat(np.r_[np.full(5, 60), np.arange(595) % 20 + 1])
    X = scipy.sparse.csr_array(np.eye(600)[codes])
    with force_lanczos():
        model = PCA(6).fit(X)
    assert_close(
        model.explained_variance_, np.linalg.eigvalsh(np.cov(X.toarray().T))[:-7:-1], 1e-12
    )


@pytest.mark.parametrize("shape", [(20_000, 200), (300, 5000)])
@pytest.mark.parametrize("context", [nullcontext, force_lanczos])
def test_float32_products_are_rejected_if_the_noise_variance_would_cancel(context, shape):
    X = (
        draw_normal(shape[0], 5) @ draw_normal(5, shape[1], seed=1) + 1e-3 * draw_normal(*shape)
    ).astype("f4")
    with context():
        model = PCA(5).fit(X)
    assert_allclose(model.noise_variance_, PCA(5).fit(X.astype(float)).noise_variance_, rtol=0.01)


def test_the_float32_solver_locates_a_nan_in_its_pilot_sample():
    X = draw_normal(3000, 300).astype("f4")
    X[50:, 3] = np.nan
    with pytest.raises(ValueError, match="NaN at row 50, column 3"):
        PCA(5).fit(X)


def test_sparse_data_is_never_made_dense():
    random = np.random.default_rng(0)
    indices = random.integers(20_000, size=300_000), random.zipf(1.3, 300_000) % 50_000
    X = scipy.sparse.csr_array((np.ones(300_000), indices), (20_000, 50_000))
    model = PCA(3)
    assert measure_peak_bytes(lambda: model.fit_transform(X)) < 50e6
    Z = model.transform(X)
    assert_close(np.cov(Z.T), np.diag(model.explained_variance_))


def test_invalid_sparse_data_raises_an_error_that_names_the_cause():
    X = make_counts(40, 12).astype(float)
    model = PCA(2).fit(X)
    X[7, 3] = np.nan
    for method in model.fit, model.transform:
        with pytest.raises(ValueError, match="NaN at row 7, column 3"):
            method(scipy.sparse.coo_array(X))
    with pytest.raises(ValueError, match="does not vary"):
        model.fit(scipy.sparse.csr_array((40, 12)))
    with pytest.raises(ValueError, match="expecting 12 features"):
        model.transform(scipy.sparse.csr_array((40, 11)))


@pytest.mark.parametrize("model", [PCA(3), PCA(), ZCA(), LDA()], ids=repr)
def test_a_short_wide_dask_array_fits(model):
    X, y = draw_normal(40, 60_000), np.arange(40) % 2
    assert_close(
        model.fit(da.from_array(X, (10, 20_000)), y).transform(X), model.fit_transform(X, y)
    )


@pytest.mark.parametrize("kind", [PCA, ZCA, LDA])
def test_batches_are_decomposed_only_when_the_model_is_used(kind):
    X, y, model = make_correlated(400, 60), np.arange(400) % 3, kind()
    buffer = np.empty((8, 60))
    with mock.patch.object(pca, "svd", side_effect=AssertionError):
        for start in range(0, 400, 8):
            buffer[:] = X[start : start + 8]
            model.partial_fit(buffer, y[start : start + 8])
    assert X[-1].tobytes() not in pickle.dumps(model)
    assert_close(model.transform(X), kind().fit_transform(X, y))


def test_parameters_set_after_a_batch_apply_from_the_next_batch():
    model = PCA(2).partial_fit(make_correlated(50, 6)).set_params(n_components=4)
    assert len(model.components_) == 2
    assert len(model.partial_fit(make_correlated(50, 6)).components_) == 4

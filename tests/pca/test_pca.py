"""PCA: its definition, scikit-learn's numbers, and numerically hard inputs."""

from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn import decomposition
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler

from numfeat import PCA, ZCA
from tests.common import (
    CENTERS,
    assert_close,
    assert_close_up_to_sign,
    assert_white,
    center_data,
    draw_normal,
    make_correlated,
)
from tests.memory import measure_peak_bytes

B = draw_normal(2000, 3) * [3, 2, 1]
SHAPES = [(200, 6), (7, 30)]


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("k", [1, 4, 0.8])
def test_agrees_with_scikit_learn(shape, k, whiten):
    X, new = make_correlated(*shape), draw_normal(5, shape[1], seed=1)
    model = PCA(k, whiten=whiten).fit(X)
    reference = decomposition.PCA(k, whiten=whiten, svd_solver="full").fit(X)
    for name in ["components_", "singular_values_", "mean_", "n_components_"]:
        assert_close(getattr(model, name), getattr(reference, name))
    assert_close(model.explained_variance_, reference.explained_variance_)
    assert_close(model.explained_variance_ratio_, reference.explained_variance_ratio_)
    Z = reference.transform(new)
    assert_close(model.transform(new), Z)
    assert_close(model.inverse_transform(Z), reference.inverse_transform(Z))


@pytest.mark.parametrize("shape", SHAPES)
def test_scale_is_a_fit_to_z_scores(shape):
    X = make_correlated(*shape) * np.logspace(-8, 30, shape[1])
    scaler, model = StandardScaler().fit(X), PCA(scale=True, ddof=0).fit(X)
    assert_allclose(model.scale_, scaler.scale_, rtol=1e-12)
    Z = model.transform(X)
    assert_close(Z, PCA().fit_transform(scaler.transform(X)))
    assert_close(model.inverse_transform(Z) / model.scale_, X / model.scale_)


@pytest.mark.parametrize("solver", ["exact", "randomized"])
def test_scale_leaves_a_constant_column_alone(solver):
    X = np.column_stack([B, np.full(len(B), 0.1)])
    model = PCA(3, scale=True, solver=solver, random_state=0).fit(X)
    assert model.scale_[3] == 1
    assert_close(model.transform(X), PCA(scale=True).fit_transform(B))


@pytest.mark.parametrize("ddof", [0, 1, 3])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("center", CENTERS)
def test_each_centring_is_the_svd_of_the_centred_data(center, shape, ddof):
    X = make_correlated(*shape)
    A, model = center_data(X, center), PCA(center=center, ddof=ddof).fit(X)
    rank = np.linalg.matrix_rank(A, 1e-9)
    _, s, Vt = np.linalg.svd(A, full_matrices=False)
    divisor = len(X) - ddof * (center in ("feature", "both"))
    assert model.rank_ == model.n_components_ == rank
    assert_close(model.explained_variance_, s[:rank] ** 2 / divisor)
    assert_close(model.singular_values_, s[:rank])
    assert_close(model.explained_variance_ratio_.sum(), 1)
    assert_close_up_to_sign(model.components_.T, Vt[:rank].T)
    assert_close(model.transform(X), A @ model.components_.T)
    without_rows = center_data(X, "sample") if center in ("sample", "both") else X
    assert_close(model.inverse_transform(model.transform(X)), without_rows)


@pytest.mark.parametrize("seed", range(10))
def test_components_are_orthonormal_and_whitened_output_is_white(seed):
    n, p = np.random.default_rng(seed).integers(3, 40, size=2)
    X = make_correlated(n, p, seed)
    model = PCA(whiten=True).fit(X)
    U = model.components_
    assert_close(U @ U.T, np.eye(min(n - 1, p)))
    assert (U.max(axis=1) == abs(U).max(axis=1)).all()
    assert_white(model.transform(X))


@pytest.mark.parametrize("scale", [False, True])
def test_epsilon_is_added_to_each_variance(scale):
    model = PCA(whiten=True, epsilon=0.5, scale=scale).fit(B)
    Z, S = model.transform(B), model.explained_variance_
    assert_close(np.cov(Z.T), np.diag(S / (S + 0.5)))
    assert_close(model.inverse_transform(Z), B)


@pytest.mark.parametrize("solver", ["exact", "randomized"])
@pytest.mark.parametrize(("offset", "dtype"), [(1.7e9, "f8"), (-1e11, "f8"), (1e3, "f4")])
def test_an_offset_costs_no_accuracy(offset, dtype, solver):
    X = (B + offset).astype(dtype)
    model = PCA(3, solver=solver, random_state=0).fit(X)
    assert_allclose(model.explained_variance_, [9.157, 3.835, 0.995], atol=5e-4)
    near_zero = X.astype("f8") - offset  # This subtraction is exact.
    assert_close(model.explained_variance_, PCA().fit(near_zero).explained_variance_, 1e-9)
    assert_close(model.transform(X), PCA().fit_transform(near_zero), 2e-6)


@pytest.mark.parametrize("distance", [1e5, 1e9])
def test_an_outlier_in_the_first_row_costs_no_accuracy(distance):
    X = np.vstack([np.full(3, distance), B])
    model = PCA().fit(X, sample_weight=[1e-30] + [2] * len(B))
    assert_close(model.explained_variance_, PCA().fit(B, sample_weight=2).explained_variance_)


def make_dependent_data(kind):
    X = draw_normal(500, 8)
    if kind == "row means":
        return center_data(X, "sample")
    X[:, 7] = {"duplicate": X[:, 0], "sum": X[:, :7].sum(axis=1), "constant": 0.1}[kind]
    return X


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("kind", ["row means", "duplicate", "sum", "constant"])
@pytest.mark.parametrize("model", [PCA(whiten=True), PCA(8, whiten=True), ZCA(epsilon=0)], ids=repr)
def test_whitening_does_not_amplify_a_direction_without_variance(model, kind, dtype):
    Z = model.fit(make_dependent_data(kind).astype(dtype)).transform(
        draw_normal(100, 8, seed=1).astype(dtype)
    )
    assert model.rank_ == 7
    assert Z.dtype == dtype
    assert 1 < abs(Z).max() < 10


def test_components_beyond_the_rank_are_orthonormal_and_whiten_to_zero():
    X = make_dependent_data("sum")
    model = PCA(8, whiten=True).fit(X)
    assert_close(model.components_ @ model.components_.T, np.eye(8))
    assert model.components_[7].max() == pytest.approx(abs(model.components_[7]).max())
    assert model.explained_variance_[7] == 0
    assert not model.transform(draw_normal(9, 8))[:, 7].any()
    assert_close(model.inverse_transform(model.transform(X)), X)


@pytest.mark.parametrize("model", [PCA(whiten=True), ZCA(epsilon=0)], ids=repr)
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-12), ("f4", 1e-5)])
@pytest.mark.parametrize(
    "units", [*permutations([1e7, 1, 1e-3]), (1, 1e-9, 1), 1e-13, 1e25], ids=str
)
def test_units_are_not_rank(units, dtype, tolerance, model):
    for data in (B, make_correlated(2000, 3)):
        X = (data * units).astype(dtype)
        Z = model.fit_transform(X)
        assert model.rank_ == 3
        assert_white(Z, tolerance)
        assert_close(model.inverse_transform(Z) / units, data, tolerance)


@pytest.mark.parametrize("sign", [1, -1])
def test_tied_entries_give_one_sign_in_any_row_order(sign):
    X = StandardScaler().fit_transform(draw_normal(200, 2) @ [[1, sign], [0, 1]])
    for seed in range(40):
        components = PCA().fit(np.random.default_rng(seed).permutation(X)).components_
        assert_close(components, np.array([[1, sign], [1, -sign]]) / 2**0.5)


def test_a_few_components_are_exact_and_repeatable():
    X = draw_normal(600, 200)
    model = PCA(10).fit(X)
    assert_array_equal(model.components_, PCA(10).fit(X).components_)
    assert_close(model.singular_values_, np.linalg.svdvals(center_data(X))[:10], 1e-13)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("offset", [0, 1e3])
@pytest.mark.parametrize("shape", [(5, 40), (5, 5), (5, 6), (2, 3)])
def test_n_rows_have_n_minus_one_components(shape, offset, dtype):
    model = PCA().fit((draw_normal(*shape) + offset).astype(dtype))
    assert model.components_.shape == (shape[0] - 1, shape[1])


@pytest.mark.parametrize("p", [2, 3, 10])
def test_a_fraction_that_is_met_exactly_needs_no_further_component(p):
    X = np.vstack([np.eye(p), -np.eye(p)])
    for k in range(1, p):
        assert PCA(k / p).fit(X).n_components_ == k
        assert PCA(k / p + 1e-9).fit(X).n_components_ == k + 1


def test_the_rank_tolerance_follows_the_dtype():
    def compute_rank(small_scale, dtype):
        return PCA().fit((draw_normal(500, 2) @ [[1, 1], [0, small_scale]]).astype(dtype)).rank_

    assert [compute_rank(small_scale, "f8") for small_scale in (1e-6, 3e-8)] == [2, 1]
    assert [compute_rank(small_scale, "f4") for small_scale in (1e-5, 1e-6)] == [2, 1]


def test_a_column_that_varies_only_in_its_last_bit_is_constant():
    X = np.column_stack([B, np.where(B[:, 0] > 1, 0.3, 0.1 + 0.2)])
    assert PCA(scale=True).fit(X).rank_ == PCA().fit(X).rank_ == 3


def test_wide_data_needs_no_square_matrix():
    X = draw_normal(20, 20_000)
    assert measure_peak_bytes(lambda: PCA(whiten=True).fit_transform(X)) < 10 * X.nbytes


def make_decaying_data(n, p):
    rank = min(n, p)
    return (
        draw_normal(n, rank)
        * 0.8 ** np.arange(rank)
        @ np.linalg.qr(draw_normal(p, rank, seed=1))[0].T
        + 1
    )


@pytest.mark.parametrize("shape", [(400, 60), (40, 300)])
@pytest.mark.parametrize("center", CENTERS)
@pytest.mark.parametrize("options", [{}, {"whiten": True, "scale": True}], ids=str)
def test_the_randomised_solver_finds_the_exact_components(options, center, shape):
    X, weights = make_decaying_data(*shape), np.arange(shape[0]) % 3
    exact = PCA(5, center=center, **options).fit(X, sample_weight=weights)
    randomized = PCA(5, center=center, solver="randomized", random_state=0, **options)
    Z = randomized.fit(X, sample_weight=weights).transform(X)
    assert_close(Z, exact.transform(X), 1e-8)
    assert_close(randomized.explained_variance_ratio_, exact.explained_variance_ratio_)
    assert_close(randomized.inverse_transform(Z), exact.inverse_transform(Z), 1e-8)


def test_the_randomised_solver_follows_its_seed_and_needs_no_square_matrix():
    X = draw_normal(100, 5000)
    a, b, c = (PCA(2, solver="randomized", random_state=seed) for seed in (0, 0, 1))
    assert measure_peak_bytes(lambda: a.fit(X)) < 5 * X.nbytes
    assert_array_equal(a.components_, b.fit(X).components_)
    assert not np.allclose(a.components_, c.fit(X).components_)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_the_randomised_solver_stops_at_the_rank(dtype):
    X = (draw_normal(300, 3) @ draw_normal(3, 50, seed=1)).astype(dtype)
    model = PCA(5, whiten=True, solver="randomized", random_state=0).fit(X)
    assert model.rank_ == 3
    assert_white(model.transform(X)[:, :3], 1e-5)
    assert not model.transform(X)[:, 3:].any()


@pytest.mark.parametrize("seed", range(8))
def test_the_randomised_solver_takes_no_rounding_of_the_mean_for_a_direction(seed):
    X = draw_normal(2, 12, seed=seed) + 1e9 * np.linspace(1.1, 1.3, 12)
    assert PCA(2, solver="randomized", random_state=0).fit(X).rank_ == 1


def test_the_randomised_solver_ignores_a_huge_column_of_rounding_errors():
    X = np.column_stack([1e30 * np.where(B[:, 0] > 3, 0.3, 0.1 + 0.2), B])
    model = PCA(3, whiten=True, solver="randomized", random_state=0)
    assert_close(model.fit_transform(X), PCA(whiten=True).fit_transform(B))


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("center", ["sample", "both"])
def test_a_column_that_equals_its_rows_mean_adds_no_direction(center, dtype):
    ramps = draw_normal(500, 2) @ [[1, 1, 1], [-1, 0, 1]]
    assert PCA(center=center).fit(ramps.astype(dtype)).rank_ == 1


@pytest.mark.parametrize("model", [PCA(), PCA(whiten=True), ZCA(epsilon=0)], ids=repr)
def test_low_rank_data_is_restored_in_each_columns_own_unit(model):
    X, units = (
        draw_normal(100, 2) @ draw_normal(2, 5, seed=1),
        np.array([1e-9, 1e9, 1e-3, 1e9, 1e-30]),
    )
    assert_close(model.inverse_transform(model.fit_transform(X * units)) / units, X)


@pytest.mark.parametrize("shape", [(13, 3), (4, 9)])
def test_a_constant_column_costs_uncentred_data_no_accuracy(shape):
    X = np.insert(draw_normal(*shape) + 1e3, 1, 1e3, axis=1)
    assert_close(PCA(center=None).fit(X).singular_values_, np.linalg.svdvals(X), 1e-13)


def test_weak_components_of_wide_data_are_orthonormal():
    X = draw_normal(10, 7) * np.logspace(0, -5, 7) @ np.sign(draw_normal(7, 30, seed=1))
    U = PCA().fit(X).components_
    assert_close(U @ U.T, np.eye(7), 1e-12)


def test_what_is_orthogonal_to_low_rank_data_in_mixed_units_whitens_to_zero():
    mixing = draw_normal(2, 4) * [1e4, 1, 1, 1]
    model = PCA(whiten=True).fit(draw_normal(100, 2) @ mixing)
    outside = np.linalg.svd(mixing)[2][2:]
    assert abs(model.transform(model.mean_ + outside)).max() < 1e-9


@pytest.mark.parametrize("k", [1, None])
def test_a_large_mean_adds_one_to_the_rank_of_uncentred_data(k):
    X = draw_normal(100, 2) @ draw_normal(2, 9, seed=1) + 1e6 * draw_normal(9, seed=2)
    assert PCA(k, center=None).fit(X).rank_ == 3


@pytest.mark.parametrize(("unit", "rank"), [(0, 5), (1e-9, 6), (1e-30, 6)])
def test_the_rank_counts_a_tiny_column_that_is_not_among_the_kept_components(unit, rank):
    data = draw_normal(200, 6) * [1, 1, 1, 1, 1, unit]
    assert PCA(2).fit(np.column_stack([data, data[:, 0] - data[:, 1]])).rank_ == rank


def test_outliers_of_tiny_weight_in_the_first_and_last_rows_cost_no_accuracy():
    outlier = np.full((1, 3), 1e9)
    weights = np.r_[1e-30, np.full(len(B), 2), 1e-30]
    model = PCA().fit(np.vstack([outlier, B, outlier]), sample_weight=weights)
    assert_close(model.explained_variance_, PCA().fit(B, sample_weight=2).explained_variance_)


def test_tiny_variances_among_many_columns_keep_their_digits():
    X, units = make_correlated(200, 40), np.logspace(0, -30, 40)
    log_determinant = np.linalg.slogdet(np.cov(X.T))[1] + 2 * np.log(units).sum()
    assert_close(np.log(PCA().fit(X * units).explained_variance_).sum(), log_determinant, 1e-12)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("k", [1, 4, 6])
def test_the_likelihood_is_scikit_learns(k, whiten):
    X, new = make_correlated(200, 6), draw_normal(9, 6)
    model, reference = PCA(k, whiten=whiten).fit(X), decomposition.PCA(k).fit(X)
    assert_close(model.noise_variance_, reference.noise_variance_)
    assert_close(model.score_samples(new), reference.score_samples(new))
    assert_close(model.score(new), reference.score(new))


def test_the_likelihood_of_wide_scaled_data_is_a_density_in_its_own_units():
    X, new = make_correlated(12, 30) * np.logspace(-1, 1, 30), draw_normal(4, 30)
    model = PCA(3, scale=True).fit(X)
    U, noise = model.components_.T, model.noise_variance_
    sigma = (U * (model.explained_variance_ - noise)) @ U.T + noise * np.eye(30)
    assert_close(np.trace(sigma), 30)
    expected = multivariate_normal(model.mean_, sigma * np.outer(model.scale_, model.scale_))
    assert_close(model.score_samples(new), expected.logpdf(new))


def test_cross_validation_finds_the_rank_and_an_outlier_scores_lowest():
    X = draw_normal(300, 4) @ draw_normal(4, 20, seed=1) + 0.3 * draw_normal(300, 20, seed=2)
    search = GridSearchCV(PCA(), {"n_components": range(1, 10)}).fit(X)
    assert search.best_params_ == {"n_components": 4}
    X[17] += 1.5 * draw_normal(20, seed=3)
    assert search.best_estimator_.score_samples(X).argmin() == 17


@pytest.mark.parametrize("center", ["feature", "both"])
def test_data_of_low_rank_has_a_finite_likelihood_that_falls_off_its_span(center):
    X = make_dependent_data("sum")
    model = PCA(center=center).fit(X)
    assert model.noise_variance_ == 0 and np.isfinite(model.score(X))
    if center == "feature":
        assert model.score(X + 1e-3 * np.eye(8)[7]) < model.score(X) - 1e3


def test_the_likelihood_needs_no_square_matrix():
    X = draw_normal(20, 20_000)
    assert measure_peak_bytes(lambda: PCA(3).fit(X).score(X)) < 10 * X.nbytes

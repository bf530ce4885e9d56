"""ZCA: the tutorial's formula, at every rank and for new rows."""

from itertools import permutations

import numpy as np
import pytest
from scipy.stats import ortho_group
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_wine

from numfeat import PCA, ZCA
from tests.common import (
    CENTERS,
    assert_close,
    assert_white,
    center_data,
    draw_normal,
    make_correlated,
)
from tests.memory import measure_peak_bytes


def add_constant_columns(X, count):
    return np.column_stack([np.full((len(X), count), 0.1), X])


DATA = {
    "tall": make_correlated(200, 6),
    "wide": make_correlated(6, 40),
    "nearly square": make_correlated(9, 12),
    "low rank": make_correlated(100, 2) @ draw_normal(2, 9),
    "a constant column": add_constant_columns(make_correlated(100, 4), 1),
    "mostly constant": add_constant_columns(make_correlated(100, 2), 7),
    "constant and dependent": add_constant_columns(make_correlated(100, 2) @ draw_normal(2, 5), 2),
}


@pytest.mark.parametrize("epsilon", [0, 0.1])
@pytest.mark.parametrize("center", CENTERS)
@pytest.mark.parametrize("kind", DATA)
def test_new_rows_follow_the_formula_and_map_back(kind, center, epsilon):
    X = DATA[kind]
    new, A = draw_normal(5, X.shape[1], seed=7), center_data(X, center)
    S, U = np.linalg.eigh(A.T @ A / (len(X) - (center in ("feature", "both"))))
    if not epsilon:
        U, S = U[:, S > 1e-9], S[S > 1e-9]
    model = ZCA(epsilon=epsilon, center=center).fit(X)
    rows = center_data(new, "sample") if center in ("sample", "both") else new
    assert_close(model.transform(new), (rows - model.mean_) @ (U / np.sqrt(S + epsilon)) @ U.T)
    assert_close(model.inverse_transform(new), new @ (U * np.sqrt(S + epsilon)) @ U.T + model.mean_)
    pca = PCA(center=center).fit(X)
    assert_close(model.components_, pca.components_)
    assert_close(model.explained_variance_, pca.explained_variance_)
    assert_close(model.mean_, pca.mean_)


@pytest.mark.parametrize("seed", range(10))
def test_it_is_the_symmetric_whitening_and_the_nearest_to_the_input(seed):
    X = center_data(make_correlated(100, 2 + seed, seed))
    model = ZCA(epsilon=0).fit(X)
    Z, matrix = model.transform(X), model.transform(np.eye(2 + seed))
    assert_white(Z)
    assert_close(matrix, matrix.T)
    assert np.linalg.eigvalsh(matrix).min() > 0
    for rotation in ortho_group.rvs(2 + seed, size=20, random_state=seed):
        assert np.linalg.norm(Z - X) < np.linalg.norm(Z @ rotation - X)


@pytest.mark.parametrize("center", CENTERS)
@pytest.mark.parametrize("unit", [1e-100, 1 / 255, 1e100])
def test_the_default_epsilon_gives_one_result_in_any_unit(unit, center):
    X = DATA["low rank"]
    model = ZCA(center=center, ddof=0).fit(X * unit)
    assert_close(model.epsilon_, 1e-4 * (center_data(X, center) ** 2).mean() * unit**2)
    assert_close(model.transform(X * unit), ZCA(center=center, ddof=0).fit_transform(X))


@pytest.mark.parametrize("max_value", [1, 255])
def test_float32_pixels_without_their_row_means(max_value):
    X = (np.random.default_rng(0).random((3000, 64)) * max_value).astype("f4")
    X -= X.mean(axis=1, keepdims=True)
    Z = ZCA(epsilon=1e-5).fit_transform(X)
    assert Z.dtype == "f4"
    assert_close(np.cov(Z.T), np.eye(64) - 1 / 64, 1e-3)


def test_full_images_need_no_square_matrix():
    X, new = draw_normal(10, 187_500), draw_normal(2, 187_500, seed=1)
    model = ZCA(epsilon=0.1)
    assert (
        measure_peak_bytes(lambda: model.inverse_transform(model.fit_transform(X))) < 10 * X.nbytes
    )
    _, s, Vt = np.linalg.svd(center_data(X), full_matrices=False)
    x = new - X.mean(axis=0)
    correction = x @ Vt.T * ((s**2 / 9 + 0.1) ** -0.5 - 0.1**-0.5) @ Vt
    assert_close(model.transform(new), x / 0.1**0.5 + correction)


@pytest.mark.parametrize("units", list(permutations([1e3, 1, 1e-3])), ids=str)
def test_a_negligible_epsilon_whitens_columns_in_mixed_units(units):
    assert_white(ZCA(epsilon=1e-20).fit_transform(make_correlated(200, 3) * units), 1e-8)


def test_a_constant_column_and_a_negligible_epsilon_leave_the_others_white():
    assert_white(ZCA(epsilon=1e-30).fit_transform(DATA["a constant column"])[:, 1:])


@pytest.mark.parametrize(
    "X",
    [
        draw_normal(500, 3) * [1e7, 1, 1e-3],
        draw_normal(500, 20) * ([1] * 19 + [1e-3]),
        draw_normal(500, 20) * ([1] * 19 + [1e3]),
        load_breast_cancer().data,
        load_wine().data,
        load_diabetes(scaled=False).data,
    ],
    ids=["three units", "one small", "one large", "breast cancer", "wine", "diabetes"],
)
def test_the_default_whitens_columns_in_mixed_units(X):
    assert_white(ZCA().fit_transform(X), 1e-8)


def test_pixels_that_are_rarely_nonzero_are_not_mixed_units():
    X = load_digits().data
    assert X.var(axis=0)[X.any(axis=0)].min() < 1e-4 * X.var(axis=0).mean()
    assert_close(ZCA().fit(X).epsilon_, 1e-4 * X.var(axis=0, ddof=1).mean())


@pytest.mark.parametrize("kind", DATA)
def test_whitening_is_the_matrix_itself(kind):
    model, new = ZCA(epsilon=0.1).fit(DATA[kind]), draw_normal(5, DATA[kind].shape[1])
    assert_close((new - model.mean_) @ model.whitening_, model.transform(new))


@pytest.mark.parametrize("n", [20, 64, 90, 400])
@pytest.mark.parametrize("unit", [1e-100, 1, 1e100])
def test_the_default_keeps_new_rows_near_the_scale_of_the_training_rows(n, unit):
    X = np.random.default_rng(0).permutation(load_digits().data) * unit
    model = ZCA().fit(X[:n])
    assert 0.9 < model.transform(X[n:]).std() / model.transform(X[:n]).std() < 1.7
    assert_close(model.transform(X), ZCA(epsilon=model.epsilon_).fit(X[:n]).transform(X))

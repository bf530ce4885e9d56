"""The functions that implement the tutorial's lines and the lecture's steps."""

from itertools import permutations
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

from numfeat import LDA, PCA, ZCA, lda, pca, whitening
from tests.common import (
    assert_close,
    center_data,
    compute_pooled,
    draw_normal,
    make_classes,
    make_correlated,
)

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 50), dtype=np.uint8)
U, S = pca.svd(pca.covariance(PIXELS))
FUNCTIONS_OF_EXAMPLES = {
    "remove_mean": pca.remove_mean,
    "covariance": pca.covariance,
    "rotate": lambda x: pca.rotate(U, x),
    "reduce": lambda x: pca.reduce(U, x, 2),
    "recover": lambda x: pca.recover(U, x),
    "pca_whiten": lambda x: whitening.pca_whiten(U, S, x),
    "zca_whiten": lambda x: whitening.zca_whiten(U, S, x),
    "between_covariance": lda.between_covariance,
    "reduced_rank": lambda x: lda.reduced_rank(np.eye(50), x, 2),
}


@pytest.mark.parametrize("m", [3, 100])
def test_each_function_equals_its_matlab_line(m):
    x = make_correlated(m, 5).T
    assert_close(pca.remove_mean(x), x - x.mean(axis=0))
    sigma = pca.covariance(x)
    assert_close(sigma, x @ x.T / m)
    U, S = pca.svd(sigma)
    assert_close(U * S @ U.T, sigma)
    assert_close(U.T @ U, np.eye(5))
    assert_close(S, np.linalg.svdvals(sigma))
    assert S.min() >= 0
    assert (U.max(axis=0) == abs(U).max(axis=0)).all()
    assert_close(pca.rotate(U, x), U.T @ x)
    assert_close(pca.rotate(U, x[:, 0]), U.T @ x[:, 0])
    assert_close(pca.recover(U, pca.reduce(U, x, 2)), U[:, :2] @ U[:, :2].T @ x)
    assert_close(pca.variance_retained(S, 2), S[:2].sum() / S.sum())
    white = np.diag((S + 1e-5) ** -0.5) @ U.T @ x
    assert_close(whitening.pca_whiten(U, S, x), white)
    assert_close(whitening.zca_whiten(U, S, x), U @ white)
    assert_close(whitening.pca_matrix(U, S) @ x, white)
    assert_close(whitening.zca_whiten(U, S, x, 0.1), U / np.sqrt(S + 0.1) @ U.T @ x)


def test_only_a_near_tie_goes_to_the_first_entry():
    assert pca.signs(np.array([[1, 1], [-1 - 1e-8, -1 - 1e-5]])).tolist() == [1, -1]


def test_the_estimators_give_the_tutorials_numbers():
    X = make_correlated(100, 5)
    x = pca.remove_mean(X.T)
    U, S = pca.svd(pca.covariance(x))
    assert_close(PCA(2, center="sample").fit_transform(X).T, pca.reduce(U, x, 2))
    white = PCA(4, center="sample", whiten=True, epsilon=0.1).fit_transform(X)
    assert_close(white.T, whitening.pca_whiten(U, S, x, 0.1)[:4])
    assert_close(
        ZCA(center="sample", epsilon=0.1).fit_transform(X).T, whitening.zca_whiten(U, S, x, 0.1)
    )


@pytest.mark.parametrize(("retain", "k"), [(0.1, 1), (0.5, 1), (0.51, 2), (0.8, 2), (1, 3)])
def test_choose_k_is_the_smallest_that_retains_the_fraction(retain, k):
    assert pca.choose_k([0.5, 0.3, 0.2, 0], retain) == k


@pytest.mark.parametrize("units", list(permutations([1e7, 1, 1e-3])), ids=str)
def test_small_variances_survive_beside_large_ones(units):
    X = center_data(make_correlated(500, 3)) * units
    U, S = pca.svd(pca.covariance(X.T))
    assert_close(pca.covariance(pca.rotate(U, X.T) / np.sqrt(S)[:, None]), np.eye(3), 1e-9)
    assert_close(pca.covariance(lda.sphere(pca.covariance(X.T)) @ X.T), np.eye(3))


def test_a_constant_or_duplicate_row_beside_mixed_units_has_no_variance():
    x = (make_correlated(500, 2) * [1e7, 1e-3]).T
    S = pca.svd(pca.covariance(np.vstack([x, x[0], np.zeros(500)])))[1]
    expected = pca.svd(pca.covariance(x * [[2**0.5], [1]]))[1]
    assert_allclose(S, [*expected, 0, 0], rtol=1e-9, atol=1e-20)


def test_float32_pixels_without_their_means_whiten_to_finite_values():
    x = pca.remove_mean(np.random.default_rng(0).random((64, 3000), "f4") * 255)
    assert x.dtype == "f4"
    U, S = pca.svd(pca.covariance(x))
    assert_close(pca.covariance(whitening.zca_whiten(U, S, x)), np.eye(64) - 1 / 64, 1e-4)
    with pytest.raises(ValueError, match="epsilon=0 would divide"):
        whitening.zca_whiten(U, S, x, epsilon=0)


@pytest.mark.parametrize("weights", [None, [4, 3, 2, 1]])
def test_the_three_steps_are_the_estimator(weights):
    X, y = make_classes(200, 5, 4)
    sigma, means = compute_pooled(X, y)
    D, U = np.linalg.eigh(sigma)
    assert_close(abs(lda.sphere(sigma)), abs(U / np.sqrt(D)).T[::-1])
    assert_close(lda.between_covariance(means, weights), np.cov(means.T, aweights=weights, ddof=0))
    model = LDA(2, priors=weights or "uniform").fit(X, y)
    assert_close(lda.reduced_rank(sigma, means, 2, weights), model.components_)
    shifted = means + 1e9
    assert_close(
        lda.between_covariance(shifted, weights), lda.between_covariance(shifted - 1e9, weights)
    )


@pytest.mark.parametrize("name", FUNCTIONS_OF_EXAMPLES)
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, np.ndarray.tolist])
def test_uint8_does_not_overflow(name, form):
    assert_close(
        FUNCTIONS_OF_EXAMPLES[name](form(PIXELS)),
        FUNCTIONS_OF_EXAMPLES[name](PIXELS.astype(float)),
        1e-14,
    )


@pytest.mark.parametrize("name", FUNCTIONS_OF_EXAMPLES)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_nonfinite_entry_is_named(name, value):
    x = PIXELS.astype(float)
    x[2, 7] = value
    with pytest.raises(ValueError, match=f"holds {value} at row 2, column 7"):
        FUNCTIONS_OF_EXAMPLES[name](x)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (pca.covariance, [np.full((2, 2), 1e200)], "too large"),
        (pca.covariance, [np.full((2, 2), 1e-200)], "too small"),
        (pca.covariance, [np.ones((2, 2), complex)], "Complex"),
        (pca.remove_mean, [np.array([3e38, -3e38, -3e38], "f4")], "too large"),
        (pca.svd, [np.full((2, 2), 1e308)], "too large"),
        (pca.svd, [-np.eye(2)], "negative eigenvalue"),
        (pca.variance_retained, [[1e308, 1e308], 1], "too large"),
        (lda.between_covariance, [1e200 * np.eye(2)], "too far apart"),
        (pca.svd, [np.ones((2, 3))], "square"),
        (pca.svd, [draw_normal(3, 3)], "not symmetric"),
        (pca.svd, [np.diag([1, -1])], "negative eigenvalue"),
        (pca.rotate, [U, PIXELS.T], "looks transposed"),
        (pca.reduce, [U, PIXELS, 5], "k=5 .* from 1 to 4"),
        (pca.recover, [U, PIXELS.T], "one example a column"),
        (pca.variance_retained, [np.diag(S), 1], "np.diag"),
        (pca.variance_retained, [[0, 0], 1], "not all zero"),
        (pca.choose_k, [S, 99], "retain=99 .* at most 1"),
        (whitening.pca_whiten, [U, S, PIXELS, -1], "epsilon=-1 .* at least 0"),
        (whitening.zca_whiten, [U, S[:2], PIXELS], "a column for each of the 2 variances"),
        (lda.sphere, [pca.svd(np.diag([1.0, 0]))], r"singular \(rank 1 of 2\)"),
        (lda.discriminants, [[[0, 1]]], "number of classes"),
        (lda.sphere, [np.ones((2, 2))], r"singular \(rank 1 of 2\)"),
        (lda.between_covariance, [np.eye(3), [1, 1]], "each of the 3 classes"),
        (lda.reduced_rank, [np.eye(3), np.eye(3), 3], "L=3 .* from 1 to 2"),
        (lda.reduced_rank, [np.eye(3), np.ones((3, 2)), 1], "one class a row"),
    ],
)
def test_invalid_arguments_raise_specific_errors(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)


@pytest.mark.parametrize("seed", range(5))
def test_a_singular_covariance_is_still_singular_in_float32(seed):
    A = draw_normal(3, 2, seed=seed)
    with pytest.raises(ValueError, match="rank 2 of 3"):
        lda.sphere((A @ A.T).astype("f4"))


@pytest.mark.parametrize("call", [pca.choose_k, lambda S: pca.variance_retained(S, 1)])
def test_ascending_variances_are_refused(call):
    with pytest.raises(ValueError, match="descending"):
        call([1, 2, 97])


def test_svd_and_the_estimator_agree_in_every_variance():
    X = center_data(make_correlated(2000, 30)) * np.resize([1, 3e-5], 30)
    expected = np.linalg.svdvals(X) ** 2 / 2000
    assert_allclose(pca.svd(pca.covariance(X.T)).S, expected, rtol=1e-9)
    assert_allclose(PCA(ddof=0).fit(X).explained_variance_, expected, rtol=1e-9)


def test_sphering_is_exact_in_any_units():
    X = center_data(make_correlated(500, 40)) * np.logspace(-100, 100, 40)
    assert_close(pca.covariance(lda.sphere(pca.covariance(X.T)) @ X.T), np.eye(40))


@pytest.mark.parametrize(
    ("model", "lines"),
    [
        (PCA(whiten=True), [(pca, "svd"), (whitening, "pca_matrix"), (whitening, "pca_inverse")]),
        (ZCA(), [(pca, "svd"), (whitening, "pca_matrix"), (pca, "recover")]),
        (LDA(), [(pca, "svd"), (lda, "sphere"), (lda, "between_covariance")]),
    ],
    ids=["PCA", "ZCA", "LDA"],
)
def test_a_fit_calls_the_public_formulas(model, lines):
    for module, name in lines:
        with mock.patch.object(module, name, wraps=getattr(module, name)) as line:
            model.fit(*make_classes())
        assert line.called, name

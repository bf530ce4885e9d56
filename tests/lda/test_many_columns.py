"""From 1,024 columns LDA uses Cholesky factors. It must agree with the eigendecomposition."""

from unittest import mock

import numpy as np
import pytest

from numfeat import LDA
from numfeat._lda import discriminant
from tests.common import assert_close, compute_pooled, draw_normal
from tests.memory import measure_peak_bytes

P = 1030


def make_classes(n, K=4, p=P):
    """Columns in mixed units with a decaying spectrum, as image features have."""
    y, decay = np.arange(n) % K, 1 / np.arange(1, 81) ** 0.7
    latent = draw_normal(n, 80, seed=1) + 0.3 * draw_normal(K, 80, seed=2)[y]
    X = (
        latent * decay @ draw_normal(80, p, seed=3)
        + 0.4 * draw_normal(n, p)
        + 0.01 * draw_normal(K, p, seed=4)[y]
    )
    return (X + 5) * np.logspace(-3, 3, p), y


def forbid_eigendecomposition():
    return mock.patch.object(discriminant, "find_subspaces", side_effect=AssertionError)


def forbid_cholesky():
    return mock.patch.object(discriminant, "_MIN_CHOLESKY_COLUMNS", 10**9)


@pytest.mark.parametrize(
    ("n", "shrinkage", "dtype", "tolerance"),
    [
        (600, 0.3, "f8", 1e-10),
        (1100, 1, "f8", 1e-10),
        (2200, None, "f8", 1e-9),
        (2200, None, "f4", 1e-9),
        (1100, 0.01, "f4", 1e-3),
    ],
)
def test_a_fixed_shrinkage_gives_the_definition(n, shrinkage, dtype, tolerance):
    X, y = make_classes(n)
    X, g = X.astype(dtype), shrinkage or 0
    with forbid_eigendecomposition():
        model = LDA(shrinkage=shrinkage).fit(np.insert(X, [0, 500], 7, axis=1), y)
    within, means = compute_pooled(X.astype(float), y)
    scale = np.sqrt(within.diagonal())
    correlation = (1 - g) * within / np.outer(scale, scale) + g * np.eye(P)
    expected = np.linalg.solve(correlation, ((means - model.priors_ @ means) / scale).T).T
    assert_close(np.delete(model.coef_, [0, 501], axis=1) * scale, expected, tolerance)
    assert not model.coef_[:, [0, 501]].any()


@pytest.mark.parametrize(("n", "K"), [(600, 4), (1040, 2), (2500, 4), (900, 30)])
def test_the_default_is_as_accurate_as_with_the_exact_spectrum(n, K):
    X, y = make_classes(n + 2000, K)
    X = np.column_stack([X, X[:, :5], np.ones(len(X))]).astype("f4")
    with forbid_eigendecomposition():
        model = LDA().fit(X[:n], y[:n])
    with forbid_cholesky():
        expected = LDA().fit(X[:n], y[:n])
    assert model.score(X[n:], y[n:]) > expected.score(X[n:], y[n:]) - 0.01


@pytest.mark.parametrize(
    ("kind", "n", "dtype"),
    [
        ("spectra", 900, "f4"),
        ("spectra", 2200, "f8"),
        ("pair", 1500, "f8"),
        ("pair", 2200, "f4"),
        ("perfect", 600, "f4"),
    ],
)
def test_a_direction_of_tiny_variance_that_separates_the_classes_is_found(kind, n, dtype):
    y = np.arange(n + 500) % 2
    X = draw_normal(len(y), P)
    if kind == "spectra":
        X = X.cumsum(axis=1).cumsum(axis=1)
        X[:, 500] += 5 * y
    elif kind == "pair":
        X[:, 1] = X[:, 0] + 1e-4 * (X[:, 1] + 10 * y)
    else:
        X[:, 0] = y
    X = X.astype(dtype)
    assert LDA().fit(X[:n], y[:n]).score(X[n:], y[n:]) > 0.95


def test_a_fit_that_does_not_exist_is_refused():
    with pytest.raises(ValueError, match="does not exist"):
        LDA(shrinkage=None).fit(*make_classes(600))


def test_a_nan_is_located():
    X, y = make_classes(600)
    X[7, 9] = np.nan
    with pytest.raises(ValueError, match=r"row 7.*column 9"):
        LDA().fit(X.astype("f4"), y)


def test_batches_continue_a_fit():
    X, y = make_classes(1200)
    model = LDA().fit(X[:700], y[:700]).partial_fit(X[700:], y[700:])
    assert_close(model.transform(X), LDA().fit_transform(X, y), 1e-9)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_memory_stays_under_three_square_matrices(dtype):
    X, y = make_classes(1700, p=1600)
    X = X.astype(dtype)
    assert measure_peak_bytes(lambda: LDA().fit(X, y)) < 3 * 8 * 1600**2


def test_dependent_columns_beside_small_variances_need_no_eigendecomposition():
    X, y = make_classes(2400)
    X /= X.std(axis=0)
    X[:, :100] = X[:, 100:200] + 0.01 * (
        draw_normal(2400, 100, seed=5) + 3 * draw_normal(4, 100, seed=6)[y]
    )
    X[:, 200:220] = X[:, :20] + X[:, 300:320]
    X[:, 400:500] += draw_normal(4, 100, seed=7)[y]
    with forbid_eigendecomposition():
        assert LDA().fit(X.astype("f4"), y).score(X, y) == 1

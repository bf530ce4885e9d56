"""Data and comparisons that the tests of PCA, ZCA, LDA and ICA share."""

from unittest import mock

import numpy as np
from numpy.testing import assert_allclose

from numfeat._pca import solvers

CENTERS = ["feature", "sample", "both", None]


def force_lanczos(max_steps=10**6):
    """A context in which data of any size takes the Lanczos solver."""
    return mock.patch.multiple(
        solvers, _MIN_TRUNCATED_FLOPS=0, _estimate_break_even=lambda *_: max_steps
    )


def draw_normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def make_correlated(n, p, seed=0):
    """Rows with a well-conditioned covariance that is not diagonal, and a mean that is not 0."""
    rotation = np.linalg.qr(draw_normal(p, p, seed=seed + 1000))[0]
    return draw_normal(n, p, seed=seed) * np.linspace(3, 1, p) @ rotation + draw_normal(
        p, seed=seed + 2000
    )


def make_classes(n=90, p=3, K=3, seed=0, gap=1.5):
    """X and y for K classes of unequal size, which share one covariance."""
    y = np.arange(n) % (K + 1) % K
    return make_correlated(n, p, seed) + gap * draw_normal(K, p, seed=seed + 3000)[y], y


def center_data(X, center="feature"):
    X = np.asarray(X, np.float64)
    if center in ("sample", "both"):
        X = X - X.mean(axis=1, keepdims=True)
    return X - X.mean(axis=0) if center in ("feature", "both") else X


def compute_pooled(X, y):
    """The within-class covariance, and the class means."""
    labels, codes = np.unique(y, return_inverse=True)
    means = np.array([X[y == label].mean(axis=0) for label in labels])
    return (X - means[codes]).T @ (X - means[codes]) / (len(X) - len(labels)), means


def assert_close(actual, expected, tolerance=1e-10):
    """Equal shapes, and no difference above this fraction of the largest expected entry."""
    assert np.shape(actual) == np.shape(expected)
    size = np.max(np.abs(expected), initial=0)
    assert_allclose(actual, expected, rtol=0, atol=tolerance * size, equal_nan=False)


def assert_close_up_to_sign(actual, expected, tolerance=1e-10):
    """`assert_close`, with each column free to flip."""
    assert_close(actual * np.sign((actual * expected).sum(axis=0)), expected, tolerance)


def assert_white(Z, tolerance=1e-10, ddof=1):
    assert_close(
        np.atleast_2d(np.cov(Z.astype(np.float64).T, ddof=ddof)), np.eye(Z.shape[1]), tolerance
    )

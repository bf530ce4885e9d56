"""The scatter of 8-bit data and of many columns, against exact arithmetic and the definition."""

from fractions import Fraction

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from numfeat import LDA, PCA, ZCA
from numfeat._data.moments import compute_moments, encode_labels
from numfeat._data.rows import as_rows
from tests.common import assert_close, draw_normal


def compute_exact_scatter(X, y):
    """The scatter of a few integer columns, in rational arithmetic."""
    scatter = 0
    for label in np.unique(y):
        T = X[y == label].astype(np.int64)
        sums = T.sum(axis=0).astype(object)
        scatter += (T.T @ T).astype(object) - np.outer(sums, sums) * Fraction(1, len(T))
    return scatter.astype(float)


@pytest.mark.parametrize("dtype", ["u1", "i1"])
@pytest.mark.parametrize(
    ("n", "p", "K"), [(9, 6, 1), (40_000, 6, 3), (9000, 6, 70), (2500, 1030, 3)]
)
def test_the_scatter_of_bytes_is_exact(n, p, K, dtype):
    random, limits = np.random.default_rng(n), np.iinfo(dtype)
    X, y = random.integers(limits.min, limits.max + 1, (n, p), dtype), np.sort(np.arange(n) % K)
    X[:, :2], X[0, 1] = limits.min, limits.min + 1  # A constant column, and a nearly constant one.
    X[:, -2] = limits.min + random.integers(0, 2, n)
    X[:, -1] = random.choice([limits.min, limits.max], n)
    moments, columns = compute_moments(as_rows(X, labels=y if K > 1 else None)), [0, 1, 2, -2, -1]
    expected, actual = compute_exact_scatter(X[:, columns], y), moments.scatter[columns][:, columns]
    deviations = np.sqrt(expected.diagonal())
    assert (abs(actual - expected) <= 2e-15 * np.outer(deviations, deviations)).all()
    assert_allclose(moments.means, [X[y == k].mean(axis=0) for k in range(K)], rtol=0, atol=1e-13)


@pytest.mark.parametrize("model", [PCA(), PCA(3), ZCA(), ZCA(center="both"), LDA()], ids=repr)
@pytest.mark.parametrize("convert", [np.asfortranarray, da.from_array, lambda X: X > 99])
def test_bytes_give_the_model_of_their_float64_values(model, convert):
    X, y = np.random.default_rng(0).integers(0, 256, (3000, 8), "u1"), np.arange(3000) % 3
    expected = model.fit(np.asarray(convert(X), float), y).components_
    assert_close(model.fit(convert(X), y).components_, expected)


@pytest.mark.parametrize(
    ("dtype", "unit", "tolerance"),
    [("f8", 1, 1e-13), ("f4", 1, 2e-6), ("f4", 1e25, 1e-13), ("f4", 1e-25, 1e-13)],
)
@pytest.mark.parametrize("center_rows", [False, True])
def test_the_scatter_of_many_columns_is_its_definition(dtype, unit, tolerance, center_rows):
    X, y = ((draw_normal(1100, 1030) + 100) * unit).astype(dtype), np.arange(1100) % 3
    weights = np.arange(1100) % 4 * 0.7 * (np.arange(1100) > 300)
    rows = as_rows(X, labels=y, weights=weights)
    T = X - X.mean(axis=1, keepdims=True, dtype=float) * center_rows
    T -= np.array([np.average(T[y == k], 0, weights[y == k]) for k in range(3)])[y]
    scatter = compute_moments(rows, center_rows=center_rows, dtype=dtype).scatter
    assert_close(scatter, T.T * weights @ T, tolerance)
    assert_array_equal(scatter, scatter.T)


def test_the_scatter_of_many_columns_does_not_depend_on_the_thread_count():
    rows, results = as_rows(draw_normal(300, 1100)), []
    for thread_count in (1, 2):
        with threadpool_limits(thread_count):
            results.append(compute_moments(rows).scatter)
    assert_array_equal(*results)


def test_fractional_labels_are_not_truncated():
    assert encode_labels(np.array([0.25, 3.5, 0.5, 0.25])).tolist() == [0, 2, 1, 0]

"""Control limits for Hotelling's T^2 and the squared residual of new Gaussian rows.

The squared residual is a sum of chi-squared variables, weighted by the discarded variances. Its
limit matches three moments, so it needs their sums of squares and cubes: the residual shape.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from numfeat._data.moments import Moments
from numfeat._data.rows import Rows
from numfeat._data.threads import limit_threads_for_size
from numfeat._pca.likelihood import Gaussian
from numfeat._validation.arrays import Array, is_sparse

_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 32, 256
_SAMPLE_STRIDE = 16  # With one row in so many, the sample costs little beside the fit.
_MAX_EXACT_SIZE, _PROBE_COUNT = 512, 128  # A larger matrix's sum of cubes is estimated.
_MAX_QUANTILES, _DRAWS_PER_QUANTILE = 256, 16  # For the model of the discarded eigenvalues.


class Outliers(NamedTuple):
    """The result of `PCA.detect_outliers`. A row is an outlier if it exceeds either limit."""

    t_squared: Any  # n: the squared Mahalanobis distance within the components.
    squared_residual: Any  # n: the squared distance from the components, in scaled units.
    t_squared_limit: float
    squared_residual_limit: float
    is_outlier: Any  # n


def find_outliers(
    rows: Rows, gaussian: Gaussian, shape: Array, alpha: float, rounding_variance: float
) -> Outliers:
    """Test `rows` against limits that a fraction `alpha` of new rows exceed in all.

    `rounding_variance` is the squared residual that rounding the input can cause.
    """
    k, nu = len(gaussian.S), gaussian.degrees_of_freedom
    residual_nu, mean_error = max(nu - k, 1), 1 + 1 / (nu + 1)
    if gaussian.noise:  # The two statistics are about independent.
        alpha = -math.expm1(math.log1p(-alpha) / 2)
    d2 = max(nu - k + 1, 1)
    t_limit = float(mean_error * k * nu / d2 * compute_f_quantile(alpha, k, d2))

    # The error of each estimated direction adds a term to the residual of a new row.
    leakage = 1 / max(residual_nu - 1, 1)
    first, second, third = np.append(1, shape[:2]) + k * leakage ** np.arange(1, 4)
    h = second**3 / third**2  # Pearson's approximation is a shifted chi-squared of h degrees.
    quantile = first + third / second * h * (compute_f_quantile(alpha, h, h * residual_nu) - 1)
    total = gaussian.positive_noise * gaussian.residual_dimensions * nu / residual_nu
    total *= _estimate_selection_bias(gaussian, shape)
    limit = float(max(mean_error * total * quantile, rounding_variance))

    distances = gaussian.compute_distances(rows)
    t_squared, residual = distances[:, 0], distances[:, 1]
    return Outliers(t_squared, residual, t_limit, limit, (t_squared > t_limit) | (residual > limit))


def _estimate_selection_bias(gaussian: Gaussian, shape: Array) -> float:
    """The residual variance of new rows, over what it would be if the components were separated.

    Components that extend into the noise take the largest sample eigenvalues, so the discarded ones
    underestimate the rest. Along the eigenvector of the sample eigenvalue s, new rows have the
    variance ``s / |1 - sum_j s_j / (s_j - s) / nu|^2`` (Ledoit and Peche 2011).
    """
    S, nu, dimensions = gaussian.S, gaussian.degrees_of_freedom, gaussian.residual_dimensions
    count = min(dimensions, nu - len(S))
    if not gaussian.noise or count < 1:
        return 1.0
    # The discarded eigenvalues are not stored. A beta distribution below S[-1] has their moments.
    mean = min(gaussian.noise * dimensions / count / S[-1], 0.999)
    variance = mean**2 * (count * shape[2] - 1)
    concentration = max(mean * (1 - mean) / max(variance, 1e-4 * mean**2) - 1, 0.1)
    size = min(int(count), _MAX_QUANTILES), _DRAWS_PER_QUANTILE
    draws = np.random.default_rng(0).beta(mean * concentration, (1 - mean) * concentration, size)
    discarded = np.sort(draws, axis=None).reshape(size).mean(axis=1) + 1e-9 * mean
    multiplicity, kept = count / len(discarded), S / S[-1]

    z = discarded[:, None] * (1 + 1j / math.sqrt(nu))  # The imaginary part smooths the poles.
    discarded_sums = multiplicity * (discarded / (discarded - z)).sum(axis=1)

    def compute_residual_variance(kept_sums: Array | int, kept_inverse_sum: float) -> float:
        in_span = multiplicity * (discarded / abs(1 - (kept_sums + discarded_sums) / nu) ** 2).sum()
        inverse_sum = kept_inverse_sum + multiplicity * (1 / discarded).sum()
        return in_span + (nu**2 / inverse_sum if dimensions > count else 0)  # The null space.

    actual = compute_residual_variance((kept / (kept - z)).sum(axis=1), (1 / kept).sum())
    return actual / compute_residual_variance(len(S), 0)  # With infinite kept eigenvalues.


def compute_f_quantile(alpha: float, d1: float, d2: float) -> float:
    """The value that F(d1, d2) exceeds with the probability `alpha`, to about five digits.

    It integrates the density of log F, which is smooth and has exponential tails.
    """
    deviation, decay = math.sqrt(2 / d1 + 2 / d2), 20 - math.log(alpha)
    lower, upper = (math.sqrt(2 * decay) * deviation + 2 * decay / d for d in (d1, d2))
    edges = np.linspace(upper, -lower, 20_001)
    t = (edges[1:] + edges[:-1]) / 2
    log_density = d1 / 2 * t - (d1 + d2) / 2 * np.logaddexp(0, t + math.log(d1 / d2))
    log_tail = np.logaddexp.accumulate(log_density)
    return math.exp(min(np.interp(math.log(alpha), log_tail - log_tail[-1], edges[1:]), 700))


def compute_residual_shape(gaussian: Gaussian, moments: Moments) -> Array:
    """The residual shape from the p x p scatter."""
    U, offset = gaussian.U, moments.means[0] - gaussian.mean
    R = moments.scatter + np.outer(offset, moments.counts * offset)
    R /= np.outer(gaussian.scale, gaussian.scale)
    with limit_threads_for_size(len(R)):
        R -= U @ (U.T @ R)
        R -= R @ U @ U.T
        return _estimate_shape(R, gaussian)


def sample_residual_shape(gaussian: Gaussian, rows: Rows, discarded: Array | None) -> Array:
    """The residual shape from the `discarded` variances, or else from a sample of the `rows`."""
    if not gaussian.noise:
        return _estimate_shape(np.zeros((1, 1)), gaussian)
    if discarded is not None:
        return _estimate_shape(np.diag(discarded), gaussian)
    weights = rows.columns.get("weights")
    indices = np.arange(rows.n) if weights is None else np.flatnonzero(np.asarray(weights))
    count = min(max(len(indices) // _SAMPLE_STRIDE, _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS)
    if count < len(indices):
        indices = indices[np.arange(count) * len(indices) // count]
    with limit_threads_for_size(len(indices)):
        if is_sparse(rows.X):
            L, (A, M), (large, M_large) = gaussian.expand_residuals(rows.X[indices])
            cross = (A @ M.T - L @ (M @ M.T) / 2) @ L.T
            residuals = large.toarray() - L @ M_large
            gram = (A @ A.T).toarray() - cross - cross.T + residuals @ residuals.T
        else:
            residuals = gaussian.compute_residuals(rows.take(indices))[1]
            gram = residuals @ residuals.T
        return _estimate_shape(gram, gaussian, len(gram))


def _estimate_shape(R: Array, gaussian: Gaussian, row_count: float = math.inf) -> Array:
    """The sums of squares and of cubes of the discarded variances, scaled to sum to 1; and the
    sum of squares of their sample estimates.

    `R` is the residuals' scatter or Gram matrix, and is overwritten. The formulas are unbiased for
    a Wishart matrix of nu degrees of freedom, whose eigenvalues spread more than the population's.
    """
    nu = min(gaussian.degrees_of_freedom - len(gaussian.S), row_count)
    second = third = sample_second = 0.0
    if gaussian.noise and nu > 2.5 and (trace := R.trace()) > 0:
        R /= trace
        Y = R
        if len(R) > _MAX_EXACT_SIZE:
            Y = R @ np.random.default_rng(0).standard_normal((len(R), _PROBE_COUNT))
        t2 = float(np.vdot(R, R))
        t3 = t2 * float(np.vdot(Y, R @ Y) / np.vdot(Y, Y))
        # Sampling m of n rows adds about 1 / m - 1 / n to the sum of squares.
        sample_second = t2 - max(1 / row_count - 1 / gaussian.degrees_of_freedom, 0)
        second = (t2 - 1 / nu) / ((1 - 1 / nu) * (1 + 2 / nu))
        third = (t3 - 3 * t2 / nu + 2 / nu**2) / math.prod(1 + c / nu for c in (-1, -2, 2, 4))
    second = min(max(second, 1 / max(gaussian.residual_dimensions, 1)), 1)  # The possible ranges.
    return np.array([second, min(max(third, second**2), second**1.5), sample_second])

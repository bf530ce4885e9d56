"""Maximum-likelihood probabilistic PCA of rows with missing entries, by accelerated EM.

The model is ``x = mean + W z + noise``, with standard normal scores z (k) and the noise variance v
(Tipping and Bishop 1999). Each iteration is one pass over the rows:

1. The E-step multiplies the expected covariance by the current directions.
2. The M-step is one step of subspace iteration on that product, so it needs no p x p matrix.
3. Anderson acceleration extrapolates from the last steps, unless that lowers the likelihood.
"""

import math
from collections import deque
from functools import partial
from typing import NamedTuple

import numpy as np

from numfeat._data.rows import Rows
from numfeat._data.threads import limit_blas_threads
from numfeat._linalg.eigen import compute_signs
from numfeat._pca.observed import ObservedRows, compute_posterior, mask_missing, observe_rows
from numfeat._validation.arrays import Array
from numfeat._validation.errors import require_memory, require_variance

MIN_NOISE = 1e-12  # Of the columns' mean variance. On data of rank k, v would otherwise tend to 0.
_OVERSAMPLING = 10  # The directions beyond k in the subspace iteration.
_HISTORY_LENGTH = 8
_MAX_DENSE_START = 128  # With more columns, the start uses `_POWER_STEPS` of subspace iteration.
_POWER_STEPS = 4


class EMResult(NamedTuple):
    """`W` (p x k) has orthogonal columns of descending norm, each with a positive largest entry."""

    W: Array
    noise_variance: float
    mean: Array
    column_noise: Array  # The diagonal of the expected covariance, less that of W W'.
    log_likelihood: float  # Before the last step.
    n_iter: int
    converged: bool


class _Statistics(NamedTuple):
    """Weighted means over the rows, with r a row's residuals, and C the covariance of its z."""

    r: Array  # p
    r_squared: Array  # p
    r_z: Array  # p x k
    r_r_Q: Array  # r r' Q, for the oversampled directions Q.
    z: Array  # k
    z_z: Array  # k x k
    C: Array  # k x k
    observed_C: Array  # p x k x k: for each column, the terms of the rows that observe it.
    deviance: Array  # -2 log-likelihood, without the term log(2 pi v) of each observed entry.


def fit_em(
    rows: Rows | ObservedRows,
    k: int,
    *,
    center: bool = True,
    tolerance: float = 1e-3,
    max_iter: int = 500,
) -> EMResult:
    """Fit `k` components to the entries of `rows` that are not NaN.

    `tolerance` bounds the estimated relative errors of v and of each component's deviation, and
    those of the mean and W in units of each column's deviation.

    W and v describe the rows divided by `ObservedRows.scale`.
    """
    data = rows if isinstance(rows, ObservedRows) else observe_rows(rows)
    p, mean = data.rows.p, data.moments.means[0] if center else np.zeros(data.rows.p)
    require_memory(8 * p * k**2, f"EM for {k} components of {p} columns", "Lower n_components.")
    squares = data.moments.scatter / data.total_weight + (data.moments.means[0] - mean) ** 2
    squares *= data.factors**2
    require_variance(int(np.count_nonzero(squares)))
    min_noise, entries_per_row = MIN_NOISE * squares.mean(), data.observed_fraction.sum()

    with limit_blas_threads(), np.errstate(all="ignore"):
        W, v, Q = _initialize_model(data, mean, k, min_noise)
        units, scale = np.sqrt(squares + v)[:, None], data.scale

        def pack_parameters(offset: Array, W: Array, v: float) -> Array:
            return np.append(np.column_stack([offset, W]) / units, math.log(v))

        x, best_deviance = pack_parameters(np.zeros(p), W, v), math.inf
        history: deque[tuple[Array, Array]] = deque(maxlen=_HISTORY_LENGTH)
        for n_iter in range(1, max_iter + 1):
            parameters, v = x[:-1].reshape(p, -1) * units, max(np.exp(min(x[-1], 700)), min_noise)
            offset, unrotated = parameters[:, 0], parameters[:, 1:]
            U, s, _ = np.linalg.svd(unrotated, full_matrices=False)
            s = np.maximum(s, 1e-3 * v**0.5)  # A direction of norm 0 would have no gradient.
            W, variances, Q = U * s, s**2 + v, np.linalg.qr(np.hstack([U, Q[:, k:]]))[0]
            task = partial(_compute_statistics, W, v, Q[:, k:])
            means = _Statistics(*data.average(task, mean + offset * scale, k * k))
            deviance = float(means.deviance) + entries_per_row * math.log(2 * math.pi * v)
            if len(history) > 1 and not deviance < best_deviance + 1e-9 * entries_per_row:
                x = history[-1][0]  # Take the last step without the extrapolation.
                history.clear()
                continue
            best_deviance, log_likelihood = deviance, -deviance * data.total_weight / 2

            CW = np.einsum("jab,jb->ja", means.observed_C, W)
            noise = means.r_squared + (CW * W).sum(axis=1) + v * (1 - data.observed_fraction)
            mean_step = (means.r + W @ means.z) * center
            Q, S = _iterate_subspace(U, s, v, Q[:, k:], means, CW, mean_step, data)
            # MacKay's form of the update has EM's fixed point, and converges sooner.
            v = max(means.r_squared.sum() / (entries_per_row - k + means.C.trace()), min_noise)
            W, offset = Q[:, :k] * np.sqrt(np.maximum(S[:k] - v, s**2 / 100)), offset + mean_step
            left, _, right = np.linalg.svd(W.T @ unrotated)  # The rotation that is nearest to x.
            step = pack_parameters(offset, W @ (left @ right), v) - x
            change = max(abs(step).max(), abs(((W**2).sum(axis=0) + v) / variances - 1).max() / 2)
            # An EM step covers about observed_fraction**2 of the distance to the maximum.
            converged = bool(change < tolerance * (entries_per_row / p) ** 2)
            result = EMResult(
                W, float(v), mean + offset * scale, noise, log_likelihood, n_iter, converged
            )
            if converged:
                break
            history.append((x + step, step))
            x = _extrapolate_steps(*map(np.array, zip(*history, strict=True)))
    W = result.W[:, np.argsort(-np.linalg.norm(result.W, axis=0), stable=True)]
    return result._replace(W=W * compute_signs(W), n_iter=n_iter)


def _initialize_model(
    data: ObservedRows, mean: Array, k: int, min_noise: float
) -> tuple[Array, float, Array]:
    """W, v and the oversampled directions, from the PCA of the mean-imputed rows."""
    p, width = len(mean), min(k + _OVERSAMPLING, len(mean))
    is_dense = p <= max(_MAX_DENSE_START, 2 * width)
    Y = np.eye(p) if is_dense else np.random.default_rng(0).standard_normal((p, width))
    for _ in range(1 if is_dense else _POWER_STEPS):
        Q = np.linalg.qr(Y)[0]
        Y, total = data.average(partial(_multiply_scatter, Q), mean, Q.shape[1])
    S, V = np.linalg.eigh(Q.T @ Y)
    fraction = data.observed_fraction.mean()
    S, Q = S[::-1][:k] / fraction, Q @ V[:, ::-1][:, :width]
    v = max((total / fraction - S.sum()) / (p - k) if k < p else S[-1] / 2, min_noise)
    return Q[:, :k] * np.sqrt(np.maximum(S - v, v / 100)), float(v), Q


def _multiply_scatter(Q: Array, T: Array, weights: Array) -> list[Array]:
    mask_missing(T)
    T *= np.sqrt(weights)[:, None]
    product = T.T @ T @ Q if Q.shape[1] == len(Q) else T.T @ (T @ Q)
    return [product, np.einsum("ij,ij->", T, T)]


def _compute_statistics(W: Array, v: float, Q: Array, T: Array, weights: Array) -> list[Array]:
    """The E-step: the sums for `_Statistics` over the centred rows `T`."""
    (p, k), posterior = W.shape, compute_posterior(T, W, v)
    r, z, factors = posterior.residuals, posterior.scores, posterior.factors
    C = np.empty_like(factors)
    for a in range(k):  # C = factors' factors, using the triangular form and the symmetry.
        C[a, : a + 1] = np.einsum("cm,cbm->bm", factors[a:, a] * weights, factors[a:, : a + 1])
        C[:a, a] = C[a, :a]
    weighted_z, r_squared = z.T * weights, weights @ r**2
    return [
        weights @ r,
        r_squared,
        r.T @ weighted_z.T,
        r.T @ (Q.T @ r.T * weights).T,
        weights @ z,
        weighted_z @ z,
        C.sum(axis=2),
        (posterior.observed.T @ C.reshape(k * k, -1).T).reshape(p, k, k),
        r_squared.sum() / v + weights @ posterior.penalties,
    ]


def _iterate_subspace(
    U: Array,
    s: Array,
    v: float,
    Q: Array,
    means: _Statistics,
    CW: Array,
    mean_step: Array,
    data: ObservedRows,
) -> tuple[Array, Array]:
    """The M-step: new directions for ``[U, Q]``, and their variances, in descending order.

    With K the model's covariance and G the log-likelihood's gradient in W, the expected covariance
    times U is exactly ``K U + K G (s^2 + v) / s``. Its product with Q only affects the rate.
    """
    KG = means.r_z - CW + (U * s) @ (means.z_z + means.C - np.eye(len(s)))
    SU = (U + KG / s) * (s**2 + v)
    SQ = means.r_r_Q + v * (1 - data.observed_fraction[:, None]) * Q
    SQ += U @ (SU.T @ Q - U.T @ SQ)
    basis = np.hstack([U, Q])
    Y = np.hstack([SU, SQ]) - np.outer(mean_step, mean_step @ basis)
    S, V = np.linalg.eigh(basis.T @ Y)
    return np.linalg.qr(Y @ V[:, ::-1])[0], S[::-1]


def _extrapolate_steps(iterates: Array, steps: Array) -> Array:
    """Anderson's combination of the `iterates`, which minimises that of their last `steps`."""
    coefficients = np.linalg.lstsq(np.diff(steps, axis=0).T, steps[-1], rcond=1e-8)[0]
    return iterates[-1] - coefficients @ np.diff(iterates, axis=0)

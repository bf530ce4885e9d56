"""Rows with missing entries: passes over the observed entries, and the posterior of the others."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from numfeat._data.moments import Moments, compute_moments
from numfeat._data.rows import Add, Rows, add_lists, split_range
from numfeat._validation.arrays import Array, is_sparse

_BATCH_FLOATS = 2**17  # The size of a batch's temporary arrays, so that they stay in the cache.
_MIN_BATCH_ROWS = 128

type Task = Callable[[Array, Array], list[Array]]


class Posterior(NamedTuple):
    """The distribution of z given the observed entries of ``x = W z + noise``, for m rows."""

    scores: Array  # m x k, the means.
    factors: Array  # k x k x m, lower triangular. A row's covariance is ``F' F``.
    observed: Array  # m x p, 1.0 or 0.0.
    residuals: Array  # m x p, ``x - W z``; 0 where x is missing.

    @property
    def penalties(self) -> Array:
        """Each row's deviance, without the terms of its residuals and of the noise variance."""
        log_determinants = 2 * np.log(self.factors.diagonal()).sum(axis=1)
        return np.einsum("ma,ma->m", self.scores, self.scores) - log_determinants


def mask_missing(T: Array) -> Array:
    """Set each NaN of the float64 array `T` to 0, and return the mask of the other entries."""
    observed, bits = ~np.isnan(T), T.view(np.int64)
    bits *= observed  # Unlike a masked assignment, this does not branch.
    return observed


def compute_posterior(T: Array, W: Array, noise_variance: float) -> Posterior:
    """The posterior for the centred float64 rows `T`, which are overwritten by the residuals."""
    (p, k), observed = W.shape, mask_missing(T).astype(np.float64)
    scaled = W / noise_variance
    precisions = ((W[:, :, None] * scaled[:, None]).reshape(p, -1).T @ observed.T).reshape(k, k, -1)
    # The inverse Cholesky factors of I + precisions. With the rows on the last axis, each step is
    # vectorised over them, in place of a call of LAPACK for each row.
    F = np.zeros_like(precisions)
    for a in range(k):
        row = np.einsum("bcm,cm->bm", F[:a, :a], precisions[a, :a])
        pivot = 1 + np.maximum(precisions[a, a] - np.einsum("bm,bm->m", row, row), 0)
        F[a, a] = 1 / np.sqrt(pivot)
        F[a, :a] = np.einsum("bm,bcm->cm", row * -F[a, a], F[:a, :a])
    z = np.einsum("abm,am->bm", F, np.einsum("abm,bm->am", F, scaled.T @ T.T))
    T -= (W @ z).T
    T *= observed
    return Posterior(z.T, F, observed, T)


def split_batches(row_count: int, width: int) -> list[slice]:
    """Slices of rows whose temporary arrays, of `width` floats a row, fit in the cache."""
    return split_range(row_count, max(_BATCH_FLOATS // width, _MIN_BATCH_ROWS))


def find_incomplete_batches(block: Array, k: int) -> list[Array]:
    """The indices of the rows of `block` with a NaN, in batches for a posterior of `k` scores."""
    indices = np.flatnonzero(np.isnan(block).any(axis=1))
    return [indices[batch] for batch in split_batches(len(indices), max(block.shape[1], k * k))]


class Imputer(NamedTuple):
    """The Gaussian with this `mean` and the covariance ``W W' + diag(noise)``."""

    mean: Array
    W: Array
    noise: Array

    def compute_posterior(self, X: Array) -> Posterior:
        """The posterior for the rows `X`, with the residuals in units of the noise's deviation."""
        deviations = np.sqrt(self.noise)
        T = np.subtract(X, self.mean, dtype=np.float64) / deviations
        return compute_posterior(T, self.W / deviations[:, None], 1)

    def impute(self, block: Array) -> Array:
        """`block` in float64, with each NaN replaced by its conditional mean."""
        result = block.astype(np.float64)
        for indices in find_incomplete_batches(result, self.W.shape[1]):
            scores = self.compute_posterior(X := result[indices]).scores
            result[indices] = _fill_missing(scores @ self.W.T + self.mean, X)
        return result


class ImputedRows(Rows):
    """A view of `rows` in which each block has passed through `impute`."""

    def __init__(self, rows: Rows, impute: Callable[[Array], Array]) -> None:
        _require_dense(rows)
        vars(self).update(vars(rows), in_memory=False)
        self.source, self.impute = rows, impute

    def sum[T](
        self, task: Callable[..., T], width: int, add: Add[T] = operator.iadd, group_count: int = 1
    ) -> T:
        return self.source.sum(partial(_sum_imputed, self.impute, task), width, add, group_count)

    def map(self, task: Callable[[Array, Array], object], width: int, dtype: Any) -> Any:
        try:
            return self.source.map(partial(_map_imputed, self.impute, task), width, dtype)
        except ValueError:  # Report the position of an infinity, if there is one.
            ImputedRows(self.source, partial(_fill_missing, 0)).require_finite()
            raise

    def take(self, indices: Array) -> Array:
        return self.impute(self.source.take(indices))


def _sum_imputed[T](
    impute: Callable[[Array], Array], task: Callable[..., T], block: Array, **columns: Array
) -> T:
    return task(impute(block), **columns)


def _map_imputed(
    impute: Callable[[Array], Array], task: Callable[..., object], block: Array, out: Array
) -> None:
    task(impute(block), out)
    if not np.isfinite(out).all():  # `Rows.map` would report a NaN of the input as the cause.
        raise ValueError(f"X contains infinity, or values whose result overflows {out.dtype}.")


def _fill_missing(values: Array | float, block: Array) -> Array:
    return np.where(np.isnan(block), values, block)


class ObservedRows(NamedTuple):
    """`rows`, with the `moments` of their observed entries, scaled up to the weight of all rows."""

    rows: Rows
    moments: Moments
    observed_fraction: Array  # p, by weight.
    factors: Array  # p. `average` multiplies each column by this.

    @property
    def scale(self) -> Array:
        """The inverse of `factors`; 0 for a column that they remove."""
        return 1 / np.where(self.factors, self.factors, np.inf)

    @property
    def total_weight(self) -> float:
        return float(self.moments.counts[0])

    def average(self, task: Task, shift: Array, width: int) -> list[Array]:
        """The sums of ``task((batch - shift) * factors, weights)``, divided by the total weight."""
        sums = _sum_batches(self.rows, task, shift, self.factors, width)
        return [value / self.total_weight for value in sums]


def observe_rows(rows: Rows, column_labels: Any = None) -> ObservedRows:
    """Count and summarise the observed entries of each column. A column with none is an error."""
    _require_dense(rows)
    rows, ones = rows.persist(), np.ones(rows.p)
    # If every weight is zero there are no sums, and `compute_moments` raises.
    counts, sums, missing = _sum_batches(rows, _count_entries, 0 * ones, ones, 1) or [ones] * 3
    if not counts.all():
        index = int(counts.argmin())
        label = "" if column_labels is None else f", '{column_labels[index]}',"
        raise ValueError(f"Column {index} of X{label} has only missing values. Drop that column.")
    guess, fraction = np.nan_to_num(sums / counts), counts / (counts + missing)
    moments = compute_moments(ImputedRows(rows, partial(_fill_missing, guess)), full=False)
    offset = ((moments.origin - guess) + moments.offset) / fraction  # The rounding error of guess.
    squares = moments.scatter / fraction - moments.counts * (1 - fraction) * offset[0] ** 2
    moments = replace(moments, origin=guess[None], offset=offset, scatter=np.maximum(squares, 0))
    return ObservedRows(rows, moments, fraction, ones)


def _require_dense(rows: Rows) -> None:
    if is_sparse(rows.X):
        raise TypeError("X is sparse, and missing='em' needs dense X. Pass X.toarray().")


def _count_entries(T: Array, weights: Array) -> list[Array]:
    observed = mask_missing(T)
    return [weights @ observed, weights @ T, weights @ ~observed]


def _sum_batches(rows: Rows, task: Task, shift: Array, factors: Array, width: int) -> list[Array]:
    """The sum of `task` over the rows of nonzero weight; an empty list if there are none."""
    return rows.sum(partial(_sum_block, task, shift, factors, width), width, add_lists)


@np.errstate(all="ignore")
def _sum_block(
    task: Task, shift: Array, factors: Array, width: int, X: Array, weights: Array | None = None
) -> list[Array]:
    weights = np.ones(len(X)) if weights is None else weights
    if not weights.all():
        X, weights = X[weights > 0], weights[weights > 0]

    def run_task(batch: slice) -> list[Array]:
        T = np.subtract(X[batch].T, shift[:, None], dtype=np.float64, order="C").T
        T *= factors
        return task(T, weights[batch])

    return reduce(add_lists, map(run_task, split_batches(len(X), max(len(shift), width))), [])

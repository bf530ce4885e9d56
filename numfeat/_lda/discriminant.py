"""LDA's steps: pool the covariance, select the shrinkage, sphere, and decompose the class means."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from numfeat import lda
from numfeat._data.affine import Affine
from numfeat._data.moments import (
    Moments,
    Summary,
    compute_moments,
    get_divisor,
    get_rows_per_weight,
    summarize_rows,
)
from numfeat._data.rows import Rows
from numfeat._data.threads import limit_threads_for_size
from numfeat._lda.cholesky import MIN_VARIANCE, CholeskyFactor, approximate_spectrum
from numfeat._lda.posterior import compute_scores
from numfeat._lda.shrinkage import ClassSpectrum, minimize_error
from numfeat._lda.sphering import Subspaces, find_subspaces
from numfeat._linalg.covariance import Covariance
from numfeat._linalg.eigen import compute_signs, insert_zero_rows
from numfeat._linalg.rank import compute_tolerance
from numfeat._validation.arrays import Array
from numfeat._validation.errors import InsufficientDataError, require_variance

_MIN_WITHIN_FRACTION = 1e-8  # Of a column's total variance: a perfect feature has none of its own.
_MIN_CHOLESKY_COLUMNS = 1024
_MIN_FLOAT32_SHRINKAGE = 1e-3


class Classifier(NamedTuple):
    """The features are ``(x - center) @ W``, and the `centroids` are the class means' features."""

    W: Array
    center: Array
    centroids: Array
    priors: Array

    def compute_linear_scores(self) -> tuple[Array, Array]:
        """Coefficients (K x p) and intercepts (K): ``x @ coefficients.T + intercepts`` is the log
        probability of each class, up to a constant for each x."""
        coefficients = self.centroids @ self.W.T
        intercepts = np.log(self.priors) - (self.centroids**2).sum(axis=1) / 2
        return coefficients, intercepts - coefficients @ self.center

    def apply(self, rows: Rows, finish: Callable[[Array], Array], width: int) -> Any:
        """The result (n x `width`) of `finish`, from `posterior`, on the class scores."""
        task = partial(compute_scores, finish, self.centroids, self.priors)
        return Affine(self.W, self.center, finish=task).apply(rows, width, force_float64=True)


class PooledClasses:
    """The class means and the pooled covariance ``summary.scatter / divisor``.

    The decompositions are computed on first use, and serve every shrinkage and rank. `dtype` is
    that in which the scatter's rows were multiplied.
    """

    def __init__(self, summary: Summary, divisor: float, dtype: Any) -> None:
        self.summary, self.divisor, self.dtype = summary, divisor, dtype
        moments, weights = summary.moments, summary.moments.counts
        self.counts, self.degrees_of_freedom = _count_effective_rows(moments)
        self.means = moments.means
        # Subtracting the origins first loses no digits to an offset.
        self.centered_means = (moments.origin - moments.origin[0]) + moments.offset
        self.centered_means -= weights @ self.centered_means / weights.sum()
        self.variances = moments.sums_of_squares / divisor
        self.tolerance = compute_tolerance(
            summary.machine_epsilon, abs(self.means).max(axis=0), self.variances
        )
        totals = (moments.sums_of_squares + weights @ self.centered_means**2) / weights.sum()
        self.nonconstant_mask = mask = self.tolerance.find_nonconstant(totals)
        require_variance(mask.sum())
        self.scale = np.sqrt(np.maximum(self.variances, _MIN_WITHIN_FRACTION * totals))[mask]
        has_many_columns = min(len(mask), 2 * len(self.scale)) >= _MIN_CHOLESKY_COLUMNS
        self.is_large = has_many_columns and not summary.scatter.wide

    @property
    def within(self) -> Covariance:
        return self.summary.scatter.divide(self.divisor)

    @cached_property
    def subspaces(self) -> Subspaces:
        """The eigendecomposition of the nonconstant columns' correlation."""
        mask, scale = self.nonconstant_mask, self.scale
        return find_subspaces(
            self.within.select_columns(mask).rescale(scale),
            self.centered_means[:, mask] / scale,
            self.tolerance.select_columns(mask).rescale(scale),
            self.degrees_of_freedom,
        )

    @cached_property
    def inverse_scale(self) -> Array:
        """``1 / scale`` for all p columns, with 0 for a constant one."""
        return insert_zero_rows(1 / self.scale[:, None], self.nonconstant_mask)[:, 0]

    @cached_property
    def ritz_spectrum(self) -> ClassSpectrum | None:
        """An approximation to `subspaces` for many columns; None where it would not be reliable."""
        if not self.is_large:
            return None
        moments, factors = self.summary.moments, self.inverse_scale / self.divisor**0.5
        means = self.centered_means * self.inverse_scale
        class_statistics = means, self.counts, self.degrees_of_freedom
        max_rank = moments.n_rows - len(self.counts)
        return approximate_spectrum(moments.scatter, factors, class_statistics, max_rank)

    @cached_property
    def ritz_shrinkage(self) -> float | None:
        """The shrinkage that `ritz_spectrum` selects, if that `allows_cholesky`."""
        if self.ritz_spectrum is None:
            return None
        shrinkage = minimize_error(self.ritz_spectrum, MIN_VARIANCE)
        return shrinkage if self.allows_cholesky(shrinkage) else None

    def allows_cholesky(self, shrinkage: float) -> bool:
        """Whether there are many columns, and their shrunk correlation is well conditioned."""
        if shrinkage >= MIN_VARIANCE:
            return self.is_large
        spectrum = self.ritz_spectrum
        return spectrum is not None and spectrum.variances.min() + shrinkage >= MIN_VARIANCE


def _count_effective_rows(moments: Moments) -> tuple[Array, float]:
    """The rows in each class, and the degrees of freedom of their pooled covariance.

    Integer weights are frequencies. For others, n is Kish's ``sum(w)^2 / sum(w^2)``.
    """
    K, total = len(moments.counts), float(moments.counts.sum())
    if moments.has_integer_weights:
        counts = moments.counts * get_rows_per_weight(moments)
        return counts, counts.sum() - K
    squares = moments.squared_weights  # It may have underflowed or overflowed.
    n = total / squares * total if 1e-300 < squares < np.inf else moments.n_rows
    return moments.counts / total * n, n * (1 - K / moments.n_rows)


def pool_classes(
    summary: Summary, divisor: float | None = None, dtype: Any = np.float64
) -> PooledClasses:
    """Pool the classes' scatter. The default `divisor` is n - K."""
    moments = summary.moments
    K, total = len(moments.classes), float(moments.counts.sum())
    if K < 2:
        raise InsufficientDataError(
            f"y has only one class, {moments.classes[0].item()!r}, and LDA needs two."
        )
    if not divisor:
        if K == moments.n_rows and (total <= K or not moments.has_integer_weights):
            raise InsufficientDataError(
                f"y has {K} classes in {K} samples, one row for each class, so no variance within "
                f"a class can be estimated. This fit needs more than {K} rows: pass every sample, "
                "not the class means, and check that y holds classes, not row identifiers."
            )
        # Weights that are not frequencies count as if their mean were 1.
        is_frequency = moments.has_integer_weights
        divisor = get_divisor(moments, K) if is_frequency else total * (1 - K / moments.n_rows)
    return PooledClasses(summary, divisor, dtype)


def pool_rows(rows: Rows, shrinkage: float | None) -> PooledClasses:
    """Summarize and pool `rows`, in the fastest form that is accurate at this `shrinkage`.

    None stands for the shrinkage that `select_shrinkage` will return.
    """
    if _MIN_CHOLESKY_COLUMNS <= rows.p <= 2 * rows.n:
        is_shrunk = shrinkage is None or shrinkage >= _MIN_FLOAT32_SHRINKAGE
        is_float32 = is_shrunk and rows.in_memory and rows.dtype == np.float32
        dtype = np.float32 if is_float32 else np.float64
        moments = compute_moments(rows, dtype=dtype)
        summary = Summary.from_moments(moments, rows.machine_epsilon)
        pooled = pool_classes(summary, dtype=dtype)
        with limit_threads_for_size(rows.p):
            shrinkage = pooled.ritz_shrinkage if shrinkage is None else shrinkage
            is_solvable = shrinkage is not None and pooled.allows_cholesky(shrinkage)
        if is_solvable or (rows.n >= rows.p and not is_float32):
            return pooled
        del moments, summary, pooled  # The eigendecomposition needs float64, or the Gram matrix.
    return pool_classes(summarize_rows(rows))


def select_shrinkage(pooled: PooledClasses) -> float:
    """The value of ``shrinkage="auto"``."""
    if pooled.ritz_shrinkage is not None:
        return pooled.ritz_shrinkage
    variances, means = pooled.subspaces.variances, pooled.subspaces.means
    return minimize_error(ClassSpectrum(variances, means, pooled.counts, pooled.degrees_of_freedom))


def fit_discriminants(
    pooled: PooledClasses, priors: Array, shrinkage: float, n_components: int | None = None
) -> tuple[Classifier, Array]:
    """The classifier in `n_components` dimensions, by default all, and the fraction of the
    between-class variance in each dimension."""
    sphere = _sphere_by_cholesky if pooled.allows_cholesky(shrinkage) else _sphere_by_eigenvectors
    means, map_directions = sphere(pooled, shrinkage)
    K, rank = means.shape
    max_components = min(K - 1, rank)
    if (q := n_components or max_components) > max_components:
        raise InsufficientDataError(
            f"n_components={q} is not allowed; it must be at most {max_components}, "
            f"with {K} classes and data of rank {rank}."
        )
    directions, S = lda.discriminants(means - priors @ means, priors)
    W = map_directions(directions[:, :q]) / pooled.scale[:, None]
    W = insert_zero_rows(W * compute_signs(W), pooled.nonconstant_mask)
    return build_classifier(W, pooled, priors), S[:q] / (S.sum() or 1)


type _Sphered = tuple[Array, Callable[[Array], Array]]  # As `Subspaces.sphere` returns.


def _sphere_by_eigenvectors(pooled: PooledClasses, shrinkage: float) -> _Sphered:
    if not shrinkage and pooled.subspaces.separating.variances.size:
        raise InsufficientDataError(
            "LDA does not exist at shrinkage=0 or None: the classes differ along a direction in "
            "which none of them varies. Use shrinkage='auto', or a value above 0."
        )
    return pooled.subspaces.sphere(shrinkage)


def _sphere_by_cholesky(pooled: PooledClasses, shrinkage: float) -> _Sphered:
    mask, factors = pooled.nonconstant_mask, pooled.inverse_scale / pooled.divisor**0.5
    factor = CholeskyFactor(pooled.summary.moments.scatter, factors, shrinkage, pooled.dtype)

    def map_directions(directions: Array) -> Array:
        return factor.map_directions(insert_zero_rows(directions, mask).T).T[mask]

    return factor.sphere(pooled.centered_means * pooled.inverse_scale)[:, mask], map_directions


def build_classifier(W: Array, pooled: PooledClasses, priors: Array) -> Classifier:
    """The classifier for directions `W` (p x q), along which the classes have unit variance."""
    deviations = pooled.centered_means - priors @ pooled.centered_means
    center = pooled.means[0] - deviations[0]  # ``priors @ means``, without cancellation.
    return Classifier(W, center, deviations @ W, priors)

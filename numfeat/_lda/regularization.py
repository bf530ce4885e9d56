"""QDA's covariances (Friedman 1989), and the selection of their parameters.

With the columns scaled to unit pooled variance, the `pooled_weight` a and the `shrinkage` g give
class k the covariance ``(1 - g) ((1 - a) R_k + a R) + g T``, where R is the pooled correlation.
T is the identity, except with ``shrinkage="auto"``: see `ClassCovariances.compute_target`.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from numfeat._data.moments import Summary
from numfeat._lda.class_moments import ClassMoments
from numfeat._lda.discriminant import pool_classes, select_shrinkage
from numfeat._lda.quadratic import QuadraticClassifier, factorize_covariance
from numfeat._validation.arrays import Array
from numfeat._validation.errors import InsufficientDataError

# In order of preference. The first is near the best on most real data, whose tails are heavier than
# the error estimate assumes.
_SHRINKAGES: tuple[float, ...] = 0.15, 0.05, 0.01, 1e-3, 1e-4, 1e-6
_SIMULATED_ROWS = 2000
_MAX_SIMULATED_CLASSES = 50  # The estimate's cost grows with the classes, so more are sampled.
_MIN_VARIANCE = 1e-10  # In these units, a variance below this counts as 0.
_SMALL_SHRINKAGE = 1e-6  # Below this, rounding errors in R's null space would affect the scores.


class Regularization(NamedTuple):
    pooled_weight: float
    shrinkage: float
    target: Array  # The diagonal of T.


class ClassCovariances:
    """The scaled class and pooled covariances of a `summary` of `ClassMoments`."""

    def __init__(self, summary: Summary) -> None:
        assert isinstance(summary.moments, ClassMoments)
        self.moments, self.pooled = summary.moments, pool_classes(summary)
        self.counts = self.moments.effective_counts
        self.has_scatter = self.counts > 1 + 1e-9
        self.R = self._scale(self.pooled.within.matrix)
        # n_k - 1 without weights.
        self.divisors = self.moments.counts * (1 - 1 / np.where(self.has_scatter, self.counts, 2))

    def _scale(self, covariance: Array) -> Array:
        mask, scale = self.pooled.nonconstant_mask, self.pooled.scale
        return (covariance if mask.all() else covariance[mask][:, mask]) / np.outer(scale, scale)

    def blend(self, k: int, a: float) -> Array:
        """``(1 - a) R_k + a R``. A class of one row has no covariance of its own, and takes R."""
        if not self.has_scatter[k]:
            return self.R
        own_weight = (1 - a) / self.divisors[k]
        return own_weight * self._scale(self.moments.class_scatters[k]) + a * self.R

    def compute_target(self, a: float, is_adaptive: bool) -> Array:
        """The diagonal of T. If it `is_adaptive`, it is larger where the class variances differ.

        A column that is rarely nonzero, such as a border pixel, has a tiny pooled variance that
        comes from a few classes. At T = I, one new nonzero value there would decide the class.
        """
        if not (is_adaptive and a < 1 and self.has_scatter.any()):
            return np.ones(len(self.R))
        squares = self.moments.class_scatters.diagonal(0, 1, 2)[:, self.pooled.nonconstant_mask]
        own = (squares / self.divisors[:, None] / self.pooled.scale**2)[self.has_scatter]
        variances = (1 - a) * own + a * self.R.diagonal() + _MIN_VARIANCE
        dispersion = (variances**2).mean(axis=0) / variances.mean(axis=0) ** 2  # From 1 to K.
        return (dispersion / dispersion.min()) ** 2

    @cached_property
    def null_projector(self) -> Array:
        """The projector onto the directions in which X is constant, as with duplicate columns."""
        subspaces = self.pooled.subspaces
        U = np.hstack([subspaces.varying.U, subspaces.separating.U])
        return np.eye(len(U)) - U @ U.T if U.shape[1] < len(U) else np.zeros_like(self.R)

    def fit_classifier(self, priors: Array, regularization: Regularization) -> QuadraticClassifier:
        """The classifier in the units of X."""
        a, g, target = regularization
        ridge = np.diag(g * target)
        if not 0 < g < _SMALL_SHRINKAGE:
            with suppress(InsufficientDataError):  # Ordinary data ends here.
                return self._factorize_classes(priors, a, g, ridge, checks_rank=not g)
        if not g and self.pooled.subspaces.separating.U.size:
            raise InsufficientDataError(
                "QDA does not exist at shrinkage=0 or None: the classes differ along a direction "
                "in which none of them varies. Use shrinkage='auto', or a value above 0."
            )
        # Any variance in R's null space adds the same to the score of every class.
        ridge += self.null_projector
        return self._factorize_classes(priors, a, g, ridge, checks_rank=not g and a < 1)

    def _factorize_classes(
        self, priors: Array, a: float, g: float, ridge: Array, checks_rank: bool
    ) -> QuadraticClassifier:
        mask, scale = self.pooled.nonconstant_mask, self.pooled.scale
        fraction, noise, _ = self.pooled.tolerance.select_columns(mask).rescale(scale)
        K, p = self.moments.origin.shape
        whitening, log_determinants = np.zeros((K, p, p)), np.full(K, 2 * np.log(scale).sum())
        for k in range(K if a < 1 else 1):
            covariance = (1 - g) * self.blend(k, a) + ridge
            try:
                W, log_determinant = factorize_covariance(covariance)
                # Each row of W is a direction of unit variance, which must be more than rounding.
                if checks_rank and (W**2 @ (fraction * covariance.diagonal() + noise)).max() >= 1:
                    raise np.linalg.LinAlgError
            except np.linalg.LinAlgError:
                raise InsufficientDataError(
                    f"QDA does not exist at shrinkage={g}, pooled_weight={a}: the covariance of "
                    f"class {self.moments.classes[k].item()!r} is singular. Use shrinkage='auto'."
                ) from None
            whitening[k][... if mask.all() else np.ix_(mask, mask)] = W / scale
            log_determinants[k] += log_determinant
        if a == 1:
            whitening[1:], log_determinants[1:] = whitening[0], log_determinants[0]
        return QuadraticClassifier(self.moments.means, whitening, log_determinants, priors)

    def select_regularization(self, priors: Array, a: Any, g: Any) -> Regularization:
        """The estimator's pooled weight `a` and shrinkage `g`, each selected if it is "auto"."""
        is_adaptive, n = g == "auto", self.counts.sum()
        shrinkages = _SHRINKAGES if is_adaptive else (float(g or 0),)
        # A singular class is too narrow beside much larger ones, and would lose its rows to them.
        has_small_class = self.counts.min() < min(len(self.R), self.counts.max() / 4)
        linear_g, weight = shrinkages[0], float(has_small_class / 2 if a == "auto" else a)
        if is_adaptive and a in ("auto", 1):  # LDA's, if a Cholesky factorisation resolves it.
            linear_g = select_shrinkage(self.pooled)
            linear_g = linear_g and max(linear_g, self.pooled.tolerance.relative)
        linear = Regularization(1.0, linear_g, np.ones(len(self.R)))
        if a == 1 or not (is_adaptive or a == "auto"):
            return linear._replace(pooled_weight=weight)

        # Take the first shrinkage whose estimated error rate is within a margin of the least.
        simulation = _LeaveOneOut(self, priors, is_adaptive)
        shrinkages = shrinkages[0], *filter(simulation.is_reliable, shrinkages[1:])
        errors = simulation.estimate_errors(weight, shrinkages)
        best = (errors <= errors.min() + 0.002 + 0.8 / n**0.5).argmax()
        if a == "auto":
            margin = 0.1 / n**0.5 + 1 / n
            is_better = errors[best] + margin < simulation.estimate_errors(1, [linear_g])[0]
            # LDA may rely on weak directions, as in spectra, for which there are too few rows here.
            if not is_better or (linear_g < 0.01 and not simulation.is_reliable(linear_g)):
                return linear
        return Regularization(weight, shrinkages[best], self.compute_target(weight, is_adaptive))


class _LeaveOneOut:
    """An estimate of the leave-one-out error rate that needs only the moments.

    Given the scatter S of n normal rows, a row's residual is ``sqrt((n - 1) / n) S^(1/2) u``, with
    u uniform on the unit sphere in n - 1 dimensions. Such rows are simulated, and each is scored
    after a rank-one downdate has removed it from the covariances.
    """

    def __init__(self, covariances: ClassCovariances, priors: Array, is_adaptive: bool) -> None:
        step = -(-len(priors) // _MAX_SIMULATED_CLASSES)
        self.covariances, self.priors, self.is_adaptive = covariances, priors, is_adaptive
        self.classes = range(0, len(priors), step)
        self.own_eigenpairs = list(self._decompose(0))
        self.pooled_eigenpairs = np.linalg.eigh(covariances.R)
        self.counts = np.where(covariances.has_scatter, covariances.counts, 2)
        random, residuals = np.random.default_rng(0), []
        target = covariances.compute_target(0, is_adaptive)
        shape = _SIMULATED_ROWS // len(self.classes), len(covariances.R)
        for n, (variances, U) in zip(self.counts[::step], self.own_eigenpairs, strict=True):
            variances, U = variances[variances > _MIN_VARIANCE], U[:, variances > _MIN_VARIANCE]
            u = random.standard_normal(shape) * np.sqrt(target) @ U
            u /= np.sqrt((u**2).sum(axis=1, keepdims=True) + max(n - 1 - len(variances), 0))
            residuals.append(u * np.sqrt(variances * (n - 1) ** 2 / n) @ U.T * target)
        self.residuals, self.labels = np.vstack(residuals), np.repeat(self.classes, shape[0])

    def is_reliable(self, g: float) -> bool:
        """Whether the shrinkage `g` leaves half the degrees of freedom. With fewer, a direction of
        tiny variance can separate all the training rows by chance."""
        variances = (1 - g) * self.pooled_eigenpairs[0].clip(0)
        used = (variances / (variances + g + _MIN_VARIANCE)).sum()
        return bool(used <= self.covariances.pooled.degrees_of_freedom / 2)

    def _decompose(self, a: float) -> Iterator[tuple[Array, Array]]:
        """Each class's variances D and directions U, with ``U' blend U = D``, ``U' T U = I``."""
        scale = np.sqrt(self.covariances.compute_target(a, self.is_adaptive))[:, None]
        for k in self.classes:
            if a == 1:
                yield self.pooled_eigenpairs
            else:
                variances, U = np.linalg.eigh(self.covariances.blend(k, a) / (scale * scale.T))
                yield variances, U / scale

    def estimate_errors(self, a: float, shrinkages: Iterable[float]) -> Array:
        """The error rate at the pooled weight `a` and each shrinkage; infinity if singular."""
        covariances, labels, g = self.covariances, self.labels, np.array(shrinkages)
        pooled = covariances.pooled
        means = pooled.centered_means[:, pooled.nonconstant_mask] / pooled.scale
        pooled_rank = (self.pooled_eigenpairs[0] > _MIN_VARIANCE).sum()
        inflation = (self.counts / (self.counts - 1))[labels, None]
        is_singular = False
        own_distance, other_distance = np.full((2, len(labels), len(g)), np.inf)
        eigenpairs = self._decompose(a) if a else self.own_eigenpairs
        for k, (variances, U) in zip(self.classes, eigenpairs, strict=True):
            is_singular |= bool((variances > _MIN_VARIANCE).sum() < pooled_rank)
            H = 1 / np.maximum((1 - g) * variances[:, None] + g, _MIN_VARIANCE)

            # Without its own row, a class's mean is `inflation` times as far from that row.
            is_own = (labels == k)[:, None]
            e = self.residuals @ U
            d = np.where(is_own, inflation * e, e + ((means - means[k]) @ U)[labels])
            weight = a / pooled.degrees_of_freedom
            weight += is_own * (1 - a) / (self.counts[k] - 1)
            downdate = (1 - g) * inflation * weight
            determinant_ratio = np.maximum(1 - downdate * (e**2 @ H), 1e-12)
            distance = d**2 @ H + downdate * ((d * e) @ H) ** 2 / determinant_ratio
            distance += np.log(determinant_ratio) - np.log(H).sum(axis=0)
            distance -= 2 * np.log(self.priors[k])
            np.copyto(own_distance, distance, where=is_own)
            np.minimum(other_distance, distance, out=other_distance, where=~is_own)
        weights = (self.priors * covariances.has_scatter)[labels]
        errors = weights @ (other_distance < own_distance) / (weights.sum() or 1)
        return np.where(is_singular & (g == 0), np.inf, errors)

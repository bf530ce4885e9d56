"""The rank tolerance: the variance that rounding errors can explain. See docs/accuracy.md."""

from typing import NamedTuple

import numpy as np

from numfeat._linalg.covariance import Covariance
from numfeat._validation.arrays import Array

EPS64, EPS32 = 2.0**-52, 2.0**-23
# `eigh` gives ten digits of a variance that is at least this fraction of the largest.
MIN_RESOLVED_RATIO = 1e-6
_CONSTANT_ULPS = 2  # The rounding error of a computed constant, such as a sum of proportions.


class Tolerance(NamedTuple):
    """A direction v is constant if its variance is at most ``sum v^2 (relative var + noise)``.

    For ten standardised float64 columns, `relative` is 7e-14 and `noise` 1e-32. The noise
    matters for float32 input, and for a mean that is huge beside its deviation.
    """

    relative: float  # The arithmetic's rounding error, relative to each column's variance.
    noise: Array  # The variance that rounding the input can give each column.
    constant: Array  # A column with no more variance than this is constant.

    def find_nonconstant(self, variances: Array) -> Array:
        """Whether each column, with these `variances`, is more than a constant and its rounding."""
        return variances > self.constant

    def compute_deviations(self, variances: Array) -> Array:
        """What standardising divides each column by. A constant one is left alone."""
        return np.sqrt(np.where(self.find_nonconstant(variances), variances, 1))

    def compute_units(self, variances: Array) -> Array:
        """About each column's deviation. Once the columns are divided by these, the rule is
        simply that a variance of at most `relative` is rounding."""
        return np.sqrt(variances + self.noise / self.relative)

    def compute_upper_bound(self, squares: Array) -> float:
        """The largest tolerance of any direction, for columns of these mean `squares`. A variance
        above it is certainly more than rounding."""
        return float((self.relative * squares + self.noise).max())

    def select_columns(self, columns: Array) -> "Tolerance":
        return Tolerance(self.relative, self.noise[columns], self.constant[columns])

    def rescale(self, scale: Array) -> "Tolerance":
        """The tolerance after dividing each column by its `scale`."""
        return Tolerance(self.relative, self.noise / scale**2, self.constant / scale**2)

    def remove_row_means(self, squares: Array) -> "Tolerance":
        """Removing a row's own mean carries each column's rounding to all the others.

        `squares` are the columns' mean squares.
        """
        summation_noise = len(squares) * EPS64**2 * squares.max()
        # An entry less a mean has up to twice the error of either, so four times the variance.
        noise = np.full_like(squares, 4 * (self.noise.max() + summation_noise))
        return Tolerance(self.relative, noise, noise)


def compute_tolerance(machine_epsilon: float | Array, mean: Array, variances: Array) -> Tolerance:
    """The tolerance for columns of these moments, stored with this `machine_epsilon`."""
    # An eigenvalue's error grows with p: by a few float64 ulps from our arithmetic, and by a
    # few squared ulps from whatever computed the input. 32 and 64 leave a margin over both.
    relative = len(mean) * (32 * EPS64 + 64 * min(float(np.max(machine_epsilon)), EPS32) ** 2)
    noise = (machine_epsilon / 2 * mean) ** 2 + (machine_epsilon / 2) ** 2 * variances
    arithmetic_epsilon = np.minimum(machine_epsilon, EPS32)  # float16 is only for storage.
    return Tolerance(
        relative, noise, np.maximum(noise, (_CONSTANT_ULPS * arithmetic_epsilon * mean) ** 2)
    )


def compute_exact_tolerance(p: int) -> Tolerance:
    """The tolerance for a p x p covariance that is given, so that only our arithmetic rounds."""
    return compute_tolerance(0.0, np.zeros(p), np.zeros(p))


def compute_rank(covariance: Covariance, tolerance: Tolerance, mean: Array | None = None) -> int:
    """The rank; with a `mean`, that of the moments about zero. No column may be all zero."""
    units = tolerance.compute_units(covariance.variances)
    correlation = covariance.rescale(units)
    if mean is not None and mean.any():
        # Only the direction of the mean affects the rank. A long mean would add rounding errors.
        mean = mean / units
        correlation = correlation.add_mean(mean / max(float(np.linalg.norm(mean)), 1))
    return int((np.linalg.eigvalsh(correlation.gram) > tolerance.relative).sum())

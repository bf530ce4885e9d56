"""The shrinkage g of the within-class correlation R toward the identity: ``(1 - g) R + g I``.

Rules that minimize the error of the covariance, such as Ledoit-Wolf, often shrink far too little
for a classifier, and on spectra far too much. So the classifier's own error rate is estimated for
each g, from the moments alone.
"""

from typing import NamedTuple

import numpy as np

from numfeat._validation.arrays import Array

# From 0.96 down to 1e-14, in equal steps of the log odds; larger steps below 1e-4.
_LOG_ODDS = np.concatenate([np.arange(3.2, -9.5, -0.5), np.arange(-10.5, -33, -1.15)])
_CANDIDATES = np.array([float(f"{g:.2g}") for g in 1 / (1 + np.exp(-_LOG_ODDS))])
_MIN_ROWS_PER_DIMENSION = 5  # With fewer, the estimate is too uncertain to justify g = 0.
_AMPLE_ROWS_PER_DIMENSION = 200  # With this many, g = 0 needs no estimate.
_NOISE = 0.3  # Separations that differ by this fraction, over sqrt(n), are a tie.
_MAX_TIED = 0.9  # Near g = 1 the true error can rise steeply, so a tie does not go above this.
_MAX_CLASSES = 48  # The estimate uses every pair of classes, so more than this are subsampled.


class ClassSpectrum(NamedTuple):
    """R's eigenvalues (r), and the class `means` (K x r) along its eigenvectors.

    In an approximate spectrum, each variance represents `multiplicities` eigenvalues.
    """

    variances: Array
    means: Array
    counts: Array
    degrees_of_freedom: float
    multiplicities: Array | float = 1.0


def subsample_classes(class_count: int, max_count: int) -> slice:
    return slice(None, None, -(-class_count // max_count))


def minimize_error(spectrum: ClassSpectrum, min_variance: float = 0.0) -> float:
    """The largest g whose estimated error rate ties with the lowest, or 0 if that ties too.

    0 also requires every variance to exceed `min_variance`.
    """
    variances, means, counts, degrees_of_freedom, multiplicities = spectrum
    rank = np.broadcast_to(multiplicities, variances.shape).sum()
    rows_per_dimension = degrees_of_freedom / rank if variances.min() > min_variance else 0
    if rows_per_dimension >= _AMPLE_ROWS_PER_DIMENSION:
        return 0.0
    g = _CANDIDATES if rows_per_dimension < _MIN_ROWS_PER_DIMENSION else np.append(0, _CANDIDATES)
    sample = subsample_classes(len(counts), _MAX_CLASSES)
    separations = _estimate_separations(
        spectrum._replace(means=means[sample], counts=counts[sample]), g
    )
    errors = _estimate_errors(separations, counts[sample])
    best = errors.argmin()
    reduced = separations[:, best, None] * (1 - _NOISE / np.sqrt(counts[sample].sum()))
    max_error = max(errors[best], _estimate_errors(reduced, counts[sample])[0])
    return float(g[((errors <= max_error) & (g <= max(g[best], _MAX_TIED))).argmax()])


def _estimate_separations(spectrum: ClassSpectrum, g: Array) -> Array:
    """The distance between new rows of two classes, in standard deviations (pairs x len(g)).

    This is the estimate of Zollanvari and Dougherty (2015). With ``H = ((1 - g) R + g I)^-1``,
    ``t = trace(R H)`` and ``f = 1 - (1 - g) t / degrees_of_freedom``, means that differ by d are
    separated by ``(f d'H d - (1 / n_a + 1 / n_b) t) / sqrt(d'H R H d)``.
    """
    variances, means, counts, degrees_of_freedom, multiplicities = spectrum
    a, b = _list_pairs(len(counts))
    d_squared, R = (means[a] - means[b]) ** 2, variances[:, None]
    H = 1 / ((1 - g) * R + g)
    t = (multiplicities * variances) @ H
    f = 1 - (1 - g) * t / degrees_of_freedom
    distances = f * (d_squared @ H) - (1 / counts[a] + 1 / counts[b])[:, None] * t
    deviations = np.maximum(np.sqrt(d_squared @ (R * H**2)), 1e-100)
    # A g that leaves few degrees of freedom has a noisy estimate: subtract its standard error.
    return distances / deviations * (1 - 1 / np.sqrt(np.maximum(f * degrees_of_freedom, 1)))


def _estimate_errors(separations: Array, counts: Array) -> Array:
    """For each column of `separations`, the fraction of rows that are closer to another class."""
    x = (separations / 2).clip(-8, 8)
    correct = 1 / (1 + np.exp(-x * (1.6 + 0.07 * x * x)))  # The normal distribution, to 4e-4.
    a, b = _list_pairs(K := len(counts))
    table = np.ones((K, K, separations.shape[1]))
    table[a, b] = table[b, a] = correct
    return counts @ (1 - table.prod(axis=1)) / counts.sum()


def _list_pairs(class_count: int) -> tuple[Array, ...]:
    return np.tri(class_count, k=-1, dtype=bool).nonzero()

"""LDA on thousands of columns, where an eigendecomposition would cost many times the scatter.

A shrunk correlation is sphered by its Cholesky factor, and the shrinkage is selected from Ritz
pairs. The correlation R is ``scatter * factors * factors[:, None]``, and is never formed. A
constant column has the factor 0.
"""

from typing import Any

import numpy as np

from numfeat._data.products import allocate_strided
from numfeat._lda.shrinkage import ClassSpectrum, subsample_classes
from numfeat._validation.arrays import Array

MIN_VARIANCE = 1e-4  # The smallest eigenvalue of a shrunk correlation that is factorized.
_ZERO_VARIANCE = 3e-6  # float32 products cannot distinguish a smaller eigenvalue from 0.
_MIN_SQUARED_MEAN = 1e-10  # Nor a smaller squared component of a mean along its eigenvector.
_PRODUCT_ERROR = 5e-7  # Their error in R, times one vector, with a margin.
_PANEL_WIDTH = 192
_KRYLOV_SHIFTS = (0.15, MIN_VARIANCE)
_STEPS_PER_SHIFT = 5
_PROBE_COUNT = 12
_MAX_CLASSES = 24


class CholeskyFactor:
    """The upper triangular U with ``U' U = (1 - shrinkage) R + shrinkage I``, in `dtype`.

    `numpy.linalg.cholesky` would make several float64 copies, and NumPy has no triangular solve.
    So U is computed in panels by matrix products, and stores each diagonal block inverted.
    """

    def __init__(self, scatter: Array, factors: Array, shrinkage: float, dtype: Any) -> None:
        p = len(scatter)
        self.U = U = allocate_strided(p, p, dtype)
        self.panels = [slice(i, min(i + _PANEL_WIDTH, p)) for i in range(0, p, _PANEL_WIDTH)]
        diagonal = np.where(factors > 0, shrinkage, 1)
        for panel in self.panels:
            start, width = panel.start, panel.stop - panel.start
            A = scatter[panel, start:] * factors[start:]
            A *= (1 - shrinkage) * factors[panel, None]
            A[range(width), range(width)] += diagonal[panel]
            A -= U[:start, panel].T @ U[:start, start:]
            inverse = np.linalg.inv(np.linalg.cholesky(A[:, :width])).T
            U[panel, panel], U[panel, panel.stop :] = inverse, inverse.T @ A[:, width:]

    def sphere(self, rows: Array) -> Array:
        """``rows @ inv(U)``."""
        B, U = rows.astype(self.U.dtype), self.U
        for panel in self.panels:
            B[:, panel] = B[:, panel] @ U[panel, panel]
            B[:, panel.stop :] -= B[:, panel] @ U[panel, panel.stop :]
        return B.astype(np.float64, copy=False)

    def map_directions(self, rows: Array) -> Array:
        """``rows @ inv(U).T``: directions among the sphered rows, as directions in R's space."""
        B, U = rows.astype(self.U.dtype), self.U
        for panel in reversed(self.panels):
            B[:, panel] -= B[:, panel.stop :] @ U[panel, panel.stop :].T
            B[:, panel] = B[:, panel] @ U[panel, panel].T
        return B.astype(np.float64, copy=False)


def approximate_spectrum(
    scatter: Array, factors: Array, class_statistics: tuple[Array, Array, float], max_rank: int
) -> ClassSpectrum | None:
    """The Ritz pairs of R that approximate the error estimate at every shrinkage.

    `class_statistics` are the scaled means, the counts and the degrees of freedom. The rational
    Krylov space starts from those means and from random probes, which give each Ritz value its
    multiplicity (Hutchinson's estimator). The result is None if R has variances that are too small
    to resolve, and that may separate the classes.
    """
    means, counts, degrees_of_freedom = class_statistics
    sample = subsample_classes(len(counts), _MAX_CLASSES)
    means, counts, p = means[sample] - means[0], counts[sample], int((factors > 0).sum())
    probes = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBE_COUNT, len(factors)))
    probes *= factors > 0
    try:
        basis = _build_krylov_basis(scatter, factors, np.vstack([means[1:], probes]))
    except np.linalg.LinAlgError:  # Rounding has made the shifted R indefinite.
        return None
    scaled_basis = basis * factors
    variances, Y = np.linalg.eigh(scaled_basis @ scatter @ scaled_basis.T)
    means, multiplicities = means @ basis.T @ Y, ((probes @ basis.T @ Y) ** 2).mean(axis=0)

    # Duplicate columns give null directions, and rounding gives the means a component along those:
    # about the error of R times the solution ``inv(R) @ mean``. Such components are removed.
    is_zero = variances < _ZERO_VARIANCE
    solutions = means[:, ~is_zero] / variances[~is_zero]
    squared_error = _MIN_SQUARED_MEAN + _PRODUCT_ERROR**2 * (solutions**2).sum(axis=1).max()
    if (means[:, is_zero] ** 2).sum(axis=1).max() <= squared_error:
        means[:, is_zero] = 0
    elif max_rank >= 2 * p:  # With fewer rows, sampling alone gives variances near zero.
        return None
    if multiplicities[is_zero].sum() > max(p - max_rank, 0) + p / 4:  # As in smooth spectra.
        return None
    # The probes estimate a trace to 0.2 sqrt(p). An underestimate would make a tiny shrinkage look
    # best on wide data, so three standard errors are taken from the degrees of freedom.
    degrees_of_freedom = max(degrees_of_freedom - 0.6 * p**0.5, 1)
    return ClassSpectrum(variances.clip(0), means, counts, degrees_of_freedom, multiplicities)


def _build_krylov_basis(scatter: Array, factors: Array, start: Array) -> Array:
    """Orthonormal rows that span `start` and its repeated solves with R at each shift."""
    basis = block = np.linalg.qr(start.T)[0].T
    for shift in _KRYLOV_SHIFTS:
        factor = CholeskyFactor(scatter, factors, shift, np.float32)
        for _ in range(_STEPS_PER_SHIFT):
            block = factor.map_directions(factor.sphere(block))
            for _ in range(2):  # The second pass restores the orthogonality lost to cancellation.
                block = np.linalg.qr((block - block @ basis.T @ basis).T)[0].T
            basis = np.vstack([basis, block])
        del factor  # Free it before the next one is allocated.
    return basis

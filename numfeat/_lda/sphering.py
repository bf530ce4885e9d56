"""LDA's first step on real data: duplicate columns, perfect features, and few rows.

`lda.sphere` needs a covariance with no zero variance. `find_subspaces` decomposes the correlation
as ``U D U'`` and keeps the directions that matter; `Subspaces.sphere` shrinks D, and spheres.

Ordinary data varies in every direction, and then the `separating` subspace is empty.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from numfeat import lda, pca
from numfeat._linalg.covariance import Covariance
from numfeat._linalg.eigen import Eigenpairs
from numfeat._linalg.rank import EPS64, Tolerance
from numfeat._validation.arrays import Array
from numfeat._validation.errors import require_variance

_SEPARATION_MARGIN = 100  # Means must differ by this many tolerances to count as distinct.


class Subspace(NamedTuple):
    """Orthonormal directions `U`, the within-class `variances` along them, and the class `means`
    (K x r) in their coordinates. For wide data, U is from `Covariance.compute_coefficients`."""

    U: Array
    variances: Array
    means: Array


class Subspaces(NamedTuple):
    """The directions in which the classes vary, and those in which only their means differ."""

    correlation: Covariance
    varying: Subspace
    separating: Subspace
    variances: Array  # Those of both subspaces, concatenated.
    means: Array  # Likewise.

    def sphere(self, shrinkage: float) -> tuple[Array, Callable[[Array], Array]]:
        """The sphered means (K x r), and the map of directions among them (r x q) to p x q."""
        rank, D = len(self.varying.variances), (1 - shrinkage) * self.variances + shrinkage

        def map_subspace(U: Array, D: Array, directions: Array) -> Array:
            return (lda.sphere(Eigenpairs(U, D)).T if D.size else U) @ directions

        def map_directions(directions: Array) -> Array:
            W = self.correlation.expand(map_subspace(self.varying.U, D[:rank], directions[:rank]))
            return W + map_subspace(self.separating.U, D[rank:], directions[rank:])

        return self.means / np.sqrt(D), map_directions  # The means are already along U.


def find_subspaces(
    correlation: Covariance, means: Array, tolerance: Tolerance, degrees_of_freedom: float
) -> Subspaces:
    """Decompose the pooled `correlation`. `means` (K x p) are centered, and in its units."""
    varying = _find_varying_subspace(correlation, means, tolerance)
    separating = _find_separating_subspace(
        correlation, means, tolerance, varying, degrees_of_freedom
    )
    variances = np.concatenate([varying.variances, separating.variances])
    require_variance(len(variances))
    means = np.concatenate([varying.means, separating.means], axis=1)
    return Subspaces(correlation, varying, separating, variances, means)


def _find_varying_subspace(correlation: Covariance, means: Array, tolerance: Tolerance) -> Subspace:
    """The correlation's eigenpairs, without those whose variance rounding could explain."""
    # The columns have unit variance, so the relative tolerance is itself a variance.
    arithmetic_error, input_noise, _ = tolerance
    U, D = pca.svd(correlation.gram, refine=False)
    rank = (D > arithmetic_error).sum()
    U, D = correlation.compute_coefficients(U[:, :rank], D[:rank]), D[:rank]
    if (D <= arithmetic_error + input_noise.max()).any():
        mask = D > arithmetic_error + input_noise @ correlation.expand(U) ** 2
        U, D = U[:, mask], D[mask]
    return Subspace(U, D, correlation.project(means) @ U)


def _find_separating_subspace(
    correlation: Covariance,
    means: Array,
    tolerance: Tolerance,
    varying: Subspace,
    degrees_of_freedom: float,
) -> Subspace:
    """The directions in which the means differ although no class varies, as a perfect feature's."""
    (K, p), (arithmetic_error, input_noise, _) = means.shape, tolerance
    D, projections = varying.variances, varying.means
    if len(D) == p:
        return Subspace(np.zeros((p, 0)), np.zeros(0), np.zeros((K, 0)))
    residuals = means.T - correlation.expand(varying.U @ projections.T)
    N, s, _ = np.linalg.svd(residuals, full_matrices=False)

    # Three rounding errors also leave residuals: those of the subtraction, of the input, and of the
    # eigenvectors. The last two perturb a direction of low variance most, so they grow with the
    # means' projections on such directions.
    subtraction_error = arithmetic_error * (_SEPARATION_MARGIN + (means**2).sum())
    input_error = input_noise @ N**2 * (1 + (projections**2 / D).sum() / degrees_of_freedom)
    # An eigenvector's error is a few epsilons of the largest variance, over its own variance.
    eigenvector_error = ((4 * EPS64 * D[:1] * projections / D) ** 2).sum()
    N = N[:, s**2 / K > subtraction_error + input_error + eigenvector_error]
    return Subspace(N, np.zeros(N.shape[1]), means @ N)

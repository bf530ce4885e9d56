"""The principal directions of real data: drop the constants, call `pca.svd`, count the rank."""

from typing import NamedTuple

from numfeat import pca, whitening
from numfeat._linalg import eigen, rank
from numfeat._linalg.covariance import Covariance
from numfeat._linalg.eigen import WhiteningMaps, compute_signs, insert_zero_rows
from numfeat._validation.arrays import Array
from numfeat._validation.errors import require_variance

_MIN_SIGNIFICANT_RATIO = 1.4e-14  # Of the largest variance. One above this has a correct digit.


class Spectrum(NamedTuple):
    """The top k directions `U` (p x k) and their variances `S`, out of `rank` that vary.

    `exact` replaces the whitening formula in the rare case where that would be inaccurate; see
    `eigen.decompose_via_correlation`.
    """

    U: Array
    S: Array
    rank: int
    exact: WhiteningMaps | None = None
    discarded: Array | None = None  # The other variances, if the solver computed and resolved them.

    def compute_whitening(self) -> WhiteningMaps:
        """PCA whitening with an epsilon of 0, and its inverse."""
        if self.exact is not None:
            return self.exact
        U, S = self.U, self.S
        return WhiteningMaps(whitening.pca_matrix(U, S, 0).T, whitening.pca_inverse(U, S, 0))

    def restore_columns(self, nonconstant: Array) -> "Spectrum":
        """With the sign rule applied, and zero rows for the columns that are not `nonconstant`."""
        sign = compute_signs(self.U)
        U, *exact = (insert_zero_rows(A * sign, nonconstant) for A in (self.U, *(self.exact or ())))
        return self._replace(U=U, exact=WhiteningMaps(*exact) if exact else None)


def decompose_covariance(
    covariance: Covariance,
    tolerance: rank.Tolerance,
    n_components: float | None = None,
    *,
    mean: Array | None = None,
    epsilon: float = 0.0,
) -> Spectrum:
    """The top `n_components` (a count, a fraction of the variance, or all), up to the rank.

    With a `mean` they are those of the moments about zero. `epsilon` is what the caller will
    add to each variance: smaller variances then need fewer digits.
    """
    squares = covariance.variances + (0 if mean is None else mean**2)
    nonconstant = tolerance.find_nonconstant(squares)
    require_variance(nonconstant.sum())
    covariance = covariance.select_columns(nonconstant)
    tolerance = tolerance.select_columns(nonconstant)
    mean = None if mean is None else mean[nonconstant]

    needs_all = n_components is None and not (epsilon or covariance.wide)
    if needs_all and eigen.find_small_columns(squares[nonconstant]).any():
        # `pca.svd` cannot resolve the smallest variance, so it is not tried.
        (U, S), exact = eigen.decompose_via_correlation(covariance, tolerance, mean)
        data_rank, discarded = len(S), None
    else:
        (U, S), data_rank, discarded = _compute_pairs(covariance, tolerance, mean, n_components)
        count, exact = len(S), None
        if covariance.wide or not _dominates_errors(epsilon, S):
            pairs = eigen.Eigenpairs(U, S)
            (U, S), exact = eigen.refine_decomposition(covariance, pairs, tolerance, mean)
        if len(S) < count:  # A variance at the tolerance may fall on either side of it.
            data_rank = len(S)
    require_variance(data_rank)
    return Spectrum(U, S, data_rank, exact, discarded).restore_columns(nonconstant)


def _compute_pairs(
    covariance: Covariance,
    tolerance: rank.Tolerance,
    mean: Array | None,
    n_components: float | None,
) -> tuple[eigen.Eigenpairs, int, Array | None]:
    """The pairs of ``svd(sigma)`` that are kept, the rank, and `Spectrum.discarded`."""
    sigma = covariance.add_mean(mean)
    floor, size = tolerance.compute_upper_bound(sigma.variances), len(sigma.gram)
    if n_components is not None and eigen.prefers_lanczos(size, n_components):
        pairs = pca.svd(sigma.gram, int(n_components), refine=False)
        if pairs.S[-1] > floor:
            return pairs, len(pairs.S), None  # Lanczos counts the rank only up to k.

    U, S = pca.svd(sigma.gram, refine=False)
    # Usually every variance is above the floor. If not, only the correlation can distinguish
    # rounding errors from a column in a small unit.
    count = min(size - 1, len(sigma.variances)) if sigma.wide else size  # n centred rows: n - 1.
    if not (count and S[count - 1] > floor):
        count = rank.compute_rank(covariance, tolerance, mean)
    require_variance(data_rank := count)
    if n_components is not None:
        count = min(pca.choose_k(S, n_components) if n_components < 1 else int(n_components), count)
    is_resolved = S[count:].sum() > rank.MIN_RESOLVED_RATIO * S[0]
    return eigen.Eigenpairs(U[:, :count], S[:count]), data_rank, S[count:] if is_resolved else None


def _dominates_errors(epsilon: float, S: Array) -> bool:
    """Whether `epsilon` makes the errors of the unresolved variances `S` irrelevant."""
    is_significant = _MIN_SIGNIFICANT_RATIO * S[0] < S[-1] <= rank.MIN_RESOLVED_RATIO * S[0]
    return bool(is_significant and epsilon > rank.MIN_RESOLVED_RATIO * S[0])

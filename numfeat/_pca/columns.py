"""The preprocessing of PCA and ZCA: the columns' shift, scale and variances, from their moments."""

from typing import NamedTuple, Self

import numpy as np

from numfeat._data.moments import Moments, get_divisor
from numfeat._linalg.covariance import Covariance
from numfeat._linalg.rank import EPS64, Tolerance, compute_tolerance
from numfeat._pca.spectrum import Spectrum, decompose_covariance
from numfeat._validation.arrays import Array
from numfeat._validation.parameters import check_boolean, check_choice, check_integer

# The test for mixed units. The thresholds are fractions of the mean variance.
_SMALL_VARIANCE = 1e-3
_MAX_SMALL_FRACTION = 1 / 4  # Of the columns. In MNIST a tenth of the pixels are below it.
_MIN_IMAGE_COLUMNS = 50  # Fewer columns are a table, or a patch whose pixels have equal variances.
_SMALL_TABLE_VARIANCE = 1e-2


class ColumnStatistics(NamedTuple):
    """The preprocessing ``(x - shift) / scale``, and the statistics of its result."""

    shift: Array
    scale: Array | None
    divisor: float  # The covariance is the scatter divided by this.
    residual_mean: Array | None  # The mean after the shift; None where that removes it.
    variances: Array
    tolerance: Tolerance

    @property
    def mean_squares(self) -> Array:
        """Each column's second moment about zero."""
        return (
            self.variances if self.residual_mean is None else self.variances + self.residual_mean**2
        )

    @property
    def nonconstant(self) -> Array:
        """The mask of the columns whose mean square exceeds the rounding error."""
        return self.tolerance.find_nonconstant(self.mean_squares)

    @property
    def total_variance(self) -> float:
        return float(self.mean_squares[self.nonconstant].sum())

    @property
    def scale_or_ones(self) -> Array:
        return np.ones(len(self.shift)) if self.scale is None else self.scale

    @property
    def has_mixed_units(self) -> bool:
        """Whether the variances suggest that the columns have different units.

        Pixels that are rarely nonzero have small variances too, but they are few, and no gap
        separates them from the others.
        """
        mean, squares = self.mean_squares.mean(), np.sort(self.mean_squares[self.nonconstant])
        return bool(
            (squares < _SMALL_VARIANCE * mean).sum() > _MAX_SMALL_FRACTION * len(squares)
            or (squares[:-1] < _SMALL_VARIANCE * np.minimum(squares[1:], mean)).any()
            or (len(squares) < _MIN_IMAGE_COLUMNS and any(squares < _SMALL_TABLE_VARIANCE * mean))
        )

    def compute_residual_variance(self, U: Array, S: Array) -> float:
        """The total variance outside the directions `U` (p x k), which have the variances `S`.

        Each column is subtracted separately, so that the rounding error of a column in a large
        unit, which is then dropped, does not hide the residuals of the others.
        """
        squares = self.mean_squares
        residuals = squares - U**2 @ S
        errors = 32 * len(U) * EPS64 * squares + self.tolerance.constant
        return max(float(residuals[abs(residuals) > errors].sum()), 0.0)

    def rescale(self, scale: Array) -> "ColumnStatistics":
        return self._replace(
            scale=scale,
            residual_mean=None if self.residual_mean is None else self.residual_mean / scale,
            variances=self.variances / scale**2,
            tolerance=self.tolerance.rescale(scale),
        )


class Preprocessing(NamedTuple):
    """The estimators' `center`, `ddof` and `scale` parameters."""

    center: str | None = "feature"
    ddof: int = 1
    scale: bool = False

    def validate(self) -> Self:
        check_choice("center", self.center, ("feature", "sample", "both", None))
        check_integer("ddof", self.ddof, 0)
        check_boolean("scale", self.scale)
        return self

    @property
    def center_rows(self) -> bool:
        """Whether each row's own mean is removed, before the moments are computed."""
        return self.center in ("sample", "both")

    def describe_columns(self, moments: Moments, machine_epsilon: Array) -> ColumnStatistics:
        """The columns after this preprocessing."""
        center_columns = self.center in ("feature", "both")
        divisor = get_divisor(moments, self.ddof if center_columns else 0)
        mean, variances = moments.means[0], np.maximum(moments.sums_of_squares, 0) / divisor
        tolerance = compute_tolerance(machine_epsilon, mean, variances)
        if self.center_rows:
            tolerance = tolerance.remove_row_means(mean**2 + variances)
        shift, residual_mean = (mean, None) if center_columns else (np.zeros_like(mean), mean)
        columns = ColumnStatistics(shift, None, divisor, residual_mean, variances, tolerance)
        return columns.rescale(tolerance.compute_deviations(variances)) if self.scale else columns


def compute_spectrum(
    scatter: Covariance,
    columns: ColumnStatistics,
    n_components: float | None = None,
    epsilon: float = 0.0,
) -> Spectrum:
    """The principal directions of the preprocessed `columns`, as from `decompose_covariance`."""
    sigma = scatter.divide(columns.divisor)
    if columns.scale is not None:
        sigma = sigma.rescale(columns.scale)
    return decompose_covariance(
        sigma, columns.tolerance, n_components, mean=columns.residual_mean, epsilon=epsilon
    )

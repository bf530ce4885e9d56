"""MATLAB's centring and scaling: `zscore`, `prewhiten`, and the weights of `pca`."""

from typing import Any, NamedTuple

import numpy as np

from numfeat._data.moments import Moments, compute_moments
from numfeat._data.rows import as_rows
from numfeat._linalg.rank import compute_tolerance
from numfeat._pca.columns import ColumnStatistics, Preprocessing
from numfeat._pca.pca import PCA
from numfeat._validation.arrays import Array
from numfeat._validation.data import check_matrix
from numfeat._validation.parameters import check_finite
from numfeat.matlab import _args
from numfeat.matlab._args import Outputs, cast_like


def zscore(X: Any, flag: Any = 0, dim: Any = None, *, nargout: int | None = None) -> Any:
    """Z (n x p), mu (p) and sigma (p) of the columns of `X`, or of its rows where `dim` is 2.

    A vector is standardised along its length. sigma divides by n - 1, or by n where `flag` is 1.
    A constant column gives zeros, and one with a NaN gives NaN throughout.

    Examples
    --------
    >>> zscore([1, 2, 3], nargout=1)
    array([-1.,  0.,  1.])
    """
    outputs, shape = Outputs(nargout, "Z mu sigma"), np.shape(X)
    ddof = 1 if _args.is_empty(flag) else 1 - _args.parse_integer("flag", flag, 0, 1)
    X = _args.parse_matrix("X", _args.vector_to_column("X", X))
    along_rows = len(X) == 1 if _args.is_empty(dim) else _args.parse_integer("dim", dim, 1, 2) == 2
    transposed = along_rows and len(shape) == 2
    data = X.T if transposed else X
    try:
        Z, mu, sigma = _standardize(data, ddof)
    except ValueError:  # The sums detect a NaN, so complete data needs no search for one.
        require_no_infinity(X)
        has_nan = np.isnan(data).any(axis=0)
        Z, mu, sigma = _standardize(np.where(has_nan, 0, data), ddof)
        Z[:, has_nan] = mu[has_nan] = sigma[has_nan] = np.nan
    return outputs.pack(*cast_like(X, (Z.T if transposed else Z).reshape(shape), mu, sigma))


def _standardize(X: Array, ddof: int) -> tuple[Array, Array, Array]:
    moments = compute_moments(rows := as_rows(X), full=False)
    preprocessing = Preprocessing(ddof=min(ddof, rows.n - 1))
    columns = preprocessing.describe_columns(moments, rows.machine_epsilon)
    sigma = np.sqrt(columns.variances) * columns.nonconstant
    Z = X - moments.origin
    Z -= moments.offset
    Z /= np.where(sigma, sigma, np.inf)
    return Z, columns.shift, sigma


def prewhiten(X: Any) -> Any:
    """`X` (n x p) centred and whitened to n x rank, with an identity n - 1 covariance."""
    return PCA(whiten=True).fit_transform(check_matrix(X))


def require_no_infinity(X: Array, name: str = "X") -> None:
    check_finite(name, np.where(np.isnan(X), 0, X))


def compute_unbiased_divisors(totals: Any, squared_totals: Any) -> Any:
    """The divisor of a scatter under MATLAB's reliability weights w, from ``sum w`` and
    ``sum w^2``. It is n - 1 for weights of 1."""
    return totals - squared_totals / totals


class Weighting(NamedTuple):
    """`pca`'s preprocessing of `X`, as the solvers' `ColumnPreprocessing`.

    The columns are divided by `scale`, or by their standard deviations if it is None. The `weights`
    scale each row's term, and the divisor remains the number of rows, less 1 if `centered`.
    """

    X: Array
    scale: Array | None
    weights: Array | None = None
    centered: bool = True
    has_nan: bool = False
    center_rows: bool = False

    def describe_columns(self, moments: Moments, machine_epsilon: Array) -> ColumnStatistics:
        """The preprocessed columns, given the `moments` of the complete rows."""
        if not (divisor := moments.n_rows - self.centered):
            raise ValueError("X has 1 complete row, and Centered=True needs at least two.")
        means, own_variances = self.compute_statistics(None if self.has_nan else moments)
        shift = means if self.centered else np.zeros_like(means)
        rms_weight = np.sqrt(moments.counts[0] / divisor)
        variances = moments.sums_of_squares / divisor
        residual = (moments.means[0] - shift) * rms_weight
        machine_epsilon = as_rows(self.X).machine_epsilon  # Selecting rows loses a frame's dtypes.
        tolerance = compute_tolerance(machine_epsilon, moments.means[0] * rms_weight, variances)
        residual_mean = residual if residual.any() else None
        columns = ColumnStatistics(shift, None, divisor, residual_mean, variances, tolerance)
        scale = self.scale
        if scale is None:
            scale = tolerance.rescale(rms_weight).compute_deviations(own_variances)
        return columns if (scale == 1).all() else columns.rescale(scale)

    def compute_statistics(self, moments: Moments | None = None) -> tuple[Array, Array]:
        """Each column's mean and variance: from `moments`, or else over its present entries."""
        if moments is not None:
            divisor = compute_unbiased_divisors(moments.counts[0], moments.squared_weights)
            return moments.means[0], moments.sums_of_squares / (divisor or 1)
        statistics = []
        for column in self.X.T:
            present = ~np.isnan(column)
            weights = None if self.weights is None else self.weights[present]
            rows = as_rows(column[present, None], weights=weights)
            statistics.append(self.compute_statistics(compute_moments(rows, full=False)))
        means, variances = np.array(statistics)[:, :, 0].T
        return means, variances

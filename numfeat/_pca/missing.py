"""`PCA(missing="em")`: the choice of the model that EM fits, and the PCA that follows from it."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from numfeat._data.moments import Summary, require_scatter_memory
from numfeat._data.rows import Rows
from numfeat._linalg.covariance import Covariance
from numfeat._pca import em
from numfeat._pca.columns import ColumnStatistics
from numfeat._pca.observed import Imputer, ObservedRows, compute_posterior
from numfeat._pca.solvers import Eigenproblem, Solution, decompose_summary, select_solver
from numfeat._pca.spectrum import Spectrum
from numfeat._validation.arrays import Array
from numfeat._validation.errors import require_variance, warn

# k factors have about k (n + p) scores and weights. If those outnumber the observed entries, they
# fit them exactly, and the likelihood has no maximum.
_MAX_PARAMETERS_PER_ENTRY = 0.8
_MAX_FACTORS, _ROWS_PER_FACTOR = 32, 4  # Unless n_components is larger. A pass costs n p k^2.
_MAX_STANDARDIZED_COLUMNS = 1000  # The expected covariance costs n p^2 k.


def solve_with_missing(data: ObservedRows, problem: Eigenproblem) -> tuple[Solution, Imputer]:
    """The principal directions of `data`, and the model that imputes its missing entries.

    For a count of components of centred columns in one unit, they are those of probabilistic PCA.
    Its one noise variance suits neither mixed units nor a large mean, and it needs k beforehand. In
    those cases EM fits as many factors as the data supports, and the expected covariance is
    decomposed.
    """
    rows, n, p, k = data.rows, data.moments.n_rows, data.rows.p, problem.n_components
    columns = problem.preprocessing.describe_columns(data.moments, rows.machine_epsilon)
    require_variance(columns.nonconstant.sum())
    supported = _MAX_PARAMETERS_PER_ENTRY * n * data.observed_fraction.sum() / (n + p)
    max_factors = max(min(math.ceil(supported), p - 1), 1)
    is_centered, scale = columns.residual_mean is None, columns.scale_or_ones
    standardizes = p <= _MAX_STANDARDIZED_COLUMNS and (columns.has_mixed_units or not is_centered)
    if standardizes:
        scale = scale * columns.tolerance.compute_deviations(columns.variances)
    data = data._replace(factors=columns.nonconstant / scale)

    factor_count = int(k) if k is not None and 1 <= k <= max_factors else 0
    if not (is_direct := factor_count and not standardizes):
        require_scatter_memory(p)
        row_limit = math.ceil(n * data.observed_fraction.mean() / _ROWS_PER_FACTOR)
        factor_count = max(factor_count, min(_MAX_FACTORS, row_limit, max_factors))
    result = em.fit_em(data, factor_count, center=is_centered or not is_direct)
    imputer = Imputer(result.mean, result.W * data.scale[:, None], result.noise_variance * scale**2)
    if data.observed_fraction.min() == 1:
        return select_solver(rows, problem)(rows, problem), imputer
    if not result.converged:
        warn(
            f"PCA(missing='em') did not converge in {result.n_iter} iterations, with "
            f"{factor_count} components and {1 - data.observed_fraction.mean():.0%} of X missing. "
            "Set n_components lower, or drop the rows and columns with the most missing values."
        )
    if is_direct:
        return _convert_result(result, data, columns), imputer
    solution = decompose_summary(_summarize_expected(result, data), problem)
    return solution, imputer._replace(mean=solution.moments.means[0])


def _convert_result(result: em.EMResult, data: ObservedRows, columns: ColumnStatistics) -> Solution:
    """The model's own directions and variances, with the divisor of `columns`."""
    correction, squares = data.total_weight / columns.divisor, result.W**2
    S = (squares.sum(axis=0) + result.noise_variance) * correction
    variances = (squares.sum(axis=1) + result.column_noise) * correction * columns.nonconstant
    rank = int((S > 10 * em.MIN_NOISE * variances.mean()).sum())
    U = result.W / np.linalg.norm(result.W, axis=0)
    columns = columns._replace(shift=result.mean, residual_mean=None, variances=variances)
    return Solution(data.moments, columns, Spectrum(U[:, :rank], S[:rank], rank))


def _summarize_expected(result: em.EMResult, data: ObservedRows) -> Summary:
    """The expected moments of the complete rows, given their observed entries."""
    task = partial(_sum_expected_products, result.W, result.noise_variance)
    offset, covariance = data.average(task, result.mean, max(data.rows.p, result.W.shape[1] ** 2))
    covariance += np.diag(result.noise_variance * (1 - data.observed_fraction))
    covariance -= np.outer(offset, offset)
    scatter = covariance * np.outer(data.scale, data.scale) * data.total_weight
    moments = replace(
        data.moments, origin=result.mean[None], offset=offset[None] * data.scale, scatter=scatter
    )
    return Summary(moments, Covariance(scatter), data.rows.machine_epsilon)


def _sum_expected_products(W: Array, v: float, T: Array, weights: Array) -> list[Array]:
    posterior, roots = compute_posterior(T, W, v), np.sqrt(weights)
    imputed = (posterior.residuals.T + W @ posterior.scores.T) * roots
    products, missing = imputed @ imputed.T, (1 - posterior.observed.T) * roots
    for factor in posterior.factors:  # The conditional covariance of each row's missing entries.
        deviations = W @ factor * missing
        products += deviations @ deviations.T
    return [imputed @ roots, products]


def fill_frame(frame: Any, rows: Rows, imputed: Array) -> Any:
    """A copy of a pandas, Polars or Arrow `frame`, whose incomplete columns are those of `imputed`.

    A column of floats keeps its dtype, and other incomplete columns become floats.
    """
    result = frame.copy() if hasattr(frame, "iat") else frame
    for index in np.flatnonzero(np.isnan(rows.X).any(axis=0)).tolist():
        values = imputed[:, index]
        if hasattr(frame, "iat"):
            result.isetitem(index, values)
            if (dtype := frame.dtypes.iloc[index]).kind == "f":
                result.isetitem(index, result.iloc[:, index].astype(dtype))
        elif hasattr(frame, "with_columns"):
            column = frame.to_series(index)
            dtype = column.dtype if column.dtype.is_float() else None
            result = result.with_columns(type(column)(column.name, values, dtype))
        else:
            if str(frame[index].type) in ("halffloat", "float", "double"):
                values = values.astype(np.asarray(frame[index]).dtype)
            else:  # pandas would restore the old dtype from the metadata.
                result = result.replace_schema_metadata()
            result = result.set_column(index, frame.column_names[index], [values])
    return result

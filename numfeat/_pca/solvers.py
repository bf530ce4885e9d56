"""PCA's solvers, and the choice among them.

The default forms the covariance, or the Gram matrix of wide data, and decomposes it. For a few
components of a large matrix, Lanczos on products with the rows is faster.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from numfeat._data.moments import (
    MomentRangeError,
    Moments,
    Summary,
    compute_moments,
    summarize_rows,
)
from numfeat._data.rows import Rows
from numfeat._data.sparse_rows import SparseRows
from numfeat._data.threads import limit_threads_for_size
from numfeat._linalg import lanczos
from numfeat._linalg.lanczos import LanczosOptions
from numfeat._pca.columns import ColumnStatistics, compute_spectrum
from numfeat._pca.scatter import DenseOperator, SparseOperator
from numfeat._pca.spectrum import Spectrum
from numfeat._pca.truncated import compute_truncated_spectrum, fits_float32, is_accurate_in_float32
from numfeat._validation.arrays import Array
from numfeat._validation.errors import InsufficientDataError, get_memory_limit, require_memory

_MIN_TRUNCATED_FLOPS = 2e8  # A cheaper covariance takes milliseconds in float64.
_PILOT_ROWS = 50  # In the sample that predicts whether float32 suffices, besides 2 per component.
_OVERSAMPLING, _RANDOMIZED_STEPS = 10, 5  # The randomised solver's extra vectors, and its products.
_OPEN_COUNT_WIDTH = 32  # Vectors in a Lanczos block, where n_components is not a count.


class ColumnPreprocessing(Protocol):
    """What a solver needs of `columns.Preprocessing`. MATLAB's `pca` has its own implementation."""

    @property
    def center_rows(self) -> bool: ...

    def describe_columns(self, moments: Moments, machine_epsilon: Array) -> ColumnStatistics: ...


class Eigenproblem(NamedTuple):
    """The top `n_components` (a count, a fraction of the variance, or None for the rank).

    With `random`, the randomised solver's approximation is accepted.
    """

    preprocessing: ColumnPreprocessing
    n_components: float | None
    random: "np.random.Generator | None" = None


class Solution(NamedTuple):
    """`moments` has the full scatter if the solver formed it, which may be `in_float32`."""

    moments: Moments
    columns: ColumnStatistics
    spectrum: Spectrum
    in_float32: bool = False


type Solver = Callable[[Rows, Eigenproblem], Solution]
type _Candidate = Callable[..., Solution | None]  # A solver that may fail.


def select_solver(rows: Rows, problem: Eigenproblem) -> Solver:
    """The solver that is expected to be fastest, with its fallbacks."""
    k = int(problem.n_components or 0)  # 0 for a fraction of the variance, or for all of it.
    is_large = rows.n * rows.p * min(rows.n, rows.p) > _MIN_TRUNCATED_FLOPS
    is_sparse = isinstance(rows, SparseRows)
    if not (is_sparse or problem.random or (k and is_large)):
        return solve_covariance

    # Row means are removed in float64 in any case.
    try_float32 = k and is_large and rows.dtype == "f4" and not problem.preprocessing.center_rows
    precision = lanczos.SINGLE if try_float32 else lanczos.DOUBLE
    solve_lanczos = _solve_sparse_lanczos if is_sparse else _solve_dense_lanczos
    if problem.random:
        width, steps = k + _OVERSAMPLING, _RANDOMIZED_STEPS
        options = LanczosOptions(width, precision, steps, random=problem.random)
        return partial(_solve_with_fallbacks, [partial(solve_lanczos, options)])

    if not k:
        options = LanczosOptions(_OPEN_COUNT_WIDTH)
    elif is_sparse:  # SciPy multiplies by four vectors no faster than by one at a time.
        options = LanczosOptions(1, precision, max_size=3 * k + 20)
    else:  # A block of 2 to 8 vectors costs as much as three single ones, but saves more steps.
        options = LanczosOptions(1 if k <= 3 else 8 if k <= 32 else 16, precision)
    candidates: list[_Candidate] = []
    max_steps = _estimate_break_even(rows, k, options.width)
    if max_steps > lanczos.estimate_steps(k, options.width):
        candidates.append(partial(solve_lanczos, options._replace(max_steps=max_steps)))
    if try_float32 and rows.in_memory and not is_sparse:
        candidates.append(_solve_float32_covariance)
    return partial(_solve_with_fallbacks, candidates)


def _estimate_break_even(rows: Rows, k: int, width: int) -> float:
    """The Lanczos steps that take as long as `solve_covariance`; infinity if that lacks memory.

    Costs are in the time of one flop of a large product. They need only be approximate: near the
    break-even point, either solver will do.
    """
    small, large = sorted((rows.n, rows.p))
    float_count = 6 * small**2 if rows.p <= rows.n else 3 * small * large + 5 * small**2
    if 8 * float_count > get_memory_limit():
        return math.inf
    if isinstance(rows, SparseRows):
        # The covariance must take no more memory than the scores would.
        if rows.p > rows.n or float_count > rows.n * (2 * k or rows.p):
            return math.inf
        return rows.n * rows.p * (rows.p + 100) / (80 * (rows.X.nnz + rows.n)) if k else 0
    if not rows.in_memory or rows.X.nbytes > get_memory_limit() / 2:
        return 0  # Every pass would fetch the data again.
    step_cost = 22 if width == 1 else 45 + 3 * width  # For each entry.
    copy_cost = 250 if rows.p > rows.n else 0
    # `solve_covariance` multiplies by its small matrix about as often.
    small_fraction = 0.9 * small / large / (1 if rows.dtype == np.float32 else 2)
    return (small + copy_cost) / (step_cost * (1 - small_fraction))


def _solve_with_fallbacks(
    candidates: list[_Candidate], rows: Rows, problem: Eigenproblem
) -> Solution:
    for solve in candidates:
        if solution := solve(rows, problem):
            return solution
    return solve_covariance(rows, problem)


def solve_covariance(rows: Rows, problem: Eigenproblem) -> Solution:
    """Form the covariance, or the Gram matrix of wide data, in one pass, and decompose it."""
    summary = summarize_rows(rows, center_rows=problem.preprocessing.center_rows)
    return decompose_summary(summary, problem)


def decompose_summary(summary: Summary, problem: Eigenproblem) -> Solution:
    columns = problem.preprocessing.describe_columns(summary.moments, summary.machine_epsilon)
    # By p: the Gram matrix of wide data is small, but forming it is worth BLAS's threads.
    with limit_threads_for_size(len(columns.shift)):
        spectrum = compute_spectrum(summary.scatter, columns, problem.n_components)
    return Solution(summary.moments, columns, spectrum)


def _solve_sparse_lanczos(
    options: LanczosOptions, rows: SparseRows, problem: Eigenproblem
) -> Solution | None:
    """The products are in float64, so `lanczos.SINGLE` only loosens the tolerance."""
    _require_component_memory(rows, problem)
    matrix = rows.build_centered_matrix(problem.preprocessing.center_rows)
    moments = matrix.compute_moments(rows.require_finite)
    columns = problem.preprocessing.describe_columns(moments, rows.machine_epsilon)
    operator = SparseOperator(matrix, columns)
    spectrum = compute_truncated_spectrum(
        lambda _: operator, columns, problem.n_components, options
    )
    return spectrum and Solution(moments, columns, spectrum)


def _solve_dense_lanczos(
    options: LanczosOptions, rows: Rows, problem: Eigenproblem
) -> Solution | None:
    _require_component_memory(rows, problem)
    rows, center_rows = rows.persist(), problem.preprocessing.center_rows
    moments = compute_moments(rows, full=False, center_rows=center_rows)
    columns = problem.preprocessing.describe_columns(moments, rows.machine_epsilon)
    build_operator = partial(DenseOperator, rows, center_rows, columns)
    spectrum = compute_truncated_spectrum(build_operator, columns, problem.n_components, options)
    return spectrum and Solution(moments, columns, spectrum)


def _require_component_memory(rows: Rows, problem: Eigenproblem) -> None:
    k = int(problem.n_components or min(rows.n, rows.p))
    operation = f"Finding {k} components of {rows.p} columns"
    require_memory(8 * rows.p * k, operation, f"Lower n_components={problem.n_components}.")


def _solve_float32_covariance(rows: Rows, problem: Eigenproblem) -> Solution | None:
    """`solve_covariance` with float32 products; None unless they are accurate enough."""
    k = int(problem.n_components or 0)

    def is_accurate(solution: Solution) -> bool:
        S = solution.spectrum.S
        return len(S) == k and is_accurate_in_float32(S, solution.columns)

    try:
        pilot_size = _PILOT_ROWS + 2 * k
        if 8 * pilot_size < rows.n:
            pilot = rows.X[:: rows.n // pilot_size]
            if not (
                np.isfinite(pilot).all() and is_accurate(solve_covariance(Rows(pilot), problem))
            ):
                return None
        summary = summarize_rows(rows, dtype=np.float32)
    except InsufficientDataError, MomentRangeError:  # The pilot is constant, or float32 overflows.
        return None
    columns = problem.preprocessing.describe_columns(summary.moments, rows.machine_epsilon)
    if fits_float32(columns) and is_accurate(solution := decompose_summary(summary, problem)):
        return solution._replace(spectrum=solution.spectrum._replace(rank=k), in_float32=True)
    return None

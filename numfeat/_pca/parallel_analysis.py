"""Horn's parallel analysis (1965): keep the components that independent columns would not give."""

import numpy as np

from numfeat._data.moments import get_rows_per_weight
from numfeat._data.threads import limit_threads_for_size
from numfeat._pca.solvers import Solution
from numfeat._validation.errors import require_memory

_Z_95 = 1.645  # The 95th percentile of a standard normal.
# A larger matrix gets fewer simulations, since its eigenvalues vary less.
_MIN_SIMULATIONS, _MAX_SIMULATIONS, _TOTAL_FLOPS = 10, 200, 1e9


def count_components(
    solution: Solution, center_rows: bool, random: "np.random.Generator", observed_fraction: float
) -> int:
    """How many of the leading variances exceed their 95th percentile; at least 1.

    The percentiles are those of independent Gaussian columns with the data's variances and row
    count. With missing entries, that count is of the rows that observe a pair of columns.
    """
    columns, S = solution.columns, solution.spectrum.S
    deviations = np.sqrt(columns.variances[columns.nonconstant])
    nu = max(columns.divisor * get_rows_per_weight(solution.moments) * observed_fraction**2, 1)
    p, size = len(deviations), min(len(deviations), int(nu))
    if p == 1:
        return 1
    require_memory(
        3 * size * p, f"Parallel analysis of {p} columns", "Set n_components to a count."
    )
    count = min(max(int(_TOTAL_FLOPS / (size**2 * p)), _MIN_SIMULATIONS), _MAX_SIMULATIONS)
    variances = np.zeros((count, p))
    with limit_threads_for_size(size):
        for row in variances:
            # Bartlett's factor: A' A is distributed as the scatter of nu rows.
            A = np.triu(random.standard_normal((size, p)), 1)
            np.fill_diagonal(A, np.sqrt(random.chisquare(nu - np.arange(size))))
            A -= A.mean(axis=1, keepdims=True) * center_rows
            A *= deviations / np.linalg.norm(A, axis=0)
            row[:size] = np.linalg.eigvalsh(A @ A.T)[::-1]
    thresholds = variances.mean(axis=0) + _Z_95 * variances.std(axis=0, ddof=1)
    return max(int(np.cumprod(S > thresholds[: len(S)]).sum()), 1)

"""The data of sparse filtering and RICA: its Gram matrix ``X' X``, and kernel passes over it."""

import copy
from dataclasses import replace

import numpy as np

from numfeat._data.affine import Affine
from numfeat._data.moments import compute_moments
from numfeat._data.passes import Passes
from numfeat._data.rows import Rows
from numfeat._data.threads import limit_blas_threads, sum_in_order
from numfeat._linalg.rank import compute_tolerance
from numfeat._validation.arrays import Array, get_float_type
from numfeat._validation.errors import get_memory_limit

_MAX_FLOAT32_SQUARES = 1e28  # Beyond this sum of squares a float32 tile could overflow.
_MIN_FLOAT32_SCALE = 0.03  # Below this root mean square, logcosh loses half of float32's digits.
_CHUNK_ROWS = 512  # Rows that one task projects.
_MAX_COLUMNS_PER_FEATURE = 400  # Past this, a hundred extra passes cost less than forming X' X.


class Gram:
    """``X' X = scatter + n mean' mean``. The parts stay apart, or a large offset would cancel.

    With `standardize`, X stands for ``(X - shift) / scale`` throughout.
    """

    def __init__(self, rows: Rows, q: int | None = None, *, standardize: bool = False) -> None:
        self.n, self.p = n, p = rows.n, rows.p
        rows = rows.persist()
        full = p <= min(n, _MAX_COLUMNS_PER_FEATURE * (q or p)) and 96 * p * p < get_memory_limit()
        with limit_blas_threads():  # On BLAS's threads, the last bits could depend on their number.
            moments = compute_moments(rows, full=full)
        self.mean: Array = moments.means[0]
        self.shift: Array | None = None
        self.scale: Array | None = None
        affine = np.stack([self.mean, np.ones(p)])
        if standardize:
            variances = moments.sums_of_squares / max(n - 1, 1)
            tolerance = compute_tolerance(rows.machine_epsilon, self.mean, variances)
            self.scale = tolerance.compute_deviations(variances)
            self.shift, self.mean = self.mean, np.zeros(p)
            affine[1] /= self.scale
        factor = affine[1]
        self.trace = float(moments.sums_of_squares @ factor**2)
        squares = self.trace + n * float(self.mean @ self.mean)
        self.root_mean_square = (squares / (n * p)) ** 0.5
        fits_float32 = squares < _MAX_FLOAT32_SQUARES and self.root_mean_square > _MIN_FLOAT32_SCALE
        dtype = get_float_type(rows.dtype) if fits_float32 else np.float64
        self.passes = Passes(rows, dtype, affine if standardize else None)
        self._centered_passes = Passes(rows, np.float64, affine)
        self.scatter = moments.scatter * factor * factor[:, None] if full else None

    def multiply_scatter(self, W: Array) -> Array:
        """``scatter @ W``, from the data itself where a p x p matrix would not pay."""
        if self.scatter is None:
            return self._centered_passes.sum_contrast(W, "square")[0]
        return self.scatter @ W

    def standardize(self, X: Array) -> Array:
        """Some rows of the data, as they enter the sums."""
        return X if self.scale is None else (X - self.shift) / self.scale

    def project_rows(self, indices: Array, basis: Array, out: Array) -> None:
        """Fill `out` (float32) with the standardized rows at `indices` times `basis`."""
        rows, center = self.passes.rows, self.mean if self.shift is None else self.shift
        if not rows.in_memory:
            rows, indices = Rows(rows.take(indices)), np.arange(len(indices))
        matrix = basis if self.scale is None else basis / self.scale[:, None]
        multiply = Affine(matrix, bias=self.mean @ basis).build_task(True)

        def project_chunk(index: int) -> int:
            chunk = slice(index * _CHUNK_ROWS, (index + 1) * _CHUNK_ROWS)
            multiply(rows.take(indices[chunk]) - center, out[chunk])  # Centered in float64.
            return 0

        sum_in_order(project_chunk, -(-len(indices) // _CHUNK_ROWS), max)

    def sample_rows(self, count: int, random: "np.random.Generator") -> "Gram":
        """The same ``X' X``, with `passes` that estimate their sums from `count` of the rows."""
        result, rows = copy.copy(self), Rows(self.passes.rows.sample(count, random))
        result.passes = replace(self.passes, rows=rows, row_weight=self.n / rows.n)
        return result

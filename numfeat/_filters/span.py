"""The principal axes of the learners' data: the eigenpairs of ``X' X / n``, less its null space.

A filter in the null space costs nothing, so surplus filters would converge there and never
respond. Removing each patch's own mean, for example, creates such a direction.

Thresholds are relative to the median axis or to each column's own scale, never to the largest
axis, so an offset, an outlier or a column in other units does not hide the remaining axes.
"""

from typing import NamedTuple

import numpy as np

from numfeat._data.gram import Gram
from numfeat._linalg.covariance import Covariance
from numfeat._linalg.rank import compute_tolerance
from numfeat._validation.arrays import Array
from numfeat.lbfgs.problem import EuclideanProblem, Function, Point

# Ratios of mean squares.
_NULL_RATIO = 1e-7  # To the median. float32's rounding stays below this, even after whitening.
_RESOLVED_RATIO = 1e-10  # To the largest. Above this, `eigh` gives an eigenvalue to six digits.

_CHECKED_ROWS = 16
_FIRST_STEP = 3e-3  # Of the weights' norm: about how far a warm start ends from a minimum.


class Span(NamedTuple):
    """Orthonormal `axes` (p x r), and the data's mean `squares` (r) along them, largest first."""

    axes: Array
    squares: Array

    def select_axes(self, start: int, stop: int | None = None) -> "Span":
        return Span(self.axes[:, start:stop], self.squares[start:stop])

    def get_median(self, q: int) -> float:
        """The median of the mean squares on the first `q` axes."""
        return float(self.squares[min(q, len(self.squares)) // 2])

    def project(self, W: Array) -> Array:
        """The part of each column of `W` (p x q) that lies in the span."""
        p, r = self.axes.shape
        return W if r == p else self.axes @ (self.axes.T @ W)


class SpanProblem(EuclideanProblem):
    """An objective of W (p x q) for L-BFGS, whose steps stay within `span`.

    `scales` (r x q or r x 1) is a diagonal preconditioner in the span's coordinates. With `is_warm`
    the first step is short. `magnitude` is the size of the objective's terms, or 0 if unknown.
    """

    def __init__(
        self, fun: Function, span: Span, scales: Array | None, *, is_warm: bool, magnitude: float
    ) -> None:
        super().__init__(fun)
        self.span, self.scales, self.is_warm, self.magnitude = span, scales, is_warm, magnitude

    def evaluate(self, x: Array) -> Point:
        point = super().evaluate(x)
        return point._replace(g=self._precondition(point.g))

    def move(self, point: Point, step: Array) -> Point:
        return super().move(point, step if self.scales is None else self._precondition(step))

    def compute_initial_gamma(self, point: Point) -> float:
        if not self.is_warm:
            return super().compute_initial_gamma(point)
        return float(_FIRST_STEP * np.linalg.norm(point.x) / (np.linalg.norm(point.g) or 1))

    def _precondition(self, vector: Array) -> Array:
        axes, M = self.span.axes, vector.reshape(len(self.span.axes), -1)
        M = self.span.project(M) if self.scales is None else axes @ (self.scales * (axes.T @ M))
        return M.ravel()


def compute_isotropy(squares: Array) -> float:
    """1 if the axes have equal mean `squares`, and nearer 0 the more a few of them hold."""
    return float(np.sqrt(squares).mean() ** 2 / squares.mean())


def find_span(gram: Gram) -> Span | None:
    """The span of the rows. None if they are all zero, too wide to be worth decomposing, or have
    outliers so large that the other rows are lost in the rounding of ``X' X``."""
    rows = gram.passes.rows
    if gram.scatter is not None:
        covariance = Covariance(gram.scatter).divide(gram.n)
    elif rows.in_memory and gram.p > gram.n:
        covariance = Covariance(gram.standardize(rows.X) - gram.mean, wide=True).divide(gram.n)
    else:
        return None
    moments = covariance.add_mean(gram.mean)
    S, U = np.linalg.eigh(moments.gram)
    S, U, rank = S[::-1], U[:, ::-1], min(gram.n, gram.p)
    if S[rank - 1] <= _NULL_RATIO * S[0]:
        factor, rank = _factorize_moments(gram, covariance)
        if not rank:
            return None
        if S[rank - 1] <= _RESOLVED_RATIO * S[0]:  # The SVD resolves twice as many digits.
            axes, singular_values, _ = np.linalg.svd(factor, full_matrices=False)
            rank = int((singular_values[:rank] > 1e-15 * singular_values[0]).sum())
            return Span(axes[:, :rank], singular_values[:rank] ** 2)
    return Span(moments.compute_directions(U[:, :rank], S[:rank]), S[:rank])


def _factorize_moments(gram: Gram, covariance: Covariance) -> tuple[Array, int]:
    """F with ``F F' = X' X / n``, and its rank; a rank of 0 if typical rows lie outside its range.

    The rank is that of the correlation matrix, plus 1 if the mean lies outside that one's range.
    """
    rows = gram.passes.rows
    tolerance = compute_tolerance(rows.machine_epsilon, gram.mean, covariance.variances)
    scale = tolerance.compute_units(covariance.variances)
    scale[scale == 0] = 1
    correlation = covariance.rescale(scale)
    S, U = np.linalg.eigh(correlation.gram)
    resolved = S[tolerance.relative < S]
    threshold = max(tolerance.relative, _NULL_RATIO * np.median(resolved) if len(resolved) else 0)
    U, S = U[:, threshold < S], S[threshold < S]
    directions = correlation.compute_directions(U, S)

    sample = gram.standardize(rows.take(np.linspace(0, gram.n - 1, _CHECKED_ROWS, dtype=np.intp)))
    vectors = np.vstack([gram.mean, np.diff(sample.astype(np.float64), axis=0)]) / scale
    squares = (vectors**2).sum(axis=1)
    residuals = ((vectors - vectors @ directions @ directions.T) ** 2).sum(axis=1)
    has_lost_rows = len(S) and np.median(residuals[1:] - 1e-4 * squares[1:]) > 0
    has_mean_axis = residuals[0] > threshold + 1e-14 * squares[0]
    factor = np.column_stack([scale[:, None] * directions * S**0.5, gram.mean])
    return factor, 0 if has_lost_rows else len(S) + int(has_mean_axis)

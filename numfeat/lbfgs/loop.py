"""The L-BFGS iteration, its history of steps, and its weak Wolfe line search."""

import math
from typing import NamedTuple

import numpy as np

from numfeat._validation.arrays import Array
from numfeat._validation.errors import require_memory
from numfeat.lbfgs.problem import Point, Problem, get_max_abs
from numfeat.lbfgs.stopping import (
    Callback,
    Record,
    Result,
    StoppingRule,
    StopReason,
    is_stop_request,
)

_C1, _C2 = 1e-4, 0.9  # The Wolfe conditions' constants: sufficient decrease, and curvature.
_APPROXIMATE_C1 = 0.1
_MAX_TRIALS = 100
_MIN_BRACKET = 1e-9  # In alpha. If so narrow a bracket has no Wolfe step, its slopes are noise.
_NOISE_FACTOR = 32  # A decrease below this multiple of the rounding error may be undetectable.


@np.errstate(all="ignore")
def run_lbfgs(
    problem: Problem,
    x0: Array,
    rule: StoppingRule,
    history: int = 15,
    callback: Callback | None = None,
) -> Result:
    """Minimise `problem` from `x0` until the `rule` or the `callback` ends the run."""
    history = max(min(history, rule.max_iter), 1)
    require_memory(
        (2 * history + 10) * x0.size,
        f"L-BFGS on {x0.size} variables with history={history}",
        "Reduce the number of variables, or history.",
    )
    point, _ = problem.accept(problem.evaluate(x0))
    if not (math.isfinite(point.f) and np.isfinite(point.g).all()):
        raise ValueError(
            f"The objective must be finite at the start; its value is {point.f} "
            f"and its gradient's largest entry is {get_max_abs(point.g)}."
        )
    pairs, n_evaluations = History(history, point.g.size), 1
    gamma, magnitude = problem.compute_initial_gamma(point), max(abs(point.f), problem.magnitude)
    trace = [Record(0, point.f, get_max_abs(point.g), 0.0, gamma, 0.0, 1)]
    is_short_step = False  # Whether the last step met the Wolfe conditions and was below step_tol.
    while True:
        should_stop = callback is not None and is_stop_request(callback(trace[-1], point.x.copy()))
        if reason := rule.get_stop_reason(trace, is_short_step, should_stop):
            break

        while True:  # If the line search fails, the history may be the cause: retry without it.
            direction = pairs.compute_direction(point.g, problem.compute_scaling(point, gamma))
            search = _search_line(problem, point, direction, magnitude, rule.uses_approximate_wolfe)
            n_evaluations += search.n_evaluations
            if search.point is not None or search.is_at_precision or not pairs.count:
                break
            pairs.clear()
        if search.point is None:
            reason = StopReason.PRECISION if search.is_at_precision else StopReason.LINE_SEARCH
            reason = StopReason.STEP if is_short_step else reason
            break

        alpha = search.alpha
        step = direction if alpha == 1 else alpha * direction
        new_point, is_history_stale = problem.accept(search.point)
        if is_history_stale:
            pairs.clear()
        else:
            gamma = pairs.push(step, new_point.g - point.g) or gamma
        point, norm = new_point, math.sqrt(step @ step)
        is_short_step = search.meets_wolfe and rule.is_step_short(norm, x0, point.x)
        trace.append(
            Record(len(trace), point.f, get_max_abs(point.g), norm, gamma, alpha, n_evaluations)
        )
    return Result.from_trace(point, trace, n_evaluations, reason)


class History:
    """The latest steps S and gradient changes Y, one a row, in a ring buffer.

    With R the upper triangle of ``S Y'`` in order of age, each of the usual two loops is two
    matrix-vector products and one with ``R^-1`` (Byrd, Nocedal and Schnabel 1994). Dropping the
    oldest pair only deletes a row and a column of that inverse, so it is never recomputed.
    """

    def __init__(self, length: int, size: int) -> None:
        self.S, self.Y = np.empty((length, size)), np.empty((length, size))
        self.inverse = np.zeros((length, length))
        self.curvatures = np.zeros(length)
        self.count = self.slot = 0

    def clear(self) -> None:
        self.count = self.slot = 0
        self.inverse[:] = 0

    def push(self, s: Array, y: Array) -> float | None:
        """Store a pair and return ``s'y / y'y``; skip one without positive curvature."""
        curvature, square = float(s @ y), float(y @ y)
        if not 0 < curvature < math.inf:
            return None
        if 1e-290 < square < math.inf:
            gamma = curvature / square
        else:  # y'y underflows or overflows.
            scale = float(abs(y).max())
            gamma = curvature / scale / float((y / scale) @ y)
        slot = self.slot
        self.S[slot], self.Y[slot], self.curvatures[slot] = s, y, curvature
        self.slot, self.count = (slot + 1) % len(self.S), min(self.count + 1, len(self.S))
        inverse = self.inverse[: self.count, : self.count]
        inverse[slot] = inverse[:, slot] = 0
        inverse[:, slot] = inverse @ (self.S[: self.count] @ y) / -curvature
        inverse[slot, slot] = 1 / curvature
        return gamma

    def compute_direction(self, g: Array, scaling: float | Array) -> Array:
        """``-H g``, where H starts from the diagonal matrix `scaling`."""
        m = self.count
        if not m:
            return -scaling * g
        S, Y, inverse = self.S[:m], self.Y[:m], self.inverse[:m, :m]
        a = inverse @ (S @ g)
        d = a @ Y
        d -= g
        d *= scaling
        d -= ((self.curvatures[:m] * a + Y @ d) @ inverse) @ S
        return d


class _LineSearchResult(NamedTuple):
    """With no `point`, `is_at_precision` says whether rounding error caused the failure."""

    point: Point | None
    alpha: float
    n_evaluations: int
    meets_wolfe: bool = False
    is_at_precision: bool = False


def _search_line(
    problem: Problem, start: Point, direction: Array, magnitude: float, approximate_wolfe: bool
) -> _LineSearchResult:
    """From ``alpha = 1``, double until a Wolfe step is bracketed, then bisect.

    A non-finite trial counts as too long. `magnitude` is that of the run's first value. With
    `approximate_wolfe`, a change below the rounding error is estimated from the slopes at both ends
    of the step (Hager and Zhang 2005).
    """
    slope = float(start.g @ direction)
    if not -math.inf < slope < 0:
        return _LineSearchResult(None, 0.0, 0, is_at_precision=slope == 0)
    noise = problem.machine_epsilon * max(abs(start.f), problem.magnitude)
    low, high, alpha = 0.0, math.inf, 1.0
    best, changes = start, []
    for count in range(1, _MAX_TRIALS + 1):
        trial = problem.move(start, direction if alpha == 1 else alpha * direction)
        new_slope = float(trial.g @ direction)
        if math.isfinite(trial.f) and math.isfinite(new_slope):
            changes.append(abs(trial.f - start.f))
            if approximate_wolfe and changes[-1] <= _NOISE_FACTOR * noise:
                is_decrease = (slope + new_slope) / 2 <= _APPROXIMATE_C1 * slope
            else:
                is_decrease = trial.f <= start.f + _C1 * alpha * slope
        else:
            is_decrease = False

        if not is_decrease:
            high = alpha
        elif new_slope < _C2 * slope:
            low, best = alpha, trial
        else:
            return _LineSearchResult(trial, alpha, count, meets_wolfe=True)

        width = high - low
        is_below_noise = width * -slope <= noise and (
            width <= _MIN_BRACKET or not approximate_wolfe
        )
        if is_below_noise or width <= 1e-15 * low:
            break
        alpha = 2 * alpha if high == math.inf else (low + high) / 2
    if start.f - best.f > _NOISE_FACTOR * noise and best.f < start.f:
        return _LineSearchResult(best, low, count)
    # The shortest trials estimate the value's noise, or the spacing of its possible values.
    observed_noise = max([*changes[-3:], min(filter(None, changes), default=0.0)])
    noise = max(noise, min(observed_noise, 1e-6 * max(magnitude, abs(start.f))))
    return _LineSearchResult(None, 0.0, count, is_at_precision=-slope <= _NOISE_FACTOR * noise)

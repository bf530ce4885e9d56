"""The stopping rules, and what a run reports: a record of each iteration, and its result."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import ClassVar, NamedTuple, Self

import numpy as np

from numfeat._validation.arrays import Array
from numfeat.lbfgs.problem import Point, get_max_abs

# Ill conditioning can shorten many steps far from the minimum. So a short step ends a run only if
# the gradient is below this multiple of step_tol.
_SHORT_STEP_GRADIENT_FACTOR = 100
_STALL_WINDOW = 30  # Iterations: twice the default history length.


class StopReason(StrEnum):
    """Why a run ended. The first four count as converged."""

    GRADIENT = "gradient"
    STEP = "step"
    PRECISION = "precision"
    GAIN = "gain"
    MAX_ITER = "max_iter"
    LINE_SEARCH = "line_search"
    CALLBACK = "callback"


_CONVERGED = StopReason.GRADIENT, StopReason.STEP, StopReason.PRECISION, StopReason.GAIN
_MESSAGES = {
    StopReason.GRADIENT: "The gradient is below gradient_tol.",
    StopReason.STEP: "The step is below step_tol.",
    StopReason.PRECISION: "Rounding error in the objective prevents further progress.",
    StopReason.GAIN: "The recent improvement of the objective is below its tolerance.",
    StopReason.MAX_ITER: "The run reached max_iter; increase max_iter to continue.",
    StopReason.LINE_SEARCH: "No step along the descent direction lowered the objective. "
    "The gradient may be wrong: test it with numfeat.check_gradient(fun, x).",
    StopReason.CALLBACK: "The callback stopped the run.",
}


class Record(NamedTuple):
    """One iteration: the value, the gradient's largest entry, the step's length, the scale
    `gamma` of the next inverse Hessian, the step size `alpha`, and the evaluations so far."""

    iteration: int
    fun: float
    grad_norm: float
    step_norm: float
    gamma: float
    alpha: float
    n_evaluations: int


Callback = Callable[[Record, Array], object]


def is_stop_request(returned: object) -> bool:
    """Whether a callback returned True. A count, as from ``log.write(...)``, is no request."""
    return isinstance(returned, bool | np.bool_) and bool(returned)


@dataclass(frozen=True)
class Result:
    """The last accepted point `x`, with its own value `fun` and gradient `grad` (shaped like x0).

    `trace` has one `Record` for each iteration from 0 to `n_iter`.
    """

    x: Array
    fun: float
    grad: Array
    n_iter: int
    n_evaluations: int
    converged: bool
    stop_reason: StopReason
    message: str
    trace: list[Record] = field(repr=False)

    @classmethod
    def from_trace(
        cls, last: Point, trace: list[Record], n_evaluations: int, reason: StopReason
    ) -> Self:
        converged = reason in _CONVERGED
        gradient, n_iter = last.g.reshape(last.x.shape), len(trace) - 1
        message = _MESSAGES[reason]
        return cls(
            last.x, last.f, gradient, n_iter, n_evaluations, converged, reason, message, trace
        )


@dataclass(frozen=True)
class StoppingRule:
    """Stop at a small gradient. Adding a constant to the function changes nothing."""

    max_iter: int
    gradient_tol: float
    step_tol: float

    # Whether the line search may use the approximate Wolfe conditions, which need only slopes.
    uses_approximate_wolfe: ClassVar = True

    def get_stop_reason(
        self, trace: list[Record], is_short_step: bool, is_stop_requested: bool
    ) -> StopReason | None:
        """Why to stop after the last record of `trace`, if at all."""
        if reason := self.check_convergence(trace, is_short_step):
            return reason
        if is_stop_requested:
            return StopReason.CALLBACK
        return StopReason.MAX_ITER if trace[-1].iteration >= self.max_iter else None

    def check_convergence(self, trace: list[Record], is_short_step: bool) -> StopReason | None:
        gradient, scale = trace[-1].grad_norm, self.get_gradient_scale(trace)
        if not gradient or gradient < self.gradient_tol * scale:
            return StopReason.GRADIENT
        if is_short_step and gradient < _SHORT_STEP_GRADIENT_FACTOR * self.step_tol * scale:
            return StopReason.STEP
        return StopReason.PRECISION if self.uses_approximate_wolfe and _has_stalled(trace) else None

    def get_gradient_scale(self, trace: list[Record]) -> float:
        """The factor on `gradient_tol`: 1, or the initial gradient's norm if that is smaller."""
        return min(1, trace[0].grad_norm)

    def is_step_short(self, norm: float, x0: Array, x: Array) -> bool:
        """Whether a step is below `step_tol`, which is relative where x is smaller than 1."""
        return norm < self.step_tol and norm < self.step_tol * max(get_max_abs(x0), get_max_abs(x))


class MatlabRule(StoppingRule):
    """The rule of MATLAB's `rica` and `sparsefilt`, whose objectives are sums over the rows."""

    uses_approximate_wolfe: ClassVar = False

    def get_gradient_scale(self, trace: list[Record]) -> float:
        return max(1, min(abs(trace[-1].fun), trace[0].grad_norm))

    def is_step_short(self, norm: float, x0: Array, x: Array) -> bool:
        return norm < self.step_tol


@dataclass(frozen=True)
class ImprovementRule(MatlabRule):
    """Also stop when the last iterations improve the value by less than `improvement_tolerance`.

    They are the last `window`, or the last quarter of the run if that is longer.
    """

    improvement_tolerance: float
    window: int

    def check_convergence(self, trace: list[Record], is_short_step: bool) -> StopReason | None:
        if reason := super().check_convergence(trace, is_short_step):
            return reason
        lag = max(self.window, len(trace) // 4)
        if lag < len(trace) and trace[-1 - lag].fun - trace[-1].fun < self.improvement_tolerance:
            return StopReason.GAIN
        return None


def _has_stalled(trace: list[Record]) -> bool:
    """Whether neither the value nor the gradient norm fell from one window to the next.

    A large constant rounds the value's changes away. In a curved valley the gradient norm then
    oscillates by orders of magnitude, so its median shows progress that its minimum may not.
    """
    if len(trace) <= 2 * _STALL_WINDOW or len(trace) % _STALL_WINDOW:
        return False
    windows = np.reshape([(r.fun, r.grad_norm) for r in trace[-2 * _STALL_WINDOW :]], (2, -1, 2))
    earlier, recent = np.hstack([windows.min(axis=1), np.median(windows, axis=1)[:, 1:]])
    return bool((recent >= earlier).all())

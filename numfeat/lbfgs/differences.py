"""Gradients by finite differences, to check an analytic gradient or to replace it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numfeat._validation.arrays import Array, as_float, get_machine_epsilon
from numfeat.lbfgs.problem import (
    EuclideanProblem,
    Function,
    Point,
    check_initial_point,
    get_max_abs,
)

_RELATIVE_TOLERANCE = 1e-9
_STEP_DIVISOR, _MAX_REFINEMENTS = 8, 20
_NOT_FINITE = "The value or gradient of fun is not finite at x, or one difference step from x."


@np.errstate(all="ignore")
def check_gradient(fun: Function, x: ArrayLike) -> float:
    """The relative error of `fun`'s gradient at `x` (any shape) against central differences.

    That is ``|g - d| / max(|g|, |d|)``, less the error bound of the differences d. A
    correct gradient gives about 1e-8 or less in float64, and 1e-3 or less in float32. It takes two
    evaluations for each entry of x, and a few more for an entry that seems wrong.

    Examples
    --------
    >>> check_gradient(lambda x: (np.sin(x).sum(), np.cos(x)), [1, 2]) < 1e-8
    True
    """
    problem = EuclideanProblem(fun)
    point = problem.evaluate(check_initial_point("x", x))
    steps = problem.machine_epsilon ** (1 / 3) * np.maximum(abs(point.x), 1)
    estimate = central_differences(lambda x: problem.evaluate(x).f, point.x, steps).ravel()
    if not np.isfinite(point.g).all():
        raise ValueError(_NOT_FINITE)
    uncertainty = np.zeros(point.g.size)
    agrees = abs(estimate - point.g) <= _RELATIVE_TOLERANCE * get_max_abs(point.g)
    for j in np.flatnonzero(~agrees):
        estimate[j], uncertainty[j] = _refine_derivative(problem, point, int(j), steps.flat[j])
    if not (size := max(get_max_abs(point.g), get_max_abs(estimate))):
        return 0.0
    g, d = point.g / size, estimate / size
    error = np.maximum(abs(g - d) - uncertainty / size, 0)
    return float(np.linalg.norm(error) / max(np.linalg.norm(g), np.linalg.norm(d)))


def _refine_derivative(
    problem: EuclideanProblem, point: Point, j: int, step: float
) -> tuple[float, float]:
    """The derivative in entry `j` of x, and its uncertainty.

    The step is reduced until rounding error exceeds truncation error. A step that suits x near 1
    is too long for a logarithm near 0, and at a minimum, where only truncation error remains.
    """
    x, size = point.x, abs(point.x.flat[j])
    best, min_uncertainty, previous = math.nan, math.inf, math.nan
    for _ in range(_MAX_REFINEMENTS):
        above, below = (problem.evaluate(_shift_entry(x, j, sign * step)).f for sign in (1, -1))
        estimate = (above - below) / (2 * step)
        # The value is rounded, and so is x, whose error is multiplied by the slope.
        max_slope = max(abs(above - point.f), abs(below - point.f)) / step
        noise = 2 * problem.machine_epsilon * (abs(point.f) + size * max_slope) / step
        if noise >= min_uncertainty or min_uncertainty <= _RELATIVE_TOLERANCE * abs(best):
            break
        if (uncertainty := abs(estimate - previous) + noise) < min_uncertainty:
            best, min_uncertainty = estimate, uncertainty
        previous, step = estimate, step / _STEP_DIVISOR
    if not math.isfinite(best):
        raise ValueError(_NOT_FINITE)
    return best, min_uncertainty


def _shift_entry(x: Array, j: int, step: float) -> Array:
    shifted = x.copy()
    shifted.flat[j] += step
    return shifted


def central_differences(value: Callable[[Array], float], x: Array, step: ArrayLike) -> Array:
    """``(value(x + step) - value(x - step)) / (2 step)`` for each entry of `x`, shaped like it."""
    steps, result = np.broadcast_to(step, x.shape), np.empty(x.shape)
    for j, h in enumerate(steps.flat):
        result.flat[j] = (value(_shift_entry(x, j, h)) - value(_shift_entry(x, j, -h))) / (2 * h)
    return result


def add_numerical_gradient(value: Callable[[Array], Any], *, central: bool) -> Function:
    """The function of x that gives `value` and its gradient by forward or `central` differences.

    The steps balance truncation error against the value's rounding error.
    """

    def get_scalar(x: Array) -> float:
        return as_float(value(x)).item()

    def fun(x: Array) -> tuple[Array, Array]:
        center = as_float(value(x.copy()))
        relative_step = get_machine_epsilon(center.dtype) ** (1 / 3 if central else 1 / 2)
        steps = relative_step * np.maximum(abs(x), 1)
        if central:
            return center, central_differences(get_scalar, x, steps)
        forward = [get_scalar(_shift_entry(x, j, step)) for j, step in enumerate(steps.flat)]
        return center, (np.reshape(forward, x.shape) - center.item()) / steps

    return fun

"""The interface between L-BFGS and an objective."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from numfeat._validation.arrays import Array, as_float, get_machine_epsilon
from numfeat._validation.parameters import check_finite

Function = Callable[[Array], tuple[Any, ArrayLike]]


class Point(NamedTuple):
    """An iterate `x`, its value and flattened gradient, and any state that the problem adds."""

    x: Array
    f: float
    g: Array
    extra: Any = None


class Problem(ABC):
    """What L-BFGS minimises. Steps and gradients are 1-D; x may lie on a manifold."""

    machine_epsilon = float(np.finfo(np.float64).eps)  # A value's relative rounding error.
    magnitude = 0.0  # The magnitude of the terms that cancel in a value, if it is known.

    @abstractmethod
    def evaluate(self, x: Array) -> Point:
        """Evaluate at `x`."""

    @abstractmethod
    def move(self, point: Point, step: Array) -> Point:
        """Evaluate one `step` from `point`."""

    def accept(self, point: Point) -> tuple[Point, bool]:
        """The next iterate, and whether the history no longer applies there."""
        return point, False

    def compute_initial_gamma(self, point: Point) -> float:
        """The first inverse Hessian's scale. MATLAB's first trial moves x by half its size."""
        return (0.5 * get_max_abs(point.x) + 0.1) / (get_max_abs(point.g) or 1)

    def compute_scaling(self, point: Point, gamma: float) -> float | Array:
        """The diagonal of the initial inverse Hessian."""
        return gamma


class EuclideanProblem(Problem):
    """An unconstrained function: a step is added to x."""

    def __init__(self, fun: Function) -> None:
        self.fun = fun

    def evaluate(self, x: Array) -> Point:
        returned = self.fun(x.copy())
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise TypeError(f"fun must return (value, gradient), not {type(returned).__name__}.")
        value, gradient = np.asarray(returned[0]), np.asarray(returned[1])
        if value.size != 1 or gradient.squeeze().shape != x.squeeze().shape:
            raise ValueError(
                f"fun must return one number and a gradient shaped like x, {x.shape}; "
                f"it returned shapes {value.shape} and {gradient.shape}."
            )
        self.machine_epsilon = max(
            self.machine_epsilon,
            get_machine_epsilon(value.dtype),
            get_machine_epsilon(gradient.dtype),
        )
        g = gradient.astype(np.float64, order="C", casting="same_kind").ravel()  # Always a copy.
        return Point(x, as_float(value).item(), g)

    def move(self, point: Point, step: Array) -> Point:
        return self.evaluate(np.asarray(point.x + step.reshape(point.x.shape)))


def check_initial_point(name: str, x: ArrayLike) -> Array:
    """A checked float64 copy of the point `x`."""
    start = np.array(check_finite(name, x), order="C")
    if not start.size:
        raise ValueError(f"{name} is empty; it must hold at least one variable.")
    return start


def get_max_abs(x: Array) -> float:
    """The largest magnitude in `x`, computed with no temporary array."""
    return max(x.item(x.argmax()), -x.item(x.argmin()))

"""Checks of parameters. Each error gives the name, the value and the valid range."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, NoReturn

import numpy as np

from numfeat._validation.arrays import Array, as_float
from numfeat._validation.errors import MultipleOutputsError


def raise_invalid_parameter(name: str, value: Any, allowed: str) -> NoReturn:
    text = repr(value) if len(repr(value)) <= 80 else f"{repr(value)[:77]}..."
    raise ValueError(f"{name}={text} is not allowed; it must be {allowed}.")


def is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def check_integer(
    name: str, value: Any, minimum: int, maximum: float = math.inf, reason: str = ""
) -> int:
    """`value` as an int from `minimum` to `maximum`. `reason` explains the maximum."""
    if not (is_integer(value) and minimum <= value <= maximum):
        bounds = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
        raise_invalid_parameter(name, value, f"an integer {bounds}{reason}")
    return int(value)


def check_nonnegative(name: str, value: Any) -> float:
    if not (is_number(value) and value >= 0):
        raise_invalid_parameter(name, value, "a finite number of at least 0")
    return float(value)


def check_boolean(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise_invalid_parameter(name, value, "True or False")
    return bool(value)


def check_choice(name: str, value: Any, choices: Sequence[str | None]) -> None:
    if not (isinstance(value, str | None) and value in choices):
        raise_invalid_parameter(name, value, "one of " + ", ".join(map(repr, choices)))


def check_finite(name: str, value: Any) -> Array:
    """`value` as a float64 array with no NaN or infinity."""
    try:
        array = as_float(value, np.float64)
    except MultipleOutputsError:
        raise
    except TypeError, ValueError:
        raise_invalid_parameter(name, value, "an array of real numbers")
    if not np.isfinite(array).all():
        index = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        location = "row {}, column {}".format(*index) if len(index) == 2 else f"index {index}"
        raise ValueError(f"{name} holds {array[index]} at {location}; it must be finite.")
    return array


def check_signs(name: str, value: Any, q: int | None = None) -> Array:
    """+1 or -1: one for all the features, or one for each of `q`."""
    array = check_finite(name, value).reshape(-1)
    if not (array.size and (abs(array) == 1).all() and (q is None or array.size in (1, q))):
        raise_invalid_parameter(
            name, value, f"+1 or -1, or one of those for each of the {q or 'q'} features"
        )
    return array


def check_random_state(random_state: Any) -> "np.random.Generator":
    """A generator from a seed, a `Generator`, a `RandomState` or None."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31 - 1, size=4)
    try:
        return np.random.default_rng(random_state)
    except TypeError, ValueError:
        raise_invalid_parameter(
            "random_state", random_state, "None, an integer of at least 0, or a Generator"
        )


def check_solver_parameters(max_iter: Any, gradient_tol: Any, step_tol: Any, callback: Any) -> None:
    """The parameters that `minimize` and the iterative estimators share."""
    check_integer("max_iter", max_iter, 0)
    check_nonnegative("gradient_tol", gradient_tol)
    check_nonnegative("step_tol", step_tol)
    if not (callback is None or callable(callback)):
        raise_invalid_parameter("callback", callback, "None or a function of (record, x)")


def check_variances(name: str, value: Any) -> Array:
    array = check_finite(name, value)
    if array.ndim != 1 or not array.size or array.min() < 0:
        raise_invalid_parameter(
            name, value, "a 1-D array of variances (np.diag turns MATLAB's matrix into one)"
        )
    return array


def check_covariance(name: str, value: Any) -> Array:
    array = check_finite(name, value)
    if array.ndim != 2 or not 0 < len(array) == array.shape[1]:
        raise ValueError(f"{name} must be a square covariance matrix, but has shape {array.shape}.")
    if (array - array.T).max() > 1e-5 * abs(array.diagonal()).max():
        raise ValueError(f"{name} must be a covariance matrix, but is not symmetric.")
    return array


def sort_by_label(value: Any) -> Any:
    """A dict's or a Series' values in the order of their sorted labels, which is the classes'."""
    return [item for _, item in sorted(value.items())] if hasattr(value, "items") else value


def check_probabilities(name: str, value: Any, count: int | None = None) -> Array:
    """Positive numbers, one for each of `count` classes, scaled to sum to 1."""
    array = check_finite(name, sort_by_label(value)).reshape(-1)
    if not array.size or array.min() <= 0 or count not in (None, len(array)):
        raise_invalid_parameter(
            name, value, f"one positive number for each of the {count or 'K'} classes"
        )
    array = np.ldexp(array, -np.frexp(array.max())[1])  # Exact, and the sum cannot overflow.
    return array / array.sum()


def require_finite_sums(sums: Array, **inputs: Array) -> None:
    """If any of the `sums` is not finite, raise an error that names the cause in the `inputs`."""
    if not np.isfinite(sums).all():
        for name, value in inputs.items():
            check_finite(name, value)
        raise ValueError(f"{' or '.join(inputs)} is too large: the result overflows. Rescale it.")


def check_descending_variances(name: str, value: Any) -> Array:
    array = check_variances(name, value)
    if not array.any():
        raise_invalid_parameter(name, array, "variances that are not all zero")
    if (np.diff(array) > 1e-6 * array.max()).any():
        raise_invalid_parameter(name, array, "descending; np.linalg.eigh gives the reverse order")
    return array


def is_fraction(value: Any) -> bool:
    return is_number(value) and 0 < value < 1


def check_selection(name: str, value: Any, count: int) -> Array:
    """A boolean mask of `count` items, from an index, a list of indices, or a boolean mask."""
    indices, mask = np.atleast_1d(value), np.zeros(count, bool)
    if indices.dtype == bool and indices.shape == (count,):
        return indices
    are_integers = indices.dtype.kind in "iu"
    if indices.size and not (are_integers and -count <= indices.min() <= indices.max() < count):
        raise_invalid_parameter(
            name, value, f"integers from 0 to {count - 1}, or a mask of {count}"
        )
    mask[indices.astype(np.intp)] = True
    if indices.size == count > 1 and np.isin(indices, (0, 1)).all():
        # Two indices that are 0 and 1 select everything, so they too are more probably flags.
        raise_invalid_parameter(
            name, value, f"indices or a boolean mask. For 0/1 flags, pass np.array({name}, bool)"
        )
    return mask

"""Checks of the per-row inputs: sample weights, class labels and their priors."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from numfeat._validation.arrays import Array, is_dask, is_masked
from numfeat._validation.errors import InsufficientDataError, warn
from numfeat._validation.parameters import (
    check_finite,
    check_probabilities,
    is_integer,
    is_number,
    raise_invalid_parameter,
    sort_by_label,
)


def _check_vector(name: str, value: Any, n: int, check: Callable[[Array], Array]) -> Any:
    """One checked entry for each of `n` rows. A Dask array is checked as it is computed."""
    if is_masked(value):
        raise ValueError(f"{name} has masked entries. Drop those rows first.")
    column: Any = value if is_dask(value) else np.asarray(value)
    if is_dask(column) and np.isnan(column.shape).any():
        column = column.copy().compute_chunk_sizes()
    if column.shape not in ((n,), (n, 1), (1, n)):
        raise ValueError(
            f"{name} should be a 1d array with an entry for each of the {n} rows of X, "
            f"but has shape {column.shape}."
        )
    if is_dask(column):
        return column.ravel().map_blocks(check, meta=np.empty(0, column.dtype))
    return check(column.ravel())


def _check_weights(weights: Array) -> Array:
    weights = check_finite("sample_weight", weights)
    if weights.min(initial=0) < 0:
        raise_invalid_parameter("sample_weight", float(weights.min()), "at least 0 in every row")
    return weights


def check_sample_weight(value: Any, n: int) -> Any:
    """Frequencies for `n` rows, or None. One number stands for every row."""
    if value is None:
        return None
    if is_number(value):
        value = np.broadcast_to(value, n)
    return _check_vector("sample_weight", value, n, _check_weights)


def _convert_large_integers(items: list[Any]) -> Array:
    """Integers that NumPy would round to floats, which would merge their classes."""
    numbers = [int(item) for item in items]
    if min(numbers) < 0 and max(numbers) >= 2**63:
        raise ValueError("y holds integers that fit no one 64-bit type. Convert them to strings.")
    return np.array(numbers, np.int64 if min(numbers) < 0 else np.uint64)


def find_missing_labels(labels: list[Any]) -> Array:
    """Which `labels` are None, NaN or pandas' NA."""
    missing_value = getattr(sys.modules.get("pandas"), "NA", None)
    return np.array([x is None or x is missing_value or x != x for x in labels], bool)


def _require_no_missing_label(labels: list[Any]) -> None:
    if set(map(type, labels)) <= {str, int}:
        return
    if (missing := find_missing_labels(labels)).any():
        raise ValueError(
            f"Unknown label type: y has the missing value {labels[missing.argmax()]!r} at row "
            f"{missing.argmax()}. Drop the rows that have no label from X and y."
        )


def _check_labels(y: Array) -> Array:
    if y.dtype.kind in "OT":  # From pandas, or MATLAB's cells, which wrap each label in an array.
        items = y.tolist()
        if any(issubclass(kind, np.ndarray) for kind in set(map(type, items))):
            items = [np.asarray(item).item() for item in items]
        _require_no_missing_label(items)
        y = np.array(items)
        if y.dtype.kind == "f" and y.size and all(map(is_integer, items)):
            y = _convert_large_integers(items)
        mixed = y.dtype.kind == "U" and not all(issubclass(k, str) for k in set(map(type, items)))
        if mixed or y.ndim != 1 or y.dtype == object:
            raise ValueError(
                "Unknown label type: y must be all strings or all numbers, not a mixture. "
                "Convert other labels with y.astype(str)."
            )
    if y.dtype.kind == "f" and (check_finite("y", y) != np.rint(y)).any():
        raise ValueError("Unknown label type: y is continuous. Classes are integers or strings.")
    if y.dtype.kind not in "biufSU":
        raise ValueError(f"Unknown label type: {y.dtype}. Classes are integers or strings.")
    return y


def check_labels(y: Any, n: int) -> Any:
    """Class labels for `n` rows: integers or strings, as a vector, a column or a row."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if isinstance(y, list | tuple):  # NumPy would turn a NaN among strings into the class "nan".
        y = np.array(y, object)
    column = _check_vector("y", y, n, _check_labels)
    if "sklearn.exceptions" in sys.modules and getattr(y, "ndim", None) == 2:
        warn(
            "A column-vector y was passed when a 1d array was expected. It is used as y.ravel().",
            sys.modules["sklearn.exceptions"].DataConversionWarning,
        )
    return column


def check_priors(name: str, value: Any, classes: Array, counts: Array) -> Array:
    """Each class's probability (K): `value` normalised, "uniform", or else by `counts`."""
    if value is None:
        return counts / counts.sum()
    if isinstance(value, str):
        return np.full(len(classes), 1 / len(classes))
    keys = sorted(value.keys()) if hasattr(value, "keys") else []
    if len(keys) == len(classes) and keys != classes.tolist():
        raise_invalid_parameter(name, value, f"keyed by the labels {classes.tolist()}")
    try:
        return check_probabilities(name, value, len(classes))
    except ValueError as error:
        if np.size(sort_by_label(value)) > len(classes):  # The rest may come in later batches.
            raise InsufficientDataError(error) from None
        raise

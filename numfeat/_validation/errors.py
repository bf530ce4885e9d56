"""The package's warning and exceptions, and the checks for memory and optional packages."""

import importlib
import inspect
import math
import os
import warnings
from functools import cache
from typing import Any, NoReturn

_EXTRAS = {"matplotlib": "plot", "tqdm": "plot", "PIL": "plot"}
_DISTRIBUTIONS = {"PIL": "pillow", "sklearn": "scikit-learn"}
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class ConvergenceWarning(UserWarning):
    """An iterative fit stopped before it converged. The message names the cause and the remedy."""


class InsufficientDataError(ValueError):
    """No model exists for these rows, though one may after more calls of `partial_fit`."""


class MultipleOutputsError(TypeError):
    """A tuple of a function's outputs was used where a single value is expected."""


def warn(message: str, category: type[Warning] = ConvergenceWarning) -> None:
    """Issue a warning that is attributed to the first stack frame outside the package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("numfeat."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def require_variance(rank: int) -> None:
    if not rank:
        raise InsufficientDataError("X does not vary: its rows are equal, to within rounding.")


def raise_nonfinite_entry(
    row: int, column: int, value: float, row_labels: Any = None, column_labels: Any = None
) -> NoReturn:
    location = f"row {row}, column {column} (counting from 0)"
    if column_labels is not None:
        index = "" if row_labels is None else f"index {row_labels[row]}, "
        location += f", which is {index}column '{column_labels[column]}'"
    if not math.isnan(value):
        raise ValueError(f"X contains infinity at {location}. Drop or replace such values first.")
    raise ValueError(
        f"X contains NaN at {location}. Drop or fill such values first. "
        'PCA(missing="em") accepts NaN, and its impute method fills it in.'
    )


def raise_zero_weights() -> NoReturn:
    raise ValueError("sample_weight is zero in every row; at least one weight must be above 0.")


def raise_overflow(dtype: object) -> NoReturn:
    raise ValueError(
        f"The result overflows {dtype}: X is too large for this model. "
        "Check that X has the units of the training data."
    )


def import_optional(module: str) -> Any:
    """Import `module`, or raise an error with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        command = f"pip install {_DISTRIBUTIONS.get(package, package)}"
        if extra := _EXTRAS.get(package):
            command += f'; or, in numfeat\'s source directory: pip install ".[{extra}]"'
        raise ModuleNotFoundError(f"This needs {package}. Run: {command}", name=package) from error


def get_memory_limit() -> float:
    """The memory of this machine or container in bytes; infinity if the system has no figure."""
    if not hasattr(os, "sysconf"):
        return math.inf
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(physical_bytes, *map(_read_cgroup_limit, _CGROUP_LIMITS))


@cache
def _read_cgroup_limit(path: str) -> float:
    try:
        with open(path) as file:
            return int(file.read())
    except OSError, ValueError:  # The file does not exist, or contains "max".
        return math.inf


def require_memory(float_count: float, operation: str, remedy: str) -> None:
    """Raise MemoryError if `float_count` float64 values exceed the machine's memory.

    NumPy rejects a single huge array by itself. This is for operations that hold several arrays,
    which the system would allocate one by one and then kill, and for those with a `remedy`.
    """
    if float_count > 1e6 and 8 * float_count > get_memory_limit():
        raise MemoryError(
            f"{operation} needs about {8 * float_count / 1e9:,.1f} GB, and this machine has "
            f"{get_memory_limit() / 1e9:,.1f} GB. {remedy}"
        )

"""Predicates on array types and dtypes, and the conversion to floating point."""

import sys
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]


def get_float_type(dtype: np.dtype[Any]) -> type[np.floating[Any]]:
    """float32 for float32 of either byte order, and float64 for every other dtype."""
    return np.float32 if dtype.char == "f" else np.float64


@cache
def get_machine_epsilon(dtype: np.dtype[Any]) -> float:
    """The relative spacing of this dtype's values after their conversion to float64."""
    return float(np.finfo(dtype if dtype.char in "ef" else np.float64).eps)


def is_masked(x: Any) -> bool:
    """Whether `x`, or a row of the list `x`, has masked entries. `numpy.ma` is not imported."""
    if "numpy.ma" not in sys.modules:
        return False
    parts = x if isinstance(x, list | tuple) else [x]
    return any(isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part) for part in parts)


def is_dask(x: Any) -> bool:
    """Whether `x` is a Dask array. Dask is not imported."""
    return "dask.array" in sys.modules and isinstance(x, sys.modules["dask.array"].Array)


def is_sparse(x: Any) -> bool:
    """Whether `x` is a SciPy sparse matrix. SciPy is not imported."""
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(x)


def is_frame(x: Any) -> bool:
    """Whether `x` is a pandas, Polars or Dask DataFrame, or a pyarrow Table."""
    return hasattr(x, "columns") and (hasattr(x, "dtypes") or hasattr(x, "column_names"))


def as_float(x: ArrayLike, dtype: type[np.floating[Any]] | None = None) -> Array:
    """`x` as floats, so that integers cannot overflow. Complex numbers and strings raise."""
    array = np.asarray(x)
    casting: Any = "unsafe" if array.dtype == object else "same_kind"
    if is_masked(x):
        raise ValueError("The array has masked entries. Fill them or drop their rows first.")
    return array.astype(dtype or get_float_type(array.dtype), casting=casting, copy=False)


class FrameArray(np.ndarray[Any, Any]):
    """The values of a DataFrame, with the metadata that the conversion would lose."""

    machine_epsilon: Array  # That of each column's own dtype.
    row_labels: Any  # The index; None if the frame has none.
    column_labels: Any

    def __array_wrap__(self, result: Any, context: Any = None, scalar: bool = False, /) -> Any:
        """The result of a ufunc is a plain array."""
        return result[()] if scalar else np.asarray(result)

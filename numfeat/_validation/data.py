"""Convert the user's data to an array, or raise an error that says what to pass instead."""

import math
import sys
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from numfeat._validation.arrays import (
    Array,
    FrameArray,
    as_float,
    get_machine_epsilon,
    is_dask,
    is_frame,
    is_masked,
    is_sparse,
)
from numfeat._validation.frames import check_column_dtypes, get_column, get_column_labels
from numfeat._validation.parameters import check_finite, require_finite_sums

_MAX_EXACT_INTEGER = 2.0**53  # Beyond this, float64 represents only some of the integers.
_MIN_LEVELS = 1e4  # Quantising a column to so many levels changes its variance by about 1e-8 of it.


def check_matrix(X: Any, name: str = "X", *, lazy: bool = False) -> Any:
    """`X` as a real, non-empty 2-D NumPy or Dask array, copied only if it holds Python objects.

    NaN is detected later, at no cost, from the sums. `lazy` is for the input of a fitted model:
    nothing of a Dask array is computed, so its row count may stay unknown.
    """
    if is_frame(X):
        return _convert_frame(X, name, lazy)
    if type(X) not in (np.ndarray, FrameArray):
        X = _check_dask_array(X, name, lazy) if is_dask(X) else _as_array(X, name)
    _require_real_matrix(X, name)
    if X.dtype.kind == "O":
        return X.astype(np.float64) if is_dask(X) else _convert_objects(X, name)
    if X.dtype.kind not in "biuf":
        contents = "strings" if X.dtype.kind in "SUT" else f"{X.dtype} values"
        raise ValueError(f"{name} holds {contents}. Convert them to numbers first.")
    if X.dtype.kind in "iu" and X.dtype.itemsize == 8 and not lazy:
        check = partial(_check_integer_precision, name)
        return X.map_blocks(check, meta=np.empty((0, 0), X.dtype)) if is_dask(X) else check(X)
    return X


def check_sparse_matrix(X: Any) -> Any:
    """The SciPy sparse matrix `X`, if it is real, 2-D and not empty."""
    _require_real_matrix(X, "X")
    return X


def _require_real_matrix(X: Any, name: str) -> None:
    if X.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: pass {name}.real, or abs({name}).")
    if X.ndim != 2:
        remedy = f"{name}.reshape(len({name}), -1) to flatten each sample"
        if X.ndim < 2:
            remedy = (
                f"{name}.reshape(-1, 1) for one feature, or {name}.reshape(1, -1) for one sample"
            )
        raise ValueError(
            f"{name} must be 2-D, but has shape {X.shape}. Reshape your data: {remedy}."
        )
    if 0 in X.shape:
        raise ValueError(
            f"{name} is empty: found 0 {'feature' if X.shape[0] else 'sample'}(s) "
            f"(shape={X.shape}) while a minimum of 1 is required."
        )


def _check_integer_precision(name: str, X: Array) -> Array:
    """`X`, unless a column of huge integers varies in digits that float64 does not have."""
    for j in np.flatnonzero(abs(np.asarray(X[:1], np.float64)) >= _MAX_EXACT_INTEGER):
        low, high = int(X[:, j].min()), int(X[:, j].max())
        if 0 < high - low < _MIN_LEVELS * math.ulp(high):
            raise ValueError(
                f"{name} has a column of integers from {low} to {high}, and float64 would round "
                "their differences away. Subtract a constant first, such as their minimum."
            )
    return X


def check_examples(x: Any, name: str = "x") -> Array:
    """`x` as floats: a matrix with one example a column, or a vector that is one example."""
    array = _as_array(x, name)
    matrix = as_float(check_matrix(array[:, None] if array.ndim == 1 else array, name))
    return matrix[:, 0] if array.ndim == 1 else matrix


def _convert_frame(frame: Any, name: str, lazy: bool) -> Array:
    """The values of `frame`, with each column's machine epsilon and the labels for messages."""
    epsilons = check_column_dtypes(frame, name)
    X = _as_array(frame, name)
    if X.dtype == object and X.size:
        X = _convert_objects(X, name, get_column_labels(frame))
    X = check_matrix(X, name, lazy=lazy)
    if X.dtype == np.float64:
        for index in () if lazy else np.flatnonzero(abs(X[0]) >= _MAX_EXACT_INTEGER):
            check_matrix(get_column(frame, int(index))[:, None], name)  # It may be integers.
        if (epsilons == get_machine_epsilon(np.dtype("f4"))).all():  # Nullable float32 columns.
            X = X.astype(np.float32)
    X = X.view(FrameArray)
    X.machine_epsilon = np.maximum(epsilons, get_machine_epsilon(X.dtype))
    X.row_labels = frame.index if hasattr(frame, "iat") else None  # Only pandas has an index.
    X.column_labels = get_column_labels(frame)
    return X


def _check_dask_array(X: Any, name: str, lazy: bool) -> Any:
    """`X` with known chunk sizes; with `lazy`, only those of its columns."""
    from dask import config
    from dask.array.utils import meta_from_array

    if config.get("array.query-planning"):
        raise ValueError(
            f"{name} is a Dask array with array.query-planning=True, which is not supported. Call "
            'dask.config.set({"array.query-planning": False}) before importing dask.array.'
        )
    if not isinstance(chunk := meta_from_array(X), np.ndarray):
        raise TypeError(
            f"{name} is a Dask array with chunks of type {type(chunk).__name__}. For sparse "
            f"chunks, pass {name}.map_blocks(lambda chunk: chunk.toarray(), dtype={name}.dtype), "
            f"or pass {name}.compute() to PCA."
        )
    has_unknown_sizes = any(map(math.isnan, X.shape[1:] if lazy else X.shape))
    return X.copy().compute_chunk_sizes() if has_unknown_sizes else X


def _as_array(X: Any, name: str) -> Any:
    if is_sparse(X):
        raise TypeError(
            f"{name} is sparse, which only PCA accepts. Reduce it with PCA first, "
            f"or pass {name}.toarray(), which needs {8 * math.prod(X.shape) / 1e6:,.1f} MB."
        )
    if is_masked(X):
        location = ", column ".join(map(str, np.argwhere(np.ma.array(X).mask)[0]))
        raise ValueError(
            f"{name} has a masked entry at row {location}. "
            f'Pass np.ma.compress_rows({name}), or {name}.filled(np.nan) to PCA(missing="em").'
        )
    array = np.asarray(convert_palette_image(X))
    if array.dtype.names or (array.dtype == object and not array.ndim):
        kind = "structured array" if array.dtype.names else type(X).__name__
        raise TypeError(f"{name} is a {kind}. Pass an array of numbers, or a DataFrame.")
    return array


def convert_palette_image(image: Any) -> Any:
    """`image`, but in RGB if it is a Pillow image with a palette: NumPy would give its indices."""
    has_palette = hasattr(image, "getpalette") and image.mode in ("P", "PA")
    return image.convert("RGB") if has_palette else image


def _convert_objects(X: Any, name: str, column_labels: Any = None) -> Any:
    """An object array, as from a mixed DataFrame, as floats. Numeric strings are not parsed."""
    if not any(issubclass(kind, str | bytes) for kind in set(map(type, X.flat))):
        try:
            return X.astype(np.float64)
        except TypeError, ValueError:
            if (pandas := sys.modules.get("pandas")) and (missing := pandas.isna(X)).any():
                with suppress(TypeError, ValueError):  # pd.NA is reported, or skipped, as NaN is.
                    return np.where(missing, np.nan, X).astype(np.float64)
    for (row, column), value in np.ndenumerate(X):
        location = f"{name} holds {value!r} at row {row}, column {column}"
        location += "" if column_labels is None else f" ('{column_labels[column]}')"
        if isinstance(value, str | bytes):
            raise ValueError(f"{location}. Convert strings to numbers first.")
        try:
            np.float64(value if value is None else float(value))
        except TypeError as error:
            raise TypeError(
                f"{location}. Drop such values, or convert them to numbers: {error}"
            ) from None
    raise ValueError(f"{name} must hold real numbers.")


def get_transpose_hint(
    shape: tuple[int, ...], expected: tuple[int | None, int | None], subject: str = "It looks"
) -> str:
    """A sentence for an error, if `shape` reversed is the one `expected`. None is any size."""
    return f" {subject} transposed." if _matches_shape(shape[::-1], expected) else ""


def _matches_shape(shape: tuple[int, ...], expected: tuple[int | None, int | None]) -> bool:
    return len(shape) == 2 and all(e in (None, s) for e, s in zip(expected, shape, strict=True))


def require_column_count(X: Any, column_count: int, model: str) -> None:
    """Raise unless `X` has `column_count` columns. scikit-learn checks the wording."""
    if X.shape[1] != column_count:
        raise ValueError(
            f"X has {X.shape[1]} features, but {model} is expecting "
            f"{column_count} features as input."
            + get_transpose_hint(
                X.shape, (None, column_count), "Each sample must be a row, and X looks"
            )
        )


def require_row_count(name: str, x: Array, row_count: int) -> None:
    """Raise unless `x` holds examples of `row_count` values, one a column."""
    if len(x) != row_count:
        raise ValueError(
            f"{name} must hold one example per column, of {row_count} values, but is {x.shape}."
            + get_transpose_hint(x.shape, (row_count, None))
        )


def check_initial_filters(
    name: str, value: Any, shape: tuple[int | None, int | None], axis: int
) -> Array:
    """`value` as initial weights of this `shape`, with each filter along the `axis`."""
    W = check_finite(name, value)
    if not (W.size and _matches_shape(W.shape, shape)):
        expected = ", ".join(str(size or "q") for size in shape)
        raise ValueError(
            f"{name} has shape {W.shape}; it must be ({expected})."
            + get_transpose_hint(W.shape, shape)
        )
    if not (nonzero := W.any(axis=axis)).all():
        raise ValueError(
            f"{'Row' if axis == 1 else 'Column'} {nonzero.argmin()} of {name} is all zero. Its "
            "gradient is zero too, so it would never move: start from nonzero or random weights."
        )
    return W


def check_weight_matrix(W: Any, p: int) -> Array:
    """`W` as float64 weights for data of `p` columns, one feature a column."""
    W = as_float(W, np.float64)
    if W.ndim != 2 or len(W) != p or not W.size:
        hint = get_transpose_hint(W.shape, (p, None), "They look")
        raise ValueError(f"The weights must be {p} x q, as X has {p} columns, not {W.shape}.{hint}")
    return W


@np.errstate(all="ignore")
def multiply_finite(U: Array, x: Array, name: str) -> Array:
    """``U @ x``, or an error that names the non-finite entry of U or of x (called `name`)."""
    result = U @ x
    # A NaN in x reaches the result's first row, and one in U its first column.
    border = np.append(result[0], result.reshape(len(U), -1)[:, 0])
    require_finite_sums(border, **{name: x, "U": U})
    return result

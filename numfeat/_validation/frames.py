"""The columns of a DataFrame: their dtypes, their labels, and the check of new rows' labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from numfeat._validation.arrays import Array, get_machine_epsilon, is_frame

_DOUBLE_PRECISION = {"float64", "double", "int64", "object", "str", "string"}


def get_column_labels(frame: Any) -> Any:
    """A pyarrow Table's `columns` are its data, and its `column_names` its labels."""
    return frame.column_names if hasattr(type(frame), "column_names") else frame.columns


def get_column(frame: Any, index: int) -> Array:
    """One column of a pandas, pyarrow or Polars table, in its own dtype."""
    if hasattr(frame, "iloc"):
        return np.asarray(frame.iloc[:, index])
    return np.asarray(frame[frame.columns[index]] if hasattr(frame, "dtypes") else frame[index])


def check_column_dtypes(frame: Any, name: str) -> Array:
    """The machine epsilon of each column. A column of dates or times is an error.

    Converting the whole frame widens the columns to one dtype, and may turn dates into numbers.
    """
    dtypes = list(frame.dtypes if hasattr(frame, "dtypes") else frame.schema.types)
    epsilons = {}
    for index, dtype in enumerate(dtypes):
        if dtype in epsilons:
            continue
        is_double = str(dtype).lower() in _DOUBLE_PRECISION
        column = np.zeros(0) if is_double else get_column(frame, index)
        if column.dtype.kind in "mM" or str(dtype).lower().startswith(("date", "time", "period")):
            raise TypeError(
                f"Column {index} of {name}, '{get_column_labels(frame)[index]}', has the dtype "
                f"{dtype}. Drop it, or convert it to numbers in a unit of your choice."
            )
        epsilons[dtype] = get_machine_epsilon(column.dtype)
    return np.array([epsilons[dtype] for dtype in dtypes])


def get_label_attributes(X: Any) -> dict[str, Any]:
    """The attributes that record the column labels of `X`. An array has none.

    As in scikit-learn, `feature_names_in_` exists only if all the labels are strings. Other labels
    are stored as strings in `column_labels_`.
    """
    if not is_frame(X):
        return {}
    labels = list(get_column_labels(X))
    are_strings = all(isinstance(label, str) for label in labels)
    attribute = "feature_names_in_" if are_strings else "column_labels_"
    return {attribute: np.array([str(label) for label in labels], object)}


def require_same_columns(attributes: Mapping[str, Any], X: Any) -> None:
    """Raise if the column labels of `X` differ from the `attributes` of `get_label_attributes`."""
    expected = attributes.get("feature_names_in_", attributes.get("column_labels_"))
    if expected is None or not is_frame(X):
        return
    expected, actual = list(expected), [str(label) for label in get_column_labels(X)]
    # The default labels 0, 1, 2 ... match any names, but not a permutation of themselves.
    default_labels = [str(index) for index in range(len(actual))]
    is_unnamed = default_labels in (expected, actual) and set(expected) != set(actual)
    if expected == actual or is_unnamed:
        return
    differences = {  # scikit-learn's checks match this wording.
        "unseen at fit time": sorted(set(actual) - set(expected)),
        "seen at fit time, yet now missing": sorted(set(expected) - set(actual)),
    }
    details = "".join(
        f"Feature names {kind}:\n"
        + "".join(f"- {name}\n" for name in names[:5] + ["..."] * (len(names) > 5))
        for kind, names in differences.items()
        if names
    )
    raise ValueError(
        "The feature names should match those that were passed during fit.\n"
        + (details or "Feature names must be in the same order as they were in fit.\n")
    )

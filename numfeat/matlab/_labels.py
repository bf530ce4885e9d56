"""MATLAB's grouping variables, in which any number is a label and some labels are missing."""

from typing import Any

import numpy as np

from numfeat._data.moments import encode_labels
from numfeat._validation.arrays import Array, is_masked
from numfeat._validation.labels import check_labels, find_missing_labels
from numfeat._validation.parameters import is_integer, raise_invalid_parameter
from numfeat.matlab import _args


def encode_groups(name: str, value: Any, row_count: int | None = None) -> tuple[Array, Array]:
    """The sorted classes of the labels `value`, and each label's index among them.

    The index is -1 for a missing label: NaN, None, a masked entry, or an empty or blank string.
    """
    if is_masked(value):
        value = np.ma.asarray(value).tolist()
    labels = np.array(value, object) if isinstance(value, list | tuple) else np.asarray(value)
    if not labels.size or labels.squeeze().ndim > 1 or row_count not in (None, labels.size):
        expected = "" if row_count is None else f" for each of the {row_count} rows"
        raise ValueError(
            f"{name} must be a vector with one label{expected}, but has shape {labels.shape}."
        )
    labels, codes = labels.reshape(-1), np.full(labels.size, -1)
    present: Any = slice(None)
    if labels.dtype.kind in "OT":
        labels, present = _convert_objects(labels.tolist())
    elif labels.dtype.kind == "f" and np.isnan(labels).any():
        labels = labels[present := ~np.isnan(labels)]
    if labels.dtype.kind not in "biufSU":
        raise ValueError(f"{name} has the dtype {labels.dtype}; labels must be numbers or strings.")
    if not labels.size:
        return labels, codes
    codes[present] = indices = encode_labels(labels)
    classes = np.empty(indices.max() + 1, labels.dtype)
    classes[indices] = labels
    if classes.dtype.kind in "SU" and not (mask := np.strings.strip(classes).astype(bool)).all():
        return classes[mask], reindex(codes, classes, classes[mask])  # Without the blank labels.
    return classes, codes


def _convert_objects(items: list[Any]) -> tuple[Array, Array]:
    """The labels among `items` that are present, in one dtype, and their mask."""
    if any(issubclass(kind, np.ndarray) for kind in set(map(type, items))):  # loadmat's cells.
        items = [None if _args.is_empty(item) else np.asarray(item).item() for item in items]
    if set(map(type, items)) in ({str}, {bool}):
        return np.array(items), np.ones(len(items), bool)
    present = ~find_missing_labels(items)
    items = [item for item, is_present in zip(items, present, strict=True) if is_present]
    labels = np.array(items)
    is_real = labels.dtype.kind == "f" and not (items and all(map(is_integer, items)))
    return labels if is_real else check_labels(items, len(items)), present


def reindex(codes: Array, classes: Array, new_classes: Array) -> Array:
    """`codes`, which index `classes`, as indices of `new_classes`; -1 where there is none."""
    indices = {label: index for index, label in enumerate(new_classes.tolist())}
    return np.array([*(indices.get(label, -1) for label in classes.tolist()), -1]).take(codes)


def parse_class_order(name: str, value: Any) -> Array:
    """The distinct labels in `value`, in its order."""
    classes, codes = encode_groups(name, value)
    if len(classes) < len(codes):
        raise_invalid_parameter(name, value, "labels, each given once and none missing")
    return classes[codes]


def order_by_appearance(classes: Array, codes: Array) -> Array:
    """MATLAB's order of groups: sorted for numbers, and by first appearance for text."""
    if classes.dtype.kind not in "SU":
        return classes
    return classes[list(dict.fromkeys(codes[codes >= 0].tolist()))]

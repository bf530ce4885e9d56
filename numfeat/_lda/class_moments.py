"""Moments with a separate scatter for each class, in one pass."""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from numfeat._data.moments import Moments, compute_block_moments, encode_labels, finalize_moments
from numfeat._data.rows import Rows
from numfeat._validation.arrays import Array
from numfeat._validation.errors import require_memory

_MATRICES_PER_CLASS = 6  # The total scatter, those of the running blocks, and the model's own.
_SHARED_MATRICES = 24  # The pooled covariance, its decompositions, and their temporaries.


@dataclass(kw_only=True)
class ClassMoments(Moments):
    """`Moments`, whose pooled `scatter` is the sum of the `class_scatters`."""

    class_scatters: Array  # K x p x p
    class_squared_weights: Array  # K

    @property
    def effective_counts(self) -> Array:
        """Each class's row count; for weights that are not integers, Kish's effective count."""
        if self.has_integer_weights:
            return self.counts
        squares = self.class_squared_weights
        if not 1e-300 < squares.min() <= squares.max() < np.inf:  # They underflowed or overflowed.
            return self.counts / self.counts.sum() * self.n_rows
        return self.counts / squares * self.counts

    @np.errstate(all="ignore")  # `finalize_moments` reports values that are not finite.
    def __add__(self, other: Any) -> Any:
        if not (self.n_rows and other.n_rows):
            return self if self.n_rows else other
        total = super().__add__(other)
        K, p = total.origin.shape
        scatters, squared_weights = np.zeros((K, p, p)), np.zeros(K)
        for part in self, other:
            indices = total.classes.searchsorted(part.classes)
            squared_weights[indices] += part.class_squared_weights
            shifts = (part.origin - total.origin[indices]) + (part.offset - total.offset[indices])
            shifts *= np.sqrt(part.counts)[:, None]
            for k, scatter, shift in zip(indices, part.class_scatters, shifts, strict=True):
                scatters[k] += scatter
                scatters[k] += shift[:, None] * shift
        return ClassMoments(
            **vars(total), class_scatters=scatters, class_squared_weights=squared_weights
        )


def split_by_code(codes: Array, code_count: int) -> list[Array]:
    """For each code from 0 to `code_count` - 1, the ascending indices at which `codes` has it."""
    order = codes.astype(np.min_scalar_type(code_count)).argsort(kind="stable")  # A radix sort.
    return np.split(order, np.bincount(codes, minlength=code_count).cumsum()[:-1])


@np.errstate(all="ignore")
def compute_block_class_moments(X: Array, labels: Array, weights: Array | None = None) -> Moments:
    """The `ClassMoments` of one block of rows, or empty `Moments` if no row has any weight."""
    if not len(X):
        return compute_block_moments(X)
    codes = encode_labels(labels)
    groups = split_by_code(codes, int(codes.max()) + 1)
    parts = [compute_block_moments(X[i], None if weights is None else weights[i]) for i in groups]
    first_rows = [indices[0] for indices, part in zip(groups, parts, strict=True) if part.n_rows]
    if not first_rows:
        return parts[0]
    parts = [part for part in parts if part.n_rows]
    scatters = np.array([part.scatter for part in parts])
    squared_weights = np.array([part.squared_weights for part in parts])
    return ClassMoments(
        n_rows=sum(part.n_rows for part in parts),
        classes=labels[first_rows],
        counts=np.concatenate([part.counts for part in parts]),
        origin=np.concatenate([part.origin for part in parts]),
        offset=np.concatenate([part.offset for part in parts]),
        scatter=scatters.sum(axis=0),
        squared_weights=float(squared_weights.sum()),
        has_integer_weights=all(part.has_integer_weights for part in parts),
        class_scatters=scatters,
        class_squared_weights=squared_weights,
    )


def require_class_memory(class_count: int, p: int) -> None:
    require_memory(
        (_MATRICES_PER_CLASS * class_count + _SHARED_MATRICES) * p**2,
        f"Fitting a {p} x {p} covariance to each of the {class_count} classes of y",
        "Reduce the columns of X with PCA first, or use LDA.",
    )


def compute_class_moments(rows: Rows, *, earlier: Moments | None = None) -> Any:
    """The `ClassMoments` of `rows`, with their "labels" and any "weights", added to `earlier`."""
    classes = np.asarray(np.unique(rows.columns["labels"]))
    require_class_memory(len(classes), rows.p)
    moments = rows.sum(compute_block_class_moments, rows.p, operator.add, len(classes))
    return finalize_moments(rows, moments, earlier)

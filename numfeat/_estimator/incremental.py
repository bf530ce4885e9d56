"""`partial_fit`, for the estimators that need only the moments of their data."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from numfeat._data.moments import Moments, Summary, compute_moments, require_scatter_memory
from numfeat._data.rows import Rows
from numfeat._estimator.base import INPUT_ATTRIBUTES, Estimator, State
from numfeat._validation.arrays import Array
from numfeat._validation.data import check_matrix
from numfeat._validation.errors import InsufficientDataError

_STREAM_SCHEMA = {"machine_epsilon_": "p", "center_rows_": "bool", "max_components_": "int?"}
_MAX_BUFFERED_ROWS = 2048  # Their product costs far more than one update of the p x p scatter.


class _Stream(NamedTuple):
    """A sequence of batches. `moments` has the full scatter of those that are not in the `buffer`.

    Updating a p x p matrix for every few rows would dominate the time, so small batches are copied
    and added together. `diagonal_moments` covers every batch, with only the scatter's diagonal.
    """

    compute_full_moments: Callable[..., Moments]  # `compute_moments`, or that of a subclass.
    center_rows: bool
    moments: Moments | None = None
    diagonal_moments: Moments | None = None
    buffer: tuple[Rows, ...] = ()

    def replace_moments(self, moments: Moments) -> Self:
        """The stream with these full `moments` of all its batches, and an empty buffer."""
        values = {field.name: getattr(moments, field.name) for field in fields(Moments)}
        diagonal = replace(Moments(**values), scatter=moments.sums_of_squares.copy())
        return self._replace(moments=moments, diagonal_moments=diagonal, buffer=())

    def add(self, rows: Rows) -> Self:
        """The stream after one more batch. Invalid values in the batch raise now."""
        require_scatter_memory(rows.p)
        capacity, center_rows = min(2 * rows.p, _MAX_BUFFERED_ROWS), self.center_rows
        if not rows.in_memory or 4 * rows.n > capacity:
            moments = self.compute_full_moments(
                rows, center_rows=center_rows, earlier=self.compute_total_moments()
            )
            return self.replace_moments(moments)
        diagonal = compute_moments(
            rows, full=False, center_rows=center_rows, earlier=self.diagonal_moments
        )
        copy = Rows(rows.X.copy(), **{name: c.copy() for name, c in rows.columns.items()})
        stream = self._replace(diagonal_moments=diagonal, buffer=(*self.buffer, copy))
        if sum(batch.n for batch in stream.buffer) < capacity:
            return stream
        return stream._replace(moments=stream.compute_total_moments(), buffer=())

    def compute_total_moments(self) -> Moments | None:
        """The moments of every batch, with the full scatter; None before the first batch."""
        if not self.buffer:
            return self.moments
        batches, columns = self.buffer, dict[str, Array]()
        if any("weights" in batch.columns for batch in batches):
            weights = [batch.columns.get("weights", np.ones(batch.n)) for batch in batches]
            columns["weights"] = np.concatenate(weights)
        if "labels" in batches[0].columns:
            columns["labels"] = np.concatenate([batch.columns["labels"] for batch in batches])
        rows = Rows(np.concatenate([batch.X for batch in batches]), **columns)
        return self.compute_full_moments(rows, center_rows=self.center_rows, earlier=self.moments)


class _Pending(NamedTuple):
    """The batches that are not yet decomposed, and the estimator's parameters at the last one."""

    stream: _Stream
    parameters: dict[str, Any]


class _LazyAttribute:
    """A learned attribute that the instance lacks, because a decomposition may be pending.

    Like `functools.cached_property`, it is bypassed once the instance has the attribute.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, model: Any, cls: type) -> Any:
        state = {} if model is None else vars(model._solve_pending())
        if self.name in state:
            return state[self.name]
        if reason := state.get("unfitted_reason_"):
            raise AttributeError(f"{self.name} is not learned yet. {reason}")
        raise AttributeError(f"{cls.__name__!r} object has no attribute {self.name!r}")


class IncrementalEstimator(Estimator):
    """`partial_fit` only accumulates moments. The model is solved when it is next used."""

    # A subclass that needs more than the pooled scatter replaces these three.
    _compute_moments: ClassVar[Callable[..., Moments]] = staticmethod(compute_moments)
    _moments_type: ClassVar[type[Moments]] = Moments
    _moments_schema: ClassVar[dict[str, str]] = {
        "moments.n_rows": "int",
        "moments.classes": "labels",
        "moments.counts": "K",
        "moments.origin": "K p",
        "moments.offset": "K p",
        "moments.scatter": "p p",
        "moments.squared_weights": "float",
        "moments.has_integer_weights": "bool",
    }

    _moments: Moments | None  # None if the fit formed no p x p scatter.
    machine_epsilon_: Array  # That of each column's coarsest dtype so far.
    center_rows_: bool
    max_components_: int | None  # For sums in float32, the number of components that they resolve.

    def __init_subclass__(cls) -> None:
        for name in vars(cls).get("_schema", ()):
            setattr(cls, name, _LazyAttribute(name))

    def _solve(self, summary: Summary) -> State:
        """The attributes of `_schema`, for data with this `summary`."""
        raise NotImplementedError

    def _check_moments(self, moments: Moments) -> None:
        """Raise if no model is possible for the diagonal `moments` of the batches so far."""

    def _check_batch(self, X: Any) -> Any:
        return self._check_same_columns(X) if hasattr(self, "n_features_in_") else check_matrix(X)

    def _add_batch(self, X: Any, rows: Rows, center_rows: bool = False) -> Self:
        if hasattr(self, "n_features_in_"):
            stream = self._resume_stream(center_rows).add(rows)
            kept = (*INPUT_ATTRIBUTES, *_STREAM_SCHEMA)
            state = {name: value for name, value in vars(self).items() if name in kept}
            state["machine_epsilon_"] = np.maximum(rows.machine_epsilon, self.machine_epsilon_)
        else:
            stream = _Stream(type(self)._compute_moments, center_rows).add(rows)
            state = self._describe_input(X, rows.p) | {"machine_epsilon_": rows.machine_epsilon}
            state |= {"center_rows_": center_rows, "max_components_": None}
        assert stream.diagonal_moments is not None
        self._check_moments(stream.diagonal_moments)
        pending = _Pending(stream, self.get_params())
        return self._set_state(state | {"_moments": None, "_pending": pending})

    def _resume_stream(self, center_rows: bool) -> _Stream:
        if center_rows != self.center_rows_:
            raise ValueError(
                f"center has changed since the earlier batches, to {vars(self).get('center')!r}. "
                "Start a new model."
            )
        if pending := vars(self).get("_pending"):
            return pending.stream
        if self._moments is None:
            raise ValueError(
                "partial_fit cannot continue a wide or sparse fit, one that computed only a few "
                "components of a large matrix, or one saved with resumable=False: those keep no "
                "p x p sums. Start a new model, and pass every batch to partial_fit."
            )
        return _Stream(type(self)._compute_moments, center_rows).replace_moments(self._moments)

    def _solve_pending(self) -> Self:
        """Solve for the accumulated moments, with the parameters of the last `partial_fit`."""
        state = dict(vars(self))
        if (pending := state.pop("_pending", None)) is None:
            return self
        moments, solver = pending.stream.compute_total_moments(), object.__new__(type(self))
        solver.__dict__ = state | pending.parameters
        try:
            state |= solver._solve(Summary.from_moments(moments, self.machine_epsilon_))
        except InsufficientDataError as reason:
            state["unfitted_reason_"] = f"partial_fit needs more data: {reason}"
        self.__dict__ = state | {"_moments": moments}
        return self

    def __getstate__(self) -> State:
        return vars(self._solve_pending())  # A pickle must not contain buffered training rows.

    def _export_state(self, resumable: bool) -> State:
        schema = self._get_file_schema(vars(self._solve_pending()))
        state = {name: getattr(self, name) for name in schema if name not in self._moments_schema}
        if resumable and (moments := self._moments):
            state |= {f"moments.{f.name}": getattr(moments, f.name) for f in fields(moments)}
        return state

    @classmethod
    def _get_file_schema(cls, stored: State) -> dict[str, str]:
        if "unfitted_reason_" in stored:
            return {"unfitted_reason_": "str"} | _STREAM_SCHEMA | cls._moments_schema
        moments_schema = cls._moments_schema if "moments.n_rows" in stored else {}
        return cls._schema | _STREAM_SCHEMA | moments_schema

    @classmethod
    def _import_state(cls, state: State) -> State:
        parts = {
            k.removeprefix("moments."): state.pop(k) for k in cls._moments_schema if k in state
        }
        return state | {"_moments": cls._moments_type(**parts) if parts else None}

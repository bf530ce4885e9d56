"""`Rows` for a Dask array: each worker sums its own chunks, and transfers only the sums."""

import copy
import operator
import uuid
from collections.abc import Callable
from functools import cached_property, partial, reduce
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler
from dask.task_spec import Task, TaskRef

from numfeat._data.rows import Add, Rows
from numfeat._validation.arrays import Array, is_masked

_FAN_IN = 8  # The most sums that one task, or the caller, adds.


def _wrap_chunk(X: Array, **columns: Array) -> Rows:
    if is_masked(X):
        raise ValueError("X has masked entries. Pass dask.array.ma.filled(X, value).")
    return Rows(np.asarray(X), **columns)


def _sum_chunk(job: tuple[Any, ...], X: Array, *columns: Array) -> Any:
    names, *arguments = job
    return _wrap_chunk(X, **dict(zip(names, columns, strict=True))).sum(*arguments)


def _add_all[T](add: Add[T], first: T, *others: T) -> T:
    # Dask may use a result again after losing a worker, so `add` gets a copy to change.
    return reduce(add, others, copy.deepcopy(first))


def _map_chunk(task: Any, width: int, dtype: Any, X: Array, block_id: tuple[int, int]) -> Array:
    try:
        return _wrap_chunk(X).map(task, width, dtype)
    except ValueError as error:  # Its row numbers count from the start of this chunk.
        raise ValueError(f"In row chunk {block_id[0]} of the Dask array: {error}") from None


class DaskRows(Rows):
    """The chunks of a Dask array, joined across its columns. Its row count may be unknown."""

    in_memory = False

    def __init__(self, X: Any, **columns: Any) -> None:
        X = X.rechunk({1: -1})
        aligned = {name: da.asarray(c).rechunk(X.chunks[:1]) for name, c in columns.items()}
        super().__init__(X, **aligned)

    @cached_property
    def _chunks(self) -> tuple[dict[Any, Any], list[list[Any]]]:
        """The graph that makes the data, and for each chunk with rows, its keys in every array.

        Every pass extends this one graph, so none pays for building or optimising collections.
        """
        arrays = dask.optimize(self.X, *self.columns.values())
        graph = {key: task for array in arrays for key, task in array.__dask_graph__().items()}
        return graph, [
            [(array.name, index, 0)[: array.ndim + 1] for array in arrays]
            for index, size in enumerate(self.X.chunks[0])
            if size
        ]

    def sum[T](
        self, task: Callable[..., T], width: int, add: Add[T] = operator.iadd, group_count: int = 1
    ) -> T:
        data, chunks = self._chunks
        graph, name = dict(data), f"numfeat-{uuid.uuid4().hex}"

        def add_task(function: Callable[..., Any], *inputs: Any) -> tuple[str, int]:
            key = name, len(graph)
            graph[key] = Task(key, function, *map(TaskRef, inputs))
            return key

        job = list(self.columns), task, width, add, group_count
        if len(chunks) <= _FAN_IN:  # Each task carries the job: one round trip to the workers.
            parts = [add_task(partial(_sum_chunk, job), *keys) for keys in chunks]
        else:  # The job holds the weights, so it is sent once to each worker, not once a chunk.
            shared = add_task(partial(tuple, job))
            parts = [add_task(_sum_chunk, shared, *keys) for keys in chunks]
        while len(parts) > _FAN_IN:
            groups = [parts[i : i + _FAN_IN] for i in range(0, len(parts), _FAN_IN)]
            parts = [add_task(partial(_add_all, add), *group) for group in groups]
        return _add_all(add, *get_scheduler(collections=[self.X])(graph, parts))

    def map(self, task: Callable[[Array, Array], object], width: int, dtype: Any) -> Any:
        return self.X.map_blocks(
            partial(_map_chunk, task, width, dtype),
            chunks=(self.X.chunks[0], (width,)),
            meta=np.empty((0, 0), dtype),
        )

    def take(self, indices: Array) -> Array:
        order = indices.argsort()  # In order, each chunk is visited once.
        return np.asarray(self.X[indices[order]].compute())[order.argsort()]

    def gather(self) -> Rows:
        X, *columns = dask.compute(self.X, *self.columns.values())
        return _wrap_chunk(X, **dict(zip(self.columns, columns, strict=True)))

    def persist(self) -> Rows:
        X, *columns = dask.persist(self.X, *self.columns.values())
        return DaskRows(X, **dict(zip(self.columns, columns, strict=True)))

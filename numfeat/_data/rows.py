"""A data matrix as blocks of rows. Every method reads its data through `Rows`."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, cast

import numpy as np

from numfeat._data.threads import (
    MIN_THREADED_SIZE,
    count_cores,
    is_blas_limited,
    limit_threads_for_size,
    sum_in_order,
)
from numfeat._validation.arrays import Array, get_machine_epsilon, is_dask, is_sparse
from numfeat._validation.data import check_matrix, check_sparse_matrix
from numfeat._validation.errors import (
    get_memory_limit,
    raise_nonfinite_entry,
    raise_overflow,
    require_memory,
)
from numfeat._validation.labels import check_sample_weight

type Add[T] = Callable[[T, T], T]

_TARGET_BLOCK_COUNT = 32  # So that a large pass can use this many cores.
_MIN_BLOCK_FLOPS = 2e7  # Less work than this does not pay for waking a thread.
_MAX_BLOCK_FLOPS = 2e10  # Ctrl-C waits for the blocks that are running.
_PREFERRED_BLOCK_ROWS = 1024  # Adding such a block's result is a small part of its cost.
_MIN_BLOCK_ROWS = 48
_SUM_FLOATS = 2**18  # A block converted to float64 stays in the last cache level.
_MAP_FLOATS = 2**17  # A mapped block shares the cache with its result.
_SHORT_PASS_FLOPS = 1e10
_RESULTS_PER_THREAD = 20  # Arrays of the result's size: temporaries, and buffered sums.


def _estimate_flops(n: int, p: int, width: int) -> int:
    """The approximate cost of a pass. Reading an entry is counted as 16 more columns of product."""
    return 4 * n * p * (width + 16)


def count_blocks(n: int, p: int, width: int, *, summed: bool = True) -> int:
    """How many equal blocks n x p data is cut into, for a product with a p x `width` matrix.

    There is a block for each of 32 cores, as far as each is still tall and worth a thread. There
    are more where a block would outgrow the cache, or keep Ctrl-C waiting. The machine plays no
    part in this, so sums are the same on any number of threads.
    """
    flops = _estimate_flops(n, p, width)
    max_parallel = min(flops // _MIN_BLOCK_FLOPS, n // _MIN_BLOCK_ROWS)
    for_threads = min(_TARGET_BLOCK_COUNT, max_parallel, max(n // _PREFERRED_BLOCK_ROWS, 2))

    # A block with few rows relative to `width` would spend its time on the p x `width` matrix.
    min_rows = max(4 * width if summed else 2 * width, 4 * _MIN_BLOCK_ROWS)
    for_cache = min(n * p // (_SUM_FLOATS if summed else _MAP_FLOATS), n // min_rows)
    for_interrupts = min(flops // _MAX_BLOCK_FLOPS, n // (4 * _MIN_BLOCK_ROWS))

    count = int(max(for_threads, for_cache, for_interrupts))
    return count - count % 2 or 1  # An even count keeps two cores busy to the end.


def split_range(count: int, step: int) -> list[slice]:
    """Consecutive slices of length `step` that cover `count` rows."""
    return [slice(start, start + step) for start in range(0, count, step)]


def add_lists[T](first: list[T], second: list[T]) -> list[T]:
    """The elementwise sum of two blocks' results, of which either may be empty."""
    return (
        list(map(operator.add, first, second, strict=True)) if first and second else first or second
    )


class Rows:
    """An n x p array in memory or mapped from disk, with per-row `columns` such as weights."""

    in_memory = True

    def __init__(self, X: Any, **columns: Any) -> None:
        self.X: Any = np.asarray(X) if self.in_memory else X
        self._frame = X if hasattr(X, "column_labels") else None  # See `FrameArray`.
        self.columns = columns
        self.n, self.p = X.shape
        self.dtype = X.dtype

    @property
    def machine_epsilon(self) -> Array:
        """The relative spacing of each column's values."""
        if self._frame is not None:
            return self._frame.machine_epsilon
        return np.full(self.p, get_machine_epsilon(self.dtype))

    def sum[T](
        self, task: Callable[..., T], width: int, add: Add[T] = operator.iadd, group_count: int = 1
    ) -> T:
        """The sum, in row order, of ``task(block, **columns)``. `add` may change its left side.

        The task costs about as much as a product with a p x `width` matrix. A block keeps the
        data's own dtype and layout, and must not be written to. If the task splits its block into
        `group_count` groups, each with a result of its own, the blocks are that much taller.
        """
        count = count_blocks(self.n, self.p, width)
        if group_count > 1:
            count = max(count_blocks(self.n // group_count, self.p, width), min(count, 2))

        def run(index: int) -> T:
            rows = self._get_block_slice(index, count)
            return task(self.X[rows], **{name: c[rows] for name, c in self.columns.items()})

        return self._run_tasks(run, count, add, width)

    def map(self, task: Callable[[Array, Array], object], width: int, dtype: Any) -> Any:
        """The n x `width` array whose blocks ``task(block, out)`` fills. It must be finite."""
        require_memory(
            self.n * width * np.dtype(dtype).itemsize / 8,
            f"A result of {self.n} x {width}",
            "Pass the rows in batches, or as a Dask array.",
        )
        result = np.empty((self.n, width), dtype)
        count = count_blocks(self.n, self.p, width, summed=False)

        def run(index: int) -> bool:
            rows = self._get_block_slice(index, count)
            with np.errstate(all="ignore"):
                task(self.X[rows], result[rows])
            return bool(np.isfinite(result[rows]).all())

        if not self._run_tasks(run, count, operator.and_, width):
            self.require_finite()
            raise_overflow(result.dtype)
        return result

    def apply_affine(self, affine: Any, width: int, dtype: Any, in_float32: bool) -> Any:
        """`map` for an `Affine`. Sparse rows override this, to form no dense block."""
        return self.map(affine.build_task(in_float32), width, dtype)

    def take(self, indices: Array) -> Array:
        """A copy, in memory, of the rows with these `indices`."""
        return self.X[indices]

    def sample_indices(self, count: int, random: "np.random.Generator") -> Array:
        """The indices of `count` rows from all over the data, or of all if there are no more.

        There is one from each of `count` equal strata, so sorted rows are represented too.
        """
        if count >= self.n:
            return np.arange(self.n)
        edges = np.arange(count + 1) * self.n // count
        return random.integers(edges[:-1], edges[1:])

    def sample(self, count: int, random: "np.random.Generator") -> Array:
        """The rows at `sample_indices`, in memory."""
        return self.take(self.sample_indices(count, random))

    def gather(self) -> "Rows":
        """These rows, in this process's memory."""
        return self

    def persist(self) -> "Rows":
        """These rows, computed once for many passes."""
        return self

    def require_finite(self) -> None:
        """Raise an error that locates the first NaN or infinity. Called after a non-finite sum."""
        _, entry = self.sum(_find_nonfinite, 1, _merge_searches)
        if entry:
            frame = self._frame
            labels = () if frame is None else (frame.row_labels, frame.column_labels)
            raise_nonfinite_entry(*entry, *labels)

    def uses_blas_threads(self, width: int) -> bool:
        """Whether a pass is best run one block at a time, on BLAS's threads in place of ours."""
        if min(self.p, width) <= MIN_THREADED_SIZE or is_blas_limited():
            return False
        # BLAS's threads are awake for a decomposition of this size, and would compete with ours.
        is_short = _estimate_flops(self.n, self.p, width) < _SHORT_PASS_FLOPS
        pool_bytes = 8 * self.p * width * _RESULTS_PER_THREAD * count_cores()
        return is_short or pool_bytes > get_memory_limit()

    def _run_tasks[T](self, task: Callable[[int], T], count: int, add: Add[T], width: int) -> T:
        if self.uses_blas_threads(width):
            with limit_threads_for_size(width):
                return reduce(add, map(task, range(count)))
        return sum_in_order(task, count, add)

    def _get_block_slice(self, index: int, count: int) -> slice:
        return slice(index * self.n // count, (index + 1) * self.n // count)


_Search = tuple[int, tuple[int, int, float] | None]  # Rows searched, and the first nonfinite entry.


def _find_nonfinite(block: Array, **_: Array) -> _Search:
    nonfinite = ~np.isfinite(block)
    if not nonfinite.any():
        return len(block), None
    row, column = divmod(int(nonfinite.argmax()), block.shape[1])
    return len(block), (row, column, float(block[row, column]))


def _merge_searches(first: _Search, second: _Search) -> _Search:
    (skipped, entry), (searched, later) = first, second
    return skipped + searched, entry or (later and (skipped + later[0], *later[1:]))


def as_rows(X: Any, **columns: Any) -> Rows:
    """The `Rows` for a 2-D NumPy, sparse or Dask array. Columns that are None are left out."""
    columns = {name: column for name, column in columns.items() if column is not None}
    if is_sparse(X):
        from numfeat._data.sparse_rows import SparseRows

        return cast(Rows, SparseRows(X, **columns))
    if is_dask(X):
        from numfeat._data.dask_rows import DaskRows

        return DaskRows(X, **columns)
    return Rows(X, **{name: np.asarray(column) for name, column in columns.items()})


def check_rows(X: Any, sample_weight: Any = None, *, accept_sparse: bool = False) -> Rows:
    """The validated `Rows` of a user's training data and weights."""
    X = check_sparse_matrix(X) if accept_sparse and is_sparse(X) else check_matrix(X)
    if sample_weight is None:
        return as_rows(X)
    return as_rows(X, weights=check_sample_weight(sample_weight, X.shape[0]))

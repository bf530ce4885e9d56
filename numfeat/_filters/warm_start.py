"""The learners' warm start: minibatch Adam in float32, in the coordinates of the principal axes.

On real data L-BFGS makes hundreds of passes for progress that small batches make as well. In these
coordinates ``X' X / n`` is a diagonal matrix C, so whatever depends on the data only through it is
exact in every batch: RICA's reconstruction error, and sparse filtering's column norms. Adam's step
size for each entry also evens out axes of different variance. Memory does not grow with n.
"""

import time
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from numfeat._data.gram import Gram
from numfeat._data.passes import get_tiles
from numfeat._data.threads import sum_in_order
from numfeat._estimator.run import Run
from numfeat._kernels.launch import load_kernel
from numfeat._kernels.layout import EPSILON, PADDING, SPARSE_FILTERING, allocate_padded, copy_padded
from numfeat._validation.arrays import Array
from numfeat.lbfgs import Record, Result, StopReason
from numfeat.lbfgs.problem import Point

ADAM_BATCH_SIZE, ADAM_LEARNING_RATE = 1024, 0.05  # Of solver="adam".
SAMPLE_SIZE = 1024  # Rows on which an objective is estimated.
_MAX_ROUNDS, _MIN_ROUND_STEPS = 20, 10
_BETAS = np.array([0.9, 0.99])  # The decay rates of Adam's moving averages.
_MAX_PARTS, _MIN_PART_FLOPS = 8, 1.2e6  # Of the tasks into which a batch is split.
_POOL_FLOATS, _MIN_POOL_ROWS = 2**21, 2**15  # The projected rows in memory at one time.
_POOL_EPOCHS = 4  # Passes over a pool that holds only part of the data, before the next is drawn.


class Round(NamedTuple):
    """The weights (p x q) after some steps, with estimates of the objective and of its gradient."""

    W: Array
    value: float
    gradient: Array


def run_warm_start(run: Run, first: Round, rounds: Iterable[Round]) -> Result:
    """Report the start and each round as one iteration, until they end or the callback stops."""
    previous, reason = first.W, StopReason.MAX_ITER
    for W, value, gradient in chain([first], rounds):
        step_norm, previous = float(np.linalg.norm(W - previous)), W
        if run.report(Record(0, value, float(abs(gradient).max()), step_norm, 0.0, 0.0, 0), W):
            reason = StopReason.CALLBACK
            break
    return Result.from_trace(
        Point(W, value, np.zeros(W.size)), run.trace, run.evaluation_count, reason
    )


def split_linear_decay(step_count: int, max_rounds: int = _MAX_ROUNDS) -> list[Array]:
    """Each step's decay factor, which falls linearly from 1 towards 0, in one array a round."""
    round_count = min(-(-step_count // _MIN_ROUND_STEPS), max_rounds, _MAX_ROUNDS)
    decay_factors = np.linspace(1, 0, step_count, endpoint=False)
    return np.array_split(decay_factors, round_count) if step_count else []


def _draw_pools(
    gram: Gram, basis: Array, batch_size: int, max_steps: int, random: "np.random.Generator"
) -> Iterator[tuple[Array, Array]]:
    """Endless pools of shuffled rows times `basis`, each with the offsets of its batches."""
    capacity = max(_POOL_FLOATS // basis.shape[1], _MIN_POOL_ROWS)
    row_count = min(gram.n, capacity, max(max_steps, 1) * batch_size)
    step_count = max_steps if row_count == gram.n else _POOL_EPOCHS * row_count // batch_size
    offsets = np.arange(step_count) * batch_size
    offsets += offsets // row_count * (batch_size // 3 + 1)  # Each epoch gets other batches.
    pool = np.empty((row_count + batch_size, basis.shape[1]), np.float32)
    while True:
        indices = random.permutation(gram.passes.rows.sample_indices(row_count, random))
        gram.project_rows(np.resize(indices, len(pool)), basis, pool)
        yield pool, offsets % row_count


class Adam:
    """Adam's state for weights W (r x q) with unit-length columns, on the rows of ``X @ basis``.

    `squares` (r) is the diagonal of C. `kind` selects the objective in the kernel, and `signs` is
    RICA's sigma.
    """

    def __init__(
        self, gram: Gram, basis: Array, squares: Array, W: Array, kind: int, *,
        batch_size: int, max_steps: int, random: "np.random.Generator", signs: Array | float = 1,
    ) -> None:  # fmt: skip
        (r, q), W = W.shape, W / np.linalg.norm(W, axis=0)
        self.squares, self.kind, self.n, self.step = squares, kind, gram.n, 0
        self.batch_size = min(batch_size, gram.n)
        worthwhile_parts = np.clip(4 * self.batch_size * r * q / _MIN_PART_FLOPS, 1, _MAX_PARTS)
        self.part_count = 2 ** int(np.log2(min(worthwhile_parts, self.batch_size)))
        self.state = allocate_padded((4 + self.part_count) * r, q, np.float32, np.zeros)
        self.W, _, _, self.gradient, *_ = self.state[:, :q].reshape(-1, r, q)
        self.W[:] = W
        self.sums = np.zeros((2 * self.part_count, self.state.shape[1]))
        inverse_norms = (gram.n * (squares @ W**2 + EPSILON)) ** -0.5
        factors = inverse_norms if kind == SPARSE_FILTERING else signs
        self.factors = copy_padded(np.broadcast_to(factors, (1, q)), np.float32)
        self._pools = _draw_pools(gram, basis, self.batch_size, max_steps, random)
        self._pool, self._offsets = next(self._pools)

    def run_steps(self, learning_rates: Array, squares: Array | None = None) -> float:
        """Take one step for each learning rate, which is about how far it moves a filter.

        `squares` (steps x r) replaces C: RICA multiplies it by the reconstruction weight. The
        result is sparse filtering's objective, as estimated from these batches.
        """
        r, step_count = len(self.W), len(learning_rates)
        steps = np.arange(self.step + 1, self.step + step_count + 1)[:, None]
        weights = (1 - _BETAS) / (1 - _BETAS**steps)  # With Adam's bias correction.
        coefficients = np.column_stack([learning_rates / r**0.5, weights])
        squares = np.broadcast_to(self.squares if squares is None else squares, (step_count, r))
        squares = copy_padded(squares, np.float32)
        self.step, self.sums[:] = self.step + step_count, 0
        while len(coefficients):
            if not len(self._offsets):
                self._pool, self._offsets = next(self._pools)
            offsets, self._offsets = np.split(self._offsets, [len(coefficients)])
            self._run_kernel(offsets, coefficients, squares)
            coefficients, squares = coefficients[len(offsets) :], squares[len(offsets) :]
        return float(self.sums[::2, 0].sum()) * self.n / (step_count * self.batch_size)

    def _run_kernel(self, offsets: Array, coefficients: Array, squares: Array) -> None:
        kernel, (r, q) = load_kernel("adam.run_adam", np.float32), self.W.shape
        steps = self._pool, offsets, self.batch_size, coefficients, squares
        model = self.state, self.sums, self.factors, q, self.kind, self.n
        counters, no_affine = np.zeros(2 * PADDING, np.intp), np.empty((0, r))

        def run_tasks(_: int) -> int:
            A, B = (allocate_padded(max(r, q), 2 * PADDING, np.float32, np.zeros) for _ in range(2))
            tiles = get_tiles(r, q, np.float32)
            while not kernel(*steps, *model, counters, no_affine, *tiles, A, B):
                time.sleep(0)
            return 0

        sum_in_order(run_tasks, self.part_count, max)

"""Minibatch Adam (Kingma and Ba 2015) for RICA and sparse filtering, shared between threads.

A step has two phases. In the first, tasks differentiate the objective on disjoint rows of the
batch, and RICA's reconstruction error on disjoint blocks of W. In the second, each task adds those
parts in a fixed order for one block of filters, and updates it. The tasks depend only on the
shapes, so the result does not depend on the number of threads.

A step is too short to dispatch from Python, so every thread runs `run_adam` and claims tasks from
a shared counter. A thread claims only a task that can start, so none waits for an absent thread.
"""

from typing import Any

from numba import boolean, intp, types
from numba.core import cgutils
from numba.extending import intrinsic

from numfeat._kernels import objectives
from numfeat._kernels.elementary import rsqrt
from numfeat._kernels.jit import inner
from numfeat._kernels.layout import EPSILON, PADDING, SPARSE_FILTERING
from numfeat._kernels.products import multiply_matrices
from numfeat._kernels.simd import REGISTER_BYTES, broadcast_scalar, load, store
from numfeat._validation.arrays import Array

SIGNATURES = {
    "run_adam": "data indices int doubles matrix  matrix doubles matrix int int int  "
    "indices const_doubles matrix matrix matrix matrix matrix matrix"
}
_CLAIMED, _COMPLETED = 0, PADDING  # Indices of the counters, on different cache lines.
_BLOCK = PADDING  # Filters or axes in one task: one cache line of float32.
_BLOCK_REGISTERS = 4 * _BLOCK // REGISTER_BYTES
_TINY = 1e-30  # Keeps the padding, which is zero, from dividing by zero.
_MAX_SPINS = 100_000  # Polls of the counter, about 0.1 ms, before a thread yields its core.

_add_contrast = inner(objectives.contrast)
_add_sparse_filtering = inner(objectives.sparse_filtering)


def _emit_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    return cgutils.get_item_pointer(context, builder, signature.args[0], array, [args[1]])


@intrinsic
def _load_atomic(_: Any, counters: Any, index: Any) -> Any:
    """The counter's value. Whatever preceded its increments is visible afterwards."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _emit_pointer(context, builder, signature, args)
        return builder.load_atomic(pointer, "acquire", types.intp.bitwidth // 8)

    return types.intp(counters, types.intp), emit


@intrinsic
def _increment_if_equal(_: Any, counters: Any, index: Any, expected: Any) -> Any:
    """Compare-and-swap: add 1 to the counter if it equals `expected`, and return whether it did."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _emit_pointer(context, builder, signature, args)
        incremented = builder.add(args[2], args[2].type(1))
        return builder.extract_value(builder.cmpxchg(pointer, args[2], incremented, "seq_cst"), 1)

    return types.boolean(counters, types.intp, types.intp), emit


@inner
def _reconstruct_rows(W: Array, q: int, C: Array, start: int, R: Array, A: Array, B: Array) -> None:
    """One block of rows of ``R = (C E + E C) W``, with ``E = W W' - I``. A and B are scratch."""
    r = len(W)
    count = min(_BLOCK, r - start)
    for k in range(count):
        for j in range(q):
            A[j, k] = W[start + k, j]
    multiply_matrices(W[:, :q], A, B, count, boolean(False), intp(0))
    for k in range(count):
        B[start + k, k] -= 1
    zero = broadcast_scalar(W, 0, _BLOCK_REGISTERS)
    block_squares = load(C, 0, start, zero)
    for i in range(r):
        store(B, i, 0, load(B, i, 0, zero) * (block_squares + C[0, i]))
    multiply_matrices(B[:r, :count].T, W, R[start:], q, boolean(False), intp(0))


@inner
def _reconstruct_columns(
    W: Array, q: int, C: Array, start: int, R: Array, A: Array, B: Array
) -> None:
    """One block of columns of the same R, as ``C W W'W + W W'C W - 2 C W``: cheaper if r > 2 q."""
    zero = broadcast_scalar(W, 0, _BLOCK_REGISTERS)
    for i in range(len(W)):
        w = load(W, i, start, zero)
        store(A, i, 0, w)
        store(A, i, _BLOCK, w * C[0, i])
    multiply_matrices(W[:, :q].T, A, B, intp(2 * _BLOCK), boolean(False), intp(0))
    multiply_matrices(W[:, :q], B, A, intp(2 * _BLOCK), boolean(False), intp(0))
    for i in range(len(W)):
        error = load(A, i, 0, zero) - 2.0 * load(W, i, start, zero)
        store(R, i, start, error * C[0, i] + load(A, i, _BLOCK, zero))


@inner
def _update_filters(
    state: Array, r: int, sums: Array, C: Array, factors: Array, j: int, n: int,
    coefficients: Array, scratch: Array,
) -> None:  # fmt: skip
    """Adam's update of the block of filters from column `j` on, which stay at unit length.

    `n` is 0 for RICA, and the number of rows for sparse filtering.
    """
    W, mean, square, G = state[:r], state[r : 2 * r], state[2 * r : 3 * r], state[3 * r : 4 * r]
    rate, mean_weight, square_weight = coefficients[0], coefficients[1], coefficients[2]
    zero = broadcast_scalar(W, 0, _BLOCK_REGISTERS)
    factor, radial = load(factors, 0, j, zero), zero
    if n:  # G gets the gradient through the column norms, where RICA's has the reconstruction's.
        for k in range(_BLOCK):
            column_sum = 0.0
            for row in range(1, len(sums), 2):
                column_sum += sums[row, j + k]
                sums[row, j + k] = 0
            scratch[0, k] = -column_sum * n * factors[0, j + k] * factors[0, j + k]
        norm_slope = load(scratch, 0, 0, zero)
        for i in range(r):
            store(G, i, j, norm_slope * C[0, i] * load(W, i, j, zero))
    for i in range(r):
        g = zero
        for part in range(4, 4 + len(sums) // 2):
            g = g + load(state, part * r + i, j, zero)
        g = g * factor + load(G, i, j, zero)
        radial = radial + load(W, i, j, zero) * g
        store(G, i, j, g)
    length_squared, response = zero + _TINY, zero
    for i in range(len(W)):
        w, m, v = load(W, i, j, zero), load(mean, i, j, zero), load(square, i, j, zero)
        g = load(G, i, j, zero) - radial * w
        m = m + mean_weight * (g - m)
        v = v + square_weight * (g * g - v)
        w = w - rate * m * rsqrt(v + _TINY)
        length_squared, response = length_squared + w * w, response + w * w * C[0, i]
        store(mean, i, j, m)
        store(square, i, j, v)
        store(W, i, j, w)
    inverse_length = rsqrt(length_squared)
    for i in range(len(W)):
        store(W, i, j, load(W, i, j, zero) * inverse_length)
    if n:
        store(factors, 0, j, rsqrt(n * (response / length_squared + EPSILON)))


def run_adam(
    pool: Array, offsets: Array, batch_size: int, coefficients: Array, squares: Array,
    state: Array, sums: Array, factors: Array, q: int, kind: int, n: int,
    counters: Array, no_affine: Array, packed: Array, Z: Array, F: Array, scratch: Array,
    A: Array, B: Array,
) -> bool:  # fmt: skip
    """Run tasks until all are claimed, and return True; or return False after a long wait.

    Step t reads ``pool[offsets[t]:][:batch_size]``, the learning rate and the two moving averages'
    weights ``coefficients[t]``, and the diagonal ``squares[t]`` of C. `state` stacks r x q
    matrices: W, the moving averages of the gradient and of its square, the gradient, and one part
    of it for each row task, which also has two rows of `sums`. `factors` multiplies those parts:
    RICA's signs, or sparse filtering's inverse column norms. The arguments from `packed` on are
    this thread's scratch.
    """
    r, part_count, block_count = pool.shape[1], len(sums) // 2, -(-q // _BLOCK)
    W, R, by_rows = state[:r], state[3 * r : 4 * r], r <= 2 * q
    gradient_tasks = part_count
    if kind != SPARSE_FILTERING:
        gradient_tasks, n = part_count + (-(-r // _BLOCK) if by_rows else block_count), 0
    step_tasks, spins = gradient_tasks + block_count, 0
    while spins < _MAX_SPINS:
        ticket = _load_atomic(counters, _CLAIMED)
        step, task = ticket // step_tasks, ticket % step_tasks
        if step == len(offsets):
            return True
        phase_start = ticket - task + (gradient_tasks if task >= gradient_tasks else 0)
        is_ready = _load_atomic(counters, _COMPLETED) >= phase_start
        if not (is_ready and _increment_if_equal(counters, _CLAIMED, ticket)):
            spins += 1
            continue
        spins, C = 0, squares[step : step + 1]
        if task < part_count:
            start = offsets[step] + task * batch_size // part_count
            X = pool[start : offsets[step] + (task + 1) * batch_size // part_count]
            G = state[(4 + task) * r : (5 + task) * r]
            part_sums = sums[2 * task : 2 * task + (2 if n else 0)]  # RICA needs no values.
            arguments = X, no_affine, W, q, packed, Z, F, scratch, G, part_sums
            if n:
                _add_sparse_filtering(*arguments, factors, EPSILON)
            else:
                _add_contrast(*arguments, kind, EPSILON, boolean(False))
        elif task >= gradient_tasks:
            j = (task - gradient_tasks) * _BLOCK
            _update_filters(state, r, sums, C, factors, j, n, coefficients[step], A)
            for padding_index in range(q, j + _BLOCK):
                factors[0, padding_index] = 0
        elif by_rows:
            _reconstruct_rows(W, q, C, (task - part_count) * _BLOCK, R, A, B)
        else:
            _reconstruct_columns(W, q, C, (task - part_count) * _BLOCK, R, A, B)
        while not _increment_if_equal(counters, _COMPLETED, _load_atomic(counters, _COMPLETED)):
            pass
    return False

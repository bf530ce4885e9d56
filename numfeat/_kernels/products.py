"""The matrix product inside the kernels.

On tiles this narrow BLAS spends much of its time packing its operands. Here six rows of the
result stay in registers while the operands are read in place.
"""

from typing import Any

from numba import intp, uint64

from numfeat._kernels.jit import inner
from numfeat._kernels.simd import (
    REGISTER_COUNT,
    broadcast_scalar,
    count_lanes,
    load,
    prefetch,
    store,
)
from numfeat._validation.arrays import Array

# The registers in a row of a panel: six rows of the result and one of B must fit.
_MAX_REGISTERS = 4 if REGISTER_COUNT == 32 else 2


@inner
def _multiply_panel(
    A: Array, B: Array, C: Array, j: int, zero: Any, accumulate: bool, address: int, step: int
) -> int:
    """The columns of the product from `j` on that fill the vector `zero`."""
    last = A.shape[0] - 1
    for i in range(0, last + 1, 6):
        # Past the edge the last row is computed again, so that there is one loop and no tail.
        i0, i1, i2 = uint64(i), uint64(min(i + 1, last)), uint64(min(i + 2, last))
        i3, i4, i5 = uint64(min(i + 3, last)), uint64(min(i + 4, last)), uint64(min(i + 5, last))
        c0 = c1 = c2 = c3 = c4 = c5 = zero
        for k in range(uint64(A.shape[1])):
            b = load(B, k, j, zero)
            c0 = c0 + A[i0, k] * b
            c1 = c1 + A[i1, k] * b
            c2 = c2 + A[i2, k] * b
            c3 = c3 + A[i3, k] * b
            c4 = c4 + A[i4, k] * b
            c5 = c5 + A[i5, k] * b
            prefetch(address)
            address += step
        if accumulate:
            c0, c1, c2 = (
                c0 + load(C, i0, j, zero),
                c1 + load(C, i1, j, zero),
                c2 + load(C, i2, j, zero),
            )
            c3, c4, c5 = (
                c3 + load(C, i3, j, zero),
                c4 + load(C, i4, j, zero),
                c5 + load(C, i5, j, zero),
            )
        store(C, i0, j, c0)
        store(C, i1, j, c1)
        store(C, i2, j, c2)
        store(C, i3, j, c3)
        store(C, i4, j, c4)
        store(C, i5, j, c5)
    return address


@inner
def multiply_matrices(A: Array, B: Array, C: Array, q: int, accumulate: bool, address: int) -> None:
    """``C[:, :q] = A @ B[:, :q]``, or ``+=`` if `accumulate`. B and C are padded to registers.

    It also prefetches as many bytes as A has from `address`, unless that is 0.
    """
    width = count_lanes(broadcast_scalar(C, 0, 1))
    remaining = -(-q // width)
    panel_count = -(-remaining // _MAX_REGISTERS)
    step = max(6 * C.itemsize // panel_count, 1) if address else 0
    address = address or intp(C.ctypes.data)
    j = intp(0)  # A literal here would compile each panel twice.
    for panel in range(panel_count, 0, -1):
        registers = -(-remaining // panel)
        if registers == 1:
            address = _multiply_panel(
                A, B, C, j, broadcast_scalar(C, 0, 1), accumulate, address, step
            )
        elif registers == 2:
            address = _multiply_panel(
                A, B, C, j, broadcast_scalar(C, 0, 2), accumulate, address, step
            )
        elif registers == 3:
            address = _multiply_panel(
                A, B, C, j, broadcast_scalar(C, 0, 3), accumulate, address, step
            )
        else:
            address = _multiply_panel(
                A, B, C, j, broadcast_scalar(C, 0, 4), accumulate, address, step
            )
        remaining -= registers
        j += registers * width

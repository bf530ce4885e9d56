"""A call's own peak memory. asv's `peakmem_` would report the input and Numba's compiler."""

import tracemalloc
from collections.abc import Callable


def measure_peak_bytes(call: Callable[[], object]) -> int:
    """The most that `call` holds at once in Python objects and NumPy arrays."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

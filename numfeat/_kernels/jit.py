"""How kernels are compiled and cached."""

import zlib
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

import numba

_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

# For functions that only kernels call. None allocates, so none needs reference counts.
inner = numba.njit(no_cpython_wrapper=True, **_OPTIONS)
inlined = numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


def compile_kernel(kernel: Callable[..., Any], signature: tuple[Any, ...]) -> Callable[..., Any]:
    """`kernel` compiled for exactly `signature`, from the disk cache where there is one.

    Each signature has cache files of its own: Numba's index of several can be scrambled by
    processes that compile at once. The name also covers every source file that a kernel
    draws on, since Numba watches only the kernel's own.
    """
    checksum = zlib.crc32(repr((signature, numba.config.BOUNDSCHECK)).encode() + _read_sources())
    renamed = FunctionType(kernel.__code__, kernel.__globals__)
    renamed.__qualname__ = f"{kernel.__name__}_{checksum:08x}"
    try:
        function = numba.njit(cache=True, **_OPTIONS)(renamed)
        try:
            function.compile(signature)
        except Exception:  # A damaged cache file can raise nearly anything as it is unpickled.
            function.recompile()  # With nothing compiled yet, this only empties the cache.
            function.compile(signature)
    except RuntimeError, OSError:  # No directory can be written, or the disk is full.
        return numba.njit(signature, **_OPTIONS)(renamed)
    function.disable_compile()
    return function


def _read_sources() -> bytes:
    """The kernels' source. A frozen program has none, and there Numba watches the executable."""
    return b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))

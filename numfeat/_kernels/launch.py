"""Loading a kernel. Numba is imported on first use."""

import importlib
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numfeat._validation.errors import import_optional


@cache
def load_kernel(name: str, dtype: Any) -> Callable[..., None]:
    """The kernel "module.function", compiled for `dtype` as that module's `SIGNATURES` says."""
    numba = import_optional("numba")
    if numba.config.DISABLE_JIT:
        raise RuntimeError(
            "NUMBA_DISABLE_JIT is set, and numfeat's kernels run only when compiled. Unset it."
        )
    from numfeat._kernels.jit import compile_kernel

    types, scalar = numba.types, numba.from_dtype(np.dtype(dtype))
    argument_types = {
        "data": types.Array(scalar, 2, "A", readonly=True),  # One signature serves every layout.
        "matrix": scalar[:, ::1],
        "const_matrix": types.Array(scalar, 2, "C", readonly=True),
        "doubles": types.float64[:, ::1],
        "const_doubles": types.Array(types.float64, 2, "C", readonly=True),
        "indices": types.intp[::1],
        "int": types.intp,
        "float": types.float64,
        "bool": types.boolean,
    }
    module_name, function = name.split(".")
    module = importlib.import_module(f"numfeat._kernels.{module_name}")
    signature = tuple(argument_types[word] for word in module.SIGNATURES[function].split())
    return compile_kernel(getattr(module, function), signature)

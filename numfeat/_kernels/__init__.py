"""All that touches Numba or llvmlite. `launch` and `layout` can be imported without them."""

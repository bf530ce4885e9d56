"""``exp`` and ``1 / sqrt`` of whole vectors, to within a few ulp. Numba has neither."""

import math
from typing import Any

from numfeat._kernels.jit import inlined
from numfeat._kernels.simd import estimate_rsqrt, is_double, maximum, shift_into_exponent

_LOG2_E = 1 / math.log(2)
_LN2_HIGH = 0.693359375  # 355 / 512: few bits, so its product with an exponent is exact.
_LN2_LOW = -2.1219444005469058e-4
_TAYLOR = tuple(1 / math.factorial(k) for k in range(14))


@inlined
def exp_parts(x: Any) -> tuple[Any, Any]:
    """``s, u`` with ``exp(x) = s + s u`` and s a power of two, for x <= 0.

    In this form ``exp(x) - 1`` is accurate too. Results below the normal range become 0.
    """
    if is_double(x):
        min_x, rounder = -709.0, 1.5 * 2.0**52 + 1023
    else:
        min_x, rounder = -88.0, 1.5 * 2.0**23 + 127
    x = maximum(x, min_x)
    biased = x * _LOG2_E + rounder  # The sum rounds to an integer, held in its lowest bits.
    k = biased - rounder
    r = x - k * _LN2_HIGH - k * _LN2_LOW
    r2, c = r * r, _TAYLOR
    tail = c[7] * r + c[6]
    if is_double(x):
        tail = (
            ((c[13] * r + c[12]) * r2 + (c[11] * r + c[10])) * r2 + (c[9] * r + c[8])
        ) * r2 + tail
    series = (tail * r2 + (c[5] * r + c[4])) * r2 + (c[3] * r + c[2])
    return shift_into_exponent(biased), series * r2 + r


@inlined
def _refine_rsqrt(x: Any, y: Any) -> Any:
    """One step from the guess `y` towards ``1 / sqrt(x)``; the error is cubed."""
    residual = 1.0 - x * y * y
    return y + y * residual * (0.375 * residual + 0.5)


@inlined
def rsqrt(x: Any) -> Any:
    """``1 / sqrt(x)`` for normal x > 0, without the slow divider."""
    y = _refine_rsqrt(x, _refine_rsqrt(x, estimate_rsqrt(x)))
    if is_double(x):
        y = y + y * (0.5 - 0.5 * (x * y) * y)
    return y

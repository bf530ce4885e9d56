"""MATLAB's default stream of uniform numbers, and the functions that draw from it."""

import math
import secrets
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numfeat._validation.arrays import Array
from numfeat._validation.parameters import raise_invalid_parameter
from numfeat.matlab import _args
from numfeat.matlab._args import MAX_EXACT_INTEGER

_DEFAULT_SEED = 5489  # The Mersenne Twister seed that MATLAB uses for rng(0).
_NO_SEED: Any = object()
_MIN_VECTORIZED_SIZE = 256  # Fewer normal quantiles are faster one at a time.
# The numerator and denominator of algorithm AS 241 (Wichura 1988), from the highest power.
_CENTRAL_COEFFICIENTS = (
    (2.5090809287301226727e3, 5.2264952788528545610e3),
    (3.3430575583588128105e4, 2.8729085735721942674e4),
    (6.7265770927008700853e4, 3.9307895800092710610e4),
    (4.5921953931549871457e4, 2.1213794301586595867e4),
    (1.3731693765509461125e4, 5.3941960214247511077e3),
    (1.9715909503065514427e3, 6.8718700749205790830e2),
    (1.3314166789178437745e2, 4.2313330701600911252e1),
    (3.3871328727963666080, 1.0),
)


class RngSettings(NamedTuple):
    """What ``rng()`` returns. State is the generator's 624 words, then its position in them."""

    Type: str
    Seed: int
    State: Array


class _Stream(np.random.RandomState):
    seed_value = 0


stream = _Stream(_DEFAULT_SEED)


def rng(seed: Any = _NO_SEED, generator: str = "twister") -> RngSettings | None:
    """Restart the stream that this package draws from. NumPy's own is not affected.

    `seed` is an integer, "default" (which is 0), or "shuffle" for a random one.
    ``s = rng()`` changes nothing and returns the state, and ``rng(s)`` restores it.

    Examples
    --------
    >>> rng(1)
    >>> rand(1, 3).round(4)
    array([4.170e-01, 7.203e-01, 1.000e-04])
    """
    _args.parse_choice("generator", generator, ("twister",))
    if seed is _NO_SEED:
        _, words, position, *_ = stream.get_state()
        return RngSettings(
            "twister", stream.seed_value, np.append(words, position).astype(np.uint32)
        )
    if isinstance(seed, RngSettings):
        stream.set_state(("MT19937", seed.State[:-1], int(seed.State[-1]), 0, 0.0))
        stream.seed_value = seed.Seed
        return None
    if seed is None:
        raise_invalid_parameter(
            "seed", seed, "a seed, or the state from s = rng(); rng(seed) returns none"
        )
    if isinstance(_args.unwrap(seed), str):
        is_shuffle = _args.parse_choice("seed", seed, ("default", "shuffle")) == "shuffle"
        seed = secrets.randbits(32) if is_shuffle else 0
    stream.seed_value = _args.parse_integer("seed", seed, 0, 2**32 - 1)
    stream.seed(stream.seed_value or _DEFAULT_SEED)
    return None


def _draw_array(size: tuple[Any, ...], convert: Callable[[Array], Array]) -> Any:
    """An array of this `size`, filled column by column with `convert` of uniform numbers."""
    if size and isinstance(size[0], str):
        raise_invalid_parameter("size", size[0], "an integer. To seed the stream, call rng(seed)")
    if len(size) == 1 and isinstance(size[0], tuple) and len(size[0]) == 1:
        size = 1, size[0][0]  # The shape of a NumPy vector, which must not make a square.
    lengths = np.ravel(size[0]).tolist() if len(size) == 1 else size
    shape = [_args.parse_integer("size", length, 0) for length in lengths] * (
        2 if len(lengths) == 1 else 1
    )
    values = convert(stream.random_sample(math.prod(shape)))
    if values.size == 1:
        return values.item()
    return values if len(shape) == 2 and 1 in shape else values.reshape(shape, order="F")


def rand(*size: Any) -> Any:
    """Uniform numbers, filled column by column: a float, n x n for ``rand(n)``, or m x n.

    The sizes may be one sequence, such as ``X.shape``. A single row or column is returned 1-D.
    """
    return _draw_array(size, lambda uniform: uniform)


def randn(*size: Any) -> Any:
    """Standard normal numbers, sized as in `rand`. **MATLAB's own randn gives other numbers.**

    Its default generator has no published specification. These are ``norminv(rand(...))``, so
    write that in MATLAB to get the same numbers in both languages.

    Examples
    --------
    >>> rng(0)
    >>> randn(1, 3).round(4)
    array([ 0.8954,  1.3153, -1.1408])
    """
    return _draw_array(size, _compute_normal_quantiles)


def _compute_normal_quantiles(p: Array) -> Array:
    """`NormalDist.inv_cdf` of each of `p`, vectorised for the 85% that are not in a tail."""
    from statistics import NormalDist  # Deferred: it imports decimal and fractions.

    quantile = NormalDist().inv_cdf
    if len(p) < _MIN_VECTORIZED_SIZE:
        return np.fromiter(map(quantile, memoryview(p)), float)
    q, polynomials = p - 0.5, np.zeros((2, len(p)))
    r = 0.180625 - q * q
    for numerator, denominator in _CENTRAL_COEFFICIENTS:  # Horner's rule, in place.
        polynomials *= r
        polynomials += [[numerator], [denominator]]
    result, tails = q * polynomials[0] / polynomials[1], np.flatnonzero(abs(q) > 0.425)
    result[tails] = np.fromiter(map(quantile, memoryview(p[tails])), float)
    return result


def randi(imax: Any, *size: Any) -> Any:
    """Integers from 1 to `imax`, or from a to b for ``[a, b]``, sized as in `rand`.

    Subtract 1 to index with them.
    """
    minimum, maximum = np.ravel(imax) if np.size(imax) == 2 else (1, imax)
    minimum = _args.parse_integer("imin", minimum, -MAX_EXACT_INTEGER, MAX_EXACT_INTEGER)
    count = (
        _args.parse_integer("imax", maximum, minimum, minimum + MAX_EXACT_INTEGER - 1) - minimum + 1
    )
    return _draw_array(size, lambda uniform: np.floor(count * uniform).astype(np.int64) + minimum)


def randperm(n: Any, k: Any = None) -> Array:
    """The numbers 1 to `n` in random order, or the first `k` of them. Subtract 1 to index.

    With `k`, MATLAB may select other numbers.
    """
    n = _args.parse_integer("n", n, 0)
    k = n if k is None else _args.parse_integer("k", k, 0, n)
    return np.argsort(stream.random_sample(n), kind="stable")[:k] + 1

"""Block Lanczos: the top eigenpairs of a covariance that is known only by its products.

Each product adds a block of vectors to a fully orthogonalised basis. The eigenpairs within the
basis (the Ritz pairs) have converged when each residual ``|sigma u - s u|`` is at the level of the
rounding error. A thick restart (Wu and Simon 2000) bounds the basis. Vectors are rows here.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from numfeat._linalg.rank import EPS64, MIN_RESOLVED_RATIO
from numfeat._validation.arrays import Array

_MAX_ACCELERATION = 3  # The convergence rate grows during a run, by up to about this factor.
_MIN_GRAM_RATIO = 1e-6  # Rows whose Gram eigenvalues are within this ratio need no QR.
_TIE_TOLERANCES = 1e3  # Variances within this many residual tolerances count as tied.
_MISS_PROBABILITY = 1e-6  # That `_has_eigenvalue_above` overlooks an eigenvalue.

type Product = Callable[[Array], Array]  # V (b x dimension) to V sigma


class Precision(NamedTuple):
    """The accuracy that the rounding errors of the products allow."""

    residual: float  # The tolerance for a residual, relative to the pair's own variance.
    min_ratio: float  # Of the largest variance. One above this has the documented accuracy.
    noise: float  # The tolerance for a pair below that, relative to the largest variance.

    def resolves(self, S: Array) -> bool:
        """Whether each of the descending variances `S` has the documented accuracy."""
        return bool(S[-1] > self.min_ratio * S[0])

    def compute_tolerances(self, S: Array) -> Array:
        """The largest residual that is accepted for each of the descending variances `S`."""
        floor = np.where(self.min_ratio * S[0] < S, EPS64, self.noise)
        return self.residual * S + floor * S[0] + np.finfo(float).tiny


DOUBLE = Precision(1e-12, MIN_RESOLVED_RATIO, 1e-14)
SINGLE = Precision(1e-6, 1e-3, 1e-5)


class LanczosOptions(NamedTuple):
    """With `random`, the run is the randomised solver: its result at `max_steps` is accepted."""

    width: int  # Vectors in a block.
    precision: Precision = DOUBLE
    max_steps: float = math.inf
    max_size: float = math.inf  # Vectors in the basis, before it is restarted.
    random: "np.random.Generator | None" = None


class RitzPairs(NamedTuple):
    """Directions `U` (dimension x k), and their variances `S` in descending order."""

    U: Array
    S: Array


def estimate_steps(k: int, width: int) -> float:
    """The typical number of products for `k` pairs, where the variances decay as in real data."""
    return 10 + (3 * k + 12) / width


def run_lanczos(
    product: Product, dimension: int, count: int | Callable[[Array], int], options: LanczosOptions
) -> RitzPairs | None:
    """The top `count` pairs; None if they need more than `max_steps` products.

    A callable `count` takes the current variances. The start is fixed, unless there is a `random`.
    """
    get_count = count if callable(count) else lambda _: count
    basis = _Basis(dimension, options)
    steps, next_check, previous = 0, 1, (0, 0.0)
    while True:
        basis.extend(product)
        steps += 1
        is_last = steps >= options.max_steps or basis.size == dimension
        if steps < next_check and not (is_last or basis.is_full):
            continue
        S, Y = basis.compute_ritz_pairs()
        k = min(get_count(S), dimension)
        if k > basis.size and not is_last:
            next_check = steps + (1 if callable(count) else (k - basis.size) // basis.width)
            continue
        tolerances = options.precision.compute_tolerances(S[:k])
        with np.errstate(over="ignore"):  # The tolerance of a zero variance is tiny.
            error = (basis.compute_residuals(Y[:, :k]) / tolerances).max()
        if (error <= 1 and k <= basis.size) or (is_last and options.random):
            break
        remaining, previous = _extrapolate_steps(*previous, steps, error), (steps, error)
        if is_last or _is_too_slow(steps, remaining, k, dimension, options):
            return None
        # A check decomposes a matrix of the basis's size, so it is not made at every step.
        next_check = steps + int(max(min(0.7 * remaining, steps / 4), 1))
        if basis.is_full:
            basis.restart(S, Y, (k + basis.size) // 2)

    is_final = basis.size == dimension or options.random
    bound = None if is_final else _find_tie_bound(S[:k], tolerances, basis.width)
    if bound is not None and _has_eigenvalue_above(bound, product, basis, S, Y, k):
        del basis
        wider = options._replace(
            width=min(k, 4 * options.width), max_steps=options.max_steps - steps
        )
        return run_lanczos(product, dimension, count, wider)
    return RitzPairs((Y[:, :k].T @ basis.vectors[: basis.size]).T, S[:k])


def _is_too_slow(
    steps: int, remaining: float, k: int, dimension: int, options: LanczosOptions
) -> bool:
    """Whether a run that has an extrapolated `remaining` steps will exceed `max_steps`."""
    has_rate = steps >= 5 + 2 * k / options.width
    # A flat spectrum starts slowly, but that of noise converges in about this many steps.
    noise_steps = math.cbrt(dimension) * (4 + 7 / options.width) + 4 * k / options.width
    predicted = min(steps + remaining / _MAX_ACCELERATION, noise_steps)
    return has_rate and predicted > options.max_steps


def _extrapolate_steps(old_steps: int, old_error: float, steps: int, error: float) -> float:
    """The further steps until the error is 1, at the rate between two checks; 0 if unknown."""
    if not 1 < error < old_error:
        return 0
    return math.log(error) / math.log(old_error / error) * (steps - old_steps)


def _find_tie_bound(S: Array, tolerances: Array, width: int) -> float | None:
    """A lower bound on any variance that is missing from `S`; None if none can be missing.

    A run finds at most `width` copies of a multiple eigenvalue, so `width` equal variances may
    have more copies. Those belong in `S` only if they exceed its last entry.
    """
    if len(S) <= width:
        return None
    first, last = S[: len(S) - width + 1], S[width - 1 :]
    margin = _TIE_TOLERANCES * tolerances[: len(first)]
    tied = last[(first - last <= margin) & (last - S[-1] > margin)]
    return 0.9 * tied[-1] + 0.1 * S[-1] if tied.size else None


def _has_eigenvalue_above(
    bound: float, product: Product, basis: "_Basis", S: Array, Y: Array, k: int
) -> bool:
    """Whether the covariance has an eigenvalue above `bound`, besides the first `k` Ritz pairs.

    It has none if ``bound I - sigma`` is positive definite on their complement, so this solves a
    random system there by conjugate gradients. Until they meet negative curvature, the residual
    keeps its initial component along such an eigenvector, which is a standard normal number.
    """
    # Deflating further pairs saves steps. Each lowers a missing eigenvalue by at most its term of
    # this sum, which must stay within the margin that `_find_tie_bound` leaves.
    terms = (basis.compute_residuals(Y[:, k:]) / bound) ** 2 / (1 - S[k:] / bound)
    Y = Y[:, : k + terms.cumsum().searchsorted(0.05 * (1 - S[k - 1] / bound))]
    vectors, projector = basis.vectors[: basis.size], Y @ Y.T

    def deflate(V: Array) -> Array:
        return V - ((V @ vectors.T) @ projector) @ vectors

    residual = deflate(basis.random.standard_normal((1, basis.dimension)))
    direction, square = residual.copy(), np.vdot(residual, residual)
    while square > _MISS_PROBABILITY**2:
        image = direction - deflate(product(direction)) / bound
        if (curvature := np.vdot(direction, image)) <= 0:
            return True
        residual -= square / curvature * image
        square, previous_square = np.vdot(residual, residual), square
        direction = residual + square / previous_square * direction
    return False


class _Basis:
    """Orthonormal `vectors`, of which the first `size` have been multiplied, and the `projected`
    covariance within those. The next block follows them; `coupling` links the last one to it."""

    def __init__(self, dimension: int, options: LanczosOptions) -> None:
        self.dimension, self.width = dimension, min(options.width, dimension)
        self.random = options.random or np.random.default_rng(0)
        self.max_size = options.max_size + 4 * self.width
        self.size = self.coupled_start = self.discarded_count = 0
        self.scale = 0.0  # The largest entry of any product. Dividing by it prevents overflow.
        self.vectors, self.projected = np.empty((0, dimension)), np.zeros((0, 0))
        self._reserve(self.max_size if self.max_size < math.inf else 8 * self.width)
        start = self.random.standard_normal((self.width, dimension))
        self.vectors[: self.width] = _orthonormalize(start)

    @property
    def is_full(self) -> bool:
        return self.size + 2 * self.width > self.max_size and self.max_size < self.dimension

    def extend(self, product: Product) -> None:
        """Multiply the next block, and append the part of its image that is outside the basis."""
        start, end = self.size, min(self.size + self.width, self.dimension)
        self._reserve(end + self.width)
        vectors, image = self.vectors[:end], product(self.vectors[start:end])
        self.scale = max(self.scale, float(abs(image).max()))
        image = image / (self.scale or 1)

        # In exact arithmetic the image has components only along the vectors from `coupled_start`.
        # The second pass, over all the vectors, removes the rounding errors.
        coupled = vectors[self.coupled_start :]
        components = image @ coupled.T
        image -= components @ coupled
        corrections = image @ vectors.T
        image -= corrections @ vectors
        corrections[:, self.coupled_start :] += components
        self.projected[start:end, :end] = corrections * self.scale

        block = self._build_next_block(image[: self.dimension - end], vectors)
        self.vectors[end : end + len(block)] = block
        self.coupling, self.coupled_start, self.size = block @ image.T, start, end

    def compute_ritz_pairs(self) -> tuple[Array, Array]:
        """The descending variances S, and their directions Y as combinations of the vectors."""
        S, Y = np.linalg.eigh(self.projected[: self.size, : self.size], UPLO="L")
        return np.maximum(S[::-1], 0), Y[:, ::-1]

    def compute_residuals(self, Y: Array) -> Array:
        """The norm of the part of each pair's image that is outside the basis."""
        return np.linalg.norm(self.coupling @ Y[self.coupled_start :], axis=0) * self.scale

    def restart(self, S: Array, Y: Array, count: int) -> None:
        """Replace the multiplied vectors with the first `count` Ritz vectors."""
        rotation = np.ascontiguousarray(Y[:, :count].T)
        for columns in np.array_split(self.vectors, 8, axis=1):  # So that the temporary is small.
            columns[:count] = rotation @ columns[: self.size]
        self.vectors[count : count + self.width] = self.vectors[self.size : self.size + self.width]
        self.projected[:count, :count] = np.diag(S[:count])
        self.discarded_count += self.size - count
        self.size, self.coupled_start = count, 0
        if self.discarded_count > self.dimension:  # The run stagnates. A full basis always ends it.
            self.max_size, self.discarded_count = 2 * self.max_size, 0

    def _build_next_block(self, rows: Array, vectors: Array) -> Array:
        """Orthonormal rows that span `rows`, and are orthogonal to `vectors`."""
        if not len(rows):
            return rows
        gram = rows @ rows.T
        if len(rows) == 1 and gram[0, 0] > EPS64**1.5:
            return rows / math.sqrt(gram[0, 0])
        squares, rotation = np.linalg.eigh(gram)
        if squares[0] > max(_MIN_GRAM_RATIO * squares[-1], EPS64**1.5):
            return _orthonormalize((rotation / np.sqrt(squares)).T @ rows)
        # The rows are nearly dependent, or only rounding errors, as when the basis spans the data.
        # Noise at that level supplies new directions.
        rows = rows + EPS64 * self.random.standard_normal(rows.shape)
        for _ in range(2):
            rows = np.linalg.qr((rows - (rows @ vectors.T) @ vectors).T)[0].T
        return rows

    def _reserve(self, size: float) -> None:
        capacity = len(self.vectors)
        if capacity < min(size, self.dimension):
            size = int(min(max(size, 2 * capacity), self.dimension))
            vectors, self.vectors = self.vectors, np.empty((size, self.dimension))
            self.vectors[:capacity] = vectors
            self.projected = np.pad(self.projected, (0, size - capacity))


def _orthonormalize(rows: Array) -> Array:
    """The nearest orthonormal rows to well-conditioned `rows`. This is faster than a QR."""
    squares, rotation = np.linalg.eigh(rows @ rows.T)
    return ((rotation / np.sqrt(squares)) @ rotation.T) @ rows

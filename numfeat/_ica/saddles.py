"""The saddle-point test: find pairs of outputs that are still mixtures, and rotate them.

The contrast can have a false minimum between two or three sources. Rotating a pair of such outputs
raises their negentropy, which also measures skew (after Tichavský and Koldovský 2006).
"""

import numpy as np

from numfeat._validation.arrays import Array

_ODD_WEIGHT, _EVEN_WEIGHT = 7.41, 33.7  # Of Hyvärinen's (1998) approximation of negentropy.
_ANGLES = np.radians([22.5, 45, 67.5])
_MAX_SWEEPS = 10
_MIN_NEGENTROPY_RATIO = 1.2  # After a rotation, relative to before it.
_MIN_SKEW_RATIO = 4  # The odd term of the negentropy, relative to the even term.
_NOISE_BOUND = 20  # A Gaussian pair's negentropy on m rows is almost never above this over m.
# An independent pair's dependence exceeds this with a probability of about 1%. That of a mixture
# grows with the rows: at least 3 on 300 rows, and 20 on 1,000, for the sources in the tests.
_MIN_DEPENDENCE = 1


def rotate_mixed_pairs(W: Array, Y: Array) -> Array | None:
    """The rotation `W` with its mixed pairs separated; None if it has none.

    `Y` (q x m) is a sample of its outputs.
    """
    W, Y = W.copy(), np.array(Y, np.float32, order="C")
    for sweep in range(_MAX_SWEEPS):
        if not (rotations := _find_pair_rotations(Y)):
            return W if sweep else None
        for pair, angle in rotations:
            givens = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
            Y[pair], W[:, pair] = givens @ Y[pair], W[:, pair] @ givens.T
    return W


def _find_pair_rotations(Y: Array) -> list[tuple[list[int], float]]:
    """Disjoint pairs of the signals `Y` (q x m), each with an angle that raises its negentropy."""
    first, second = _find_dependent_pairs(Y)
    if not first.size:
        return []
    a, b = Y[first], Y[second]
    before = compute_negentropy(a) + compute_negentropy(b)
    after = np.array(
        [
            compute_negentropy(c * a + s * b) + compute_negentropy(c * b - s * a)
            for c, s in zip(np.cos(_ANGLES).tolist(), np.sin(_ANGLES).tolist(), strict=True)
        ]
    )
    gains = after.max(axis=0) - _MIN_NEGENTROPY_RATIO * before - _NOISE_BOUND / Y.shape[1]
    rotations, used = [], set[int]()
    for index in np.argsort(-gains)[: (gains > 0).sum()]:
        pair = [first[index], second[index]]
        if used.isdisjoint(pair):
            rotations.append((pair, _ANGLES[after[:, index].argmax()]))
            used.update(pair)
    return rotations


def _find_dependent_pairs(Y: Array) -> tuple[Array, Array]:
    """The indices of up to q pairs whose magnitudes depend significantly on the other signal."""
    (q, m), gaussian = Y.shape, np.exp(-0.5 * Y * Y)
    gaussian -= gaussian.sum(axis=1, keepdims=True) / m
    even, odd = gaussian @ gaussian.T, gaussian @ Y.T
    dependence = (16 * even**2 + odd**2 + odd.T**2) / m  # The variance of `gaussian` is near 1/16.
    first, second = np.nonzero(dependence > _MIN_DEPENDENCE)
    top = np.argsort(-dependence[first, second])
    top = top[first[top] < second[top]][:q]
    return first[top], second[top]


def compute_negentropy(Y: Array) -> Array:
    """The approximate negentropy of each row of `Y`, of unit variance. It is 0 for a Gaussian."""
    odd, even = _compute_negentropy_terms(Y)
    return odd + even


def is_skew_dominant(Y: Array) -> Array:
    """Whether the odd term is nearly all of the negentropy, for each row of `Y`."""
    odd, even = _compute_negentropy_terms(Y)
    return odd > _MIN_SKEW_RATIO * even + _NOISE_BOUND / Y.shape[1]


def _compute_negentropy_terms(Y: Array) -> tuple[Array, Array]:
    m, gaussian = Y.shape[1], np.exp(-0.5 * Y * Y)
    odd, even = np.vecdot(Y, gaussian) / m, gaussian.sum(axis=1) / m - 0.5**0.5
    return _ODD_WEIGHT * odd**2, _EVEN_WEIGHT * even**2

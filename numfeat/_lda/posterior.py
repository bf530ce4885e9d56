"""Classification by the nearest class mean in LDA's reduced space.

Scores are K x n here, one class a row: NumPy reduces over a few long rows much faster than along
many short ones. Each `finish` function converts them to a result of n rows.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from numfeat._validation.arrays import Array

_MAX_EXPANDED_DISTANCE = 3e3  # Beyond this, expanding a squared distance loses half its digits.
MAX_BLOCK_SCORES = 2**17  # Otherwise the scores of many classes would be larger than the data.


def compute_scores(
    finish: Callable[[Array], Array], centroids: Array, priors: Array, Z: Array
) -> Array:
    """`finish` of ``log prior_y - |z - z_y|^2 / 2``, up to a constant for each row z of `Z`."""
    # ``z'c - |c|^2 / 2`` is one product, but it cancels along an axis on which the classes are very
    # far apart. Along those axes the differences are computed directly.
    is_distant = abs(centroids).max(axis=0) > _MAX_EXPANDED_DISTANCE
    coefficients = np.where(is_distant, 0, centroids)
    intercepts = np.log(priors) - np.einsum("ij,ij->i", coefficients, coefficients) / 2

    def score_block(Z: Array) -> Array:
        scores = coefficients @ Z.T
        scores += intercepts[:, None]
        for axis in np.flatnonzero(is_distant):
            differences = np.subtract(Z[:, axis], centroids[:, axis, None])
            differences *= differences
            differences *= 0.5
            scores -= differences
        return finish(scores)

    block_count = min(len(Z) * len(centroids) // MAX_BLOCK_SCORES, len(Z))
    if block_count < 2:
        return score_block(Z)
    return np.concatenate([score_block(block) for block in np.array_split(Z, block_count)])


def select_best(scores: Array) -> Array:
    """The index of the top score; NaN for a row that is not finite, so that it is reported."""
    return (scores.argmax(axis=0) + 0 * scores.sum(axis=0))[:, None]


def compute_decision(scores: Array) -> Array:
    return (scores[1:] - scores[:1] if len(scores) == 2 else scores).T


def compute_log_probabilities(dtype: DTypeLike, scores: Array) -> Array:
    """The top probability is rounded to `dtype` first, so that where it is 1 its log is 0."""
    scores -= scores.max(axis=0)
    max_probabilities = (1 / np.exp(scores).sum(axis=0)).astype(dtype, copy=False)
    scores += np.log(max_probabilities, dtype=np.float64)
    return scores.T


def compute_probabilities(scores: Array) -> Array:
    scores -= scores.max(axis=0)
    np.exp(scores, out=scores)
    scores /= scores.sum(axis=0)
    return scores.T

"""PCA and ZCA whitening, as in Stanford's UFLDL tutorial.

`U` (p x k) and `S` (k) come from `pca.svd`; `x` is p x m with **one example per column**.

Examples
--------
>>> from numfeat import pca
>>> x = np.array([[3, -3, 1, -1], [1, -1, 2, -2]])
>>> U, S = pca.svd(pca.covariance(x))
>>> np.allclose(pca.covariance(zca_whiten(U, S, x, epsilon=0)), np.eye(2))
True
"""

import numpy as np
from numpy.typing import ArrayLike

from numfeat._linalg import rank
from numfeat._validation.arrays import Array
from numfeat._validation.data import check_examples, require_row_count
from numfeat._validation.parameters import (
    check_finite,
    check_nonnegative,
    check_variances,
    require_finite_sums,
)

_ZERO_VARIANCE_MESSAGE = (
    "epsilon=0 would divide by a variance that is lost in rounding. Pass a positive "
    "epsilon, or use numfeat.PCA(whiten=True) or numfeat.ZCA(epsilon=0), which are exact."
)


def pca_matrix(U: ArrayLike, S: ArrayLike, epsilon: float = 1e-5) -> Array:
    """``diag(1./sqrt(diag(S) + epsilon)) * U'``, which is k x p."""
    U, S = _check_spectrum(U, S, epsilon)
    return (U / np.sqrt(S + epsilon)).T


def pca_inverse(U: ArrayLike, S: ArrayLike, epsilon: float = 1e-5) -> Array:
    """``U * diag(sqrt(diag(S) + epsilon))``, which is p x k and undoes `pca_matrix`."""
    U, S = _check_spectrum(U, S, epsilon)
    return U * np.sqrt(S + epsilon)


def pca_whiten(U: ArrayLike, S: ArrayLike, x: ArrayLike, epsilon: float = 1e-5) -> Array:
    """``xPCAwhite = diag(1./sqrt(diag(S) + epsilon)) * U' * x``, which is k x m."""
    U, S, x = _check_spectrum_and_examples(U, S, x, epsilon)
    return _multiply_factors(pca_matrix(U, S, epsilon), x)


def zca_whiten(U: ArrayLike, S: ArrayLike, x: ArrayLike, epsilon: float = 1e-5) -> Array:
    """``xZCAwhite = U * diag(1./sqrt(diag(S) + epsilon)) * U' * x``, which is p x m."""
    U, S, x = _check_spectrum_and_examples(U, S, x, epsilon)
    return _multiply_factors(U / np.sqrt(S + epsilon), U.T, x)


def _check_spectrum(U: ArrayLike, S: ArrayLike, epsilon: float) -> tuple[Array, Array]:
    U, S = check_finite("U", U), check_variances("S", S)
    if U.shape[1:] != S.shape:
        raise ValueError(f"U must have a column for each of the {len(S)} variances, not {U.shape}.")
    if not check_nonnegative("epsilon", epsilon) + S.min():
        raise ValueError(_ZERO_VARIANCE_MESSAGE)
    return U, S


def _check_spectrum_and_examples(
    U: ArrayLike, S: ArrayLike, x: ArrayLike, epsilon: float
) -> tuple[Array, Array, Array]:
    U, S = _check_spectrum(U, S, epsilon)
    if not epsilon and S.min() <= rank.compute_exact_tolerance(len(U)).relative * S.max():
        raise ValueError(_ZERO_VARIANCE_MESSAGE)
    x = check_examples(x)
    require_row_count("x", x, len(U))
    return U, S, x


@np.errstate(all="ignore")
def _multiply_factors(*factors: Array) -> Array:
    """The product, in the cheapest order, of matrices of which the last is x."""
    result = np.linalg.multi_dot(factors)
    require_finite_sums(result[0], x=factors[-1])
    return result

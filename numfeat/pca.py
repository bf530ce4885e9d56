"""Principal components: one function for each MATLAB line of Stanford's UFLDL tutorial.

As there, `x` is p x m with **one example per column**. `S` is the 1-D diagonal.

Examples
--------
>>> x = np.array([[3, -3, 0, 0], [0, 0, 1, -1]])
>>> U, S = svd(covariance(x))
>>> S, variance_retained(S, 1)
(array([4.5, 0.5]), 0.9)
>>> recover(U, reduce(U, x, 1))
array([[ 3., -3.,  0.,  0.],
       [ 0.,  0.,  0.,  0.]])
"""

import numpy as np
from numpy.typing import ArrayLike

from numfeat._linalg import eigen
from numfeat._linalg.eigen import compute_signs as signs
from numfeat._validation.arrays import Array, as_float
from numfeat._validation.data import (
    check_examples,
    check_matrix,
    multiply_finite,
    require_row_count,
)
from numfeat._validation.errors import require_memory
from numfeat._validation.parameters import (
    check_covariance,
    check_descending_variances,
    check_integer,
    is_number,
    raise_invalid_parameter,
    require_finite_sums,
)

__all__ = [
    "choose_k",
    "covariance",
    "recover",
    "reduce",
    "remove_mean",
    "rotate",
    "signs",
    "svd",
    "variance_retained",
]


@np.errstate(all="ignore")
def remove_mean(x: ArrayLike) -> Array:
    """Remove each column's own mean: ``avg = mean(x, 1); x = x - repmat(avg, size(x, 1), 1)``.

    `x` and the result are p x m.
    """
    x = check_examples(x)
    avg = x.mean(axis=0, dtype=np.float64)
    require_finite_sums(avg, x=x)
    try:
        with np.errstate(over="raise"):
            return (x - avg).astype(x.dtype, copy=False)
    except FloatingPointError:
        raise ValueError(f"x is too large: the result overflows {x.dtype}. Rescale it.") from None


@np.errstate(all="ignore")
def covariance(x: ArrayLike) -> Array:
    """``sigma = x * x' / size(x, 2)``: p x p for `x` of p x m, in float64. No mean is removed."""
    x = np.asarray(check_matrix(x, "x"))
    remedy = "Is each example a column of x? If so, numfeat.PCA and numfeat.ZCA avoid that matrix."
    require_memory(len(x) ** 2, f"The covariance of x, {x.shape[0]} x {x.shape[1]},", remedy)
    x = as_float(x, np.float64)
    sigma = x @ x.T / x.shape[1]
    require_finite_sums(sigma.diagonal(), x=x)
    if sigma.diagonal().max() < 1e-290 and x.any():
        raise ValueError(
            f"x is too small: its largest magnitude is {abs(x).max():.3g}, and its squares "
            "underflow float64. Rescale it to above 1e-140."
        )
    return sigma


def svd(sigma: ArrayLike, k: int | None = None, *, refine: bool = True) -> eigen.Eigenpairs:
    """``[U, S, V] = svd(sigma)`` of a covariance: U (p x p) and S (p), descending and at least 0.

    With `k` there are only the first k, as from `svds`. Each column of U has the sign that `signs`
    gives it, where MATLAB has no rule.

    Without `refine`, each variance has the rounding error of the largest, as in MATLAB. With it,
    the small variances of rows in very different units are accurate too.
    """
    sigma = check_covariance("sigma", sigma)
    k = len(sigma) if k is None else check_integer("k", k, 1, len(sigma))
    pairs = eigen.compute_top_eigenpairs(sigma, k)
    require_finite_sums(pairs.S, sigma=sigma)
    U, S = eigen.refine_eigenpairs(sigma, pairs) if refine else pairs
    return eigen.Eigenpairs(U * signs(U), S)


def rotate(U: ArrayLike, x: ArrayLike) -> Array:
    """``xRot = U' * x``: k x m, for `U` of p x k and `x` of p x m."""
    U, x = _check_directions(U), check_examples(x)
    require_row_count("x", x, len(U))
    return multiply_finite(U.T, x, "x")


def reduce(U: ArrayLike, x: ArrayLike, k: int) -> Array:
    """Keep the top `k` principal components: ``xTilde = U(:, 1:k)' * x``, which is k x m."""
    U = _check_directions(U)
    return rotate(U[:, : check_integer("k", k, 1, U.shape[-1])], x)


def recover(U: ArrayLike, x_tilde: ArrayLike) -> Array:
    """``xHat = U(:, 1:k) * xTilde``: p x m, for `x_tilde` of k x m."""
    U, x_tilde = _check_directions(U), check_examples(x_tilde, "x_tilde")
    k = check_integer("len(x_tilde)", len(x_tilde), 1, U.shape[-1], ", with one example a column")
    return multiply_finite(U[:, :k], x_tilde, "x_tilde")


def variance_retained(S: ArrayLike, k: int) -> float:
    """``sum(lambda(1:k)) / sum(lambda)``, for the descending variances `S` (p)."""
    fractions = _compute_cumulative_fractions(S)
    return float(fractions[check_integer("k", k, 1, len(fractions)) - 1])


def choose_k(S: ArrayLike, retain: float = 0.99) -> int:
    """The smallest k for which the descending variances `S` (p) retain at least that fraction."""
    if not (is_number(retain) and 0 < retain <= 1):
        raise_invalid_parameter("retain", retain, "a fraction above 0 and at most 1")
    return int(np.searchsorted(_compute_cumulative_fractions(S), retain * (1 - 1e-12))) + 1


def _check_directions(U: ArrayLike) -> Array:
    return as_float(check_matrix(U, "U"))


@np.errstate(all="ignore")
def _compute_cumulative_fractions(S: ArrayLike) -> Array:
    """``cumsum(lambda) / sum(lambda)``."""
    S = check_descending_variances("S", S)
    cumulative = S.cumsum()
    require_finite_sums(cumulative[-1], S=S)
    return cumulative / cumulative[-1]

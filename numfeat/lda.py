"""Reduced-rank LDA in three steps (Hastie, Tibshirani and Friedman, section 4.3.3).

`sigma` is the pooled within-class covariance, p x p. `means` is K x p, one class a row.

Examples
--------
>>> reduced_rank(np.diag([4, 1]), [[0, 0], [2, 0]], 1)
array([[0.5, 0. ]])
"""

import numpy as np
from numpy.typing import ArrayLike

from numfeat import pca, whitening
from numfeat._linalg import rank
from numfeat._linalg.covariance import Covariance
from numfeat._linalg.eigen import Eigenpairs
from numfeat._validation.arrays import Array, get_machine_epsilon
from numfeat._validation.data import check_matrix
from numfeat._validation.parameters import (
    check_covariance,
    check_finite,
    check_integer,
    check_probabilities,
)


def sphere(sigma: ArrayLike | Eigenpairs) -> Array:
    """Step 1: with ``sigma = U D U'``, the p x p map ``D^(-1/2) U'``.

    In place of `sigma` you may pass its decomposition, as `pca.svd` returns it.
    """
    U, D = sigma if isinstance(sigma, Eigenpairs) else _decompose_nonsingular(sigma)
    _require_full_rank(int(np.count_nonzero(D)), len(D))
    return whitening.pca_matrix(U, D, epsilon=0)


@np.errstate(all="ignore")
def between_covariance(means: ArrayLike, weights: ArrayLike | None = None) -> Array:
    """Step 2: ``(1/K) sum_y (mu_y - mu_bar)(mu_y - mu_bar)'``, which is p x p.

    `weights` (K class priors) replaces the 1/K, there and in the mean of the means `mu_bar`.
    """
    deviations, weights = _center_means(means, weights)
    deviations *= np.sqrt(weights)[:, None]
    between = deviations.T @ deviations
    if not np.isfinite(between.diagonal()).all():
        raise ValueError("means are too far apart: their squares overflow float64.")
    return between


def discriminants(
    sphered_means: ArrayLike, weights: ArrayLike | None = None
) -> tuple[Array, Array]:
    """The eigenvectors (r x under K) and eigenvalues of step 2 for `sphered_means` (K x r).

    They lie in the span of the centered means, so no r x r matrix is needed.
    """
    means, weights = _center_means(sphered_means, weights)
    check_integer("The number of classes", len(means), 2)
    # The weighted means sum to zero, so the one of most weight is a combination of the others.
    basis = np.linalg.qr(np.delete(means, weights.argmax(), axis=0).T)[0]
    U, S = pca.svd(between_covariance(means @ basis, weights))
    return basis @ U, S


def reduced_rank(
    sigma: ArrayLike, means: ArrayLike, L: int, weights: ArrayLike | None = None
) -> Array:
    """Step 3: the L x p map onto the top L <= K - 1 directions of the sphered means.

    Its rows also solve Fisher's problem ``between_covariance w = lambda sigma w``.
    """
    means, weights = _center_means(means, weights)
    K, p = means.shape
    if np.shape(sigma) != (p, p):
        raise ValueError(
            f"means must hold one class a row: it is {K} x {p}, and sigma {np.shape(sigma)}."
        )
    check_integer("L", L, 1, min(K - 1, p), ", the lesser of K - 1 and p")
    sphering = sphere(sigma)
    W = sphering.T @ discriminants(means @ sphering.T, weights)[0][:, :L]
    return (W * pca.signs(W)).T


def _center_means(means: ArrayLike, weights: ArrayLike | None) -> tuple[Array, Array]:
    means = check_finite("means", check_matrix(means, "means"))
    K = len(means)
    weights = np.full(K, 1 / K) if weights is None else check_probabilities("weights", weights, K)
    means = means - means[0]
    return means - weights @ means, weights


def _require_full_rank(sigma_rank: int, p: int) -> None:
    if sigma_rank < p:
        raise ValueError(
            f"sigma is singular (rank {sigma_rank} of {p}), so it cannot be sphered. "
            "numfeat.LDA drops or shrinks such directions."
        )


def _decompose_nonsingular(value: ArrayLike) -> Eigenpairs:
    """`pca.svd` of the covariance `value`, with U accurate enough to sphere in any units."""
    sigma = check_covariance("sigma", value)
    p, nonconstant_mask = len(sigma), sigma.diagonal() > 0
    covariance = Covariance(sigma).select_columns(nonconstant_mask)
    relative, *noise = rank.compute_exact_tolerance(p).select_columns(nonconstant_mask)
    storage_error = p * get_machine_epsilon(np.asarray(value).dtype)
    tolerance = rank.Tolerance(relative + storage_error, *noise)
    _require_full_rank(rank.compute_rank(covariance, tolerance) if nonconstant_mask.any() else 0, p)
    return pca.svd(sigma)

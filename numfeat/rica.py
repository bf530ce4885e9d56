"""Reconstruction ICA (Le et al. 2011), as MATLAB's ``rica`` defines it.

X is n x p, one observation a row; V and W are p x q, one feature a column::

    w_j = v_j / sqrt(v_j' v_j + 1e-8)
    h(V) = (lambda / n) sum_i |W W' x_i - x_i|^2 + (1 / n) sum_i sum_j sigma_j g(w_j' x_i)
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from numfeat._data.gram import Gram
from numfeat._data.rows import check_rows
from numfeat._data.threads import limit_blas_threads
from numfeat._kernels.layout import CONTRASTS, EPSILON
from numfeat._validation.arrays import Array, as_float
from numfeat._validation.data import check_weight_matrix
from numfeat._validation.parameters import check_choice, check_nonnegative, check_signs


def normalize(V: ArrayLike, epsilon: float = EPSILON) -> tuple[Array, Array]:
    """W (p x q), with ``v / sqrt(v' v + epsilon)`` for each column of V, and those q roots."""
    V = as_float(V, np.float64)
    norms = np.sqrt(np.einsum("ij,ij->j", V, V) + epsilon)
    return V / norms, norms


def normalize_gradient(W: Array, norms: Array, gradient: Array) -> Array:
    """Carry a `gradient` with respect to W (p x q) back through `normalize`, to V."""
    result = W * -np.einsum("ij,ij->j", W, gradient)
    result += gradient
    result /= norms
    return result


def _compute_reconstruction(gram: Gram, W: Array) -> tuple[float, Array]:
    """``sum_i |W W' x_i - x_i|^2`` and half its gradient, from ``X' X`` alone."""
    p, q = W.shape
    SW = gram.multiply_scatter(W)
    # With E = W W' - I the value is trace(E S E), and half the gradient is E S W + S E W.
    if q <= p:
        product = SW @ (W.T @ W)
        half_gradient = W @ (W.T @ SW)
    else:
        outer = W @ W.T
        product = (SW @ W.T) @ W
        half_gradient = outer @ SW
    product -= SW
    product -= SW
    value = gram.trace + np.vdot(W, product)
    half_gradient += product
    # The mean is reconstructed directly, since its square can be far larger than the scatter.
    response = gram.mean @ W
    residual = W @ response - gram.mean
    half_gradient += np.stack([residual, gram.mean], axis=1) @ (
        gram.n * np.stack([response, residual @ W])
    )
    return float(max(value, 0) + gram.n * (residual @ residual)), half_gradient


@dataclass(frozen=True)
class Objective:
    """``V -> (h, dh/dV)`` for V of p x q, with the sums over rows multiplied by `scale`.

    Made by `objective`. A `scale` of 1 / n gives h, and 1 gives the n h that MATLAB minimises.
    The UFLDL course's cost has a `sparsity_weight` on the contrast, and other epsilons.
    """

    gram: Gram
    reconstruction_weight: float
    contrast: str
    signs: Array
    scale: float = 1.0
    norm_epsilon: float = EPSILON
    sqrt_epsilon: float = EPSILON
    sparsity_weight: float = 1.0

    @np.errstate(all="ignore")
    @limit_blas_threads()  # BLAS's threads would compete with those of the pass.
    def __call__(self, V: ArrayLike) -> tuple[float, Array]:
        W, norms = normalize(check_weight_matrix(V, self.gram.p), self.norm_epsilon)
        if len(self.signs) not in (1, len(norms)):
            check_signs("signs", self.signs, len(norms))
        slopes, values, _ = self.gram.passes.sum_contrast(W, self.contrast, self.sqrt_epsilon)
        error, gradient = _compute_reconstruction(self.gram, W)
        gradient *= 2 * self.reconstruction_weight
        factors = self.sparsity_weight * self.signs
        gradient += slopes * factors
        value = self.reconstruction_weight * error + float((values * factors).sum())
        return self.scale * value, normalize_gradient(W, norms / self.scale, gradient)


def objective(
    X: ArrayLike,
    reconstruction_weight: float = 1.0,
    contrast: str = "logcosh",
    signs: ArrayLike = 1,
) -> Objective:
    """The function ``V -> (h, dh/dV)`` for the data `X` (n x p) and V of p x q.

    `contrast` is g: "logcosh" for ``log(cosh(2 z)) / 2``, "exp" for ``-exp(-z^2 / 2)``, or
    "sqrt" for ``sqrt(z^2 + 1e-8)``. `signs` is sigma: +1 for a super-Gaussian feature and -1
    for a sub-Gaussian one, given once or q times. X is not copied, so leave it unchanged while you
    use the function.

    Examples
    --------
    >>> value, gradient = objective([[1, 0], [0, 1]], contrast="exp")(np.eye(2))
    >>> round(value, 4), gradient.shape
    (-1.6065, (2, 2))
    """
    weight = check_nonnegative("reconstruction_weight", reconstruction_weight)
    check_choice("contrast", contrast, CONTRASTS)
    signs = check_signs("signs", signs)
    gram = Gram(check_rows(X))
    return Objective(gram, weight, contrast, signs, 1 / gram.n)

"""Sparse filtering (Ngiam et al. 2011), as MATLAB's ``sparsefilt`` defines it.

X is n x p, one observation a row; W is p x q, one feature a column. With e = 1e-8::

    F = sqrt((X W)^2 + e)
    F~[i, j] = F[i, j] / sqrt(sum_i F[i, j]^2 + e)
    F^[i, j] = F~[i, j] / sqrt(sum_j F~[i, j]^2 + e)
    h(W) = sum F^ + lambda sum W^2
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numfeat._data.affine import Affine
from numfeat._data.gram import Gram
from numfeat._data.rows import Rows, check_rows
from numfeat._data.threads import limit_blas_threads
from numfeat._kernels.layout import EPSILON
from numfeat._validation.arrays import Array
from numfeat._validation.data import check_weight_matrix
from numfeat._validation.parameters import check_finite, check_nonnegative, raise_invalid_parameter


def _compute_norms(squares: Array, n: int) -> Array:
    """The column norms of F, from the column sums of ``(X W)^2``."""
    return np.sqrt(squares + (n + 1) * EPSILON)


def _normalize_responses(norms: Array, Z: Array) -> Array:
    """F^ for the rows ``Z = X W``, in place."""
    Z *= (1 / norms).astype(Z.dtype)
    Z *= Z
    Z += (EPSILON / norms**2).astype(Z.dtype)  # This is F~ squared.
    squares = np.einsum("ij->i", Z) + EPSILON
    squares[np.isinf(squares)] = np.nan  # Dividing by an overflowed sum would give silent zeros.
    Z *= 1 / squares[:, None]
    return np.sqrt(Z, out=Z)


@np.errstate(all="ignore")
def _sum_squared_responses(W: Array, shift: Array | None, block: Array) -> Array:
    Z = (block if shift is None else block - shift) @ W
    return np.einsum("ij,ij->j", Z, Z)


def compute_shifted_features(rows: Rows, W: Array, norms: Array | None, shift: Array | None) -> Any:
    """`features` of ``rows - shift``, with nothing checked."""
    if norms is None:
        norms = _compute_norms(
            rows.sum(partial(_sum_squared_responses, W, shift), W.shape[1]), rows.n
        )
        if not np.isfinite(norms).all():
            rows.require_finite()
            raise ValueError("X @ W is too large: its squares overflow float64. Rescale X or W.")
    return Affine(W, shift, finish=partial(_normalize_responses, norms)).apply(rows)


def features(X: ArrayLike, W: ArrayLike, norms: ArrayLike | None = None) -> Array:
    """F^ (n x q) for the data `X` (n x p) and the weights `W` (p x q).

    `norms` (q) replaces the column norms of F, which otherwise depend on every row of X.

    Examples
    --------
    >>> features([[3, 0], [4, 1]], np.eye(2)).round(3)
    array([[1.   , 0.   ],
           [0.625, 0.781]])
    """
    rows = check_rows(X)
    W = check_weight_matrix(check_finite("W", W), rows.p)
    if norms is not None:
        norms = check_finite("norms", norms).reshape(-1)
        if len(norms) != W.shape[1] or norms.min() <= 0:
            raise_invalid_parameter(
                "norms", norms, f"{W.shape[1]} positive numbers, one for each feature"
            )
    return compute_shifted_features(rows, W, norms, None)


@dataclass(frozen=True)
class Objective:
    """``W -> (h, dh/dW)`` for W of p x q. Made by `objective`."""

    gram: Gram
    weight_decay: float
    weight_scale: float = 1.0  # Multiplies W first, so that weights for tiny data stay near 1.

    def compute_column_norms(self, W: Array) -> tuple[Array, Array]:
        """The q column norms of F, and ``X' X W``. They need no pass, so h needs only one."""
        gram = self.gram
        product, mean_response = gram.multiply_scatter(W), gram.mean @ W
        squares = np.maximum(np.einsum("ij,ij->j", W, product), 0) + gram.n * mean_response**2
        product += np.outer(gram.mean, gram.n * mean_response)
        return _compute_norms(squares, gram.n), product

    @np.errstate(all="ignore")
    @limit_blas_threads()  # BLAS's threads would compete with those of the pass.
    def __call__(self, W: ArrayLike) -> tuple[float, Array]:
        W = check_weight_matrix(W, self.gram.p) * self.weight_scale
        c, gradient = self.compute_column_norms(W)
        direct, value, s = self.gram.passes.sum_sparse_filtering(W, c, EPSILON)
        gradient *= -s / c
        gradient += direct
        gradient /= c
        if self.weight_decay:
            value += self.weight_decay * float(np.vdot(W, W))
            gradient += 2 * self.weight_decay * W
        return value, gradient * self.weight_scale


def objective(X: ArrayLike, weight_decay: float = 0.0) -> Objective:
    """The function ``W -> (h, dh/dW)`` for the data `X` (n x p) and W of p x q.

    `weight_decay` is lambda. X is not copied, so leave it unchanged while you use the function.

    Examples
    --------
    >>> value, gradient = objective([[3, 0], [4, 1]])(np.eye(2))
    >>> round(value, 3), gradient.shape
    (2.406, (2, 2))
    """
    weight_decay = check_nonnegative("weight_decay", weight_decay)
    return Objective(Gram(check_rows(X)), weight_decay)

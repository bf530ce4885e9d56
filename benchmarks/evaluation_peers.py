"""Sparse filtering and RICA as others would compute them: by hand in NumPy, or by autodiff.

Each factory takes the method's name and X, and returns ``W -> (h, dh/dW)`` on NumPy arrays.
"RICA" is the formula as published. "RICA by Gram" is given our own shortcut: it takes the
reconstruction error from a precomputed ``X' X``.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Objective = Callable[[NDArray], tuple[float, NDArray]]
E = 1e-8


def _evaluate_sparse_filtering(X: NDArray, W: NDArray) -> tuple[float, NDArray]:
    Z = X @ W
    F = Z * Z
    F += E
    c = np.sqrt(np.einsum("ij->j", F) + E)
    np.sqrt(F, out=F)
    Z /= F
    F *= 1 / c
    r = 1 / np.sqrt(np.einsum("ij,ij->i", F, F) + E)
    l1 = np.einsum("ij->i", F)
    D = F * (-l1 * r**3)[:, None]
    D += r[:, None]
    F *= np.einsum("ij,ij->j", D, F)
    D -= F
    D *= Z
    return l1 @ r, (D.T @ X).T / c


def _evaluate_rica(X: NDArray, S: NDArray | None, V: NDArray) -> tuple[float, NDArray]:
    norms = np.sqrt((V * V).sum(axis=0) + E)
    W = V / norms
    Z = X @ W
    if S is None:
        R = Z @ W.T
        R -= X
        value, dW, D = np.vdot(R, R), 2 * (Z.T @ R).T, R @ (2 * W)
    else:
        SW = S @ W
        product = SW @ (W.T @ W) - 2 * SW
        value, dW = np.trace(S) + np.vdot(W, product), 2 * (product + W @ (W.T @ SW))
    Z *= 2
    slopes = np.tanh(Z)
    value += np.log(np.cosh(Z, out=Z), out=Z).sum() / 2  # Quick, though it can overflow.
    if S is None:
        slopes += D
    dW += (slopes.T @ X).T
    return value / len(X), (dW - W * (W * dW).sum(axis=0)) / (norms * len(X))


def _evaluate_formula(xp: Any, method: str, W: Any, X: Any, S: Any) -> Any:
    """h, in the array library `xp`."""
    if method == "Sparse filtering":
        F = xp.sqrt((X @ W) ** 2 + E)
        F = F / xp.sqrt((F * F).sum(0) + E)
        return (F.sum(1) / xp.sqrt((F * F).sum(1) + E)).sum()
    W = W / xp.sqrt((W * W).sum(0) + E)
    Z = X @ W
    if method == "RICA":
        error = ((Z @ W.T - X) ** 2).sum()
    else:
        SW = S @ W
        error = xp.trace(S) + (W * (SW @ (W.T @ W) - 2 * SW)).sum()
    magnitude = xp.abs(Z)
    return (
        error + (magnitude + (xp.log(1 + xp.exp(-4 * magnitude)) - math.log(2)) / 2).sum()
    ) / len(X)


def create_numpy_objective(method: str, X: NDArray) -> Objective:
    if method == "Sparse filtering":
        return lambda W: _evaluate_sparse_filtering(X, W)
    S = None if method == "RICA" else X.T @ X
    return lambda W: _evaluate_rica(X, S, W)


def create_jax_objective(method: str, X: NDArray) -> Objective:
    import jax

    jax.config.update("jax_enable_x64", True)
    value_and_gradient = jax.jit(
        jax.value_and_grad(lambda *arrays: _evaluate_formula(jax.numpy, method, *arrays))
    )
    arrays_on_device = jax.device_put((X, X.T @ X))

    def evaluate_objective(W: NDArray) -> tuple[float, NDArray]:
        value, gradient = value_and_gradient(W, *arrays_on_device)
        return float(value), np.asarray(gradient)

    return evaluate_objective


def create_torch_objective(method: str, X: NDArray) -> Objective:
    import torch

    torch.compiler.reset()  # Or it would stop compiling after a few shapes.
    formula = torch.compile(
        lambda *arrays: _evaluate_formula(torch, method, *arrays), dynamic=False
    )
    arrays_on_device = torch.from_numpy(X), torch.from_numpy(X.T @ X)

    def evaluate_objective(W: NDArray) -> tuple[float, NDArray]:
        weights = torch.from_numpy(W).requires_grad_()
        value = formula(weights, *arrays_on_device)
        value.backward()
        return value.item(), weights.grad.numpy()

    return evaluate_objective


MAKERS = {
    "NumPy": create_numpy_objective,
    "jax.jit": create_jax_objective,
    "torch.compile": create_torch_objective,
}

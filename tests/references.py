"""Slow, literal reference implementations of the objectives and the solver."""

import numpy as np

E = 1e-8
G = {
    "logcosh": lambda z: (np.logaddexp(2 * z, -2 * z) - np.log(2)) / 2,
    "exp": lambda z: -np.exp(-(z**2) / 2),
    "sqrt": lambda z: np.sqrt(z**2 + E),
}
SLOPE = {
    "logcosh": lambda z: np.tanh(2 * z),
    "exp": lambda z: z * np.exp(-(z**2) / 2),
    "sqrt": lambda z: z / np.sqrt(z**2 + E),
}


def rica(X, V, weight=1.0, contrast="logcosh", signs=1):
    norms = np.sqrt((V**2).sum(0) + E)
    W = V / norms
    Z = X @ W
    R = Z @ W.T - X
    value = weight * (R**2).sum() + (signs * G[contrast](Z)).sum()
    dW = 2 * weight * (R.T @ Z + X.T @ (R @ W)) + X.T @ (signs * SLOPE[contrast](Z))
    return value / len(X), (dW - W * (W * dW).sum(0)) / norms / len(X)


def features(X, W):
    F = np.sqrt((X @ W) ** 2 + E)
    F = F / np.sqrt((F**2).sum(0) + E)
    return F / np.sqrt((F**2).sum(1, keepdims=True) + E)


def sparse_filtering(X, W, decay=0.0):
    Z = X @ W
    F = np.sqrt(Z**2 + E)
    c = np.sqrt((F**2).sum(0) + E)
    Ft = F / c
    r = np.sqrt((Ft**2).sum(1, keepdims=True) + E)
    dFt = 1 / r - Ft * Ft.sum(1, keepdims=True) / r**3
    dF = dFt / c - F * (dFt * F).sum(0) / c**3
    return (Ft / r).sum() + decay * (W**2).sum(), X.T @ (dF * Z / F) + 2 * decay * W


def dense_direction(pairs, g, scaling):
    """-H g, with H built from a diagonal matrix by one dense BFGS update for each pair."""
    identity = np.eye(len(g))
    H = identity * scaling
    for s, y in pairs:
        left = identity - np.outer(s, y) / (s @ y)
        H = left @ H @ left.T + np.outer(s, s) / (s @ y)
    return -H @ g


def dense_bfgs(fun, x, iterations, history):
    f, g = fun(x)
    gamma, pairs, path = (0.5 * abs(x).max() + 0.1) / abs(g).max(), [], [x]
    for _ in range(iterations):
        d = dense_direction(pairs[-history:], g, gamma)
        low, high, alpha = 0, np.inf, 1
        while True:
            f_new, g_new = fun(x + alpha * d)
            if f_new > f + 1e-4 * alpha * (g @ d):
                high = alpha
            elif g_new @ d < 0.9 * (g @ d):
                low = alpha
            else:
                break
            alpha = 2 * alpha if high == np.inf else (low + high) / 2
        s, y = alpha * d, g_new - g
        pairs.append((s, y))
        x, f, g, gamma = x + s, f_new, g_new, (s @ y) / (y @ y)
        path.append(x)
    return path


def assert_agrees(actual, expected, value_tol=1e-11, gradient_tol=1e-9):
    assert abs(actual[0] - expected[0]) <= value_tol * abs(expected[0])
    assert actual[1].shape == expected[1].shape
    assert abs(actual[1] - expected[1]).max() <= gradient_tol * abs(expected[1]).max()


def convolve_and_pool(images, filters, stride, pool, pooling, epsilon):
    """For images of n x H x W x C and filters of q x h x w x C."""
    patches = np.lib.stride_tricks.sliding_window_view(images, filters.shape[1:3], (1, 2))
    Z = np.einsum("nyxcij,qijc->nqyx", patches[:, ::stride, ::stride], filters)
    rows, columns = (
        np.arange(size) * cells // size for size, cells in zip(Z.shape[2:], pool, strict=True)
    )
    result = np.empty((*Z.shape[:2], *pool))
    for i, j in np.ndindex(pool):
        cell = Z[:, :, rows == i][:, :, :, columns == j]
        mean_abs, squares = abs(cell).mean(axis=(2, 3)), (cell**2).sum(axis=(2, 3))
        result[:, :, i, j] = mean_abs if pooling == "mean_abs" else np.sqrt(squares + epsilon)
    return result

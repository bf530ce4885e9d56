"""Seeded inputs that the suite and the races share."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


def make_super_gaussian(n: int, p: int, dtype: DTypeLike = np.float64) -> NDArray:
    """White data with sparse structure in a random basis, as whitened image patches have."""
    random = np.random.default_rng(0)
    basis = np.linalg.qr(random.standard_normal((p, p)))[0]
    return (random.laplace(size=(n, p)) @ (basis / 2**0.5)).astype(dtype, copy=False)


def make_correlated(n: int, p: int, dtype: DTypeLike = np.float64) -> NDArray:
    """Neighbouring columns correlate and the mean is not zero, as with pixels."""
    X = np.random.default_rng(0).standard_normal((n, p))
    for lag in (1, 2, 4):
        X[:, lag:] += 0.7 * X[:, :-lag]
    X += 5
    return X.astype(dtype, copy=False)


def make_labeled(n: int, p: int, K: int, dtype: DTypeLike = np.float64) -> tuple[NDArray, NDArray]:
    """`make_correlated` data in K shuffled classes, and the labels."""
    random = np.random.default_rng(1)
    y = random.permutation(n) % K
    X = make_correlated(n, p, dtype)
    X += random.standard_normal((K, p)).astype(dtype)[y]
    return X, y


def make_mixtures(n: int, p: int, dtype: DTypeLike = np.float64) -> tuple[NDArray, NDArray]:
    """Random mixtures of p sources, a quarter of them flat, and those sources."""
    random = np.random.default_rng(0)
    sources = random.laplace(size=(n, p))
    sources[:, : p // 4] = random.uniform(-2, 2, (n, p // 4))
    return (sources @ random.standard_normal((p, p)) + 3).astype(dtype, copy=False), sources


def compute_worst_correlation(found: NDArray, sources: NDArray) -> float:
    """How well the least well recovered source correlates with its best match."""
    p = sources.shape[1]
    return float(abs(np.corrcoef(sources.T, found.T)[:p, p:]).max(axis=1).min())


def make_quadratic(size: int) -> Callable[[NDArray], tuple[float, NDArray]]:
    """A cheap quadratic that keeps L-BFGS busy for thousands of iterations. It calls no BLAS."""
    curvatures = np.geomspace(1e-6, 1, size)

    def fun(x: NDArray) -> tuple[float, NDArray]:
        gradient = curvatures * x
        return 0.5 * np.einsum("i,i", gradient, x), gradient

    return fun


def make_spectrum(n: int, p: int, kind: str, dtype: DTypeLike = np.float64) -> NDArray:
    """Data whose variances fall as ``1 / j^2`` ("steep") or ``1 / j`` ("usual"), come in groups of
    twelve equal ones ("tied"), or are those of noise ("flat"). The mean is not zero."""
    random, rank = np.random.default_rng(0), min(n, p, 600)
    X = random.standard_normal((n, p), np.float32)
    if kind != "flat":
        j = np.arange(rank)
        by_kind = {"steep": (j + 1.0) ** -2, "usual": 1 / (j + 1), "tied": 1 / (j // 12 + 1)}
        variances = by_kind[kind]
        left = random.standard_normal((n, rank))
        left, right = (np.linalg.qr(A)[0] for A in (left - left.mean(0), X[:rank].T.astype(float)))
        noise = 0.0 if kind == "tied" else (variances[-1] / (1 + (p / n) ** 0.5) ** 2) ** 0.5
        X = (left * np.sqrt(n * variances)) @ right.T + noise * X[::-1]
    return (X + X.std()).astype(dtype)


def make_word_counts(n: int, p: int) -> Any:
    """A sparse matrix of n documents of about 100 words, on 200 topics, with Zipf's frequencies."""
    from scipy import sparse

    random, words = np.random.default_rng(0), 100 * n
    document = random.integers(n, size=words)
    topic = np.minimum(random.zipf(1.3, (n, 3)), 200)[document, random.integers(3, size=words)]
    rank = (p ** random.random(words)).astype(int) - 1
    word = np.where(random.random(words) < 0.5, rank, (rank + 997 * topic) % p)
    return sparse.csr_array((np.ones(words), (document, word)), (n, p))

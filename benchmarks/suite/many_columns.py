"""LDA on thousands of float32 features, and fits of 8-bit pixels."""

import numpy as np
from numpy.typing import NDArray

import numfeat


def make_features(n: int, p: int) -> tuple[NDArray, NDArray]:
    """Ten overlapping classes in float32, with the decaying spectrum of image features."""
    random, y = np.random.default_rng(0), np.arange(n) % 10
    latent = random.standard_normal((n, 200), "f4") + random.standard_normal((10, 200), "f4")[y] / 8
    latent /= np.arange(1, 201) ** 0.7
    X = random.standard_normal((n, p), "f4")
    X *= 0.4
    X += latent @ random.standard_normal((200, p), "f4")
    return X, y


def make_pixels(n: int, p: int) -> tuple[NDArray, NDArray]:
    X, y = make_features(n, p)
    return (30 * X + 128).clip(0, 255).astype(np.uint8), y


class ManyFeatures:
    params = ([(1200, 1024), (10_000, 2304), (4500, 4096)],)
    param_names = ("shape",)

    def setup(self, shape: tuple[int, int]) -> None:
        self.X, self.y = make_features(*shape)

    def time_lda_fit(self, _: tuple[int, int]) -> None:
        numfeat.LDA().fit(self.X, self.y)


class Bytes:
    params = ([(5000, 64), (60_000, 784)], ["PCA", "ZCA", "LDA"])
    param_names = ("shape", "estimator")

    def setup(self, shape: tuple[int, int], _: str) -> None:
        self.X, self.y = make_pixels(*shape)

    def time_fit(self, _: tuple[int, int], estimator: str) -> None:
        getattr(numfeat, estimator)().fit(self.X, self.y)

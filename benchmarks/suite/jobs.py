"""Real learning jobs: patches of scikit-image's photographs and of scikit-learn's digits."""

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from numfeat import ZCA, images

_PHOTOGRAPHS = "camera", "coffee", "chelsea", "grass", "gravel", "astronaut"


@cache
def photographs() -> list[NDArray]:
    from skimage import color, data

    stack = [getattr(data, name)() / 255 for name in _PHOTOGRAPHS]
    return [color.rgb2gray(image) if image.ndim == 3 else image for image in stack]


@cache
def digits() -> list[NDArray]:
    """The digits, enlarged to 20 x 20 and sharpened into strokes."""
    from skimage.transform import resize
    from sklearn.datasets import load_digits

    large = resize(load_digits().images.transpose(1, 2, 0) / 16, (20, 20), order=3)
    return list(np.clip(3 * large - 1.2, 0, 1).transpose(2, 0, 1))


class Job(NamedTuple):
    """Learn `q` features from `n` patches of `size` x `size`. `weight` is RICA's lambda."""

    source: str
    size: int
    n: int
    q: int
    weight: float = 1.0
    white: bool = True

    def __str__(self) -> str:
        kind = "whitened" if self.white else "raw"
        return f"{kind} {self.source}, {self.n:,} x {self.size**2} x {self.q}"

    def data(self, seed: int = 0, held_out: int = 0) -> NDArray:
        """The patches, with `held_out` more rows after them. They have unit variance overall."""
        stack = {"photographs": photographs, "digits": digits}[self.source]()
        X = images.sample_patches(stack, self.size, self.n + held_out, random_state=seed)
        X -= X.mean(axis=0)
        if self.white:
            X = ZCA(epsilon=0.01 * X.var()).fit_transform(X)
        return X / X.std()


RICA = [
    Job("photographs", 6, 5_000, 108),
    Job("photographs", 8, 30_000, 64),
    Job("photographs", 12, 100_000, 144),
    Job("photographs", 8, 500_000, 32),
    Job("photographs", 8, 50_000, 128, weight=100),
    Job("photographs", 8, 50_000, 64, white=False),
    Job("digits", 9, 20_000, 50, weight=100),
    Job("digits", 7, 50_000, 98),
    Job("digits", 12, 10_000, 72, white=False),
]
SPARSE_FILTERING = [
    Job("photographs", 8, 50_000, 64),
    Job("photographs", 12, 100_000, 100),
    Job("photographs", 8, 500_000, 32),
    Job("photographs", 6, 200_000, 108),
    Job("photographs", 8, 50_000, 128, white=False),
    Job("digits", 9, 50_000, 50),
    Job("digits", 7, 100_000, 98),
    Job("digits", 12, 50_000, 72, white=False),
]

"""The labelled images that the image benchmarks read."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

PATH_HELP = "a .npz file with `images`, `labels` and the boolean mask `training`"


class Split(NamedTuple):
    X_train: NDArray
    y_train: NDArray
    X_test: NDArray
    y_test: NDArray


def load_split(path: Path | None) -> Split:
    """The images at `path`, or else scikit-learn's digits, of which the first 1,000 train."""
    if path is None:
        digits = load_digits()
        X, y, training = digits.images, digits.target, np.arange(len(digits.target)) < 1000
    else:
        with np.load(path) as file:
            X, y, training = file["images"], file["labels"], file["training"]
    return Split(X[training], y[training], X[~training], y[~training])

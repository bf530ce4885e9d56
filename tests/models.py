"""Small data, and one small model of each kind."""

import numpy as np
import pytest

from numfeat import ICA, LDA, PCA, ZCA, ReconstructionICA, SparseFiltering


def _stop_early(record, components):
    return record.iteration == 4


# Rounding grows with the iterations, so fits that are compared stop after a few.
_FEW = {"random_state": 0, "callback": _stop_early}
MODELS = {
    "PCA": lambda: PCA(3, whiten=True),
    "ZCA": ZCA,
    "LDA": LDA,
    "SparseFiltering": lambda: SparseFiltering(3, standardize=True, **_FEW),
    "ReconstructionICA": lambda: ReconstructionICA(3, **_FEW),
    "ICA": lambda: ICA(3, **_FEW),
}
each_model = pytest.mark.parametrize("name", MODELS)


def labelled(n=120):
    random = np.random.default_rng(0)
    codes = np.arange(n) % 3
    X = random.laplace(size=(n, 4)) @ random.normal(size=(4, 4)) + 2 * np.eye(4)[codes]
    return X, np.array(["ash", "birch", "chêne"])[codes]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)

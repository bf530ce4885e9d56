import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_iris

PARITY = Path(__file__).parents[2] / "matlab_parity"
MEAS, _codes = load_iris(return_X_y=True)
SPECIES = np.array(["setosa", "versicolor", "virginica"])[_codes]
ignore_iteration_limit = pytest.mark.filterwarnings("ignore:Solver LBFGS was not able")
needs_octave = pytest.mark.skipif(not shutil.which("octave"), reason="Octave is not installed")


def assert_close(actual, expected, tolerance=1e-10):
    """Equal shapes, and equal values to within `tolerance` of the largest."""
    assert np.shape(actual) == np.shape(expected)
    atol = tolerance * np.nanmax(np.abs(expected))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=atol)


def draw_normal(*shape):
    return np.random.default_rng(0).standard_normal(shape)

"""The MATLAB interface, `minimize`, streaming and patch sampling."""

import warnings
from functools import partial
from typing import ClassVar

import numpy as np

import numfeat
from numfeat import matlab

from . import data
from .estimators import SIZES
from .memory import measure_peak_bytes


class _Call:
    """Times the `call` that `setup` leaves."""

    timeout = 300

    def time_call(self, *_: object) -> None:
        self.call()

    def track_peak_memory(self, *_: object) -> int:
        return measure_peak_bytes(self.call)

    track_peak_memory.unit = "bytes"


class Matlab(_Call):
    params: ClassVar = [
        list(SIZES),
        ["float64", "float32"],
        ["rica", "sparsefilt", "pca", "fitcdiscr", "prewhiten", "zca2", "softICACost"],
    ]
    param_names: ClassVar = ["size", "dtype", "function"]

    def setup(self, size: str, dtype: str, function: str) -> None:
        warnings.simplefilter("ignore", numfeat.ConvergenceWarning)
        n, p, q = SIZES[size]
        X, W = (
            data.make_super_gaussian(n, p, dtype),
            np.random.default_rng(0).standard_normal((p, q)),
        )
        learning = X, q, "IterationLimit", 30, "InitialTransformWeights", W
        course = {"numFeatures": q, "n": p, "lambda": 5e-4, "epsilon": 1e-2}
        arguments = {
            "rica": learning,
            "sparsefilt": learning,
            "pca": (X,),
            "fitcdiscr": (X, np.arange(n) % 10),
            "prewhiten": (X,),
            "zca2": (X.T,),
            "softICACost": (W.ravel(), X.T, course),
        }
        self.call = partial(getattr(matlab, function), *arguments[function])
        self.call()


class Minimize(_Call):
    params: ClassVar = [[16, 65_536], ["minimize", "minFunc"]]
    param_names: ClassVar = ["unknowns", "function"]

    def setup(self, size: int, function: str) -> None:
        self.fun, start = data.make_quadratic(size), np.ones(size)
        options = {"MaxIter": 100, "Corr": 15, "Display": "off"}
        self.call = {
            "minimize": lambda: numfeat.minimize(self.fun, start, max_iter=100).x,
            "minFunc": lambda: matlab.minFunc(self.fun, start, options).x,
        }[function]

    def track_objective(self, *_: object) -> float:
        return float(self.fun(self.call())[0])


class Streaming(_Call):
    params: ClassVar = [[64, 784]]
    param_names: ClassVar = ["columns"]

    def setup(self, p: int) -> None:
        self.batches = np.split(data.make_correlated(3200, p), 100)

    def call(self) -> None:
        model = numfeat.PCA(16)
        for batch in self.batches:
            model.partial_fit(batch)
        model.transform(self.batches[0])


class SamplePatches(_Call):
    params: ClassVar = [[1000, 200_000]]
    param_names: ClassVar = ["count"]

    def setup(self, count: int) -> None:
        scene = numfeat.images.dead_leaves(random_state=0)
        self.call = partial(numfeat.images.sample_patches, scene, 12, count, random_state=0)

"""Every estimator's `fit` and `transform`. In `params` the smallest size comes first."""

import warnings
from typing import Any, ClassVar

import numpy as np

import numfeat

from . import data, jobs
from .memory import measure_peak_bytes

SIZES = {"small": (1000, 16, 8), "large": (50_000, 144, 64)}  # n, p, q


class _Estimator:
    params: ClassVar = [list(SIZES), ["float64", "float32"]]
    param_names: ClassVar = ["size", "dtype"]
    timeout = 300

    def prepare(self, n: int, p: int, q: int, dtype: str) -> tuple[Any, Any, Any]:
        """The estimator, X and y."""
        raise NotImplementedError

    def setup(self, size: str, dtype: str) -> None:
        warnings.simplefilter("ignore", numfeat.ConvergenceWarning)
        self.model, self.X, self.y = self.prepare(*SIZES[size], dtype)
        self.model.fit(self.X, self.y)

    def time_fit(self, *_: str) -> None:
        self.model.fit(self.X, self.y)

    def time_transform(self, *_: str) -> None:
        self.model.transform(self.X)

    def track_peak_memory_of_fit(self, *_: str) -> int:
        return measure_peak_bytes(self.time_fit)

    def track_peak_memory_of_transform(self, *_: str) -> int:
        return measure_peak_bytes(self.time_transform)

    track_peak_memory_of_fit.unit = track_peak_memory_of_transform.unit = "bytes"


class _Iterative(_Estimator):
    def track_objective(self, *_: str) -> float:
        return float(self.model.objective_history_[-1])

    def track_evaluations(self, *_: str) -> int:
        return self.model.n_evaluations_


class PCA(_Estimator):
    def prepare(self, n: int, p: int, q: int, dtype: str) -> tuple[Any, Any, Any]:
        return numfeat.PCA(q), data.make_correlated(n, p, dtype), None


class WidePCA(_Estimator):
    def prepare(self, n: int, p: int, q: int, dtype: str) -> tuple[Any, Any, Any]:
        return numfeat.PCA(q), data.make_correlated(p, n, dtype), None


class FewComponents(_Estimator):
    def prepare(self, n: int, p: int, q: int, dtype: str) -> tuple[Any, Any, Any]:
        return numfeat.PCA(q // 8), data.make_spectrum(n // 10, 20 * p, "usual", dtype), None


class SparsePCA(_Estimator):
    def prepare(self, n: int, p: int, q: int, dtype: str) -> tuple[Any, Any, Any]:
        return numfeat.PCA(q // 4), data.make_word_counts(n // 5, 100 * p).astype(dtype), None


class RandomizedPCA(_Estimator):
    def prepare(self, n: int, p: int, q: int, dtype: str) -> tuple[Any, Any, Any]:
        model = numfeat.PCA(q // 8, solver="randomized", random_state=0)
        return model, data.make_correlated(n // 10, 10 * p, dtype), None


class PatchFeatures(_Estimator):
    def prepare(self, n: int, p: int, q: int, dtype: str) -> tuple[Any, Any, Any]:
        stack = np.array(jobs.digits()[: n // 25], dtype)
        return numfeat.PatchFeatures(random_state=0), stack, None


class ZCA(_Estimator):
    def prepare(self, n: int, p: int, q: int, dtype: str) -> tuple[Any, Any, Any]:
        return numfeat.ZCA(), data.make_correlated(n, p, dtype), None


class LDA(_Estimator):
    def prepare(self, n: int, p: int, q: int, dtype: str) -> tuple[Any, Any, Any]:
        return numfeat.LDA(), *data.make_labeled(n, p, 10, dtype)

    def time_predict(self, *_: str) -> None:
        self.model.predict(self.X)


class SparseFiltering(_Iterative):
    def prepare(self, n: int, p: int, q: int, dtype: str) -> tuple[Any, Any, Any]:
        model = numfeat.SparseFiltering(q, max_iter=30, solver="lbfgs", random_state=0)
        return model, data.make_super_gaussian(n, p, dtype), None


class ReconstructionICA(_Iterative):
    def prepare(self, n: int, p: int, q: int, dtype: str) -> tuple[Any, Any, Any]:
        model = numfeat.ReconstructionICA(q, max_iter=30, solver="lbfgs", random_state=0)
        return model, data.make_super_gaussian(n, p, dtype), None


class ICA(_Iterative):
    def prepare(self, n: int, p: int, q: int, dtype: str) -> tuple[Any, Any, Any]:
        X, self.sources = data.make_mixtures(n, q, dtype)
        return numfeat.ICA(random_state=0), X, None

    def track_source_correlation(self, *_: str) -> float:
        return data.compute_worst_correlation(self.model.transform(self.X), self.sources)

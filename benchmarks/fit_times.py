"""One method on one shape: the seconds that numfeat and each peer take.

Each peer's fit is checked against ours, so that both are known to do the same job.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import scipy.optimize
from numpy.typing import NDArray
from sklearn.decomposition import PCA, FastICA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import numfeat
from benchmarks import evaluation_peers
from benchmarks.suite import data
from benchmarks.timing import time_at_best_threads, time_interleaved

Times = dict[str, float]
_ITERATIONS = 50
_MAX_COVARIANCE_SIZE = 3000  # Beyond this p, a peer's p x p solver is far from its fastest.


def whiten_by_covariance(X: NDArray, epsilon: float) -> NDArray:
    centred = X - X.mean(axis=0)
    S, U = np.linalg.eigh(centred.T @ centred / (len(X) - 1))
    return centred @ ((U / np.sqrt(S + epsilon)) @ U.T)


def whiten_by_svd(X: NDArray, epsilon: float) -> NDArray:
    Q, s, Ut = np.linalg.svd((X - X.mean(axis=0)).T, full_matrices=False)
    return (Ut.T * (s / np.sqrt(s**2 / (len(X) - 1) + epsilon))) @ Q.T


@dataclass(frozen=True)
class FitTimes:
    """`budget` is the seconds for each timing. At 0, only NumPy and SciPy-based peers run, once."""

    dtype: str = "float64"
    budget: float = 0.5

    def time_learner(self, method: str, n: int, p: int, q: int) -> Times:
        """Our L-BFGS fit over its evaluations; a peer's evaluation, plus one step of SciPy's."""
        X = data.make_super_gaussian(n, p, self.dtype)
        W = np.random.default_rng(0).standard_normal((p, q)).astype(self.dtype)
        sparse = method == "Sparse filtering"
        kind = numfeat.SparseFiltering if sparse else numfeat.ReconstructionICA
        model = kind(init=W.T, max_iter=_ITERATIONS, solver="lbfgs")
        calls = {"numfeat": partial(model.fit, X)}
        value, gradient = (numfeat.sparse_filtering if sparse else numfeat.rica).objective(X)(W)
        for name, make in evaluation_peers.MAKERS.items():
            if self.budget or name == "NumPy":
                calls[name] = partial(make(method, X), W)
                for theirs, ours in zip(calls[name](), (value, gradient), strict=True):
                    self._assert_close(theirs, ours)
        times = time_interleaved(calls, self.budget)
        ours = times.pop("numfeat") / model.n_evaluations_
        step = _time_scipy_step(self, p * q)
        return {"numfeat": ours} | {name: time + step for name, time in times.items()}

    def time_ica(self, n: int, p: int) -> Times:
        """The mean over three random starts."""
        X, sources = data.make_mixtures(n, p, self.dtype)
        tol = 1e-8 if self.dtype == "float64" else 1e-5  # In float32 FastICA never reaches 1e-8.

        def fit_fastica(seed: int, solver: str) -> NDArray:
            model = FastICA(tol=tol, max_iter=1000, whiten_solver=solver, random_state=seed)
            return model.fit(X).components_

        def fit_picard(seed: int) -> NDArray:
            from picard import picard

            white, rotation, _ = picard(X.T, ortho=True, extended=True, random_state=seed)
            return rotation @ white

        def fit_numfeat(seed: int) -> NDArray:
            return numfeat.ICA(random_state=seed).fit(X).components_

        fits = {"numfeat": fit_numfeat} | {
            f"FastICA {s}": partial(fit_fastica, solver=s) for s in ("eigh", "svd")
        }
        fits |= {"picard": fit_picard} if self.budget else {}
        quality = [data.compute_worst_correlation(X @ fit(0).T, sources) for fit in fits.values()]
        assert quality[0] > max(quality) - 0.01, quality
        calls = {name: lambda fit=fit: [fit(0), fit(1), fit(2)] for name, fit in fits.items()}
        return {name: time / 3 for name, time in time_at_best_threads(calls, self.budget).items()}

    def time_lda(self, n: int, p: int, K: int) -> Times:
        X, y = data.make_labeled(n, p, K, self.dtype)
        solvers = ["svd"] + ["lsqr", "eigen"] * (p < n)
        models = {s: LinearDiscriminantAnalysis(solver=s) for s in solvers}
        times = self._time_fits(numfeat.LDA(), models, X, y)
        ours = numfeat.LDA().fit(X, y).score(X, y)
        assert all(ours > model.score(X, y) - 0.01 for model in models.values())
        return times

    def time_pca(self, n: int, p: int, k: int) -> Times:
        X = data.make_correlated(n, p, self.dtype)
        solvers = ["full"] + ["covariance_eigh"] * (p <= _MAX_COVARIANCE_SIZE)
        solvers += ["arpack"] * (2 * k < min(n, p))
        ours, models = numfeat.PCA(k), {s: PCA(k, svd_solver=s) for s in solvers}
        times = self._time_fits(ours, models, X, None)
        for model in models.values():
            self._assert_close(model.explained_variance_, ours.explained_variance_)
        return times

    def time_zca(self, n: int, p: int) -> Times:
        X, epsilon = data.make_correlated(n, p, self.dtype), 0.01
        calls = {"numfeat": partial(numfeat.ZCA(epsilon=epsilon).fit_transform, X)}
        calls["NumPy"] = partial(whiten_by_covariance if p < n else whiten_by_svd, X, epsilon)
        self._assert_close(calls["NumPy"](), calls["numfeat"]())
        return time_at_best_threads(calls, self.budget)

    def time_minimize(self, size: int, history: int = 15) -> Times:
        """The time of an iteration outside the objective."""
        quadratic, ours, theirs = data.make_quadratic(size), [], []

        def run(solve: Callable[..., int], costs: list[float]) -> None:
            objective_time = 0.0

            def fun(x: NDArray) -> tuple[float, NDArray]:
                nonlocal objective_time
                objective_time -= time.perf_counter()
                result = quadratic(x)
                objective_time += time.perf_counter()
                return result

            start = time.perf_counter()
            iterations = solve(fun, np.ones(size), history)
            costs.append((time.perf_counter() - start - objective_time) / iterations)

        calls = {
            "numfeat": partial(run, _run_numfeat, ours),
            "SciPy": partial(run, _run_scipy, theirs),
        }
        time_at_best_threads(calls, self.budget / 2)
        return {"numfeat": min(ours), "L-BFGS-B": min(theirs)}

    def _time_fits(self, ours: Any, models: dict[str, Any], X: NDArray, y: Any) -> Times:
        models = {"numfeat": ours} | models
        return time_at_best_threads(
            {n: partial(m.fit, X, y) for n, m in models.items()}, self.budget
        )

    def _assert_close(self, theirs: Any, ours: Any) -> None:
        tolerance = 1e-7 if self.dtype == "float64" else 5e-2
        assert np.linalg.norm(theirs - ours) <= tolerance * np.linalg.norm(ours)


@cache
def _time_scipy_step(timer: FitTimes, size: int) -> float:
    return timer.time_minimize(size, history=10)["L-BFGS-B"]  # Its default; our fits keep 15 pairs.


def _run_scipy(fun: Callable[..., Any], start: NDArray, history: int) -> int:
    options = {"maxiter": 100, "maxcor": history, "ftol": 0, "gtol": 0}
    return scipy.optimize.minimize(fun, start, jac=True, method="L-BFGS-B", options=options).nit


def _run_numfeat(fun: Callable[..., Any], start: NDArray, history: int) -> int:
    options = {"max_iter": 100, "history": history, "gradient_tol": 0, "step_tol": 0}
    return numfeat.minimize(fun, start, **options).n_iter

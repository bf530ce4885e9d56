"""Options and less common calls, each against its nearest peer or the plain NumPy line."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import decomposition
from sklearn.datasets import load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_extraction.image import extract_patches_2d

import numfeat
from benchmarks.suite import data
from benchmarks.timing import create_parser, format_duration, print_table, time_at_best_threads
from numfeat import LDA, PCA, matlab

Case = tuple[str, Callable[[], object], str, Callable[[], object]]


def _generate_learner_cases(n: int) -> Iterator[Case]:
    """Twenty evaluations of RICA with one thing changed, beside our own plain fit."""
    X = data.make_super_gaussian(n, 144)
    W = np.random.default_rng(0).standard_normal((144, 64))
    pixels = (X * 20 + 128).clip(0, 255).astype(np.uint8)

    def fit(X: NDArray, **options: Any) -> Callable[[], object]:
        stop = {"init": W.T, "callback": lambda record, _: record.n_evaluations >= 20}
        return partial(numfeat.ReconstructionICA(solver="lbfgs", **stop, **options).fit, X)

    plain = "our own plain fit", fit(X)
    yield "RICA, `exp`", fit(X, contrast="exp"), *plain
    yield "RICA, `sqrt`", fit(X, contrast="sqrt"), *plain
    yield "RICA, `standardize`", fit(X, standardize=True), *plain
    yield "RICA, Fortran order", fit(np.asfortranarray(X)), *plain
    yield "RICA, uint8", fit(pixels), "our fit of a float64 copy", fit(pixels.astype(float))
    for function, cls in (matlab.rica, "ReconstructionICA"), (matlab.sparsefilt, "SparseFiltering"):
        ours = partial(function, X, 64, IterationLimit=20, InitialTransformWeights=W)
        model = getattr(numfeat, cls)(init=W.T, max_iter=20, solver="lbfgs")
        yield f"`matlab.{function.__name__}`", ours, "our estimator", partial(model.fit, X)

    def compute_features() -> NDArray:
        F = np.sqrt((X @ W) ** 2 + 1e-8) / model.feature_norms_
        return F / np.sqrt(np.einsum("ij,ij->i", F, F) + 1e-8)[:, None]

    yield (
        "`SparseFiltering.transform`",
        partial(model.fit(X).transform, X),
        "NumPy",
        compute_features,
    )


def _generate_pca_cases(n: int) -> Iterator[Case]:
    X, weights = data.make_correlated(n, 144), np.random.default_rng(0).uniform(1, 2, n)
    pixels = (X * 20).clip(0, 255).astype(np.uint8)
    ours, theirs = PCA(20), decomposition.PCA(20, svd_solver="covariance_eigh")
    for name, A in ("Fortran order", np.asfortranarray(X)), ("uint8", pixels):
        yield f"PCA, {name}", partial(ours.fit, A), "scikit-learn", partial(theirs.fit, A)
    yield (
        "PCA, weights",
        partial(ours.fit, X, sample_weight=weights),
        "`np.cov` and `eigh`",
        lambda: np.linalg.eigh(np.cov(X.T, aweights=weights)),
    )

    def fit_batches(cls: Any) -> None:
        model = cls(20)
        for batch in np.array_split(X, max(n // 1000, 2)):
            model.partial_fit(batch)

    incremental = partial(fit_batches, decomposition.IncrementalPCA)
    yield "PCA, `partial_fit` by 1000 rows", partial(fit_batches, PCA), "scikit-learn", incremental
    for name, A in ("`transform`", X), ("one-row `transform`", X[:1]):
        call = partial(ours.fit(X).transform, A)
        yield f"PCA, {name}", call, "scikit-learn", partial(theirs.fit(X).transform, A)
        yield f"PCA, {name}", call, "NumPy", lambda A=A: (A - ours.mean_) @ ours.components_.T
    large = data.make_correlated(n // 5, 3000)
    yield (
        "PCA, randomised",
        partial(PCA(10, solver="randomized", random_state=0).fit, large),
        "scikit-learn",
        partial(decomposition.PCA(10, svd_solver="randomized", random_state=0).fit, large),
    )


def _generate_other_cases(n: int) -> Iterator[Case]:
    X, y = data.make_labeled(n, 144, 10)
    models = LDA().fit(X, y), LinearDiscriminantAnalysis(solver="lsqr").fit(X, y)
    for method in "predict", "predict_proba":
        ours, theirs = (partial(getattr(model, method), X) for model in models)
        yield f"LDA, `{method}`", ours, "scikit-learn", theirs
    iris = load_iris(return_X_y=True)
    for ours, theirs in (
        (PCA(), decomposition.PCA()),
        (LDA(), LinearDiscriminantAnalysis()),
        (numfeat.ICA(random_state=0), decomposition.FastICA(tol=1e-8, random_state=0)),
    ):
        name = f"{type(ours).__name__}, 150 x 4 fit"
        yield name, partial(ours.fit, *iris), "scikit-learn", partial(theirs.fit, *iris)
    mixed, ours = data.make_mixtures(n, 16)[0], numfeat.ICA(random_state=0)
    theirs = decomposition.FastICA(random_state=0)
    yield "ICA", partial(ours.fit, mixed), "FastICA's looser defaults", partial(theirs.fit, mixed)
    yield (
        "`ICA.remove`",
        partial(ours.remove, mixed, [0]),
        "scikit-learn's two maps",
        (lambda: theirs.inverse_transform(theirs.transform(mixed) * (np.arange(16) > 0))),
    )
    ours, theirs = (partial(cls(20).fit(X).score, X) for cls in (PCA, decomposition.PCA))
    yield "`PCA.score`", ours, "scikit-learn", theirs
    scene = numfeat.images.dead_leaves(random_state=0)
    yield (
        "`sample_patches`",
        partial(numfeat.images.sample_patches, scene, 12, n),
        "scikit-learn",
        partial(extract_patches_2d, scene, (12, 12), max_patches=n),
    )


def main(arguments: Sequence[str] | None = None) -> None:
    small = create_parser(__doc__).parse_args(arguments).small
    warnings.simplefilter("ignore", numfeat.ConvergenceWarning)
    n, budget = (500, 0) if small else (50_000, 0.5)

    def measure_cases() -> Iterator[list[str]]:
        for cases in _generate_learner_cases, _generate_pca_cases, _generate_other_cases:
            for name, ours, peer, theirs in cases(n):
                a, b = time_at_best_threads({"numfeat": ours, peer: theirs}, budget).values()
                yield [name, format_duration(a), peer, f"{b / a:.2f}x"]

    print_table(["Call", "numfeat", "Against", "Speed ratio"], measure_cases())


if __name__ == "__main__":
    main()

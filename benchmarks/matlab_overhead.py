"""`numfeat.matlab` against the estimator calls that do the same job."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from benchmarks.timing import create_parser, format_duration, print_table, time_interleaved
from numfeat import ICA, LDA, PCA, QDA, cross_validate, matlab

type Call = Callable[[], object]
type Case = tuple[str, Call, Call]  # A name, the MATLAB call, and the estimator's.
SMALL, LARGE, TRUNCATED = (150, 4), (100_000, 50), (4000, 2000)
_MAX_INCOMPLETE_ROWS = 20_000


def _generate_correlated(n: int, p: int) -> NDArray:
    """Mixtures of super-Gaussian sources, whose variances decay as those of real data do."""
    random = np.random.default_rng(0)
    return random.laplace(size=(n, p)) / np.arange(1, p + 1) @ random.standard_normal((p, p))


def _create_pca_cases(X: NDArray, k: int | None) -> Iterator[Case]:
    pca, name = partial(matlab.pca, X, NumComponents=k), f"`pca`, {k or 'all'} components"

    def fit_transform() -> object:
        return PCA(k).fit_transform(X)

    def compute_tsquared() -> NDArray:
        score = (model := PCA()).fit_transform(X)
        return score**2 @ (1 / model.explained_variance_)

    yield f"{name}, `nargout=1`", partial(pca, nargout=1), lambda: PCA(k).fit(X)
    yield f"{name}, `nargout=2`", partial(pca, nargout=2), fit_transform
    if k is None:
        yield f"{name}, `nargout=3`", partial(pca, nargout=3), fit_transform
        yield "`princomp`, `nargout=3`", partial(matlab.princomp, X, nargout=3), fit_transform
        yield "`princomp`, with T squared", partial(matlab.princomp, X), compute_tsquared


def _create_missing_value_cases(X: NDArray) -> Iterator[Case]:
    """The noise keeps the pairwise covariance positive semidefinite."""
    random, X = np.random.default_rng(1), X[:_MAX_INCOMPLETE_ROWS]
    Y = np.where(random.random(X.shape) < 0.1, np.nan, X + random.standard_normal(X.shape))
    k, suffix = min(5, X.shape[1] // 3), f", {len(Y):,} rows with 10% missing"

    def fit_transform() -> object:
        return PCA(k, missing="em").fit_transform(Y)

    pca = partial(matlab.pca, Y, NumComponents=k)
    yield f"`ppca`{suffix}", partial(matlab.ppca, Y, k), fit_transform
    yield f"`pca`, als{suffix}", partial(pca, Algorithm="als"), fit_transform
    yield f"`pca`, pairwise{suffix}", partial(pca, Rows="pairwise"), fit_transform


def _create_discriminant_cases(X: NDArray) -> Iterator[Case]:
    y, weights = np.arange(len(X)) % 3, np.linspace(1, 2, len(X))
    X = X + y[:, None]
    fitcdiscr, classify = partial(matlab.fitcdiscr, X, y), partial(matlab.classify, X, X, y)

    def fit(shrinkage: float = 0, sample_weight: NDArray | None = None) -> LDA:
        return LDA(shrinkage=shrinkage).fit(X, y, sample_weight)

    def fit_and_evaluate() -> object:
        model = fit()
        return model.predict_proba(X).argmax(axis=1), model.score(X, y)

    yield "`fitcdiscr`", fitcdiscr, fit
    yield "`fitcdiscr`, ClassNames", partial(fitcdiscr, ClassNames=[2, 0, 1]), fit
    yield "`fitcdiscr`, Weights", partial(fitcdiscr, Weights=weights), partial(fit, 0, weights)
    yield "`fitcdiscr`, diagLinear", partial(fitcdiscr, DiscrimType="diagLinear"), partial(fit, 1)
    yield "`fitcdiscr`, pseudoLinear", partial(fitcdiscr, DiscrimType="pseudoLinear"), fit
    yield "`fitcdiscr`, then Coeffs", lambda: fitcdiscr().Coeffs, lambda: fit().coef_
    yield "`loss`", partial(fitcdiscr().loss, X, y), partial(fit().score, X, y)
    yield "`resubLoss`", fitcdiscr().resubLoss, partial(fit().score, X, y)
    yield "`classify`", classify, fit_and_evaluate
    yield "`classify`, `nargout=1`", partial(classify, nargout=1), lambda: fit().predict(X)

    qda = QDA(shrinkage=0, pooled_weight=0)
    for kind in "quadratic", "diagQuadratic", "pseudoQuadratic":
        yield f"`fitcdiscr`, {kind}", partial(fitcdiscr, DiscrimType=kind), partial(qda.fit, X, y)
    Mdl, predict_proba = fitcdiscr(DiscrimType="quadratic"), partial(qda.fit(X, y).predict_proba, X)
    for method in Mdl.predict, Mdl.mahal, Mdl.logp:
        yield f"`{method.__name__}`, quadratic", partial(method, X), predict_proba
    for kind, model in ("linear", LDA(shrinkage=0)), ("quadratic", qda):
        yield (
            f"`kfoldLoss` of 10 folds, {kind}",
            lambda kind=kind: fitcdiscr(DiscrimType=kind, KFold=10).kfoldLoss(),
            partial(cross_validate, model, X, y),
        )


def _create_ica_cases(X: NDArray) -> Iterator[Case]:
    """Both calls have the same start, and so the same number of iterations."""
    signals, random = np.ascontiguousarray(X.T), np.random.RandomState()

    def run_fastica() -> object:
        matlab.rng(1)
        return matlab.fastica(signals)

    def run_estimator() -> object:
        random.seed(1)
        return ICA(random_state=random).fit_transform(signals.T)

    yield "`fastica`", run_fastica, run_estimator


def _create_cases(shape: tuple[int, int]) -> Iterator[Case]:
    X = _generate_correlated(*shape)
    if shape == TRUNCATED:
        return _create_pca_cases(X, 5)
    groups = _create_missing_value_cases, _create_discriminant_cases, _create_ica_cases
    return chain(_create_pca_cases(X, None), *(create(X) for create in groups))


def main(arguments: Sequence[str] | None = None) -> None:
    small = create_parser(__doc__).parse_args(arguments).small

    def measure_case(name: str, matlab_call: Call, estimator_call: Call) -> list[str]:
        calls = {"matlab": matlab_call, "estimator": estimator_call}
        times = list(time_interleaved(calls, 0 if small else 0.3).values())
        return [name, *map(format_duration, times), f"{times[0] / times[1]:.2f}x"]

    for n, p in [SMALL] if small else [SMALL, LARGE, TRUNCATED]:
        header = [f"{n:,} x {p:,}", "`numfeat.matlab`", "Estimator", "Ratio"]
        print_table(header, (measure_case(*case) for case in _create_cases((n, p))))


if __name__ == "__main__":
    main()

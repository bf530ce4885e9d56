"""The two passes of `cross_validate`: each fold's moments, then each fold's predictions."""

import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial, reduce
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from numfeat._data.moments import (
    Moments,
    Summary,
    compute_block_moments,
    finalize_moments,
    summarize_rows,
)
from numfeat._data.rows import Rows, add_lists
from numfeat._data.threads import MIN_THREADED_SIZE, limit_threads_for_size, sum_in_order
from numfeat._lda.class_moments import compute_block_class_moments, split_by_code
from numfeat._lda.discriminant import (
    Classifier,
    PooledClasses,
    fit_discriminants,
    pool_classes,
    select_shrinkage,
)
from numfeat._lda.posterior import compute_scores, select_best
from numfeat._lda.qda import QDA
from numfeat._lda.quadratic import QuadraticClassifier
from numfeat._lda.regularization import ClassCovariances
from numfeat._validation.arrays import Array
from numfeat._validation.errors import InsufficientDataError, raise_overflow, require_memory

_MOMENTS_PER_FOLD = 4  # The fold's own, its part of the merged ones, and those of running blocks.

type _Predict = Callable[[Array], Iterator[Array]]  # From rows to `select_best` of each candidate.


class _FoldModel(NamedTuple):
    """One fit on a training fold. `codes` are those of its classes that have any weight."""

    candidate_indices: list[int]
    codes: Array
    predict: _Predict


class GridSearch:
    """The fits and predictions of all the `candidates`. `rows` has the codes of the `classes` as
    its "labels", and "folds". `source` has the precision and the labels of a DataFrame."""

    def __init__(self, rows: Rows, source: Rows, classes: Array, candidates: list[Any]) -> None:
        self.rows, self.source, self.classes, self.candidates = rows, source, classes, candidates
        self.is_quadratic = isinstance(candidates[0], QDA)
        self.errors: dict[int, list[tuple[int, str]]] = {}  # Folds and messages, by candidate.
        groups: dict[Any, list[int]] = {}  # LDA's candidates that differ only in an integer rank.
        for index, model in enumerate(candidates):
            has_rank = getattr(model, "n_components", None) is not None
            key = (model.shrinkage, id(model.priors)) if has_rank else index
            groups.setdefault(key, []).append(index)
        self.groups = list(groups.values())

    def predict(self, fold_count: int) -> Array:
        """The out-of-fold class code (C x n) for each candidate and row."""
        n, p, K, C = self.rows.n, self.rows.p, len(self.classes), len(self.candidates)
        dtype = np.min_scalar_type(-K)
        require_memory(
            2 * C * n * dtype.itemsize / 8,
            f"Storing the predictions of {C} candidates for {n} rows",
            "Use a smaller param_grid.",
        )
        is_wide = p > n and not self.is_quadratic
        summarize = self._summarize_rows if is_wide else self._sum_folds(fold_count)
        if is_wide or fold_count * C * K * p * (p if self.is_quadratic else 1) > n * p:
            # The data is smaller than all the models, so keep it, and use each model at once.
            self.rows = self.rows.gather()
            indices = split_by_code(self.rows.columns["folds"], fold_count)

            def predict_fold(fold: int) -> Array:
                models = self._fit_models(fold, summarize(fold))
                return _predict_fold(models, C, dtype, self.rows.X[indices[fold]])

            predictions = np.empty((C, n), dtype)
            predictions[:, np.concatenate(indices)] = np.hstack(self._map(predict_fold, fold_count))
        else:
            models = self._map(lambda f: list(self._fit_models(f, summarize(f))), fold_count)
            task = partial(_predict_block, models, C, dtype)
            predictions = np.hstack(self.rows.sum(task, K, operator.iadd, fold_count))
        if predictions.min() < 0:
            self.source.require_finite()
            raise_overflow(np.dtype(np.float64))
        return predictions

    def _map[T](self, function: Callable[[int], T], fold_count: int) -> list[T]:
        """`function` of each fold: on our threads, or for large matrices on those of BLAS."""
        with limit_threads_for_size(self.rows.p):
            if self.rows.p > MIN_THREADED_SIZE:
                return list(map(function, range(fold_count)))
            return sum_in_order(lambda fold: [function(fold)], fold_count, operator.iadd)

    def _sum_folds(self, fold_count: int) -> Callable[[int], Summary]:
        """Read the data, and return a function from a fold to the summary of all the others."""
        p, matrix_count = self.rows.p, 1 + self.is_quadratic * len(self.classes)
        require_memory(
            _MOMENTS_PER_FOLD * fold_count * matrix_count * p**2,
            f"Storing {matrix_count} scatter(s) of {p} x {p} for each of the {fold_count} folds",
            "Use a smaller cv, or reduce the columns of X with PCA first.",
        )
        compute = compute_block_class_moments if self.is_quadratic else compute_block_moments
        task = partial(_sum_block, compute, fold_count)
        # The levels of a binary tree. Subtracting a fold from the total would lose digits.
        levels = [self.rows.sum(task, p, add_lists, fold_count)]
        while len(level := levels[-1]) > 2:
            levels.append([reduce(operator.add, pair) for pair in batched(level, 2, strict=False)])

        def summarize(fold: int) -> Summary:
            siblings = [(level, (fold >> depth) ^ 1) for depth, level in enumerate(levels)]
            moments = reduce(operator.add, [level[i] for level, i in siblings if i < len(level)])
            moments = finalize_moments(self.source, moments)
            return Summary.from_moments(moments, self.source.machine_epsilon)

        return summarize

    def _summarize_rows(self, fold: int) -> Summary:
        """For wide data, which has no p x p scatter, the summary of the rows outside `fold`."""
        mask = self.rows.columns["folds"] != fold
        columns = {name: c[mask] for name, c in self.rows.columns.items() if name != "folds"}
        if not np.isfinite(X := self.rows.X[mask]).all():
            self.rows.require_finite()  # It names the row by its index in the whole of X.
        summary = summarize_rows(Rows(X, **columns))
        return replace(summary, machine_epsilon=self.source.machine_epsilon)

    def _fit_models(self, fold: int, summary: Summary) -> Iterator[_FoldModel]:
        """The models of the candidates that exist on a training fold with this `summary`."""
        codes = summary.moments.classes
        summary = replace(summary, moments=replace(summary.moments, classes=self.classes[codes]))
        # The candidates share this step, and the decompositions that its result caches.
        pool = cache(partial(ClassCovariances if self.is_quadratic else pool_classes, summary))
        fit: Callable[..., _Predict] = _fit_quadratic if self.is_quadratic else _fit_linear
        groups = list(self.groups)
        for indices in groups:
            candidates = [self.candidates[index] for index in indices]
            try:
                priors = candidates[0]._compute_priors(self.classes[codes], summary.moments.counts)
                yield _FoldModel(indices, codes, fit(pool(), priors, candidates))
            except InsufficientDataError as error:
                if len(indices) > 1:  # The lower ranks may still exist.
                    groups += [[index] for index in indices]
                else:
                    self.errors.setdefault(indices[0], []).append((fold, str(error)))


def _fit_linear(pooled: PooledClasses, priors: Array, candidates: list[Any]) -> _Predict:
    """One fit for `candidates` that differ only in `n_components`, since the ranks are nested."""
    shrinkage, ranks = candidates[0].shrinkage, [model.n_components for model in candidates]
    shrinkage = select_shrinkage(pooled) if shrinkage == "auto" else float(shrinkage or 0)
    classifier, _ = fit_discriminants(pooled, priors, shrinkage, max(ranks))
    return partial(_predict_linear, classifier, ranks)


def _predict_linear(classifier: Classifier, ranks: list[int | None], X: Array) -> Iterator[Array]:
    W, center, centroids, priors = classifier
    Z = (X - center) @ W
    return (compute_scores(select_best, centroids[:, :q], priors, Z[:, :q]) for q in ranks)


def _fit_quadratic(covariances: ClassCovariances, priors: Array, candidates: list[Any]) -> _Predict:
    (model,) = candidates
    regularization = covariances.select_regularization(priors, model.pooled_weight, model.shrinkage)
    return partial(_predict_quadratic, covariances.fit_classifier(priors, regularization))


def _predict_quadratic(classifier: QuadraticClassifier, X: Array) -> Iterator[Array]:
    best = np.empty((len(X), 1))
    classifier.fill_block(select_best, X, best)
    yield best


def _sum_block(
    compute: Callable[..., Moments], fold_count: int, X: Array, folds: Array, **columns: Array
) -> list[Moments]:
    return [
        compute(X[indices], **{name: column[indices] for name, column in columns.items()})
        for indices in split_by_code(folds, fold_count)
    ]


@np.errstate(all="ignore")
def _predict_fold(
    models: Iterable[_FoldModel], candidate_count: int, dtype: Any, X: Array
) -> Array:
    """The class codes (C x m) of the rows `X` of one fold; -1 where a score is not finite."""
    predictions = np.zeros((candidate_count, len(X)), dtype)
    for model in models:
        for index, best in zip(model.candidate_indices, model.predict(X), strict=True):
            predictions[index] = model.codes.take(best[:, 0].astype(np.intp), mode="clip")
            predictions[index, np.isnan(best[:, 0])] = -1
    return predictions


def _predict_block(
    models: list[list[_FoldModel]], C: int, dtype: Any, X: Array, folds: Array, **_: Array
) -> list[Array]:
    predictions = np.empty((C, len(X)), dtype)
    for fold_models, indices in zip(models, split_by_code(folds, len(models)), strict=True):
        if len(indices):
            predictions[:, indices] = _predict_fold(fold_models, C, dtype, X[indices])
    return [predictions]

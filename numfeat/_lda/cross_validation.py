"""`cross_validate`: its arguments, its folds and its result."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from numfeat._data.moments import encode_labels
from numfeat._data.rows import as_rows
from numfeat._lda.class_moments import split_by_code
from numfeat._lda.classifier import check_labeled_rows
from numfeat._lda.grid_search import GridSearch
from numfeat._lda.lda import LDA
from numfeat._lda.qda import QDA
from numfeat._validation.arrays import Array
from numfeat._validation.errors import InsufficientDataError
from numfeat._validation.parameters import (
    check_integer,
    check_random_state,
    raise_invalid_parameter,
)


@dataclass(frozen=True)
class CrossValidationResult:
    """The result of `cross_validate`, for C candidates and n rows."""

    params: list[dict[str, Any]]  # C, each candidate's parameters
    accuracy: Array  # C; NaN for a candidate that does not exist on some training fold
    best_params: dict[str, Any]  # The first candidate with the highest accuracy.
    best_accuracy: float
    predictions: Array  # n, the best candidate's out-of-fold labels
    folds: Array  # n, each row's fold index


def cross_validate(
    model: LDA | QDA,
    X: Any,
    y: Any,
    *,
    cv: Any = 10,
    param_grid: Any = None,
    sample_weight: Any = None,
    random_state: Any = None,
) -> CrossValidationResult:
    """The out-of-fold accuracy of an `LDA` or a `QDA`, for each candidate in `param_grid`.

    The result equals that of refitting on each fold, but `X` is read only twice, so it may be a
    memory map or a Dask array. `model` is not changed.

    Parameters
    ----------
    cv : int or (n,) integers
        The number of stratified folds, drawn with `random_state`; or each row's fold index.
    param_grid : dict, list of dicts or None
        Parameter names with lists of values; every combination is a candidate. None is `model`.
    sample_weight : (n,) or None
        Weights both the fits and the accuracy.

    Returns
    -------
    An object with `params` and `accuracy` for each candidate, `best_params`, `best_accuracy`, the
    best candidate's out-of-fold `predictions` (n), and `folds` (n).

    Examples
    --------
    >>> X, y = [[0], [1], [2], [7], [8], [9]], [0, 0, 0, 1, 1, 1]
    >>> cross_validate(LDA(), X, y, cv=3).accuracy
    array([1.])
    """
    if not isinstance(model, LDA | QDA):
        raise_invalid_parameter("model", model, "a numfeat.LDA or a numfeat.QDA")
    rows = check_labeled_rows(X, y, sample_weight)
    labels = np.asarray(rows.columns["labels"])
    weights = None if sample_weight is None else np.asarray(rows.columns["weights"])
    if weights is not None and not weights.any():
        raise_invalid_parameter("sample_weight", sample_weight, "above 0 in some rows")
    codes = encode_labels(labels)
    classes = np.empty(codes.max() + 1, labels.dtype)
    classes[codes] = labels
    is_weighted = np.ones(rows.n, bool) if weights is None else weights > 0

    params = _expand_grid(param_grid)
    candidates = [copy.copy(model).set_params(**values) for values in params]
    training_classes = classes[np.bincount(codes, is_weighted) > 0]
    for candidate in candidates:
        candidate._check_parameters(rows.p, training_classes if len(classes) > 1 else None)
    folds = _assign_folds(cv, codes, is_weighted, random_state)
    _require_classes_in_training(classes, codes[is_weighted], folds[is_weighted])

    fold_codes = encode_labels(folds)
    coded_rows = as_rows(rows.X, labels=codes, weights=weights, folds=fold_codes)
    search = GridSearch(coded_rows, rows, classes, candidates)
    predictions = search.predict(int(fold_codes.max()) + 1)
    weights = None if weights is None else weights / weights.max()
    accuracy = np.array([np.average(row == codes, weights=weights) for row in predictions])
    accuracy[list(search.errors)] = np.nan
    if len(search.errors) == len(candidates):
        fold, error = min(search.errors[0])
        raise InsufficientDataError(f"Without fold {np.unique(folds)[fold]} of cv: {error}")
    best = int(np.nanargmax(accuracy))
    return CrossValidationResult(
        params, accuracy, params[best], float(accuracy[best]), classes[predictions[best]], folds
    )


def _expand_grid(param_grid: Any) -> list[dict[str, Any]]:
    """Every combination of values, in the order of scikit-learn's `ParameterGrid`."""
    grids = param_grid if isinstance(param_grid, list | tuple) else [param_grid or {}]
    if not (grids and all(isinstance(grid, Mapping) for grid in grids)):
        raise_invalid_parameter("param_grid", param_grid, "None, a dict, or a list of dicts")
    params = []
    for grid in grids:
        axes = {k: v.tolist() if hasattr(v, "tolist") else v for k, v in sorted(grid.items())}
        for name, values in axes.items():
            if isinstance(values, str) or not (isinstance(values, Sequence) and values):
                raise_invalid_parameter(f"param_grid[{name!r}]", values, "a list of values")
        params += [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    return params


def _assign_folds(cv: Any, codes: Array, is_weighted: Array, random_state: Any) -> Array:
    """Each row's fold index. Among the folds, a class's row count differs by at most 1."""
    n, random = len(codes), check_random_state(random_state)
    if np.isscalar(cv):
        fold_count = check_integer("cv", cv, 2, n, ", the number of rows")
        order, stratum_count = random.permutation(n), 2 * int(codes.max()) + 2
        strata = split_by_code((2 * codes + is_weighted)[order], stratum_count)
        folds = np.empty(n, np.intp)
        folds[order[np.concatenate(strata)]] = np.arange(n) % fold_count
        return folds
    is_vector = hasattr(cv, "__len__") and len(cv) == n
    folds = np.array(cv if is_vector else [])
    if folds.shape != (n,) or folds.dtype.kind not in "iu" or not 0 <= folds.min() < folds.max():
        allowed = f"a number of folds, or {n} integers >= 0 that put the rows in at least 2 folds"
        raise_invalid_parameter("cv", cv, allowed)
    return folds


def _require_classes_in_training(classes: Array, codes: Array, folds: Array) -> None:
    any_fold = np.zeros(len(classes), folds.dtype)
    any_fold[codes] = folds
    has_other_fold = np.bincount(codes, folds != any_fold[codes]) > 0
    for k in np.flatnonzero(~has_other_fold & (np.bincount(codes) > 0)):
        raise ValueError(
            f"Class {classes[k].item()!r} is absent from a training fold: all its "
            f"{(codes == k).sum()} row(s) of nonzero weight are in fold {any_fold[k]} of cv. "
            "Each class needs rows in at least 2 folds; drop the class, or change cv."
        )

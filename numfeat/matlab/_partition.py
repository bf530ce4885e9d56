"""`cvpartition`, and `crossval` of a function."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from numfeat._validation.arrays import Array
from numfeat._validation.parameters import is_fraction, raise_invalid_parameter
from numfeat.matlab import _args
from numfeat.matlab._labels import encode_groups, order_by_appearance, reindex
from numfeat.matlab._random import randperm

_DEFAULT_SIZES = {"KFold": 10, "Holdout": 0.1, "Leaveout": True, "Resubstitution": True}
_TRAINING_ONLY, _DISCARDED = 0, -1  # The fold numbers of rows that are in no test set.


class _CallableMask(np.ndarray[Any, Any]):
    """The mask of fold 1 as ``c.test``, and that of any fold as ``c.test(i)``, as in MATLAB."""

    compute_mask: Callable[[Any], Array]

    def __call__(self, i: Any = 1) -> Array:
        # pandas calls a callable index with the table.
        return np.asarray(self) if hasattr(i, "iloc") else self.compute_mask(i)

    def __array_wrap__(self, result: Any, context: Any = None, scalar: bool = False, /) -> Any:
        return result[()] if scalar else np.asarray(result)


class Partition:
    """What `cvpartition` returns.

    Attributes
    ----------
    Type : "kfold", "holdout", "leaveout" or "resubstitution"
    NumObservations, NumTestSets : int
    TrainSize, TestSize : (NumTestSets,), or int for one test set
    test, training : (n,) of bool
        The masks of the first fold. Call them for fold i, counting from 1: ``c.test(i)``.
    """

    def __init__(self, kind: str, size: Any, row_count: int, strata: Array | None = None) -> None:
        """`size` is the value of the option `kind`. `strata` is -1 for a row to discard."""
        self._arguments = kind, size, row_count, strata
        kept = np.arange(row_count) if strata is None else np.flatnonzero(strata >= 0)
        if len(kept) < 2:
            raise ValueError(f"A partition needs at least 2 rows with a group, not {len(kept)}.")
        self._folds = np.full(row_count, _DISCARDED)
        self._folds[kept] = _draw_folds(
            kind, size, len(kept), None if strata is None else strata[kept]
        )
        sizes = np.bincount(self._folds[kept])[1:]
        self.Type, self.NumObservations, self.NumTestSets = kind.lower(), row_count, len(sizes)
        self.TestSize = _args.unwrap(sizes)
        self.TrainSize = len(kept) - (0 if kind == "Resubstitution" else self.TestSize)

    def __repr__(self) -> str:
        names = "Type", "NumObservations", "NumTestSets", "TrainSize", "TestSize"
        return f"Partition({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"

    @property
    def test(self) -> _CallableMask:
        return _create_callable_mask(self._compute_test_mask)

    @property
    def training(self) -> _CallableMask:
        return _create_callable_mask(self._compute_training_mask)

    def repartition(self) -> "Partition":
        """A new random partition of the same type."""
        return Partition(*self._arguments)

    def _compute_test_mask(self, i: Any) -> Array:
        return np.equal.outer(self._folds, _args.unwrap(parse_folds("i", i, self.NumTestSets)))

    def _compute_training_mask(self, i: Any) -> Array:
        mask = self._compute_test_mask(i)
        return mask if self.Type == "resubstitution" else (~mask.T & (self._folds != _DISCARDED)).T


def _create_callable_mask(compute_mask: Callable[[Any], Array]) -> _CallableMask:
    mask = compute_mask(1).view(_CallableMask)
    mask.compute_mask = compute_mask
    return mask


def _draw_folds(kind: str, size: Any, n: int, strata: Array | None) -> Array:
    """Each row's fold, from 1. matlab_parity/README.md says which rules are MATLAB's."""
    if kind in ("Leaveout", "Resubstitution"):
        return np.arange(1, n + 1) if kind == "Leaveout" else np.ones(n, np.intp)
    if kind == "KFold":
        count = _args.parse_integer("KFold", size, 2, n)
    else:  # Rounding first keeps 0.29 * 100, which is 28.999..., at 29.
        count = math.floor(round(size * n, 6)) if is_fraction(size := _args.unwrap(size)) else size
        if not (isinstance(count, int | float) and count in range(1, n)):
            allowed = f"a fraction or a count that selects from 1 to {n - 1} rows"
            raise_invalid_parameter("Holdout", size, allowed)
    ranks = randperm(n)
    if strata is not None:  # Each row's position, from 1, when sorted by stratum and then by rand.
        order = ranks - 1
        ranks[order[strata[order].argsort(kind="stable")]] = np.arange(1, n + 1)
    if kind == "KFold":
        return 1 + ranks % count
    # Evenly spaced positions give each stratum its proportion of the test rows.
    is_test = ranks > n - count if strata is None else ranks * count % n < count
    return np.where(is_test, 1, _TRAINING_ONLY)


def parse_folds(name: str, value: Any, fold_count: int) -> Array:
    """Fold numbers, from 1: one, several, or "all"."""
    if isinstance(value, str):
        _args.parse_choice(name, value, ("all",))
        return np.arange(1, fold_count + 1)
    return np.array([_args.parse_integer(name, i, 1, fold_count) for i in np.ravel(value)], int)


def remove_disabled(options: Mapping[str, Any]) -> dict[str, Any]:
    """The `options` of a partition, without those that are None or switched off."""
    switches = "Leaveout", "Resubstitution"
    return {
        name: value
        for name, value in options.items()
        if value is not None and (name not in switches or _args.parse_boolean(name, value))
    }


def select_partition(options: Mapping[str, Any], n: int, strata: Array | None) -> Partition:
    """The partition of `n` rows that one of the `options` specifies; 10 folds if none does."""
    specified = remove_disabled(options)
    if len(specified) > 1:
        raise ValueError(f"The options {' and '.join(specified)} are exclusive. Pass one of them.")
    name, value = specified.popitem() if specified else ("KFold", min(_DEFAULT_SIZES["KFold"], n))
    if name in _DEFAULT_SIZES:
        return Partition(name, value, n, strata)
    if not (isinstance(value, Partition) and value.NumObservations == n):
        raise_invalid_parameter(name, value, f"a cvpartition of {n} rows")
    return value


def cvpartition(n: Any, /, *pairs: Any, **keywords: Any) -> Partition:
    """A random partition of `n` rows, or of the rows of a vector of labels, for cross-validation.

    Rows with a missing label are in no training or test set. `rng` makes it repeatable.

    Options, of which only Stratify can be combined with another
    ------------------------------------------------------------
    KFold : 10
    Holdout : a fraction of the rows, or a count; 0.1 if the name has no value
    Leaveout, Resubstitution : names without a value
    Stratify : True for labels
        Each test set then has about the same class proportions.

    Examples
    --------
    >>> c = cvpartition(10, "KFold", 3)
    >>> c.TestSize, test(c, "all").shape
    (array([3, 4, 3]), (10, 3))
    """
    defaults = dict.fromkeys([*_DEFAULT_SIZES, "Stratify"])
    if len(pairs) % 2:  # The first name has no value.
        options = _args.parse_options(defaults, (pairs[0], True), {})
        size = next((size for name, size in _DEFAULT_SIZES.items() if options[name]), True)
        pairs = pairs[0], size, *pairs[1:]
    options = _args.parse_options(defaults, pairs, keywords)
    has_labels, stratify = np.size(n) != 1, options.pop("Stratify")
    stratify = has_labels if stratify is None else _args.parse_boolean("Stratify", stratify)
    if has_labels:
        strata = _encode_strata("group", n)
        return select_partition(options, len(strata), strata if stratify else np.minimum(strata, 0))
    if stratify:
        raise_invalid_parameter("Stratify", True, "False, unless the first argument holds labels")
    return select_partition(options, _args.parse_integer("n", n, 2), None)


def _encode_strata(name: str, labels: Any, row_count: int | None = None) -> Array:
    classes, codes = encode_groups(name, labels, row_count)
    return reindex(codes, classes, order_by_appearance(classes, codes))


def _check_partition(c: Any) -> Partition:
    if not isinstance(c, Partition):
        raise_invalid_parameter("c", c, "a partition from cvpartition")
    return c


def test(c: Partition, i: Any = 1) -> Array:
    """The mask (n) of the test rows of fold `i`, from 1; n x k for several folds or "all"."""
    return _check_partition(c).test(i)


vars(test)["__test__"] = False  # pytest must not collect it from a test module that imports it.


def training(c: Partition, i: Any = 1) -> Array:
    """The mask (n) of the training rows of fold `i`, as in `test`."""
    return _check_partition(c).training(i)


def repartition(c: Partition) -> Partition:
    """A new random partition of the same type as `c`."""
    return _check_partition(c).repartition()


def crossval(subject: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Cross-validate a model, a function or a predictor.

    ``crossval(Mdl, ...)``
        ``Mdl.crossval(...)``, for a model from `fitcdiscr`.
    ``crossval(fun, X, Y, ...)``
        One row for each fold: the result of ``fun(X_train, Y_train, X_test, Y_test)``. Any number
        of arrays may be passed.
    ``crossval("mcr", X, y, "Predfun", f)``
        The misclassification rate of ``f(X_train, y_train, X_test)``; "mse" is its squared error.

    Options of the last two forms
    -----------------------------
    KFold (10), Holdout, Leaveout or Partition
    Stratify : (n,) labels

    Examples
    --------
    >>> crossval(lambda train, test: len(test), np.arange(10), "KFold", 3)
    array([3, 4, 3])
    """
    if hasattr(subject, "crossval"):
        return subject.crossval(*arguments, **keywords)
    if not callable(subject):
        subject = _args.parse_choice("criterion", subject, ("mcr", "mse"))
    count = next((i for i, x in enumerate(arguments) if isinstance(x, str)), len(arguments))
    arrays = [x if hasattr(x, "iloc") else np.asarray(x) for x in arguments[:count]]
    lengths, min_count = [len(np.atleast_1d(x)) for x in arrays], 1 if callable(subject) else 2
    if count < min_count or len(set(lengths)) > 1:
        raise ValueError(
            f"crossval needs at least {min_count} array(s) with equal row counts, not {lengths}."
        )
    defaults = dict.fromkeys(["KFold", "Holdout", "Leaveout", "Partition", "Stratify", "Predfun"])
    options = _args.parse_options(defaults, arguments[count:], keywords)
    predictor, groups = options.pop("Predfun"), options.pop("Stratify")
    if not (predictor is None if callable(subject) else callable(predictor)):
        raise_invalid_parameter(
            "Predfun", predictor, "a function for 'mcr' and 'mse', else omitted"
        )
    strata = None if groups is None else _encode_strata("Stratify", groups, lengths[0])
    c, results = select_partition(options, lengths[0], strata), []
    for i in range(1, c.NumTestSets + 1):
        train, held_out = ([x[mask] for x in arrays] for mask in (c.training(i), c.test(i)))
        result = (predictor or subject)(*train, *(held_out[:-1] if predictor else held_out))
        result = result[0] if hasattr(result, "_fields") else result  # The first of the outputs.
        results.append(
            _compute_errors(subject, result, held_out[-1]) if predictor else np.ravel(result, "F")
        )
    if predictor:
        return float(np.concatenate(results).mean())
    values = np.array(results)
    return values.ravel() if 1 in values.shape else values


def _compute_errors(criterion: str, predicted: Any, y: Any) -> Array:
    """The error of each test row whose response in `y` is not missing."""
    classes, codes = encode_groups("y", y)
    name, n = "Predfun's result", len(codes)
    if criterion == "mse":
        predicted = _args.parse_vector(name, predicted, n)
        return (predicted[codes >= 0] - classes[codes[codes >= 0]]) ** 2
    predicted_classes, predicted_codes = encode_groups(name, predicted, n)
    return (reindex(predicted_codes, predicted_classes, classes) != codes)[codes >= 0]

"""A classifier's training input: its table, weights, priors and costs, and the rows it keeps."""

import copy
from typing import Any, NamedTuple

import numpy as np

from numfeat._data.moments import Moments, compute_moments
from numfeat._data.rows import Rows
from numfeat._linalg.rank import EPS64
from numfeat._validation.arrays import Array, is_frame
from numfeat._validation.frames import get_column_labels
from numfeat._validation.labels import check_priors
from numfeat._validation.parameters import check_finite, raise_invalid_parameter
from numfeat.matlab import _args
from numfeat.matlab._labels import parse_class_order, reindex

_CHECKSUM_TOLERANCE = 1e-10  # Of a column's standard deviation; far above the summation error.


class TrainingData(NamedTuple):
    """The `rows` of a fit, labelled by class index, and their `moments`.

    X is the caller's own array, since a copy would take longer than the fit. The moments serve as
    its checksum.
    """

    rows: Rows | None = None
    moments: Moments | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled model may be shared, so it excludes the data."""
        return TrainingData, ()

    def __deepcopy__(self, memo: Any) -> "TrainingData":
        return self

    def get_codes_and_weights(self) -> tuple[Array, Any]:
        """Each row's class index, and the weights or None. An ignored row has a weight of 0."""
        if self.rows is None:
            raise ValueError(
                "A pickled model, or a fold's, has no training data. Pass X to loss or predict."
            )
        codes, weights = self.rows.columns["labels"], self.rows.columns.get("weights")
        return np.asarray(codes), None if weights is None else np.asarray(weights)

    def get_rows(self) -> Rows:
        """The rows of nonzero weight, in memory."""
        _, weights = self.get_codes_and_weights()
        assert self.rows is not None and self.moments is not None
        rows, expected = self.rows.gather(), self.moments
        deviations = np.sqrt(abs(expected.sums_of_squares) / expected.counts.sum())
        tolerance = _CHECKSUM_TOLERANCE * deviations + 4 * EPS64 * abs(expected.means)
        if (abs(compute_moments(rows, full=False).means - expected.means) > tolerance).any():
            raise ValueError(
                "X has been changed in place since fitcdiscr, which keeps no copy. "
                "Pass the original data to loss or predict, or fit to X.copy()."
            )
        return rows if weights is None or weights.all() else select_rows(rows, weights > 0)


def select_rows(rows: Rows, mask: Array) -> Rows:
    """The `rows` in `mask`, with their columns and their machine epsilons."""
    result = copy.copy(rows)
    result.X, result.n = rows.X[mask], int(mask.sum())
    result.columns = {name: column[mask] for name, column in rows.columns.items()}
    return result


def split_table(table: Any, name: Any) -> tuple[Any, Any]:
    """The predictors in a pandas, Polars or pyarrow `table`, and its column `name`."""
    labels = list(get_column_labels(table)) if is_frame(table) else []
    if name not in labels:
        allowed = (
            f"the labels, or the name of a column of a table. X has the columns {labels!r:.200}"
        )
        raise_invalid_parameter("Y", name, allowed)
    labels.remove(name)
    return table[labels] if hasattr(table, "iloc") else table.select(labels), table[name]


def parse_weights(value: Any, row_count: int) -> Array | None:
    """The option Weights, scaled to a maximum of 1."""
    if value is None:
        return None
    weights = _args.parse_vector("Weights", value, row_count)
    if weights.min() < 0 or not weights.any():
        raise_invalid_parameter("Weights", value, "at least 0 in every row, and not all zero")
    return weights / weights.max()


def parse_prior(value: Any, names: Array, counts: Array) -> Array:
    """The option Prior, as probabilities in the order of `names`."""
    if isinstance(value := _args.unwrap(value), str):
        is_uniform = _args.parse_choice("Prior", value, ("empirical", "uniform")) == "uniform"
        return check_priors("Prior", "uniform" if is_uniform else None, names, counts)
    for labels, probabilities in ("ClassNames", "ClassProbs"), ("group", "prob"):  # Structs.
        if isinstance(value, dict) and {labels, probabilities} <= value.keys():
            order = _match_classes(f"Prior.{labels}", value[labels], names)
            value = _args.parse_vector("Prior", value[probabilities], len(order))[order]
    priors = check_priors("Prior", value, np.sort(names), counts)
    return priors[names.argsort().argsort()] if hasattr(value, "keys") else priors


def parse_cost(value: Any, names: Array) -> Array:
    """The option Cost, as a new K x K matrix in the order of `names`."""
    K, order = len(names), np.arange(len(names))
    if _args.is_empty(value):
        return 1 - np.eye(K)
    if isinstance(value, dict) and {"ClassNames", "ClassificationCosts"} <= value.keys():
        order = _match_classes("Cost.ClassNames", value["ClassNames"], names)
        value = value["ClassificationCosts"]
    cost = check_finite("Cost", value)
    if cost.shape != (K, K) or cost.min() < 0:
        raise_invalid_parameter("Cost", value, f"a {K} x {K} matrix of numbers of at least 0")
    return cost[np.ix_(order, order)]


def _match_classes(name: str, labels: Any, names: Array) -> Array:
    """The index of each of the class `names` among `labels`, which must be a permutation."""
    order = reindex(np.arange(len(names)), names, classes := parse_class_order(name, labels))
    if order.min() < 0 or len(classes) > len(names):
        raise_invalid_parameter(name, labels, f"the labels {names.tolist()!r:.200}, in any order")
    return order

"""Evaluating a classifier: its losses, its cross-validated form, and `confusionmat`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from numfeat._validation.arrays import Array
from numfeat._validation.parameters import raise_invalid_parameter
from numfeat.matlab import _args
from numfeat.matlab._args import Outputs, export_method
from numfeat.matlab._labels import encode_groups, order_by_appearance, parse_class_order, reindex
from numfeat.matlab._partition import Partition, parse_folds

_UNSUPPORTED_LOSSES = dict.fromkeys(
    ["binodeviance", "exponential", "hinge", "logit", "quadratic"],
    "For other losses, pass a function f(C, S, W, Cost), which may call sklearn.metrics.",
)
type Loss = str | Callable[[Array, Array, Array, Array], Any]


def parse_loss(value: Any) -> Loss:
    """The option LossFun. "classifcost" equals "mincost", as predictions minimise the cost."""
    if callable(value):
        return value
    choices = "mincost", "classiferror", "classifcost"
    return _args.parse_choice("LossFun", value, choices, _UNSUPPORTED_LOSSES)


def is_default_cost(cost: Array) -> bool:
    return bool((cost == 1 - np.eye(len(cost))).all())


def select_classes(score: Array, cost: Array) -> Array:
    """The index (n) of the class of minimum expected cost, for the posteriors `score` (n x K)."""
    return score.argmax(axis=1) if is_default_cost(cost) else (score @ cost).argmin(axis=1)


def scale_to_priors(codes: Array, weights: Array | None, priors: Array) -> Array:
    """Row weights that sum to each class's prior, and then are normalised to sum to 1."""
    totals = np.bincount(codes, weights, len(priors))
    factors = priors / np.where(totals, totals, 1) / priors[totals > 0].sum()
    return factors.take(codes) if weights is None else factors.take(codes) * weights


def compute_loss(loss: Loss, codes: Array, score: Array, weights: Array, cost: Array) -> float:
    """The `loss` of the posteriors `score` for the true classes `codes`. `weights` sum to 1."""
    if callable(loss):
        indicators = codes[:, None] == np.arange(len(cost))
        return float(_args.unwrap(loss(indicators, score.copy(), weights, cost.copy())))
    if loss == "classiferror":
        return float(weights @ (score.argmax(axis=1) != codes))
    return float(weights @ cost[codes, select_classes(score, cost)])


@dataclass(frozen=True, eq=False)
class PartitionedModel:
    """What `crossval` returns for a model from `fitcdiscr`; read-only.

    Attributes
    ----------
    Trained : list of KFold models, without their training data
    KFold, NumObservations : int
    Partition : as from `cvpartition`
    ClassNames, Prior, Cost, X, Y : those of the model that was cross-validated
    """

    Trained: list[Any] = field(repr=False)
    KFold: int
    Partition: Partition = field(repr=False)
    ClassNames: Array
    NumObservations: int
    Prior: Array = field(repr=False)
    Cost: Array = field(repr=False)
    _model: Any = field(repr=False)
    _folds: Array = field(repr=False)  # The fold that tested each row, from 1; 0 if none did.
    _score: Array = field(repr=False)
    _codes: Array = field(repr=False)
    _weights: Array = field(repr=False)

    @property
    def X(self) -> Array:
        return self._model.X

    @property
    def Y(self) -> Array:
        return self.ClassNames[self._codes]

    def kfoldPredict(self, *, nargout: int | None = None) -> Any:
        """label (n) and score (n x K), each row from the model that was not fitted to it.

        With ``nargout=3``, also the expected cost (n x K). Under Holdout, a training row has NaN
        scores and a missing label: NaN, or an empty string.
        """
        outputs, score = Outputs(nargout, "label score", extra_count=1), self._score.copy()
        label = self.ClassNames[select_classes(score, self.Cost)]
        if not self._folds.all():
            missing = label.dtype.type() if label.dtype.kind in "SU" else np.nan
            label = np.where(self._folds, label, missing)
        return outputs.pack(label, score, score @ self.Cost.astype(score.dtype))

    def kfoldLoss(self, /, *pairs: Any, **keywords: Any) -> Any:
        """The loss of `kfoldPredict`'s results.

        Options
        -------
        LossFun : "mincost", or as in `loss`
        Folds : "all", or fold numbers from 1
        Mode : "average" for one number, or "individual" for one for each fold
        """
        defaults = {"LossFun": "mincost", "Folds": "all", "Mode": "average"}
        options = _args.parse_options(defaults, pairs, keywords)
        loss = parse_loss(options["LossFun"])
        folds = parse_folds("Folds", options["Folds"], self.KFold)

        def evaluate(mask: Array) -> float:
            if not mask.any():  # The model ignores every row of these folds.
                return np.nan
            weights = self._weights[mask] / self._weights[mask].sum()
            return compute_loss(loss, self._codes[mask], self._score[mask], weights, self.Cost)

        if _args.parse_choice("Mode", options["Mode"], ("average", "individual")) == "average":
            return evaluate(np.isin(self._folds, folds))
        return np.array([evaluate(self._folds == fold) for fold in folds])


_EXPECTED = PartitionedModel, "a model from crossval, or from fitcdiscr with KFold"
kfoldPredict = export_method(PartitionedModel.kfoldPredict, *_EXPECTED)
kfoldLoss = export_method(PartitionedModel.kfoldLoss, *_EXPECTED)


def confusionmat(
    group: Any, grouphat: Any, /, *pairs: Any, nargout: int | None = None, **keywords: Any
) -> Any:
    """C (K x K) and order (K): ``C[i, j]`` counts the rows of `order[i]` predicted as `order[j]`.

    Pairs with a missing label are not counted. Numbers are sorted, and text is in order of first
    appearance, unless the option Order lists the labels.

    Examples
    --------
    >>> confusionmat([1, 1, 2], [1, 2, 2]).C
    array([[1, 1],
           [0, 1]])
    """
    outputs = Outputs(nargout, "C order")
    selection = _args.parse_options({"Order": None}, pairs, keywords)["Order"]
    actual = encode_groups("group", group)
    predicted = encode_groups("grouphat", grouphat, len(actual[1]))
    orders = [order_by_appearance(*labels) for labels in (actual, predicted) if labels[0].size]
    kinds = {order.dtype.kind for order in orders}
    if len(kinds) > 1 and kinds & {"S", "U"}:
        dtypes = " and ".join(str(order.dtype) for order in orders)
        raise ValueError(f"group and grouphat must both be text or both numbers, not {dtypes}.")
    order = np.zeros(0)
    if orders:
        order = order_by_appearance(*encode_groups("group", np.concatenate(orders)))
    if selection is not None:
        required, order = order.tolist(), parse_class_order("Order", selection)
        if not set(required) <= set(order.tolist()):
            raise_invalid_parameter("Order", selection, f"a list with all of {required!r:.200}")
    # Index 0 collects the missing labels.
    i, j = (1 + reindex(codes, classes, order) for classes, codes in (actual, predicted))
    size = len(order) + 1
    return outputs.pack(
        np.bincount(i * size + j, minlength=size**2).reshape(size, size)[1:, 1:], order
    )

"""The model that `fitcdiscr` returns."""

from collections.abc import Mapping
from dataclasses import FrozenInstanceError
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from numfeat._data.rows import Rows, as_rows
from numfeat._lda.posterior import compute_probabilities, select_best
from numfeat._validation.arrays import Array, get_float_type, is_frame
from numfeat._validation.frames import get_column_labels
from numfeat.matlab import _args, _evaluation
from numfeat.matlab._args import Outputs, copy_read_only
from numfeat.matlab._evaluation import PartitionedModel
from numfeat.matlab._gaussians import LinearFit, QuadraticFit, compute_distances, create_boundaries
from numfeat.matlab._labels import encode_groups, reindex
from numfeat.matlab._partition import select_partition
from numfeat.matlab._training import (
    TrainingData,
    parse_cost,
    parse_prior,
    parse_weights,
    select_rows,
    split_table,
)

PARTITION_OPTIONS = dict.fromkeys(["KFold", "Holdout", "Leaveout", "CVPartition"])


class FitOptions(NamedTuple):
    """What a fit needs besides its rows. `prior` and `cost` are as the user passed them."""

    names: Array
    kind: str
    gamma: float
    prior: Any
    cost: Any
    fills_coeffs: bool
    columns: Mapping[str, Any]
    response_name: Any


class DiscriminantModel:
    """What `fitcdiscr` returns. Only Prior and Cost can be assigned.

    Attributes
    ----------
    ClassNames : (K,)
        Sorted, unless the option of that name was given. It orders Mu, Prior, Cost and the scores.
    Mu : (K, p)
    Prior : (K,)
    Cost : (K, K)
        ``Cost[i, j]`` is the cost of predicting class j for class i. It can be changed in place.
    Gamma, MinGamma : float
        The shrinkage that was used, and the minimum that makes Sigma invertible.
    DiscrimType : str
    NumObservations : int
    """

    ClassNames: Array
    Mu: Array
    Prior: Array
    Cost: Array
    DiscrimType: str
    NumObservations: int
    _fit: LinearFit | QuadraticFit
    _options: FitOptions
    _counts: Array
    _training: TrainingData

    def __init__(self, rows: Rows, options: FitOptions) -> None:
        """Fit to `rows`, which are labelled by their index in `options.names`."""
        state, training = vars(self), TrainingData(rows)
        state.update(ClassNames=copy_read_only(options.names), DiscrimType=options.kind)
        state.update(_options=options, _counts=np.bincount(*training.get_codes_and_weights()))
        self.Prior, self.Cost = options.prior, options.cost
        fit: LinearFit | QuadraticFit
        if options.kind.lower().endswith("linear"):
            fit = LinearFit(rows, options.kind, options.gamma, self.Prior)
        else:
            fit = QuadraticFit(rows, options.kind, options.names)
        state.update(_fit=fit, _training=TrainingData(rows, fit.moments))
        state.update(Mu=copy_read_only(fit.moments.means), NumObservations=fit.moments.n_rows)
        state.update(Gamma=fit.gamma, MinGamma=fit.min_gamma)

    def __setattr__(self, name: str, value: Any) -> None:
        state = vars(self)
        if name == "Cost":
            state[name] = parse_cost(value, self.ClassNames)
        elif name == "Prior":
            state[name] = copy_read_only(parse_prior(value, self.ClassNames, self._counts))
            state["_options"] = self._options._replace(
                prior=value if isinstance(value, str) else self.Prior
            )
            state.pop("Coeffs", None)
        else:
            raise FrozenInstanceError(f"{name} is read-only. Only Prior and Cost can be assigned.")

    def __copy__(self) -> Self:
        """A model with its own Cost, as MATLAB's assignment makes."""
        result = object.__new__(type(self))
        vars(result).update(vars(self), Cost=self.Cost.copy())
        return result

    def __repr__(self) -> str:
        names = "ClassNames", "Prior", "Gamma", "DiscrimType"
        return f"DiscriminantModel({', '.join(f'{name}={vars(self)[name]!r}' for name in names)})"

    @property
    def X(self) -> Array:
        """The training rows (n x p), without those that the fit ignored."""
        return self._training.get_rows().X

    @property
    def Y(self) -> Array:
        """The labels (n) of the rows of X."""
        codes, weights = self._training.get_codes_and_weights()
        return self.ClassNames[codes if weights is None else codes[weights > 0]]

    @cached_property
    def Sigma(self) -> Array:
        """The pooled covariance (p x p) over n - K, shrunk by Gamma; or for the quadratic types,
        each class's (p x p x K). For diagLinear it is p, and for diagQuadratic 1 x p x K."""
        return copy_read_only(self._fit.compute_sigma())

    @property
    def LogDetSigma(self) -> Any:
        """The logarithm of Sigma's determinant; for the quadratic types, each class's (K)."""
        values = self._fit.densities.log_determinants
        return float(values[0]) if isinstance(self._fit, LinearFit) else values.copy()

    @cached_property
    def Coeffs(self) -> Array:
        """The `Boundary` (K x K) of each pair of classes, from 0; empty without FillCoeffs."""
        names = self.ClassNames.tolist() if self._options.fills_coeffs else []
        return create_boundaries(self._fit.create_classifier(self.Prior), names, self.DiscrimType)

    def predict(self, X: Any, *, nargout: int | None = None) -> Any:
        """The label (n) and the posterior probabilities (n x K) of each row of `X` (n x p).

        The label minimises the expected cost, ``score @ Cost``, the third output at ``nargout=3``.
        """
        outputs, rows = Outputs(nargout, "label score", extra_count=1), self._parse_rows(X)
        cost = parse_cost(self.Cost, self.ClassNames)  # It may have been changed in place.
        if outputs.count == 1 and _evaluation.is_default_cost(cost):
            return self.ClassNames[self._predict_most_probable(rows)]
        score = self._compute_score(rows)
        expected_cost = score @ cost.astype(score.dtype) if outputs.count == 3 else None
        label = self.ClassNames[_evaluation.select_classes(score, cost)]
        return outputs.pack(label, score, expected_cost)

    def loss(self, X: Any, Y: Any = None, /, *pairs: Any, **keywords: Any) -> float:
        """The mean cost of the predictions for `X` (n x p), whose true labels are `Y` (n).

        With the default Cost, that is the error rate. Each class's rows are weighted to its Prior.
        If `X` is a table, `Y` may be a column's name; by default, that of the fit.

        Options
        -------
        Weights : (n,)
            The rows' weights within their class.
        LossFun : "mincost", "classifcost" (the same), "classiferror", or a function
            "classiferror" counts the errors of the largest posterior. ``f(C, S, W, Cost)`` receives
            the class indicators and the posteriors (both n x K), and weights (n) that sum to 1.
        """
        options = _args.parse_options({"LossFun": "mincost", "Weights": None}, pairs, keywords)
        loss = _evaluation.parse_loss(options["LossFun"])
        return self._compute_loss(loss, *self._parse_labeled_rows(X, Y, options["Weights"]))

    def resubPredict(self, *, nargout: int | None = None) -> Any:
        """`predict` for the training rows."""
        return self.predict(self.X, nargout=nargout)

    def resubLoss(self, /, *pairs: Any, **keywords: Any) -> float:
        """`loss` on the training rows, with their Weights."""
        options = _args.parse_options({"LossFun": "mincost"}, pairs, keywords)
        loss, rows = _evaluation.parse_loss(options["LossFun"]), self._training.get_rows()
        codes, weights = rows.columns["labels"], rows.columns.get("weights")
        return self._compute_loss(loss, as_rows(rows.X), codes, weights)

    def margin(self, X: Any, Y: Any = None) -> Array:
        """The posterior of each row's class in `Y`, less the largest other; NaN if it has none."""
        rows, codes = self._parse_rows_and_codes(X, Y)
        score, indices = self._compute_score(rows), np.arange(rows.n)
        true_score, score[indices, codes] = score[indices, codes], 0
        return np.where(codes < 0, np.nan, true_score - score.max(axis=1))

    def edge(self, X: Any, Y: Any = None, /, *pairs: Any, **keywords: Any) -> float:
        """The mean `margin`, weighted as in `loss`, which has the option Weights too."""
        options = _args.parse_options({"Weights": None}, pairs, keywords)
        rows, codes, weights = self._parse_labeled_rows(X, Y, options["Weights"])
        weights = _evaluation.scale_to_priors(codes, weights, self.Prior)
        return float(weights @ self.margin(rows.X, self.ClassNames[codes]))

    def mahal(self, X: Any, /, *pairs: Any, **keywords: Any) -> Array:
        """The squared Mahalanobis distance (n x K) of each row of `X` from each class mean.

        With the option ClassLabels (n), the distance (n) of each row from the class of its label.
        """
        labels = _args.parse_options({"ClassLabels": None}, pairs, keywords)["ClassLabels"]
        distances = compute_distances(self._fit.densities, rows := self._parse_rows(X))
        if labels is None:
            return distances
        codes = self._encode_labels("ClassLabels", labels, rows.n)
        return np.where(codes < 0, np.nan, distances[np.arange(rows.n), codes])

    def logp(self, X: Any) -> Array:
        """The logarithm (n) of each row's density, summed over the classes with their priors."""
        rows, densities = self._parse_rows(X), self._fit.densities._replace(priors=self.Prior)
        logs = densities.apply(rows, lambda scores: np.logaddexp.reduce(scores)[:, None], 1)[:, 0]
        return logs - float(rows.p / 2 * np.log(2 * np.pi))

    def crossval(self, /, *pairs: Any, **keywords: Any) -> PartitionedModel:
        """This model, refitted to each training set of a partition; see `kfoldLoss`.

        Options, of which one may be passed
        -----------------------------------
        KFold (10), Holdout, Leaveout, or CVPartition
            As in `cvpartition`, stratified by class.
        """
        options = _args.parse_options(PARTITION_OPTIONS, pairs, keywords)
        rows, names = self._training.get_rows(), self.ClassNames
        codes, weights = rows.columns["labels"], rows.columns.get("weights")
        indices, row_count = np.arange(rows.n), rows.n
        all_codes, all_weights = self._training.get_codes_and_weights()
        if getattr(options["CVPartition"], "NumObservations", None) == len(all_codes) > rows.n:
            # The partition includes the rows that the fit ignored.
            indices, row_count = np.flatnonzero(all_weights), len(all_codes)
        partition = select_partition(options, row_count, codes)
        cost, models = parse_cost(self.Cost, names), []
        folds = np.zeros(rows.n, np.intp)
        score = np.full((rows.n, len(names)), np.nan, get_float_type(rows.dtype))
        for fold in range(1, partition.NumTestSets + 1):
            train, test = partition.training(fold)[indices], partition.test(fold)[indices]
            if not (counts := np.bincount(codes[train], minlength=len(names))).all():
                raise ValueError(
                    f"The class {names[counts.argmin()].item()!r} has no training row in fold "
                    f"{fold}. Stratify the partition, or omit that class from ClassNames."
                )
            model = DiscriminantModel(select_rows(rows, train), self._options._replace(cost=cost))
            vars(model)["_training"] = TrainingData()
            models.append(model)
            if test.any():
                folds[test], score[test] = fold, model._compute_score(as_rows(rows.X[test]))
        weights = _evaluation.scale_to_priors(codes, weights, self.Prior)
        public = models, len(models), partition, names, rows.n, self.Prior, copy_read_only(cost)
        return PartitionedModel(*public, self, folds, score, codes, weights)

    def _compute_score(self, rows: Rows) -> Array:
        classifier = self._fit.create_classifier(self.Prior)
        return classifier.apply(rows, compute_probabilities, len(self.Prior))

    def _predict_most_probable(self, rows: Rows) -> Array:
        classifier = self._fit.create_classifier(self.Prior)
        return classifier.apply(rows, select_best, 1)[:, 0].astype(np.intp)

    def _compute_loss(self, loss: Any, rows: Rows, codes: Array, weights: Array | None) -> float:
        cost = parse_cost(self.Cost, self.ClassNames)
        weights = _evaluation.scale_to_priors(codes, weights, self.Prior)
        if not callable(loss) and _evaluation.is_default_cost(cost):  # No posteriors are needed.
            return float(weights @ (self._predict_most_probable(rows) != codes))
        return _evaluation.compute_loss(loss, codes, self._compute_score(rows), weights, cost)

    def _parse_rows(self, X: Any) -> Rows:
        if is_frame(X) and self._options.response_name in list(get_column_labels(X)):
            X = split_table(X, self._options.response_name)[0]
        rows = _args.parse_new_rows(X, self.Mu.shape[1], self._options.columns)
        _args.parse_matrix("X", rows.X)
        return rows

    def _parse_rows_and_codes(self, X: Any, Y: Any) -> tuple[Rows, Array]:
        if Y is None or isinstance(Y, str):
            X, Y = split_table(X, self._options.response_name if Y is None else Y)
        rows = self._parse_rows(X)
        return rows, self._encode_labels("Y", Y, rows.n)

    def _parse_labeled_rows(self, X: Any, Y: Any, weights: Any) -> tuple[Rows, Array, Array | None]:
        """The rows that have a label, their class indices, and their weights."""
        rows, codes = self._parse_rows_and_codes(X, Y)
        weights, mask = parse_weights(weights, rows.n), codes >= 0
        if not (mask if weights is None else weights[mask]).any():
            raise ValueError("Y has no label in any row of nonzero weight.")
        if mask.all():
            return rows, codes, weights
        return as_rows(rows.X[mask]), codes[mask], None if weights is None else weights[mask]

    def _encode_labels(self, name: str, labels: Any, row_count: int) -> Array:
        classes, codes = encode_groups(name, labels, row_count)
        if unknown := set(classes.tolist()) - set(self.ClassNames.tolist()):
            raise ValueError(
                f"{name} holds {min(unknown)!r}, which is not among the model's ClassNames. "
                f"Keep only the rows where np.isin({name}, Mdl.ClassNames)."
            )
        return reindex(codes, classes, self.ClassNames)

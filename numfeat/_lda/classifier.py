"""What the discriminant classifiers share: their training input, priors and predictions."""

from contextlib import suppress
from functools import partial
from typing import Any, Self

import numpy as np

from numfeat._data.moments import Moments
from numfeat._data.rows import Rows, as_rows
from numfeat._estimator.incremental import IncrementalEstimator
from numfeat._lda.discriminant import Classifier
from numfeat._lda.posterior import (
    compute_decision,
    compute_log_probabilities,
    compute_probabilities,
    select_best,
)
from numfeat._lda.quadratic import QuadraticClassifier
from numfeat._validation.arrays import Array, get_float_type, is_dask
from numfeat._validation.data import check_matrix
from numfeat._validation.errors import InsufficientDataError, raise_zero_weights
from numfeat._validation.labels import check_labels, check_priors, check_sample_weight
from numfeat._validation.parameters import (
    check_choice,
    check_probabilities,
    is_number,
    raise_invalid_parameter,
)


class DiscriminantClassifier(IncrementalEstimator):
    """A classifier from class moments. A subclass supplies `_solve` and `_get_classifier`."""

    priors: Any
    shrinkage: float | str | None
    classes_: Array
    priors_: Array
    means_: Array

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add the batch `X` (n x p), `y` (n). The model equals one `fit` to all the rows so far.

        A class may first appear in any batch, so `classes` is optional. If it is passed, any other
        label in this batch is an error.
        """
        rows = check_labeled_rows(self._check_batch(X), y, sample_weight)
        if classes is not None and not np.isin(np.asarray(rows.columns["labels"]), classes).all():
            raise_invalid_parameter("classes", classes, "None, or a list with every label in y")
        self._check_parameters(rows.p, None if classes is None else np.unique(classes))
        return self._add_batch(X, rows)

    def predict(self, X: Any) -> Any:
        """The label (n) with the highest posterior probability for each row of `X` (n x p)."""
        rows = self._check_new_rows(X)
        index = self._get_classifier().apply(rows, select_best, 1)[:, 0].astype(np.intp)
        if is_dask(index):
            return index.map_blocks(self.classes_.take, meta=self.classes_[:0])
        return self.classes_[index]

    def predict_proba(self, X: Any) -> Any:
        """The probability (n x K) of each class, in the order of `classes_`."""
        rows = self._check_new_rows(X)
        return self._get_classifier().apply(rows, compute_probabilities, len(self.classes_))

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm (n x K) of `predict_proba`, finite even where that is 0."""
        rows = self._check_new_rows(X)
        finish = partial(compute_log_probabilities, get_float_type(rows.dtype))
        return self._get_classifier().apply(rows, finish, len(self.classes_))

    def decision_function(self, X: Any) -> Any:
        """Log probabilities up to a constant in each row (n x K).

        With two classes, the log odds (n) of the second.
        """
        rows, K = self._check_new_rows(X), len(self.classes_)
        result = self._get_classifier().apply(rows, compute_decision, 1 if K == 2 else K)
        return result[:, 0] if K == 2 else result

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The fraction of the rows of `X` (n x p) whose label in `y` (n) is predicted."""
        self._require_fitted()
        predicted = self.predict(self._check_same_columns(X))
        y = check_labels(y, len(predicted))
        if not is_dask(y) and (y.dtype.kind in "SU") != (self.classes_.dtype.kind in "SU"):
            raise ValueError(
                f"y (dtype {y.dtype}) and classes_ (dtype {self.classes_.dtype}) mix strings and "
                "numbers as labels. Convert y to the type of classes_."
            )
        if y.dtype.kind in "SU":  # Bytes and strings never compare equal.
            predicted, y = predicted.astype(str), y.astype(str)
        weights = check_sample_weight(sample_weight, len(y))
        if weights is not None:
            if not (max_weight := float(weights.max())):
                raise_zero_weights()
            weights = weights / max_weight
        return float(np.average(predicted == y, weights=weights))

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        tags.target_tags.required = True
        return tags

    def _check_parameters(self, p: int, classes: Array | None = None) -> None:
        """Validate the parameters for `p` columns, and for all the `classes` if they are known."""
        if isinstance(self.priors, str):
            check_choice("priors", self.priors, ("uniform", None))
        elif self.priors is not None:
            check_probabilities("priors", self.priors)
        if self.shrinkage is not None:
            check_auto_fraction("shrinkage", self.shrinkage, ", or None")
        if classes is not None:
            self._compute_priors(classes, np.ones(len(classes)))

    def _compute_priors(self, classes: Array, counts: Array) -> Array:
        return check_priors("priors", self.priors, classes, counts)

    def _check_moments(self, moments: Moments) -> None:
        with suppress(InsufficientDataError):  # Priors may include the classes of later batches.
            self._compute_priors(moments.classes, moments.counts)

    def _get_classifier(self) -> Classifier | QuadraticClassifier:
        raise NotImplementedError


def check_auto_fraction(name: str, value: Any, alternative: str = "") -> None:
    if not (value == "auto" if isinstance(value, str) else is_number(value) and 0 <= value <= 1):
        raise_invalid_parameter(name, value, f"'auto', a number from 0 to 1{alternative}")


def check_labeled_rows(X: Any, y: Any, sample_weight: Any) -> Rows:
    """The validated `Rows` of a user's training data, labels and weights."""
    X = check_matrix(X)
    labels = check_labels(y, len(X))
    return as_rows(X, weights=check_sample_weight(sample_weight, len(X)), labels=labels)

"""The regularised quadratic discriminant estimator."""

from typing import Any, ClassVar, Self

import numpy as np

from numfeat._data.moments import Moments, Summary
from numfeat._data.rows import Rows
from numfeat._data.threads import limit_threads_for_size
from numfeat._estimator.base import State
from numfeat._lda.class_moments import ClassMoments, compute_class_moments, require_class_memory
from numfeat._lda.classifier import DiscriminantClassifier, check_auto_fraction, check_labeled_rows
from numfeat._lda.quadratic import QuadraticClassifier
from numfeat._lda.regularization import ClassCovariances
from numfeat._validation.arrays import Array


class QDA(DiscriminantClassifier):
    """Regularised quadratic discriminant analysis (Friedman 1989): a covariance for each class.

    Pass the data as it is, one sample a row, with its labels. Units and offsets do not matter, and
    a class may have fewer rows than columns. The model holds K matrices of p x p.

    Parameters
    ----------
    priors : (K,), "uniform" or None
        In the order of `classes_`, or a dict or Series by label; they are scaled to sum to 1.
        None is the classes' frequencies.
    shrinkage : "auto", float in [0, 1] or None
        The weight of the pooled covariance's diagonal in each class's covariance. None is 0.
    pooled_weight : "auto" or float in [0, 1]
        Moves each class's covariance from its own (0, with the divisor n_k - 1) to the pooled
        one (1, which equals `LDA`). "auto", here and in `shrinkage`, selects by an estimate of
        the leave-one-out error rate. With both at 0, the model is textbook QDA.

    Attributes
    ----------
    classes_, priors_ : (K,)
    means_ : (K, p)
    whitening_ : (K, p, p)
        Lower triangular. The squared Mahalanobis distance of a row x from class k is the squared
        norm of ``whitening_[k] @ (x - means_[k])``.
    log_determinants_ : (K,)
        Of the regularised covariances, without the constant columns.
    shrinkage_, pooled_weight_ : float
    shrinkage_target_ : (p,)
        The diagonal that `shrinkage_` weights: the pooled variances, which ``shrinkage="auto"``
        raises in the columns where the classes' variances differ most.

    Examples
    --------
    >>> X = [[-1], [0], [1], [-30], [-20], [20], [30]]
    >>> model = QDA().fit(X, 3 * ["narrow"] + 4 * ["wide"])
    >>> model.predict([[-40], [0.5], [40]]).tolist()
    ['wide', 'narrow', 'wide']
    """

    _schema: ClassVar = {
        "classes_": "labels",
        "priors_": "K",
        "means_": "K p",
        "whitening_": "K p p",
        "log_determinants_": "K",
        "shrinkage_": "float",
        "shrinkage_target_": "p",
        "pooled_weight_": "float",
    }
    _moments_type: ClassVar = ClassMoments
    _moments_schema: ClassVar = DiscriminantClassifier._moments_schema | {
        "moments.class_scatters": "K p p",
        "moments.class_squared_weights": "K",
    }
    whitening_: Array
    log_determinants_: Array
    shrinkage_: float
    shrinkage_target_: Array
    pooled_weight_: float

    def __init__(
        self,
        *,
        priors: Any = None,
        shrinkage: float | str | None = "auto",
        pooled_weight: float | str = "auto",
    ) -> None:
        self.priors = priors
        self.shrinkage = shrinkage
        self.pooled_weight = pooled_weight

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from `X` (n x p) and its labels `y` (n). `sample_weight` (n) holds frequencies."""
        rows = check_labeled_rows(X, y, sample_weight)
        self._check_parameters(rows.p)
        moments = compute_class_moments(rows)
        summary = Summary.from_moments(moments, rows.machine_epsilon)
        attributes = self._describe_input(X, rows.p) | self._solve(summary)
        return self._set_state(attributes | summary.get_resumable_state())

    @staticmethod
    def _compute_moments(rows: Rows, *, center_rows: bool, earlier: Moments | None) -> Moments:
        return compute_class_moments(rows, earlier=earlier)

    def _check_parameters(self, p: int, classes: Array | None = None) -> None:
        check_auto_fraction("pooled_weight", self.pooled_weight)
        super()._check_parameters(p, classes)
        if classes is not None:
            require_class_memory(len(classes), p)

    def _check_moments(self, moments: Moments) -> None:
        super()._check_moments(moments)
        require_class_memory(*moments.origin.shape)

    def _solve(self, summary: Summary) -> State:
        moments = summary.moments
        with limit_threads_for_size(len(summary.machine_epsilon)):
            covariances = ClassCovariances(summary)
            priors = self._compute_priors(moments.classes, moments.counts)
            regularization = covariances.select_regularization(
                priors, self.pooled_weight, self.shrinkage
            )
            classifier = covariances.fit_classifier(priors, regularization)
        pooled = covariances.pooled
        target = np.zeros(len(pooled.nonconstant_mask))
        target[pooled.nonconstant_mask] = regularization.target * pooled.scale**2
        return {
            "classes_": moments.classes.copy(),
            "priors_": priors,
            "means_": classifier.means,
            "whitening_": classifier.whitening,
            "log_determinants_": classifier.log_determinants,
            "shrinkage_": regularization.shrinkage,
            "shrinkage_target_": target,
            "pooled_weight_": regularization.pooled_weight,
        }

    def _get_classifier(self) -> QuadraticClassifier:
        return QuadraticClassifier(
            self.means_, self.whitening_, self.log_determinants_, self.priors_
        )

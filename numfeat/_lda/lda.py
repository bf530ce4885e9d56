"""The reduced-rank LDA estimator."""

from typing import Any, ClassVar, Self

from numfeat._data.affine import Affine
from numfeat._data.moments import Summary
from numfeat._data.threads import limit_threads_for_size
from numfeat._estimator.base import State, Transformer
from numfeat._lda.classifier import DiscriminantClassifier, check_labeled_rows
from numfeat._lda.discriminant import (
    Classifier,
    PooledClasses,
    fit_discriminants,
    pool_classes,
    pool_rows,
    select_shrinkage,
)
from numfeat._validation.arrays import Array
from numfeat._validation.parameters import check_integer


class LDA(DiscriminantClassifier, Transformer):
    """Linear discriminant analysis that projects onto, and classifies in, q <= K - 1 dimensions.

    Pass the data as it is, one sample a row, with its labels. Units and offsets do not matter, and
    there may be more columns than rows. `transform` gives the directions that best separate the K
    classes, and `predict` the labels.

    Parameters
    ----------
    n_components : int or None
        q. None is K - 1, or the rank of the data if that is less.
    priors : (K,), "uniform" or None
        In the order of `classes_`, or a dict or Series by label; they are scaled to sum to 1.
        None is the classes' frequencies.
    shrinkage : "auto", float in [0, 1] or None
        How far the within-class correlation is shrunk toward the identity. "auto" minimizes an
        estimate of the error rate, and is 0 (textbook LDA) if shrinkage gains nothing. None is 0.

    Attributes
    ----------
    classes_, priors_ : (K,)
    means_ : (K, p)
    components_ : (q, p)
        The features are ``(X - priors_ @ means_) @ components_.T``.
    coef_, intercept_ : (K, p), (K,)
        The class scores are ``X @ coef_.T + intercept_``. Two classes have one row: the log odds.
    explained_variance_ratio_ : (q,)
    shrinkage_ : float

    Examples
    --------
    >>> model = LDA().fit([[0], [1], [4], [5]], ["low", "low", "high", "high"])
    >>> model.predict([[2], [3]]).tolist()
    ['low', 'high']
    """

    _schema: ClassVar = {
        "classes_": "labels",
        "priors_": "K",
        "means_": "K p",
        "components_": "q p",
        "explained_variance_ratio_": "q",
        "shrinkage_": "float",
        "center_": "p",
        "centroids_": "K q",
    }
    explained_variance_ratio_: Array
    shrinkage_: float
    center_: Array
    centroids_: Array

    def __init__(
        self,
        n_components: int | None = None,
        *,
        priors: Any = None,
        shrinkage: float | str | None = "auto",
    ) -> None:
        self.n_components = n_components
        self.priors = priors
        self.shrinkage = shrinkage

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from `X` (n x p) and its labels `y` (n).

        Integer `sample_weight` (n) are frequencies. Of other weights, only the ratios matter.
        """
        rows = check_labeled_rows(X, y, sample_weight)
        self._check_parameters(rows.p)
        pooled = pool_rows(rows, self._get_fixed_shrinkage())
        attributes = self._describe_input(X, rows.p) | self._solve_pooled(pooled)
        return self._set_state(attributes | pooled.summary.get_resumable_state())

    def transform(self, X: Any) -> Any:
        """The discriminant coordinates (n x q) of `X` (n x p); lazy for a Dask array."""
        rows = self._check_new_rows(X)
        return self._wrap_output(Affine(self.components_.T, self.center_).apply(rows), X)

    @property
    def coef_(self) -> Array:
        """The classifier's weights on X: K x p, or for two classes 1 x p, toward the second."""
        return self._compute_linear_term(0)

    @property
    def intercept_(self) -> Array:
        """The constants (K, or 1 for two classes) that go with `coef_`."""
        return self._compute_linear_term(1)

    def _compute_linear_term(self, index: int) -> Array:
        self._require_fitted()
        term = self._get_classifier().compute_linear_scores()[index]
        return term[1:] - term[:1] if len(term) == 2 else term

    def _check_parameters(self, p: int, classes: Array | None = None) -> None:
        if self.n_components is not None:
            reason = f", as X has {p} feature(s), and less than the number of classes"
            check_integer("n_components", self.n_components, 1, p, reason)
        super()._check_parameters(p, classes)
        if classes is not None:
            K = len(classes)
            check_integer("n_components", self.n_components or 1, 1, K - 1, f", with {K} classes")

    def _get_fixed_shrinkage(self) -> float | None:
        return None if self.shrinkage == "auto" else float(self.shrinkage or 0)

    def _solve(self, summary: Summary) -> State:
        return self._solve_pooled(pool_classes(summary))

    def _solve_pooled(self, pooled: PooledClasses) -> State:
        moments = pooled.summary.moments
        priors = self._compute_priors(moments.classes, moments.counts)
        with limit_threads_for_size(len(pooled.variances)):
            if (shrinkage := self._get_fixed_shrinkage()) is None:
                shrinkage = select_shrinkage(pooled)
            classifier, ratios = fit_discriminants(pooled, priors, shrinkage, self.n_components)
        return {
            "classes_": moments.classes.copy(),
            "priors_": priors,
            "means_": pooled.means,
            "components_": classifier.W.T,
            "explained_variance_ratio_": ratios,
            "shrinkage_": shrinkage,
            "center_": classifier.center,
            "centroids_": classifier.centroids,
        }

    def _get_classifier(self) -> Classifier:
        return Classifier(self.components_.T, self.center_, self.centroids_, self.priors_)

"""The normal densities of `fitcdiscr`'s types: one pooled covariance, or one for each class."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from numfeat import lda
from numfeat._data.moments import Moments, compute_moments, summarize_rows
from numfeat._data.rows import Rows, as_rows
from numfeat._data.threads import limit_threads_for_size
from numfeat._lda.discriminant import Classifier, build_classifier, fit_discriminants, pool_classes
from numfeat._lda.quadratic import QuadraticClassifier, factorize_covariance
from numfeat._linalg.covariance import Covariance
from numfeat._linalg.eigen import insert_zero_rows, solve_dense
from numfeat._linalg.rank import EPS64, Tolerance, compute_tolerance
from numfeat._pca.spectrum import decompose_covariance
from numfeat._validation.arrays import Array, get_float_type
from numfeat._validation.errors import require_memory
from numfeat.matlab._args import copy_read_only
from numfeat.matlab._scaling import compute_unbiased_divisors


class Boundary(NamedTuple):
    """``Const + x @ Linear + x @ Quadratic @ x`` is the log odds of Class1 against Class2."""

    Class1: Any
    Class2: Any
    Const: float
    Linear: Array
    Quadratic: Array | None  # None for the linear types.
    DiscrimType: str


class Factorization(NamedTuple):
    """A covariance's (pseudo-)inverse is ``whitening.T @ whitening``; a vector is a diagonal."""

    whitening: Array
    log_determinant: float


class _GeneralClassifier(QuadraticClassifier):
    """A `QuadraticClassifier` whose whitening matrices are rectangular or diagonal."""

    def compute_squared_distances(self, X: Array) -> Array:
        distances = np.empty((len(self.means), len(X)))
        for mean, W, out in zip(self.means, self.whitening, distances, strict=True):
            Z = (X - mean) * W if W.ndim == 1 else (X - mean) @ W.T
            np.einsum("ij,ij->i", Z, Z, out=out)
        return distances


def create_densities(
    means: Array, factorizations: Sequence[Factorization], is_triangular: bool = False
) -> QuadraticClassifier:
    """The classifier of these normal densities, with priors of 1."""
    whitening: Any = [factorization.whitening for factorization in factorizations]
    log_determinants = np.array([factorization.log_determinant for factorization in factorizations])
    kind = QuadraticClassifier if is_triangular else _GeneralClassifier
    return kind(means, whitening, log_determinants, np.ones(len(means)))


def compute_distances(densities: QuadraticClassifier, rows: Rows) -> Array:
    """The squared Mahalanobis distance (n x K) of each row from each mean."""

    def fill_block(block: Array, out: Array) -> None:
        out[...] = densities.compute_squared_distances(block).T

    return rows.map(fill_block, len(densities.means), get_float_type(rows.dtype))


def create_boundaries(
    classifier: Classifier | QuadraticClassifier, names: list[Any], kind: str
) -> Array:
    """The `Boundary` between each pair of the classes `names`, as a K x K array."""
    K, quadratic = len(names), None
    table = np.empty((K, K), object)
    if not K:
        return table
    if isinstance(classifier, Classifier):
        linear, constants = classifier.compute_linear_scores()
    else:
        means, p = classifier.means, classifier.means.shape[1]
        require_memory((K * p) ** 2, f"Coeffs for {K} classes of {p} columns", "Use Mu and Sigma.")
        inverses = np.array(
            [np.diag(W**2) if W.ndim == 1 else W.T @ W for W in classifier.whitening]
        )
        quadratic, linear = -inverses / 2, np.matvec(inverses, means)
        penalties = np.vecdot(linear, means) + classifier.log_determinants
        constants = np.log(classifier.priors) - penalties / 2
    for i, j in np.ndindex(K, K):
        Const, Linear = float(constants[i] - constants[j]), copy_read_only(linear[i] - linear[j])
        Quadratic = None if quadratic is None else copy_read_only(quadratic[i] - quadratic[j])
        table[i, j] = Boundary(names[i], names[j], Const, Linear, Quadratic, kind)
    return copy_read_only(table)


class LinearFit:
    """The linear types, for `rows` labelled by class index. `gamma` is at least `min_gamma`."""

    def __init__(self, rows: Rows, kind: str, gamma: float, priors: Array) -> None:
        summary, divisor = summarize_rows(rows), None
        if (weights := rows.columns.get("weights")) is not None:
            squares = np.bincount(np.asarray(rows.columns["labels"]), np.asarray(weights) ** 2)
            divisor = compute_unbiased_divisors(summary.moments.counts, squares).sum()
        pooled = pool_classes(summary, divisor)
        self.kind, self.moments, self.within = kind, summary.moments, pooled.within
        self.scale, self.nonconstant_mask = pooled.scale, pooled.nonconstant_mask
        self.gamma, self.min_gamma, self.pseudo_inverse = gamma, 0.0, None
        with limit_threads_for_size(rows.p):
            if kind == "pseudoLinear" and not gamma:
                self.pseudo_inverse = _factorize_singular(self.within, pooled.tolerance)
                whitening, means = self.pseudo_inverse.whitening.T, pooled.centered_means
                directions = lda.discriminants((means - priors @ means) @ whitening, priors)[0]
                W = whitening @ directions[:, : len(priors) - 1]
                self.classifier = build_classifier(W, pooled, priors)
                return
            p, variances = len(self.scale), pooled.subspaces.varying.variances
            if len(variances) < p:  # Raise the zero eigenvalues to the usual threshold of rank.
                self.min_gamma = float(p * EPS64 * variances.max(initial=1))
            self.gamma = max(gamma, self.min_gamma)
            self.classifier = fit_discriminants(pooled, priors, self.gamma)[0]

    def create_classifier(self, priors: Array) -> Classifier:
        """The discriminants span all the class means, so they serve any `priors`."""
        return self.classifier._replace(priors=priors)

    @cached_property
    def densities(self) -> QuadraticClassifier:
        """The complete densities, of which prediction needs only K - 1 dimensions."""
        means = self.moments.means
        return create_densities(means, [self.pseudo_inverse or self._factorize()] * len(means))

    def _factorize(self) -> Factorization:
        mask, scale = self.nonconstant_mask, self.scale
        if self.gamma == 1:
            return _factorize_diagonal(insert_zero_rows(scale[:, None] ** 2, mask)[:, 0], mask)
        with limit_threads_for_size(len(scale)):
            U, D = solve_dense(self.within.select_columns(mask).rescale(scale).shrink(0))
        D = (1 - self.gamma) * np.maximum(D, 0) + self.gamma
        whitening = insert_zero_rows(U / np.sqrt(D) / scale[:, None], mask)
        return Factorization(whitening.T, np.log(D).sum() + 2 * np.log(scale).sum())

    def compute_sigma(self) -> Array:
        is_diagonal = self.kind == "diagLinear"
        return self.within.variances if is_diagonal else self.within.shrink(self.gamma)


class QuadraticFit:
    """The quadratic types and `classify`'s "mahalanobis", for `rows` labelled by class index."""

    def __init__(self, rows: Rows, kind: str, names: Array) -> None:
        self.kind, self.moments = kind, compute_moments(rows, full=False)
        self.gamma, self.min_gamma = float(kind == "diagQuadratic"), 0.0
        self.covariances: list[Any] = []  # For diagQuadratic, their diagonals.
        codes, weights = np.asarray(rows.columns["labels"]), rows.columns.get("weights")
        factorizations = []
        for code, name in enumerate(names.tolist()):
            indices = np.flatnonzero(codes == code)
            members = as_rows(
                rows.X[indices], weights=None if weights is None else weights[indices]
            )
            covariance, factorization = fit_gaussian(members, kind, rows.machine_epsilon)[1:]
            if factorization is None:
                raise ValueError(
                    f"The covariance of the class {name!r} is singular, which the type {kind!r} "
                    "does not allow. Use numfeat.QDA, which regularises it, or fitcdiscr's type "
                    "'pseudoQuadratic' or 'diagQuadratic'."
                )
            self.covariances.append(covariance)
            factorizations.append(factorization)
        is_triangular = kind in ("quadratic", "mahalanobis")
        self.densities = create_densities(self.moments.means, factorizations, is_triangular)

    def create_classifier(self, priors: Array) -> QuadraticClassifier:
        if self.kind == "mahalanobis":  # Only the distances decide.
            return self.densities._replace(log_determinants=np.zeros(len(priors)))
        return self.densities._replace(priors=priors)

    def compute_sigma(self) -> Array:
        if self.kind == "diagQuadratic":
            return np.dstack(self.covariances)
        return np.dstack([covariance.shrink(0) for covariance in self.covariances])


def fit_gaussian(
    rows: Rows, kind: str, machine_epsilon: Array
) -> tuple[Moments, Any, Factorization | None]:
    """The moments of `rows`, their covariance, and its factorization for this quadratic `kind`."""
    summary = None if kind == "diagQuadratic" else summarize_rows(rows)
    moments = summary.moments if summary else compute_moments(rows, full=False)
    divisor = compute_unbiased_divisors(moments.counts[0], moments.squared_weights)
    divisor = divisor if moments.n_rows > 1 else 1
    variances = np.maximum(moments.sums_of_squares, 0) / divisor
    tolerance = compute_tolerance(machine_epsilon, moments.means[0], variances)
    if summary is None:
        mask = tolerance.find_nonconstant(variances)
        return moments, variances, _factorize_diagonal(variances, mask)
    covariance = summary.scatter.divide(divisor)
    factorize = _factorize_singular if kind == "pseudoQuadratic" else _factorize_regular
    with limit_threads_for_size(rows.p):
        return moments, covariance, factorize(covariance, tolerance)


def _factorize_regular(covariance: Covariance, tolerance: Tolerance) -> Factorization | None:
    """The Cholesky factorization; None if `covariance` is singular within the `tolerance`."""
    if covariance.wide or not tolerance.find_nonconstant(covariance.variances).all():
        return None
    try:
        whitening, log_determinant = factorize_covariance(covariance.matrix)
    except np.linalg.LinAlgError:
        return None
    # The trace of the correlation's inverse is at least 1 / its smallest eigenvalue.
    inverse_trace = ((whitening * tolerance.compute_units(covariance.variances)) ** 2).sum()
    is_regular = inverse_trace * tolerance.relative < 1
    return Factorization(whitening, log_determinant) if is_regular else None


def _factorize_singular(covariance: Covariance, tolerance: Tolerance) -> Factorization:
    """The pseudo-inverse's factor, and the logarithm of the product of the nonzero eigenvalues."""
    if not tolerance.find_nonconstant(covariance.variances).any():
        return Factorization(np.zeros((1, len(covariance.variances))), 0.0)
    spectrum = decompose_covariance(covariance, tolerance)
    return Factorization(spectrum.compute_whitening().whitening.T, np.log(spectrum.S).sum())


def _factorize_diagonal(variances: Array, nonconstant_mask: Array) -> Factorization:
    variances = np.where(nonconstant_mask, variances, 1)
    return Factorization(nonconstant_mask / np.sqrt(variances), np.log(variances).sum())

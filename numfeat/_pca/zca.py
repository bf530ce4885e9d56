"""The ZCA estimator.

Within the span of the training rows, its map is PCA whitening, rotated back by U. Outside the span
the variance is 0, so the formula multiplies by ``1 / sqrt(epsilon)``. Each map is stored as a
p x rank factor times U', plus that gain on the diagonal, so wide data needs no p x p matrix.
"""

from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from numfeat import pca, whitening
from numfeat._data.affine import Affine
from numfeat._data.moments import Summary, get_rows_per_weight, summarize_rows
from numfeat._data.rows import check_rows
from numfeat._data.threads import limit_threads_for_size
from numfeat._estimator.base import State, Transformer
from numfeat._estimator.incremental import IncrementalEstimator
from numfeat._pca.columns import Preprocessing, compute_spectrum
from numfeat._validation.arrays import Array
from numfeat._validation.parameters import is_number, raise_invalid_parameter

_AUTO_EPSILON = 1e-4  # Of the mean variance: about the tutorial's 1e-5 for pixels in [0, 1].
_MAX_VARIANCE_RATIO = 2  # Of new whitened rows to the whitened training rows.


def _limit_amplification(S: Array, epsilon: float, degrees_of_freedom: float) -> float:
    """The smallest value from `epsilon` up that keeps new rows within `_MAX_VARIANCE_RATIO`.

    The whitened training rows have the total variance ``d = sum(S / (S + epsilon))``. By
    generalised cross-validation, new rows have ``1 / (1 - d / degrees_of_freedom)`` times that.
    """
    max_total = degrees_of_freedom * (1 - 1 / _MAX_VARIANCE_RATIO)
    # d is convex and decreasing in epsilon, so Newton's method approaches the root from below.
    while len(S) > max_total and (excess := (S / (S + epsilon)).sum() - max_total) > 1e-9 * len(S):
        epsilon += float(excess / (S / (S + epsilon) / (S + epsilon)).sum())
    return epsilon


class _Maps(NamedTuple):
    """The maps ``forward U' + diag(gain)`` and ``inverse U' + diag(inverse_gain)``."""

    U: Array
    forward: Array
    inverse: Array
    gain: Array | None
    inverse_gain: Array | None
    matrix: Array | None = None  # The p x p whitening matrix, if it is the faster to apply.

    def compute_matrix(self) -> Array:
        matrix = pca.recover(self.U, self.forward.T).T
        if self.gain is not None:
            matrix[np.diag_indices(len(matrix))] += self.gain
        return matrix


def _build_maps(state: State) -> _Maps:
    U, S, epsilon = state["components_"].T, state["explained_variance_"], state["epsilon_"]
    (p, rank), gain, inverse_gain = U.shape, None, None
    if epsilon and rank < p:
        # If only constant columns lie outside the span, the others get no gain: it would cancel.
        constant = ~U.any(axis=1)
        mask = constant if rank + constant.sum() == p else np.ones(p)
        gain, inverse_gain = mask * epsilon**-0.5, mask * epsilon**0.5
    forward, inverse = state["forward_matrix_"], state["inverse_matrix_"]
    if forward is None:
        forward = whitening.pca_matrix(U, S, epsilon).T
        inverse = whitening.pca_inverse(U, S, epsilon)
        if gain is not None and inverse_gain is not None:  # The diagonal acts within the span too.
            forward, inverse = forward - gain[:, None] * U, inverse - inverse_gain[:, None] * U
    maps = _Maps(U, forward, inverse, gain, inverse_gain)
    return maps._replace(matrix=maps.compute_matrix()) if 2 * rank >= p else maps


class ZCA(IncrementalEstimator, Transformer):
    """The whitening that is nearest to the input: ``U diag(1 / sqrt(S + epsilon)) U'``.

    The output has the input's p columns, so a whitened patch is still an image. Use it before
    `ReconstructionICA` or `SparseFiltering`; for image patches, pass ``center="both"``.

    Parameters
    ----------
    epsilon : "auto" or float
        Added to each variance, so that noise is not amplified. "auto" is 1e-4 of the mean variance
        for columns in one unit, such as pixels, or more if there are too few rows to whiten new
        ones; for mixed units it is 0. At 0 whitening is exact, and directions beyond `rank_`
        map to 0.
    center : "feature", "sample", "both" or None
        Remove each column's mean, each row's own mean, both (rows first), or neither.
    ddof : int
        The divisor is n - ddof, or n where no feature mean is removed.

    Attributes
    ----------
    whitening_ : (p, p)
        The output is ``(X - mean_) @ whitening_``, after any row means are removed.
    components_ : (rank_, p)
        The principal directions, U'.
    explained_variance_ : (rank_,)
        Their variances, S.
    mean_ : (p,)
    rank_ : int
    epsilon_ : float

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(100, 2)) @ [[2, 1], [0, 1]]
    >>> np.allclose(np.cov(ZCA(epsilon=0).fit_transform(X).T), np.eye(2))
    True
    """

    _schema: ClassVar = {
        "components_": "q p",
        "explained_variance_": "q",
        "mean_": "p",
        "rank_": "int",
        "epsilon_": "float",
        "forward_matrix_": "p q?",
        "inverse_matrix_": "p q?",
    }
    explained_variance_: Array
    mean_: Array
    rank_: int
    epsilon_: float
    forward_matrix_: Array | None  # These two replace the formulas where those lose digits.
    inverse_matrix_: Array | None
    _maps: _Maps

    def __init__(
        self, *, epsilon: float | str = "auto", center: str | None = "feature", ddof: int = 1
    ) -> None:
        self.epsilon = epsilon
        self.center = center
        self.ddof = ddof

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from `X` (n x p). `sample_weight` (n) holds frequencies; `y` is ignored."""
        rows = check_rows(X, sample_weight)
        center_rows = self._check_parameters().center_rows
        summary = summarize_rows(rows, center_rows=center_rows)
        attributes = self._describe_input(X, rows.p) | self._solve(summary)
        return self._set_state(attributes | summary.get_resumable_state(center_rows))

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add the batch `X` (n x p). The model equals one `fit` to all the rows so far."""
        rows = check_rows(self._check_batch(X), sample_weight)
        return self._add_batch(X, rows, self._check_parameters().center_rows)

    def transform(self, X: Any) -> Any:
        """`X` (n x p) whitened: float32 for float32, and lazy for a Dask array."""
        rows, maps = self._check_new_rows(X), self._maps
        if maps.matrix is None:
            affine = Affine(maps.forward, self.mean_, None, maps.U.T, maps.gain, self.center_rows_)
        else:
            affine = Affine(maps.matrix, self.mean_, center_rows=self.center_rows_)
        return self._wrap_output(affine.apply(rows), X)

    def inverse_transform(self, X: Any) -> Any:
        """The data (n x p) that the whitened rows `X` (n x p) represent."""
        self._require_fitted()
        rows, maps = self._check_transformed_rows(X, self.n_features_in_), self._maps
        return Affine(maps.U, None, self.mean_, maps.inverse.T, maps.inverse_gain).apply(rows)

    @property
    def whitening_(self) -> Array:
        """The p x p whitening matrix. For wide data it is computed on access."""
        self._require_fitted()
        return (
            self._maps.compute_matrix() if self._maps.matrix is None else self._maps.matrix.copy()
        )

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The input's p column names: each output corresponds to one input."""
        return self._check_input_features(input_features)

    def _check_parameters(self) -> Preprocessing:
        value = self.epsilon
        if not (value == "auto" if isinstance(value, str) else is_number(value) and value >= 0):
            raise_invalid_parameter("epsilon", value, "'auto', or a finite number of at least 0")
        return Preprocessing(self.center, self.ddof).validate()

    def _solve(self, summary: Summary) -> State:
        preprocessing = Preprocessing(self.center, self.ddof)
        columns = preprocessing.describe_columns(summary.moments, summary.machine_epsilon)
        if is_auto := self.epsilon == "auto":
            epsilon = (
                0.0 if columns.has_mixed_units else _AUTO_EPSILON * columns.mean_squares.mean()
            )
        else:
            epsilon = float(self.epsilon)
        with limit_threads_for_size(len(columns.shift)):
            spectrum = compute_spectrum(summary.scatter, columns, epsilon=epsilon)
            if is_auto and epsilon:
                degrees_of_freedom = columns.divisor * get_rows_per_weight(summary.moments)
                epsilon = _limit_amplification(spectrum.S, float(epsilon), degrees_of_freedom)
            forward, inverse = (None if epsilon else spectrum.exact) or (None, None)
            state = {
                "components_": spectrum.U.T,
                "explained_variance_": spectrum.S,
                "mean_": columns.shift,
                "rank_": spectrum.rank,
                "epsilon_": epsilon,
                "forward_matrix_": forward,
                "inverse_matrix_": inverse,
            }
            return state | {"_maps": _build_maps(state)}

    @classmethod
    def _import_state(cls, state: State) -> State:
        if "components_" in state:
            with limit_threads_for_size(len(state["mean_"])):  # As in the fit, for the same bits.
                state["_maps"] = _build_maps(state)
        return super()._import_state(state)

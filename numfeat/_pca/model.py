"""A fitted PCA: its attributes, and the methods that apply it to rows."""

from typing import Any, ClassVar

import numpy as np

from numfeat._data.affine import Affine
from numfeat._data.rows import Rows
from numfeat._estimator.base import State, Transformer
from numfeat._estimator.incremental import IncrementalEstimator
from numfeat._linalg.eigen import WhiteningMaps
from numfeat._pca import outliers
from numfeat._pca.likelihood import Gaussian
from numfeat._pca.missing import fill_frame
from numfeat._pca.observed import ImputedRows, Imputer
from numfeat._validation.arrays import Array, get_float_type, is_frame
from numfeat._validation.parameters import is_fraction, raise_invalid_parameter

IMPUTER_ATTRIBUTES = "imputation_mean_", "imputation_weights_", "imputation_noise_"
_OLD_FILE_MESSAGE = "{} needs statistics that a file of format 1 or 2 lacks. Fit the model again."


class PCAModel(IncrementalEstimator, Transformer):
    """The base class of `PCA`, whose docstring describes the attributes."""

    _schema: ClassVar = {
        "components_": "q p",
        "explained_variance_": "q",
        "explained_variance_ratio_": "q",
        "singular_values_": "q",
        "mean_": "p",
        "scale_": "p?",
        "n_components_": "int",
        "rank_": "int",
        "noise_variance_": "float",
        "feature_variances_": "p?",
        "epsilon_": "float?",
        "imputation_mean_": "p?",
        "imputation_weights_": "p r?",
        "imputation_noise_": "p?",
        "forward_matrix_": "p q?",
        "inverse_matrix_": "q p?",
    }
    _accepts_sparse: ClassVar = True
    explained_variance_: Array
    explained_variance_ratio_: Array
    singular_values_: Array
    mean_: Array
    scale_: Array | None
    n_components_: int
    rank_: int
    noise_variance_: float
    feature_variances_: Array | None  # After the preprocessing. None in formats 1 and 2.
    epsilon_: float | None  # None without whitening.
    imputation_mean_: Array | None  # The fields of `Imputer`. None unless missing="em".
    imputation_weights_: Array | None
    imputation_noise_: Array | None
    forward_matrix_: Array | None  # These two replace the formulas where those lose digits.
    inverse_matrix_: Array | None
    _maps: WhiteningMaps
    _residual_shape: Array | None  # See `outliers`. None until it is computed from `_moments`.

    def transform(self, X: Any) -> Any:
        """The scores (n x q) of `X` (n x p): float32 for float32, and lazy for a Dask array."""
        rows = self._check_new_rows(X)
        projection = Affine(self._maps.whitening, self.mean_, center_rows=self.center_rows_)
        return self._wrap_output(projection.apply(rows), X)

    def inverse_transform(self, X: Any) -> Any:
        """The data (n x p) that the scores `X` (n x q) represent."""
        rows = self._check_transformed_rows(X)
        return Affine(self._maps.dewhitening.T, bias=self.mean_).apply(rows)

    def impute(self, X: Any) -> Any:
        """A copy of `X` (n x p) in which each missing value is replaced by its conditional mean.

        It needs ``missing="em"``. A DataFrame stays a DataFrame, and a Dask array stays lazy.
        """
        if not isinstance(rows := self._check_new_rows(X), ImputedRows):
            raise ValueError("impute needs a model that was fitted with missing='em', not 'raise'.")
        imputed = rows.map(_copy_block, rows.p, get_float_type(rows.dtype))
        if is_frame(X) and not hasattr(X, "npartitions"):
            return fill_frame(X, rows, imputed)
        return self._wrap_output(imputed, X, self._check_input_features(None))

    def score_samples(self, X: Any) -> Any:
        """The log-likelihood (n) of each row of `X` (n x p) under probabilistic PCA.

        With ``missing="em"``, it is that of the row's observed entries.
        """
        rows = self._check_new_rows(X)
        return Gaussian.from_state(vars(self)).compute_log_densities(rows)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean of `score_samples`."""
        return float(self.score_samples(X).mean(dtype=np.float64))

    def detect_outliers(self, X: Any, alpha: float = 0.01) -> outliers.Outliers:
        """Test each row of `X` (n x p) within the components, and outside them.

        The result has `t_squared` (n), `squared_residual` (n), `t_squared_limit`,
        `squared_residual_limit` and `is_outlier` (n). Of new rows from the training distribution,
        if that is Gaussian, about the fraction `alpha` exceed one limit or the other.
        """
        if not is_fraction(alpha):
            raise_invalid_parameter("alpha", alpha, "a number above 0 and below 1")
        rows, shape = self._check_new_rows(X), self._get_residual_shape()
        if shape is None or self.feature_variances_ is None:
            raise ValueError(_OLD_FILE_MESSAGE.format("detect_outliers"))
        gaussian = Gaussian.from_state(vars(self))
        squares = self.feature_variances_ + (gaussian.mean / gaussian.scale) ** 2
        rounding = 16 * np.maximum(self.machine_epsilon_, rows.machine_epsilon) ** 2 @ squares
        return outliers.find_outliers(rows, gaussian, shape, float(alpha), rounding)

    @property
    def loadings_(self) -> Array:
        """The correlation (p x q) of each column with each component's scores; 0 for a constant."""
        self._require_fitted()
        if (variances := self.feature_variances_) is None:
            raise AttributeError(_OLD_FILE_MESSAGE.format("loadings_"))
        covariances = self.components_.T * np.sqrt(self.explained_variance_)
        return (covariances / np.sqrt(np.where(variances, variances, np.inf))[:, None]).clip(-1, 1)

    def _check_new_rows(self, X: Any) -> Rows:
        rows = super()._check_new_rows(X)
        if self.imputation_mean_ is None:
            return rows
        imputer = Imputer(*(getattr(self, name) for name in IMPUTER_ATTRIBUTES))
        return ImputedRows(rows, imputer.impute)

    def _get_residual_shape(self) -> Array | None:
        """It is computed on first use, so that a fit does not pay for it."""
        if self._residual_shape is None and self._moments is not None:
            gaussian = Gaussian.from_state(vars(self))
            self._residual_shape = outliers.compute_residual_shape(gaussian, self._moments)
        return self._residual_shape

    def _export_state(self, resumable: bool) -> State:
        state = super()._export_state(resumable)
        return state | ({"residual_shape": self._get_residual_shape()} if "mean_" in state else {})

    @classmethod
    def _get_file_schema(cls, stored: State) -> dict[str, str]:
        shape = {"residual_shape": "M"} if stored.get("residual_shape") is not None else {}
        return super()._get_file_schema(stored) | shape


def _copy_block(block: Array, out: Array) -> None:
    out[...] = block

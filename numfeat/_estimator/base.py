"""The base classes: learned state, checks of new rows, `save`, and the output of `transform`."""

import os
import sys
from typing import IO, Any, ClassVar, Self

import numpy as np

from numfeat._data.rows import Rows, as_rows
from numfeat._estimator.sklearn_protocol import SklearnProtocol
from numfeat._validation.arrays import Array, is_frame, is_sparse
from numfeat._validation.data import check_matrix, check_sparse_matrix, require_column_count
from numfeat._validation.errors import import_optional
from numfeat._validation.frames import get_label_attributes, require_same_columns
from numfeat._validation.parameters import check_boolean, check_choice

State = dict[str, Any]
INPUT_ATTRIBUTES = "n_features_in_", "feature_names_in_", "column_labels_"


class NotFittedError(ValueError, AttributeError):
    """Replaces scikit-learn's exception of this name when scikit-learn is not imported."""


class Estimator(SklearnProtocol):
    """Parameters are plain attributes, and a fit replaces the learned state atomically."""

    # The public attributes that a fit sets, which are also the keys of a model file. A value is
    # "int", "float", "bool", "str", "reason", "model", "labels", or the letters of a float64
    # array's shape. A trailing "?" allows None, and a file without that key.
    _schema: ClassVar[dict[str, str]]
    _accepts_sparse: ClassVar = False
    n_features_in_: int

    def save(self, path: str | os.PathLike[str] | IO[bytes], *, resumable: bool = True) -> None:
        """Write the model for `numfeat.load`, in ``.npz`` format, to a path or a binary file.

        ``resumable=False`` omits the p x p sums that `partial_fit` needs. An existing file at the
        path is replaced atomically. Callbacks and generators are not saved.
        """
        from numfeat._estimator import model_files

        if not (check_boolean("resumable", resumable) and hasattr(self, "n_features_in_")):
            self._require_fitted()
        model_files.write_model(self, path, resumable)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, next(iter(self._schema)))

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            error = getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", NotFittedError)
            reason = getattr(self, "unfitted_reason_", "Call fit first.")
            raise error(f"This {type(self).__name__} is not fitted yet. {reason}")

    def _set_state(self, state: State) -> Self:
        """Replace the learned state in one assignment, so that a failed fit changes nothing."""
        stale = {*self._schema, *INPUT_ATTRIBUTES, "unfitted_reason_", "_pending", "_maps"}
        self.__dict__ = {k: v for k, v in vars(self).items() if k not in stale} | state
        return self

    def _describe_input(self, X: Any, column_count: int) -> State:
        """The `INPUT_ATTRIBUTES` of the training data `X`."""
        return {"n_features_in_": column_count} | (get_label_attributes(X) if is_frame(X) else {})

    def _export_state(self, resumable: bool) -> State:
        """The state that a model file stores."""
        return {name: getattr(self, name) for name in self._schema}

    @classmethod
    def _get_file_schema(cls, stored: State) -> dict[str, str]:
        """The schema that a file with this `stored` state must satisfy."""
        return cls._schema

    @classmethod
    def _import_state(cls, state: State) -> State:
        """The inverse of `_export_state`. It adds `_maps`, if the estimator precomputes any."""
        return state

    def _check_new_rows(self, X: Any) -> Rows:
        """The rows that a fitted model is applied to. Nothing of a Dask array is computed."""
        self._require_fitted()
        return as_rows(self._check_same_columns(X, lazy=True))

    def _check_same_columns(self, X: Any, *, lazy: bool = False) -> Any:
        """`X` as a matrix, which must have the columns of the training data."""
        require_same_columns(vars(self), X)
        keeps_sparse = lazy and self._accepts_sparse and is_sparse(X)
        X = check_sparse_matrix(X) if keeps_sparse else check_matrix(X, lazy=lazy)
        require_column_count(X, self.n_features_in_, type(self).__name__)
        return X


class Transformer(Estimator):
    """An estimator with `fit` and `transform`."""

    components_: Array

    def fit_transform(self: Any, X: Any, y: Any = None, **fit_parameters: Any) -> Any:
        """`fit` to `X` (n x p), and return its features (n x q)."""
        return self.fit(X, y, **fit_parameters).transform(X)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Make `transform` return a "pandas" or "polars" DataFrame, or by "default" an array."""
        if transform is not None:
            check_choice("transform", transform, ("default", "pandas", "polars"))
            self._sklearn_output_config = {"transform": transform}
        return self

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """A name (q) for each column of `transform`'s result, such as "pca0"."""
        self._check_input_features(input_features)
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{index}" for index in range(len(self.components_))], object)

    def _check_input_features(self, names: Any) -> Array:
        """The names (p) of the input's columns. scikit-learn's checks match the messages."""
        self._require_fitted()
        expected, p = getattr(self, "feature_names_in_", None), self.n_features_in_
        if names is None:
            names = [f"x{index}" for index in range(p)] if expected is None else expected
        elif expected is not None and not np.array_equal(expected, names):
            raise ValueError(f"input_features is not equal to feature_names_in_: {names!r:.200}")
        elif len(names) != p:
            raise ValueError(
                f"input_features should have length equal to number of features ({p}), "
                f"got {len(names)}"
            )
        return np.array(names, object)

    def _check_transformed_rows(self, Z: Any, column_count: int | None = None) -> Rows:
        """The rows that `inverse_transform` is applied to. They have q columns by default."""
        self._require_fitted()
        Z = check_matrix(Z, lazy=True)
        require_column_count(Z, column_count or len(self.components_), type(self).__name__)
        return as_rows(Z)

    def _wrap_output(self, result: Any, X: Any, names: Array | None = None) -> Any:
        """`result` in the container that `set_output` or scikit-learn's configuration selects.

        The column `names` default to `get_feature_names_out`.
        """
        container = getattr(self, "_sklearn_output_config", {}).get("transform")
        if container is None and (sklearn := sys.modules.get("sklearn")):
            container = sklearn.get_config()["transform_output"]
        if container in (None, "default") or not isinstance(result, np.ndarray):
            return result
        library = import_optional(container)
        names = self.get_feature_names_out() if names is None else names
        if container == "polars":
            return library.DataFrame(result, schema=list(map(str, names)), orient="row")
        index = X.index if isinstance(X, library.DataFrame) else None
        return library.DataFrame(result, index=index, columns=names, copy=False)

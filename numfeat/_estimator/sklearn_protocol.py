"""scikit-learn's estimator protocol, implemented by duck typing so that it is never imported."""

import inspect
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from numfeat._validation.errors import import_optional
from numfeat._validation.parameters import check_choice

_UNCHANGED = "$UNCHANGED$"  # The value of sklearn.utils.metadata_routing.UNCHANGED.


def get_default_parameters(cls: type) -> dict[str, Any]:
    """The parameters of a class's constructor, with their defaults."""
    return {name: value.default for name, value in inspect.signature(cls).parameters.items()}


def _get_weighted_methods(cls: type) -> list[str]:
    """The methods of a class that take `sample_weight`, the only metadata that is routed."""
    return [
        name
        for name in ("fit", "partial_fit", "score")
        if hasattr(cls, name)
        and "sample_weight" in inspect.signature(getattr(cls, name)).parameters
    ]


class _RequestSetter:
    """``set_<method>_request``, which exists only if that method takes `sample_weight`."""

    def __init__(self, method: str) -> None:
        self.method = method

    def __get__(self, model: Any, cls: type) -> Callable[..., Any]:
        if self.method not in _get_weighted_methods(cls):
            raise AttributeError(f"{cls.__name__} has no {self.method} that takes sample_weight.")

        def set_request(*, sample_weight: bool | str | None = _UNCHANGED) -> Any:
            """Set whether scikit-learn routes `sample_weight` here, or the alias that it routes."""
            request = model.get_metadata_routing()
            if sample_weight != _UNCHANGED:
                getattr(request, self.method).add_request(
                    param="sample_weight", alias=sample_weight
                )
            model._metadata_request = request  # `sklearn.clone` copies this attribute.
            return model

        return set_request


class SklearnProtocol:
    """Parameters, tags and metadata routing."""

    set_fit_request = _RequestSetter("fit")
    set_partial_fit_request = _RequestSetter("partial_fit")
    set_score_request = _RequestSetter("score")

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's parameters, by name."""
        return {name: getattr(self, name) for name in get_default_parameters(type(self))}

    def set_params(self, **params: Any) -> Self:
        """Change parameters by name. They take effect at the next `fit`."""
        for name in params:
            check_choice("parameter", name, list(get_default_parameters(type(self))))
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        defaults, parameters = get_default_parameters(type(self)), self.get_params(deep=False)
        with np.printoptions(threshold=6, edgeitems=1):
            texts = {name: " ".join(repr(value).split()) for name, value in parameters.items()}
        changed = (f"{name}={text}" for name, text in texts.items() if text != repr(defaults[name]))
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags, TransformerTags

        tags = Tags(estimator_type=None, target_tags=TargetTags(required=False))
        if hasattr(self, "transform"):
            tags.transformer_tags = TransformerTags(preserves_dtype=["float64", "float32"])
        tags.input_tags.sparse = getattr(self, "_accepts_sparse", False)
        return tags

    def get_metadata_routing(self) -> Any:
        """The methods that scikit-learn routes `sample_weight` to, as its `MetadataRequest`."""
        routing = import_optional("sklearn.utils.metadata_routing")
        if hasattr(self, "_metadata_request"):
            return import_optional("sklearn.base").clone(self._metadata_request)
        request = routing.MetadataRequest(owner=type(self).__name__)
        for method in _get_weighted_methods(type(self)):
            method_request = getattr(request, method)
            method_request.requests["sample_weight"] = None  # `add_request` would be explicit.
            method_request.add_auto_request("sample_weight")
        return request

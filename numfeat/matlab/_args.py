"""MATLAB's calling conventions: name-value options, 1 x 1 arrays, ``[]``, and `nargout`."""

from collections import namedtuple
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cache, wraps
from typing import Any, NoReturn

import numpy as np

from numfeat._data.rows import Rows, as_rows
from numfeat._validation.arrays import Array, get_float_type, is_dask
from numfeat._validation.data import check_examples, check_matrix, require_column_count
from numfeat._validation.errors import MultipleOutputsError
from numfeat._validation.frames import require_same_columns
from numfeat._validation.parameters import (
    check_choice,
    check_finite,
    check_integer,
    check_nonnegative,
    is_number,
    raise_invalid_parameter,
)

MAX_EXACT_INTEGER = 2**53  # float64 represents every integer up to this.
_MIN_SIMILARITY = 0.7  # Between a misspelled name and the name that the message suggests.
# A plain tuple would evaluate many of these: ``== "setosa"`` to False, and ``* 2`` by repetition.
_ARITHMETIC = "add", "sub", "mul", "truediv", "matmul", "pow"
_OPERATORS = "eq", "ne", "lt", "le", "gt", "ge", *_ARITHMETIC, *("r" + op for op in _ARITHMETIC)


def parse_options(
    defaults: Mapping[str, Any],
    pairs: Sequence[Any],
    keywords: Mapping[str, Any],
    unsupported: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """`defaults`, overridden by the name-value `pairs` and then by `keywords`.

    A name is case-insensitive, and may be a unique prefix. An empty value selects the default.
    `unsupported` maps MATLAB's other options to an alternative; they raise unless they are off.
    """
    if len(pairs) % 2:
        raise ValueError(f"Options must be name-value pairs, and {pairs[-1]!r} has no value.")
    options, unsupported = dict(defaults), unsupported or {}
    for key, value in [*zip(pairs[::2], pairs[1::2], strict=True), *keywords.items()]:
        names = [key] if str(key) in defaults else _match_prefix(key, [*defaults, *unsupported])
        if len(names) > 1:
            problem = f"is ambiguous: it could be {' or '.join(names)}."
        elif not names:
            nearest = find_nearest_name(key, defaults)
            hint = f" The nearest is {nearest}." if nearest else ""
            problem = f"is unknown.{hint} The options are {', '.join(defaults)}."
        elif names[0] in defaults:
            options[names[0]] = defaults[names[0]] if is_empty(value) else value
            continue
        elif is_empty(value) or str(unwrap(value)).lower() in ("off", "none"):
            continue
        else:
            problem = f"is not supported. {unsupported[names[0]]}"
        raise ValueError(f"The option {key}={value!r:.80} {problem}")
    return options


def _match_prefix(key: Any, names: Sequence[str]) -> list[str]:
    """The name that equals `key` in lower case, or else all the names that start with it."""
    prefix = str(unwrap(key)).lower()
    matches = [name for name in names if name.lower().startswith(prefix)]
    return [name for name in matches if len(name) == len(prefix)] or matches


def find_nearest_name(key: Any, names: Iterable[str]) -> str | None:
    """The name of which `key` is probably a misspelling, or None."""
    by_lowercase = {name.lower(): name for name in names}
    matches = get_close_matches(str(key).lower(), by_lowercase, 1, _MIN_SIMILARITY)
    return by_lowercase[matches[0]] if matches else None


def is_empty(value: Any) -> bool:
    """Whether `value` represents MATLAB's ``[]``."""
    if isinstance(value, list | tuple):
        return not value
    return value is None or getattr(value, "size", None) == 0


def is_true(value: Any) -> bool:
    """Whether `value` is true in MATLAB's sense: True, or one nonzero number."""
    value = unwrap(value)
    return isinstance(value, int | float) and abs(value) > 0


def unwrap(value: Any) -> Any:
    """The element of a 1 x 1 array; any other value unchanged."""
    return value.item() if isinstance(value, np.ndarray | np.generic) and value.size == 1 else value


def parse_struct(name: str, value: Any) -> Mapping[str, Any]:
    """The fields of a dict, of an object with attributes, or of a struct from `loadmat`."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
        return {field: value[field].item() for field in value.dtype.names}
    if is_empty(value):
        return {}
    if not hasattr(value, "__dict__"):
        raise_invalid_parameter(name, value, "a dict, or an object whose attributes are the fields")
    return {field: item for field, item in vars(value).items() if not field.startswith("_")}


def parse_integer(name: str, value: Any, minimum: int, maximum: float = np.inf) -> int:
    value = unwrap(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return check_integer(name, value, minimum, maximum)


def parse_limit(name: str, value: Any, minimum: int) -> int:
    """An integer, or infinity for no limit."""
    is_infinite = isinstance(value := unwrap(value), float) and value == np.inf
    return MAX_EXACT_INTEGER if is_infinite else parse_integer(name, value, minimum)


def parse_nonnegative(name: str, value: Any) -> float:
    return check_nonnegative(name, unwrap(value))


def parse_positive(name: str, value: Any) -> float:
    if not (is_number(value := unwrap(value)) and value > 0):
        raise_invalid_parameter(name, value, "a finite number above 0")
    return float(value)


def parse_boolean(name: str, value: Any) -> bool:
    key = value.lower() if isinstance(value := unwrap(value), str) else value
    if not (isinstance(key, str | int | float) and key in (0, 1, "off", "on")):
        raise_invalid_parameter(name, value, "True or False (or 1, 0, 'on' or 'off')")
    return key in (1, "on")


def parse_choice(
    name: str, value: Any, choices: Sequence[str], unsupported: Mapping[str, str] | None = None
) -> str:
    """The one of `choices` that equals `value` in lower case. See `parse_options`."""
    key = value.lower() if isinstance(value := unwrap(value), str) else ""
    if unsupported and key in unsupported:
        allowed = f"{' or '.join(map(repr, choices))}. {unsupported[key].rstrip('.')}"
        raise_invalid_parameter(name, value, allowed)
    value = next((choice for choice in choices if choice.lower() == key), value)
    check_choice(name, value, choices)
    return str(value)


def parse_vector(name: str, value: Any, length: int, *, positive: bool = False) -> Array:
    """`length` finite numbers, from a 1-D array, a row or a column."""
    array = check_finite(name, value)
    if array.size != length or array.squeeze().ndim > 1 or (positive and array.min() <= 0):
        allowed = f"a vector of {length} {'positive ' * positive}numbers"
        raise_invalid_parameter(name, value, allowed)
    return array.reshape(-1)


def parse_matrix(name: str, X: Any) -> Array:
    """`check_matrix`, for the functions that need their data in memory."""
    if is_dask(X):
        raise TypeError(f"{name} is a Dask array. Pass {name}.compute(), or use the estimators.")
    return check_matrix(X, name)


def parse_finite_matrix(name: str, X: Any) -> Array:
    return check_finite(name, parse_matrix(name, X))


def vector_to_column(name: str, X: Any) -> Any:
    """A 1-D `X` as an n x 1 matrix; any other value unchanged."""
    return check_examples(X, name)[:, None] if np.ndim(X) == 1 else X


def parse_new_rows(X: Any, p: int, columns: Mapping[str, Any]) -> Rows:
    """The input of a model of `p` predictors, fitted to the `columns` of `get_label_attributes`.

    A vector of `p` numbers is one observation; with one predictor, any vector is its column.
    """
    is_series = hasattr(X, "iloc") and X.shape == (p,)
    require_same_columns(columns, X.to_frame().T if is_series else X)
    if len(shape := np.shape(X)) == 1 and p in (1, shape[0]):
        X = check_examples(X, "X").reshape(-1, p)
    X = check_matrix(X, lazy=True)
    require_column_count(X, p, "the model")
    return as_rows(X)


@contextmanager
def locate_nonfinite(name: str, x: Array) -> Iterator[None]:
    """Report a NaN by its index in `x`, where the core would give that in the transpose."""
    try:
        yield
    except ValueError:
        check_finite(name, x)
        raise


class Outputs:
    """The outputs of one call, of which the caller requested `count`.

    Without `nargout`, those are the space-separated `names`, as a named tuple if there are several.
    `extra_count` further outputs are available only through `nargout`.
    """

    def __init__(self, nargout: Any, names: str, extra_count: int = 0) -> None:
        self.names, self.count = names if nargout is None else None, names.count(" ") + 1
        if nargout is not None:
            self.count = parse_integer("nargout", nargout, 1, self.count + extra_count)

    def pack(self, *values: Any) -> Any:
        """The return value, from at least `count` `values`."""
        if self.count == 1:
            return values[0]
        values = values[: self.count]
        return _create_named_outputs(self.names, values) if self.names else values


def _create_named_outputs(names: str, values: tuple[Any, ...]) -> Any:
    return _define_tuple_type(names)(*values)


@cache
def _define_tuple_type(names: str) -> Any:
    """A named tuple that raises when it is compared, or used as an array or a number."""

    def raise_misuse(self: Any, *_: Any, **__: Any) -> NoReturn:
        raise MultipleOutputsError(
            f"This is a tuple of the outputs {', '.join(self._fields)}, where one value is "
            f"expected. Take its .{self._fields[0]}, or make the call with nargout=1."
        )

    methods: dict[str, Any] = {f"__{op}__": raise_misuse for op in ("array", "float", *_OPERATORS)}
    methods["__reduce__"] = lambda self: (_create_named_outputs, (names, tuple(self)))
    return type("Outputs", (namedtuple("Outputs", names),), methods)


def cast_like(X: Array, *arrays: Array) -> list[Array]:
    """The `arrays` as float32 if `X` is float32, as MATLAB returns single for single."""
    return [array.astype(get_float_type(X.dtype), copy=False) for array in arrays]


def copy_read_only(array: Any) -> Array:
    result = np.array(array)
    result.flags.writeable = False
    return result


def export_method[R](method: Callable[..., R], kind: type, expected: str) -> Callable[..., R]:
    """MATLAB's function form, ``method(Mdl, ...)``, of a `method` of the class `kind`."""

    @wraps(method)
    def call(Mdl: Any, *arguments: Any, **keywords: Any) -> R:
        if not isinstance(Mdl, kind):
            raise_invalid_parameter("Mdl", Mdl, expected)
        return method(Mdl, *arguments, **keywords)

    call.__module__, call.__qualname__ = "numfeat.matlab", method.__name__  # Where pickle finds it.
    return call

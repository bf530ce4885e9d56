"""Model files: a versioned ``.npz`` with no pickle. docs/model-files.md describes the format."""

import io
import json
import math
import os
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np

import numfeat
from numfeat._estimator.base import Estimator, State, Transformer
from numfeat._estimator.sklearn_protocol import get_default_parameters
from numfeat._validation.arrays import Array
from numfeat._validation.errors import require_memory
from numfeat._validation.parameters import check_choice, check_integer, sort_by_label
from numfeat.lbfgs import StopReason

VERSION = 3
_LABEL_KEYS = {"feature_names": "feature_names_in_", "column_labels": "column_labels_"}
_SCALAR_TYPES: State = {"int": int, "float": float, "bool": bool, "str": str, "reason": str}
_RENAMED_IN_VERSION_3 = {
    "_by_row": "center_rows_",
    "_rounding": "machine_epsilon_",
    "_sums_serve": "max_components_",
    "_waiting": "unfitted_reason_",
    "_centre": "center_",
    "_centroids": "centroids_",
    "_forward": "forward_matrix_",
    "_backward": "inverse_matrix_",
    "_pool_rows": "pool_rows_",
    "_pool_columns": "pool_columns_",
}


type Destination = str | os.PathLike[str] | IO[bytes]


def write_model(model: Estimator, destination: Destination, resumable: bool) -> None:
    members: dict[str, Any] = {}
    header = {"format": "numfeat", "version": VERSION} | _serialize(model, resumable, "", members)
    members = {"header": json.dumps(header)} | members
    if isinstance(destination, str | os.PathLike):
        _replace_file(destination, members)
    else:
        np.savez(destination, **members)


def _serialize(model: Any, resumable: bool, prefix: str, members: State) -> State:
    """The JSON header of `model`. Its arrays are added to `members`, named with the `prefix`."""
    # A user's subclass is saved as the class that it extends.
    cls = next(c for c in type(model).__mro__ if c.__module__.startswith("numfeat."))
    parameters = {name: _to_json(getattr(model, name)) for name in get_default_parameters(cls)}
    state = {}
    if hasattr(model, "n_features_in_"):
        state = {"n_features_in_": model.n_features_in_} | model._export_state(resumable)
    arrays = {k: v for k, v in (state | parameters).items() if isinstance(v, np.ndarray)}
    models = {k: v for k, v in (state | parameters).items() if isinstance(v, Estimator)}
    members.update({prefix + name: array for name, array in arrays.items()})
    labels = {key: getattr(model, name, None) for key, name in _LABEL_KEYS.items()}
    return {
        "estimator": cls.__name__,
        "options": {k: v for k, v in parameters.items() if k not in arrays and k not in models},
        "state": {k: v for k, v in state.items() if k not in arrays and k not in models},
        "arrays": {name: array.shape for name, array in arrays.items()},
        "models": {
            k: _serialize(v, resumable, f"{prefix}{k}.", members) for k, v in models.items()
        },
        **{key: None if value is None else value.tolist() for key, value in labels.items()},
        "output": getattr(model, "_sklearn_output_config", {}).get("transform"),
    }


def _to_json(value: Any) -> Any:
    """A parameter as a JSON scalar, an array or a model. Callbacks and generators become None."""
    if value is None or isinstance(value, str | int | Estimator):
        return value
    array = np.asarray(sort_by_label(value))
    return None if array.dtype == object else array if array.ndim else array.item()


def _replace_file(path: str | os.PathLike[str], members: State) -> None:
    """Write a temporary file in the directory of `path`, and rename it when it is complete."""
    target = Path(path).resolve()
    if target.exists() and not target.is_file():  # Renaming would replace a pipe or a device.
        raise OSError(f"Cannot save to {path}: it is not a regular file.")
    if target.exists():  # Renaming would also replace a read-only file.
        open(path, "r+b").close()
    temporary = target.with_name(f".{os.urandom(8).hex()}.numfeat.tmp")
    try:
        with open(temporary, "xb") as file:
            if target.is_file():
                shutil.copymode(target, temporary)
            np.savez(file, **members)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def read_model(source: Destination) -> Any:
    """The estimator in a model file."""
    is_path = isinstance(source, str | os.PathLike)
    name = source if is_path else getattr(source, "name", "The file")
    with open(source, "rb") if is_path else io.BytesIO(source.read()) as file:  # type: ignore[arg-type, union-attr]
        size = file.seek(0, os.SEEK_END)  # Each member is held twice while it is read.
        require_memory(2 * size / 8, f"Loading {name}", "Use a machine with more memory.")
        try:
            with zipfile.ZipFile(file) as archive:
                header = json.loads(_read_member(archive, "header").item())
                check_choice("format", header["format"], ["numfeat"])
                version = check_integer("version", header["version"], 1)
                if version <= VERSION:
                    return _deserialize(archive, header, version, "")
        except MemoryError:
            raise
        except Exception as error:  # zipfile and NumPy raise nearly any exception on corrupt data.
            cause = f"{error} is missing" if isinstance(error, KeyError) else error
            raise ValueError(
                f"{name} is not a numfeat model file, or is damaged: {cause}"
            ) from error
    raise ValueError(
        f"{name} has format version {version}, and this numfeat reads up to {VERSION}. "
        "Upgrade numfeat."
    )


def _read_member(archive: zipfile.ZipFile, name: str) -> Array:
    if f"{name}.npy" not in archive.namelist():
        raise KeyError(name)
    content = archive.read(f"{name}.npy")  # zipfile verifies the checksum only at a member's end.
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.kind == "c":
        raise ValueError(f"{name} has the dtype {dtype}")
    if math.prod(shape) * dtype.itemsize > len(content):
        # NumPy would try to allocate the array, and report the corruption as a MemoryError.
        raise ValueError(f"{name} is too short for its shape, {shape}")
    return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)


def _deserialize(archive: zipfile.ZipFile, header: State, version: int, prefix: str) -> Any:
    """The inverse of `_serialize`."""
    check_choice("estimator", header["estimator"], numfeat.__all__)
    cls = getattr(numfeat, header["estimator"])
    if not issubclass(cls, Estimator):
        raise ValueError(f"{header['estimator']} is not an estimator")
    values = header["options"] | header["state"]
    for name, shape in header["arrays"].items():
        values[name] = _read_member(archive, prefix + name)
        if values[name].shape != tuple(shape):
            raise ValueError(f"{name} has shape {values[name].shape}, not {tuple(shape)}")
    for name, inner in (header["models"] if version > 1 else {}).items():
        values[name] = _deserialize(archive, inner, version, f"{prefix}{name}.")

    parameters = {name: values.pop(name) for name in get_default_parameters(cls) if name in values}
    _migrate_model(version, cls.__name__, parameters, values)
    model = cls(**parameters)
    if isinstance(model, Transformer):
        model.set_output(transform=header["output"])
    if not values:
        return model
    state = _check_state(values, cls._get_file_schema(values))
    for key, name in _LABEL_KEYS.items():
        if labels := header.get(key):
            if len(labels) != state["n_features_in_"] or set(map(type, labels)) != {str}:
                raise ValueError(f"{key} does not match n_features_in_")
            state[name] = np.array(labels, object)
    return model._set_state(cls._import_state(state))


def _check_state(stored: State, schema: dict[str, str]) -> State:
    """The values that the `schema` names, each checked against its type or shape."""
    sizes = {"p": check_integer("n_features_in_", stored["n_features_in_"], 1)}
    state: State = {"n_features_in_": sizes["p"]}
    for name, kind in schema.items():
        is_absent = kind.endswith("?") and stored.get(name) is None
        state[name] = (
            None if is_absent else _check_value(name, stored[name], kind.rstrip("?"), sizes)
        )
    if state.get("n_components_", sizes.get("q")) != sizes.get("q"):
        raise ValueError("n_components_ does not match components_")
    if "objective_history_" in state and state["n_iter_"] + 1 != sizes["T"]:
        raise ValueError("n_iter_ does not match objective_history_")
    return state


def _check_value(name: str, value: Any, kind: str, sizes: dict[str, int]) -> Any:
    """`value`, if it is of this `kind`. A letter takes its size from the first array with it."""
    if kind == "model" and isinstance(value, Estimator):
        return value
    if kind == "model" or kind in _SCALAR_TYPES:
        if type(value) is not _SCALAR_TYPES.get(kind) or (
            kind == "float" and not 0 <= value < np.inf
        ):
            raise ValueError(f"{name} is {value!r}")
        return StopReason(value) if kind == "reason" else value
    letters, shape = ["K"] if kind == "labels" else kind.split(), np.shape(value)
    expected = tuple(sizes.setdefault(k, size) for k, size in zip(letters, shape, strict=False))
    if len(shape) != len(letters) or shape != expected or 0 in shape:
        raise ValueError(f"{name} has shape {shape}, which does not match the rest of the model")
    is_float = value.dtype.char == "d" and np.isfinite(value).all()
    if not (value.dtype.kind in "biufSU" if kind == "labels" else is_float):
        raise ValueError(f"{name} has invalid values of dtype {value.dtype}")
    return value


def _migrate_model(version: int, estimator: str, parameters: State, state: State) -> None:
    """Update the `parameters` and `state` of one model from format `version`, in place.

    A parameter that the file lacks takes its default.
    """
    if version < 2 and estimator in ("SparseFiltering", "ReconstructionICA"):
        parameters["solver"] = "lbfgs"
    if version < 3 and estimator == "PatchFeatures":
        parameters |= {"second_layer": 0, "rectifier": "abs", "window": "box"}
    if version < 3 and state:
        _migrate_to_version_3(estimator, state)


def _migrate_to_version_3(estimator: str, state: State) -> None:
    state.update(
        {new: state.pop(old) for old, new in _RENAMED_IN_VERSION_3.items() if old in state}
    )
    if "moments.n_rows" in state:  # Weights were always frequencies.
        state["moments.squared_weights"] = float(state["moments.counts"].sum())
        state["moments.has_integer_weights"] = True
    if "unfitted_reason_" in state:
        return
    if estimator == "PCA":
        state["noise_variance_"] = _compute_noise_variance(state)
    if estimator == "PatchFeatures":  # One layer of square patches.
        state["patch_height_"] = state["patch_width_"] = state.pop("size_")
        state["map_rows_"], state["map_columns_"] = state["pool_rows_"], state["pool_columns_"]
        state |= {"rectifier_": "abs", "window_": "box"}


def _compute_noise_variance(state: State) -> float:
    """Version 2 derived it from the total variance, and took a rounding error for 0."""
    S, p = state["explained_variance_"], state["n_features_in_"]
    total = S[0] / state["explained_variance_ratio_"][0]
    residual, dimensions = total - S.sum(), p - state["center_rows_"] - len(S)
    is_resolved = dimensions > 0 and residual > 4 * np.finfo(float).eps * p**0.5 * total
    return float(residual / dimensions) if is_resolved else 0.0

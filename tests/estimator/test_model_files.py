import errno
import io
import json
import os
import zipfile
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import numfeat
from tests.estimator.make_saved import NEWEST, SAVED
from tests.models import MODELS, assert_close, each_model, labelled
from tests.test_manual import run

X, y = labelled()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.npz"


def assert_same(a, b):
    assert type(a) is type(b)
    assert a.__sklearn_is_fitted__() == b.__sklearn_is_fitted__()  # This decomposes a stream.
    for name in (vars(a).keys() | vars(b).keys()) - {"callback"}:
        left, right = getattr(a, name), getattr(b, name)
        if name == "_moments" and left is not None:
            left, right = vars(left), vars(right)
        np.testing.assert_equal(left, right, err_msg=name)


def read_members(path):
    with np.load(path) as file:
        return dict(file)


@each_model
def test_a_round_trip_keeps_every_attribute(name, path):
    frame = pd.DataFrame(X, columns=["a", "ü", "", "d\0"])
    model = MODELS[name]().set_output(transform="pandas").fit(frame, y)
    model.save(path)
    assert_same(numfeat.load(path), model)
    assert numfeat.load(path).transform(frame).equals(model.transform(frame))


def test_array_options_and_long_seeds_are_saved(path):
    options = {"init": np.eye(4)[:2], "signs": np.array([1, -1]), "random_state": 2**100}
    model = numfeat.ReconstructionICA(**options).fit(X)
    model.save(path)
    assert_same(numfeat.load(path), model)


@pytest.mark.parametrize("first", [1, 50])
@pytest.mark.parametrize("name", ["PCA", "ZCA", "LDA"])
def test_partial_fit_resumes_after_load(name, first, path):
    model = MODELS[name]().partial_fit(X[:first], y[:first])
    model.save(path)
    rest = X[first:], y[first:]
    assert_same(numfeat.load(path).partial_fit(*rest), model.partial_fit(*rest))


@each_model
def test_committed_files_give_their_recorded_outputs(name):
    model, recorded = numfeat.load(SAVED / f"{name}.npz"), read_members(SAVED / "recorded.npz")
    assert_close(model.transform(recorded["X"]), recorded[f"{name}.transform"])
    if name == "LDA":
        assert_close(model.predict_proba(recorded["X"]), recorded["LDA.predict_proba"])
        assert model.classes_.tolist() == ["ash", "birch", "chêne"]


def test_a_failed_save_leaves_the_old_file_intact(path, monkeypatch):
    def raise_disk_full(file, **arrays):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(np, "savez", raise_disk_full)
    with pytest.raises(OSError, match=r"No space.*model\.npz"):
        numfeat.PCA().fit(X).save(path)
    assert path.read_bytes() == b"old" and list(path.parent.iterdir()) == [path]


def test_bad_saves_are_rejected(path):
    with pytest.raises(ValueError, match="not fitted"):
        numfeat.PCA().save(path)
    with pytest.raises(FileNotFoundError, match=r"model\.npz/inner"):
        numfeat.PCA().fit(X).save(path / "inner")
    os.mkfifo(path)
    with pytest.raises(OSError, match="not a regular file"):
        numfeat.PCA().fit(X).save(path)


def test_newer_foreign_and_pickled_files_are_rejected(path):
    arrays = read_members(SAVED / "PCA.npz")
    newer = json.dumps(json.loads(arrays["header"].item()) | {"version": 4})
    for content, message in [
        (arrays | {"header": newer}, "version 4.*Upgrade"),
        ({"X": X}, "not a numfeat model file"),
        (arrays | {"mean_": arrays["mean_"].astype(object)}, "allow_pickle"),
    ]:
        np.savez(path, **content)
        with pytest.raises(ValueError, match=message):
            numfeat.load(path)


@each_model
def test_random_damage_gives_the_right_model_or_an_error(name, path):
    content, random = (SAVED / f"{name}.npz").read_bytes(), np.random.default_rng(0)
    model = numfeat.load(SAVED / f"{name}.npz")
    for trial in range(300):
        damaged, index = bytearray(content), random.integers(len(content))
        damaged[index] ^= int(random.integers(1, 256))
        path.write_bytes(damaged if trial % 5 else content[:index])
        try:
            loaded = numfeat.load(path)
        except ValueError as error:
            assert "is damaged" in str(error)
        else:
            assert_same(loaded, model)


@each_model
def test_missing_misshapen_and_oversized_arrays_are_rejected(name, path):
    arrays, oversized = read_members(SAVED / f"{name}.npz"), io.BytesIO()
    array_header = {"descr": "<f8", "fortran_order": False, "shape": (10**7, 10**7)}
    np.lib.format.write_array_header_1_0(oversized, array_header)
    for key in arrays.keys() - {"header"}:
        others, array = {k: v for k, v in arrays.items() if k != key}, arrays[key]
        for invalid in array[None], array[1:], np.full(array.shape, 1j), None:
            np.savez(path, **others, **({} if invalid is None else {key: invalid}))
            with pytest.raises(ValueError, match="is damaged"):
                numfeat.load(path)
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(f"{key}.npy", oversized.getvalue())
        with pytest.raises(ValueError, match="is damaged"):
            numfeat.load(path)


@pytest.mark.parametrize(
    ("name", "part", "change", "message"),
    [
        ("PCA", "state", {"n_features_in_": 5}, "components_ has shape"),
        ("PCA", "state", {"n_components_": 2}, "n_components_ does not match"),
        ("ICA", "state", {"n_iter_": 9}, "n_iter_ does not match"),
        ("ZCA", "state", {"epsilon_": "small"}, "epsilon_ is 'small'"),
        ("LDA", "arrays", {"absent": [1]}, "'absent' is missing"),
    ],
)
def test_a_header_that_contradicts_the_arrays_is_rejected(name, part, change, message, path):
    arrays = read_members(SAVED / f"{name}.npz")
    header = json.loads(arrays.pop("header").item())
    header[part] |= change
    np.savez(path, header=json.dumps(header), **arrays)
    with pytest.raises(ValueError, match=message):
        numfeat.load(path)


def apply_documented_formula(path, X):
    """The table in docs/model-files.md, in plain NumPy."""
    file = read_members(path)
    header = json.loads(file["header"].item())
    kind, W = header["estimator"], file["components_"]
    state = header["state"]
    if state.get("center_rows_"):
        X = X - X.mean(axis=1, keepdims=True)
    T = X - file.get("center_", file.get("mean_", 0))
    if kind == "ZCA":
        gains = (file["explained_variance_"] + state["epsilon_"]) ** -0.5
        return T @ W.T * gains @ W + (T - T @ W.T @ W) / (state["epsilon_"] ** 0.5 or np.inf)
    if kind == "PCA":
        return T @ W.T / np.sqrt(file["explained_variance_"] + state["epsilon_"])
    Z = T / file.get("scale_", 1) @ W.T
    if kind != "SparseFiltering":
        return Z
    F = np.sqrt(Z**2 + 1e-8) / file["feature_norms_"]
    return F / np.sqrt((F**2).sum(axis=1, keepdims=True) + 1e-8)


@each_model
@pytest.mark.parametrize("wide", [False, True])
def test_plain_numpy_can_apply_a_file(name, wide, path):
    data = np.random.default_rng(0).laplace(size=(40, 200 if wide else 4)) + 1
    model = MODELS[name]()
    if wide and "center" in model.get_params():
        model.set_params(center="both")
    model.fit(data[:30], y[:30]).save(path)
    assert_close(apply_documented_formula(path, data), model.transform(data))


def test_running_out_of_memory_is_not_damage(monkeypatch):
    monkeypatch.setattr(np.lib.format, "read_array", mock.Mock(side_effect=MemoryError))
    with pytest.raises(MemoryError):
        numfeat.load(SAVED / "PCA.npz")


def test_a_read_only_file_is_not_replaced(tmp_path):
    code = """
import os, pathlib, tempfile, numfeat
model = numfeat.PCA().fit([[0, 1], [2, 5]])
model.save("first.npz")  # While this user can still import what saving needs.
if not os.geteuid():  # The superuser may write to anything.
    os.seteuid(65534)
with tempfile.TemporaryDirectory() as directory:
    path = pathlib.Path(directory, "model.npz")
    path.write_bytes(b"old")
    path.chmod(0o444)
    try:
        model.save(path)
    except PermissionError:
        pass
    assert path.read_bytes() == b"old"
    path.chmod(0o644)
    model.save(path)
"""
    run(tmp_path, "-c", code)


@pytest.mark.parametrize("name", ["PCA", "ZCA", "LDA"])
def test_a_model_that_need_not_resume_leaves_out_its_sums(name, path):
    model = MODELS[name]().partial_fit(X, y)
    model.save(path, resumable=False)
    assert not any(key.startswith("moments") for key in read_members(path))
    np.testing.assert_array_equal(numfeat.load(path).transform(X), model.transform(X))
    with pytest.raises(ValueError, match="resumable=False"):
        numfeat.load(path).partial_fit(X, y)
    with pytest.raises(ValueError, match="needs more data"):
        MODELS[name]().partial_fit(X[:1], y[:1]).save(path, resumable=False)


def test_version_1_files_gain_the_new_attributes_and_keep_their_solver():
    old = {name: numfeat.load(SAVED / f"{name}.npz") for name in MODELS}
    for name, attribute in ("PCA", "noise_variance_"), ("LDA", "coef_"), ("ZCA", "whitening_"):
        assert_close(getattr(old[name], attribute), getattr(MODELS[name]().fit(X, y), attribute))
    assert_close(
        old["PCA"].partial_fit(X).score(X), MODELS["PCA"]().fit(np.vstack([X, X])).score(X)
    )
    assert old["SparseFiltering"].solver == old["ReconstructionICA"].solver == "lbfgs"


@pytest.mark.parametrize("name", [*MODELS, "PatchFeatures"])
def test_version_2_files_give_their_recorded_outputs(name):
    directory = SAVED.with_name("version2")
    model, recorded = (
        numfeat.load(directory / f"{name}.npz"),
        read_members(directory / "recorded.npz"),
    )
    data = recorded["images" if name == "PatchFeatures" else "X"]
    assert_close(model.transform(data), recorded[f"{name}.transform"])


@pytest.mark.parametrize(
    "key", [key for key in read_members(NEWEST / "recorded.npz") if "." in key]
)
def test_version_3_files_give_their_recorded_outputs(key):
    (name, method), recorded = key.split("."), read_members(NEWEST / "recorded.npz")
    source = "images" if name == "PatchFeatures" else "incomplete" if method == "impute" else "X"
    model = numfeat.load(NEWEST / f"{name}.npz")
    assert_close(getattr(model, method)(recorded[source]), recorded[key])


@each_model
def test_binary_file_objects(name, path):
    model, buffer = MODELS[name]().fit(X, y), io.BytesIO()
    model.save(buffer)
    assert_same(numfeat.load(io.BytesIO(buffer.getvalue())), model)
    with path.open("wb") as file:
        model.save(file)
    with path.open("rb") as file:
        assert_same(numfeat.load(file), model)
    with pytest.raises(ValueError, match="not a numfeat model file"):
        numfeat.load(io.BytesIO(buffer.getvalue()[:200]))


@each_model
def test_no_key_of_a_file_is_private(name, path):
    MODELS[name]().fit(X, y).save(path)
    arrays = read_members(path)
    keys = [*arrays, *json.loads(arrays["header"].item())["state"]]
    assert not [key for key in keys if key.startswith("_")]


@pytest.mark.parametrize("decades", [0, 5])
@pytest.mark.parametrize("model", [numfeat.PCA(whiten=True), numfeat.ZCA()], ids=repr)
def test_each_matrix_is_stored_once(model, decades, path):
    data = np.random.default_rng(0).normal(size=(400, 100)) * np.logspace(0, decades, 100)
    model.fit(data).save(path, resumable=False)
    assert path.stat().st_size < 1.2 * model.components_.nbytes
    np.testing.assert_array_equal(numfeat.load(path).transform(data), model.transform(data))


@pytest.mark.parametrize(
    "file", sorted(SAVED.parent.glob("*/[A-Z]*.npz")), ids=lambda f: f"{f.parent.name}-{f.stem}"
)
def test_a_migrated_model_is_saved_again_without_loss(file, path):
    model = numfeat.load(file)
    model.save(path)
    data = read_members(file.with_name("recorded.npz"))["images" if "Patch" in file.stem else "X"]
    method = "predict_proba" if hasattr(model, "predict_proba") else "transform"
    np.testing.assert_array_equal(
        getattr(numfeat.load(path), method)(data), getattr(model, method)(data)
    )

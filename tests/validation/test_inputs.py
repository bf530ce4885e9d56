"""Every kind of array gives the clean array's result, or an error that says what to do."""

import copy
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from numfeat import ICA, LDA, PCA, ZCA, ReconstructionICA, SparseFiltering, pca
from numfeat._validation import errors
from tests.common import assert_close, draw_normal
from tests.memory import measure_peak_bytes

y = np.arange(150) % 3
X = np.random.default_rng(0).integers(0, 250, (150, 4)) + 2.0 * y[:, None]
MODELS = {
    "PCA": lambda: PCA(whiten=True),
    "PCA by row": lambda: PCA(center="both"),
    "PCA randomised": lambda: PCA(2, solver="randomized", random_state=0),
    "ZCA": ZCA,
    "LDA": LDA,
    "ICA": lambda: ICA(random_state=0),
    "RICA": lambda: ReconstructionICA(random_state=0, callback=lambda r, _: r.iteration == 3),
    "SparseFiltering": lambda: SparseFiltering(random_state=0, max_iter=3),
}
each_model = pytest.mark.parametrize("name", MODELS)


@cache
def get_fitted_model(name):
    return MODELS[name]().fit(X, y)


def get_input_methods(model):
    """Each method of a fitted `model` that takes rows like the training data."""
    with_labels = [getattr(model, m, None) for m in ("fit", "partial_fit", "score")]
    if getattr(model, "solver", None) == "randomized":
        del with_labels[1]
    without = [getattr(model, m, None) for m in ("transform", "predict", "predict_proba")]
    return [*filter(None, without), *(lambda X, m=m: m(X, y) for m in with_labels if m)]


FORMS = {
    "read-only": lambda X: np.broadcast_to(X, X.shape),
    "Fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": lambda X: np.frombuffer(b"0" + X.tobytes(), offset=1).reshape(X.shape),
    "list": np.ndarray.tolist,
    "nothing masked": lambda X: np.ma.array(X, mask=False),
    "DataFrame": pd.DataFrame,
    "nullable DataFrame": lambda X: pd.DataFrame(X).astype({0: "Int64", 1: "Float64"}),
} | {
    dtype: lambda X, dtype=dtype: X.astype(dtype)
    for dtype in (">f8", ">i2", "uint8", "uint64", "float16", "longdouble", "object")
}


@each_model
@pytest.mark.parametrize("form", FORMS)
def test_any_layout_or_dtype_gives_the_clean_result(name, form):
    data = FORMS[form](X.copy())
    Z = MODELS[name]().fit_transform(data, y)
    assert (type(Z), Z.dtype) == (np.ndarray, np.float64)
    assert_close(Z, get_fitted_model(name).transform(X), 1e-9)
    assert_array_equal(np.asarray(data, float), X)


@each_model
def test_booleans_are_zeros_and_ones(name):
    assert_close(
        MODELS[name]().fit_transform(X > 99, y), MODELS[name]().fit_transform(1.0 * (X > 99), y)
    )


@each_model
@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
@pytest.mark.parametrize("n", [1, 150])
def test_float32_gives_float32(name, dtype, n):
    model = get_fitted_model(name)
    Z = model.transform(X[:n].astype(dtype))
    assert Z.dtype == np.float32
    assert_close(Z, model.transform(X[:n]), 1e-5)
    if hasattr(model, "inverse_transform"):
        assert model.inverse_transform(Z).dtype == np.float32
        assert_close(model.inverse_transform(Z), model.inverse_transform(Z.astype(float)), 1e-5)


@pytest.mark.parametrize("unit", [1e-42, 1e42])
def test_float32_rows_meet_a_model_whose_numbers_are_beyond_float32(unit):
    model = PCA(center=None, whiten=True).fit(X * unit)
    rows = (X * unit**0.5).astype("f4")
    assert_close(model.transform(rows), model.transform(rows.astype(float)), 1e-6)


def test_float32_rows_are_classified_in_float64():
    rows = (draw_normal(150, 4) + np.array([[0], [1], [1e3]])[y]).astype("f4")
    model, near = LDA().fit(rows, y), rows[y < 2]
    assert_close(model.predict_proba(near), model.predict_proba(near.astype(float)), 1e-7)


def test_the_rounding_of_float16_is_not_rank():
    assert PCA().fit((draw_normal(200, 2) @ draw_normal(2, 4, seed=1)).astype("f2")).rank_ == 2


def test_sparse_features_of_huge_float32_rows_have_unit_length():
    model = SparseFiltering(16, max_iter=1, random_state=0).fit(X / 250)
    for size in np.logspace(15, 21, 25):
        Z = model.transform((X * size).astype("f4"))
        assert_close(np.linalg.norm(Z, axis=1), np.ones(150), 1e-6)


def test_sparse_features_of_huge_float64_rows_are_right_or_rejected():
    model = SparseFiltering(16, max_iter=1, random_state=0).fit(X / 250)
    error_count = 0
    for size in np.logspace(150, 156, 49):
        try:
            assert_close(np.linalg.norm(model.transform(X * size), axis=1), np.ones(150))
        except ValueError as error:
            error_count += "overflows" in str(error) or pytest.fail(str(error))
    assert 0 < error_count < 49


def replace_entries(value, dtype=float):
    result = X.astype(dtype)
    result[70, 2] = result[90, 1] = value
    return result


@each_model
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (replace_entries(np.nan), "NaN at row 70, column 2"),
        (replace_entries(np.inf), "infinity at row 70, column 2"),
        (replace_entries(-np.inf, "f4"), "infinity at row 70, column 2"),
        (replace_entries(None, object), "NaN at row 70, column 2"),
        (replace_entries("7", object), "'7' at row 70, column 2"),
        (replace_entries(pd.NA, object), "NaN at row 70, column 2"),
        (np.ma.masked_invalid(replace_entries(np.nan)), "masked entry at row 70, column 2"),
        (X + 0j, r"pass X\.real"),
        (X[:, 0], r"X\.reshape\(-1, 1\)"),
        (X[:, :, None], r"X\.reshape\(len\(X\), -1\)|np\.concatenate\(X\)"),
        (X[:0], "empty"),
        (X[:, :0], "empty"),
        (X.astype(str), "strings"),
        (X.astype(int).astype("M8[s]"), "datetime64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_data_is_explained_and_leaves_the_model_as_it_was(name, data, message):
    model = copy.deepcopy(get_fitted_model(name))
    model.callback = None
    before = pickle.dumps(model)
    for method in get_input_methods(model):
        with pytest.raises((ValueError, TypeError), match=message):
            method(data)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("name", list(MODELS)[3:])
def test_sparse_data_is_sent_to_pca_and_told_its_dense_size(name):
    for method in [*get_input_methods(get_fitted_model(name)), PCA().partial_fit]:
        with pytest.raises(TypeError, match=r"PCA first, .*toarray\(\), which needs 8,000.0 MB"):
            method(scipy.sparse.csr_array((10**5, 10**4)))


def test_a_bad_entry_is_found_in_a_late_block():
    X = draw_normal(20_011, 40)
    model = PCA().fit(X)
    X[19_000, 39] = np.nan
    for method in (model.fit, model.transform, model.inverse_transform):
        with pytest.raises(ValueError, match="NaN at row 19000, column 39"):
            method(X)


@each_model
def test_the_wrong_width_is_explained(name):
    with pytest.raises(ValueError, match=r"X has 3 features, .* expecting 4 features as input\.$"):
        get_fitted_model(name).transform(X[:, :3])
    with pytest.raises(ValueError, match="looks transposed"):
        get_fitted_model(name).transform(X.T)


@each_model
@pytest.mark.parametrize(("unit", "message"), [(1e155, "too large"), (1e-165, "too small")])
def test_values_that_cannot_be_squared_are_rejected(name, unit, message):
    with pytest.raises(ValueError, match=message):
        MODELS[name]().fit(X * unit, y)


@pytest.mark.parametrize("name", list(MODELS)[:6])
@pytest.mark.parametrize("shape", [(150, 4), (6, 9)])
def test_data_that_does_not_vary_is_rejected(name, shape):
    with pytest.raises(ValueError, match="X does not vary"):
        MODELS[name]().fit(np.full(shape, 0.1), y[: shape[0]])


@each_model
def test_a_model_shares_no_memory_with_its_input_or_output(name):
    data, labels = X.copy(), y.copy()
    model = MODELS[name]().fit(data, labels)
    model.transform(data)[:] = data[:] = labels[:] = 0
    assert_array_equal(model.transform(X), get_fitted_model(name).transform(X))


@pytest.mark.parametrize("name", ["PCA", "ZCA", "LDA"])
def test_changing_learned_arrays_does_not_reach_later_batches(name):
    model = MODELS[name]().fit(X[:70], y[:70])
    for attribute, value in vars(model).items():
        if attribute.endswith("_") and isinstance(value, np.ndarray):
            value[...] = 0
    assert_close(
        model.partial_fit(X[70:], y[70:]).transform(X), get_fitted_model(name).transform(X)
    )


def test_the_memory_limit_counts_eight_bytes_a_value():
    errors.require_memory(errors.get_memory_limit() / 8, "This", "")
    with pytest.raises(MemoryError):
        errors.require_memory(errors.get_memory_limit() / 8 + 1, "This", "")


def make_broadcast_array(*shape):
    return np.broadcast_to(np.uint8(1), shape)


@pytest.mark.parametrize(
    "operation",
    [
        lambda: PCA().fit(make_broadcast_array(10**6, 10**6)),
        lambda: ZCA().fit(make_broadcast_array(10**5, 10**7)),
        lambda: ZCA().partial_fit(make_broadcast_array(2, 10**6)),
        lambda: LDA().partial_fit(make_broadcast_array(2, 10**6), [0, 1]),
        lambda: ICA().fit(make_broadcast_array(10**6, 10**6)),
        lambda: PCA(10**5, solver="randomized").fit(make_broadcast_array(10**6, 10**7)),
        lambda: SparseFiltering(10**10).fit(X),
        lambda: ReconstructionICA().fit(make_broadcast_array(10, 10**6)),
        lambda: get_fitted_model("PCA").transform(make_broadcast_array(10**12, 4)),
        lambda: pca.covariance(make_broadcast_array(10**6, 2)),
    ],
)
def test_a_job_too_large_for_memory_is_rejected_before_it_starts(operation):
    def assert_raises():
        with pytest.raises(MemoryError, match=r"needs about [\d,.]+ GB, .* has [\d,.]+ GB\. \w"):
            operation()

    assert measure_peak_bytes(assert_raises) < 1e6


def test_mixed_units_are_rejected_before_they_outgrow_memory(monkeypatch):
    data = draw_normal(600, 500)
    monkeypatch.setattr(errors, "get_memory_limit", lambda: 8 * 10 * 500**2)
    PCA(whiten=True).fit(data)
    with pytest.raises(MemoryError, match="very different units"):
        PCA(whiten=True).fit(data * np.logspace(0, 8, 500))

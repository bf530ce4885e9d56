"""`cross_validate` equals refitting on each fold, in two passes."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.model_selection import KFold, ParameterGrid

from numfeat import LDA, PCA, QDA, cross_validate
from tests.common import assert_close
from tests.lda.test_qda import generate_classes

X, y = generate_classes()
SEARCHES = [
    (LDA(), None),
    (LDA(priors="uniform"), {"shrinkage": [0.05, 0.9, "auto"], "n_components": [2, 1, None]}),
    (LDA(1), [{"priors": [[1, 2, 9], None]}, {"shrinkage": np.array([0.1, 1])}]),
    (QDA(), None),
    (QDA(priors=[3, 1, 1]), {"pooled_weight": [0, 0.5], "shrinkage": [0.1, "auto"]}),
]
each_model = pytest.mark.parametrize("model", [LDA(), QDA()], ids=repr)


def assert_equals_refitting(result, model, param_grid, X, y, weights=None):
    assert result.params == list(ParameterGrid(param_grid or {}))
    predictions = np.empty((len(result.params), len(y)), y.dtype)
    for row, parameters in zip(predictions, result.params, strict=True):
        for fold in np.unique(result.folds):
            mask, candidate = result.folds != fold, clone(model).set_params(**parameters)
            candidate.fit(X[mask], y[mask], None if weights is None else weights[mask])
            row[~mask] = candidate.predict(X[~mask])
    accuracy = np.average(predictions == y, axis=1, weights=weights)
    assert_close(result.accuracy, accuracy)
    best = result.accuracy.argmax()
    assert (result.best_params, result.best_accuracy) == (
        result.params[best],
        result.accuracy[best],
    )
    assert (result.predictions == predictions[best]).all()


@pytest.mark.parametrize(("model", "param_grid"), SEARCHES, ids=str)
@settings(max_examples=6, deadline=None, derandomize=True)
@given(
    shape=st.sampled_from([(40, 3), (600, 4), (24, 30)]),
    cv=st.integers(2, 5),
    weight=st.sampled_from([None, 1, 0.7]),
    seed=st.integers(0, 99),
)
def test_the_result_equals_refitting(model, param_grid, shape, cv, weight, seed):
    X, y = generate_classes(*shape, seed=seed)
    X, y = X + 1e6, np.array(["c", "a", "b"])[y]
    weights = weight and weight * (np.arange(len(y)) % 7)
    result = cross_validate(
        model, X, y, cv=cv, param_grid=param_grid, sample_weight=weights, random_state=seed
    )
    assert_equals_refitting(result, model, param_grid, X, y, weights)


@pytest.mark.parametrize("model", [LDA(), QDA(shrinkage=0, pooled_weight=0)], ids=repr)
@pytest.mark.parametrize(("n", "p", "cv"), [(37, 3, 37), (60_000, 20, 3), (1400, 260, 3)])
def test_leave_one_out_many_blocks_and_many_columns_equal_refitting(model, n, p, cv):
    X, y = generate_classes(n, p, K=3 if p < 100 else 2)
    assert_equals_refitting(cross_validate(model, X, y, cv=cv, random_state=0), model, None, X, y)


@each_model
def test_a_distant_fold_does_not_cost_the_others_any_digits(model):
    folds = np.array([7, 2, 40])[np.arange(150) // 50]
    data = X + 1e9 * (folds == 7)[:, None] * (np.arange(4) == 0)
    result = cross_validate(model, data, y, cv=folds)
    assert (result.folds == folds).all()
    assert_equals_refitting(result, model, None, data, y)


@pytest.mark.parametrize(("model", "param_grid"), SEARCHES[1:], ids=str)
@pytest.mark.parametrize("shape", [(900, 4), (24, 30)])
def test_a_dask_array_is_read_at_most_twice(model, param_grid, shape):
    X, y = generate_classes(*shape)
    row_counts = []

    def count_rows(chunk):
        row_counts.append(len(chunk))
        return chunk

    data = da.from_array(X, (len(X) // 10, -1)).map_blocks(count_rows, meta=X[:0])
    options = {"cv": 3, "param_grid": param_grid, "random_state": 0}
    result = cross_validate(model, data, da.from_array(y, 17), **options)
    assert sum(row_counts) in (len(X), 2 * len(X))
    expected = cross_validate(model, X, y, **options)
    assert_close(result.accuracy, expected.accuracy)
    assert (result.predictions == expected.predictions).all()


@each_model
def test_memory_maps_and_frames_equal_arrays_and_the_model_is_unchanged(model, tmp_path):
    np.save(tmp_path / "X.npy", X)
    state, options = dict(vars(model)), {"param_grid": {"shrinkage": [0.5]}, "random_state": 0}
    expected = cross_validate(model, X, y, **options).predictions
    for data in np.load(tmp_path / "X.npy", mmap_mode="r"), pd.DataFrame(X):
        assert (cross_validate(model, data, pd.Series(y), **options).predictions == expected).all()
    assert vars(model) == state


def test_folds_are_stratified_and_depend_on_the_seed():
    folds = [cross_validate(LDA(), X, y, cv=7, random_state=seed).folds for seed in (0, 0, 1)]
    assert (folds[0] == folds[1]).all() and (folds[0] != folds[2]).any()
    counts = pd.crosstab(y, folds[0]).to_numpy()
    assert counts.shape == (3, 7)
    assert np.ptp(counts, axis=1).max() == np.ptp(counts.sum(axis=0)) == 1


@each_model
def test_a_class_without_weight_is_never_predicted(model):
    weights = 1.0 * (y != 0)
    result = cross_validate(model, X, y, cv=3, sample_weight=weights, random_state=0)
    assert_equals_refitting(result, model, None, X, y, weights)


@each_model
def test_a_class_that_is_absent_from_a_training_fold_is_named(model):
    with pytest.raises(ValueError, match=r"Class 9 is absent from a training fold: all its 1 row"):
        cross_validate(model, X, np.append(y[1:], 9))
    folds = np.where(y == 2, 5, np.arange(150) % 2)
    with pytest.raises(ValueError, match=r"Class 2 is absent .* in fold 5 of cv"):
        cross_validate(model, X, y, cv=folds)
    folds = np.arange(150) % 2
    with pytest.raises(ValueError, match=r"Class 1 is absent .* in fold 0 of cv"):
        cross_validate(model, X, y, cv=folds, sample_weight=1 - folds * (y == 1))


def test_a_candidate_that_does_not_exist_has_no_accuracy():
    data, model = X * ((y != 1)[:, None] | (np.arange(4) > 0)), QDA(pooled_weight=0)
    result = cross_validate(model, data, y, param_grid={"shrinkage": [0, 0.1]})
    assert np.isnan(result.accuracy).tolist() == [True, False]
    assert result.best_params == {"shrinkage": 0.1}
    with pytest.raises(ValueError, match=r"Without fold 0 of cv: .* class 1 is singular"):
        cross_validate(model.set_params(shrinkage=0), data, y)
    result = cross_validate(LDA(), X[:, [0, 0]], y, param_grid={"n_components": [1, 2]})
    assert np.isnan(result.accuracy).tolist() == [False, True]


@each_model
@pytest.mark.parametrize("shape", [(900, 4), (24, 30)])
@pytest.mark.parametrize("weight", [0, 1])
def test_nan_is_located(model, shape, weight):
    X, y = generate_classes(*shape)
    X[17, 2], weights = np.nan, np.where(np.arange(len(y)) == 17, weight, 1)
    with pytest.raises(ValueError, match="NaN at row 17, column 2"):
        cross_validate(model, X, y, cv=3, sample_weight=weights)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": PCA()}, r"model=PCA\(\) .* numfeat.LDA"),
        ({"model": LDA}, "model=<class"),
        ({"cv": 1}, "cv=1 .* from 2 to 150"),
        ({"cv": 151}, "cv=151 .* from 2 to 150"),
        ({"cv": 2.5}, "cv=2.5 .* an integer"),
        ({"cv": KFold()}, "(?s)cv=KFold.* 150 integers"),
        ({"cv": [0, 1]}, r"cv=\[0, 1\] .* 150 integers"),
        ({"cv": [3] * 150}, "at least 2 folds"),
        ({"cv": [-1, 0, 1] * 50}, "integers >= 0"),
        ({"param_grid": "shrinkage"}, "param_grid='shrinkage' .* a dict"),
        ({"param_grid": {"shrinkage": 0.1}}, r"param_grid\['shrinkage'\]=0.1 .* a list"),
        ({"param_grid": {"shrinkage": "auto"}}, "='auto' .* a list"),
        ({"param_grid": {"shrinkage": []}}, r"=\[\] .* a list"),
        ({"param_grid": {"shrinkage": [0, 2]}}, "shrinkage=2 .* from 0 to 1"),
        ({"param_grid": {"n_components": [1, 3]}}, "n_components=3 .* from 1 to 2"),
        ({"param_grid": {"rank": [1]}}, "'rank' .* one of 'n_components'"),
        ({"sample_weight": 0}, "sample_weight=0 .* above 0"),
        ({"y": np.zeros(150)}, "only one class"),
    ],
)
def test_invalid_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        cross_validate(**{"model": LDA(), "X": X, "y": y} | arguments)


def test_folds_that_exceed_memory_are_refused(monkeypatch):
    monkeypatch.setattr("numfeat._validation.errors.get_memory_limit", lambda: 2e9)
    with pytest.raises(MemoryError, match=r"each of the 5000 folds.* smaller cv"):
        cross_validate(LDA(), np.broadcast_to(1.0, (5000, 500)), np.arange(5000) % 2, cv=5000)

"""DataFrames and Series, with the dtypes and labels that they bring."""

import datetime

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import numfeat
from numfeat import ICA, LDA, PCA, matlab
from tests.common import assert_close, draw_normal

A = (draw_normal(2000, 2) + 1000).astype("f4")
COLUMNS = {"a": A[:, 0], "b": A[:, 1], "sum": A[:, 0] + A[:, 1]}
X, LABELS = draw_normal(90, 3), pd.Series(["a"] * 10 + ["b"] * 20 + ["c"] * 60)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("extra", [np.arange(2000) % 2, 1.7e9 + np.arange(2000.0) % 3])
def test_each_column_keeps_its_own_rounding(frame, extra, tmp_path):
    data = frame(COLUMNS | {"extra": extra})
    assert PCA().fit(data).rank_ == PCA().partial_fit(data).rank_ == 3
    assert PCA(4, solver="randomized").fit(data).rank_ == 3
    PCA().fit(data).save(tmp_path / "pca.npz")
    assert numfeat.load(tmp_path / "pca.npz").partial_fit(np.array(data)).rank_ == 3
    assert np.count_nonzero(matlab.pca(data).latent) == 3
    assert type(matlab.zscore(data).Z) is type(matlab.pcares(data, 1).residuals) is np.ndarray
    assert len(ICA(max_iter=0).fit(data).components_) == 3


def test_nullable_float32_is_float32():
    white = PCA(whiten=True).fit_transform(pd.DataFrame(COLUMNS).astype("Float32"))
    assert (white.shape, white.dtype) == ((2000, 2), "f4")


def test_a_missing_value_is_a_nan():
    frame = pd.DataFrame(X).astype("Float64")
    frame.iloc[4, 1] = pd.NA
    assert np.isnan(matlab.pca(frame).tsquared).nonzero()[0].tolist() == [4]
    with pytest.raises(ValueError, match="NaN at row 4, column 1"):
        PCA().fit(frame)


@pytest.mark.parametrize("priors", [LABELS.value_counts(), {"c": 6, "a": 1, "b": 2}])
def test_labelled_priors_go_to_their_classes(priors, tmp_path):
    expected = np.array([1, 2, 6]) / 9
    model = LDA(priors=priors).fit(X, LABELS)
    model.save(tmp_path / "lda.npz")
    assert_close(model.priors_, expected)
    assert_close(numfeat.load(tmp_path / "lda.npz").partial_fit(X, LABELS).priors_, expected)
    assert_close(matlab.fitcdiscr(X, LABELS, Prior=priors).Prior, expected)
    with pytest.raises(ValueError, match="keyed by the labels"):
        LDA(priors=priors).fit(X, LABELS.str.upper())


def test_bytes_and_strings_are_the_same_labels():
    model = LDA().fit(X, LABELS.to_numpy().astype("S"))
    assert model.score(X, LABELS) == LDA().fit(X, LABELS).score(X, LABELS) > 0.5


@pytest.mark.parametrize("data", [COLUMNS, pd.DataFrame(COLUMNS).to_records()])
def test_other_tables_are_named(data):
    with pytest.raises(TypeError, match=r"X is a (dict|structured array)"):
        PCA().fit(data)


LABELLED_COLUMNS = {
    "pyarrow": lambda X, order: pa.table({"abc"[j]: X[:, j] for j in order}),
    "integers": lambda X, order: pd.DataFrame(X)[order],
    "mixed": lambda X, order: pd.DataFrame(X, columns=["a", 1, 2.5]).iloc[:, order],
    "MultiIndex": lambda X, order: pd.DataFrame(
        X, columns=pd.MultiIndex.from_product([["m"], [1, 2, 3]])
    ).iloc[:, order],
}


@pytest.mark.parametrize("kind", LABELLED_COLUMNS)
def test_reordered_columns_are_rejected_whatever_their_labels(kind, tmp_path):
    same, reordered = (LABELLED_COLUMNS[kind](X, order) for order in ([0, 1, 2], [2, 1, 0]))
    LDA().fit(same, LABELS).save(tmp_path / "lda.npz")
    model = numfeat.load(tmp_path / "lda.npz")
    assert_close(model.predict_proba(same), LDA().fit(X, LABELS).predict_proba(X))
    for method in model.predict, model.transform, lambda X: model.partial_fit(X, LABELS):
        with pytest.raises(ValueError, match="same order"):
            method(reordered)


def test_a_frame_made_from_an_array_names_nothing():
    model = PCA().fit(pd.DataFrame(X, columns=list("abc")))
    assert_close(model.transform(pd.DataFrame(X)), model.transform(X))


TIMESTAMPS = 1_700_000_000_000_000_000 + np.arange(500)


@pytest.mark.parametrize(
    "data",
    [
        np.column_stack([TIMESTAMPS, TIMESTAMPS % 7]),
        da.from_array(np.column_stack([TIMESTAMPS, TIMESTAMPS % 7]), 100),
        *(
            table({"x": draw_normal(500), "t": TIMESTAMPS})
            for table in (pd.DataFrame, pl.DataFrame, pa.table)
        ),
    ],
    ids=lambda data: type(data).__module__,
)
def test_integers_that_float64_would_round_away_are_rejected(data):
    with pytest.raises(ValueError, match="Subtract a constant"):
        PCA().fit(data)


def test_huge_integers_that_differ_widely_or_not_at_all_are_data():
    steps = np.arange(500)
    model = PCA(scale=True).fit(
        np.column_stack([TIMESTAMPS[0] + 10**9 * steps, 0 * steps + TIMESTAMPS[0]])
    )
    assert_close(model.scale_, [1e9 * steps.std(ddof=1), 1], 1e-8)


def test_huge_labels_stay_apart():
    names = [2**63 + 1, 2**63 + 2, 5]
    assert LDA().fit(X, names * 30).classes_.tolist() == sorted(names)
    with pytest.raises(ValueError, match="no one 64-bit type"):
        LDA().fit(X, [2**63 + 1, 2**63 + 2, -5] * 30)


def test_a_list_of_masked_rows_is_rejected():
    with pytest.raises(ValueError, match="masked entry at row 4, column 1"):
        PCA().fit(list(np.ma.masked_equal(X, X[4, 1])))


TABLES = {
    "pandas": pd.DataFrame,
    "pandas on Arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "Polars": pl.DataFrame,
    "Arrow": pa.table,
}


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_the_rounding_of_a_float16_column_is_not_rank(table, dtype):
    a, b = draw_normal(2, 500).astype(dtype)
    model = PCA(whiten=True).fit(TABLES[table]({"a": a, "b": b, "c": (a + b).astype("f2")}))
    assert model.rank_ == 2


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize(
    "values",
    [
        [datetime.date(2020, 1, day) for day in (1, 2, 5)],
        [datetime.datetime(2020, 1, day) for day in (1, 2, 5)],
        [datetime.time(hour) for hour in (1, 2, 5)],
        [datetime.timedelta(days) for days in (1, 2, 5)],
    ],
    ids=["date", "datetime", "time", "duration"],
)
def test_a_temporal_column_is_named(table, values):
    frame = TABLES[table]({"x": [1.5, 2.5, 0.5], "when": values})
    with pytest.raises(TypeError, match="'when'"):
        PCA().fit(frame)


def test_a_nan_in_a_shuffled_frame_is_located_by_its_labels():
    frame = pd.DataFrame(X, columns=["age", "mass", "size"]).iloc[::-1].copy()
    model = PCA().fit(frame)
    frame.loc[80, "mass"] = np.nan
    for method in model.fit, model.partial_fit, model.transform, lambda X: LDA().fit(X, LABELS):
        with pytest.raises(ValueError, match=r"NaN at row 9, column 1.*index 80, column 'mass'"):
            method(frame)


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA])
@pytest.mark.parametrize("container", [list, pd.Series, lambda y: np.array(y, object)])
def test_a_missing_label_is_located_with_advice_to_drop_its_row(missing, container):
    with pytest.raises(ValueError, match=r"missing value .* at row 89\. Drop the rows") as error:
        LDA().fit(X, container([*LABELS[:89], missing]))
    assert "astype" not in str(error.value)

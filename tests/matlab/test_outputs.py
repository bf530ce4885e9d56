"""`nargout`, and result tuples that are mistaken for their first field."""

import pickle
from functools import partial

import numpy as np
import pytest

from numfeat import matlab as m
from tests.matlab.common import assert_close, draw_normal

X, Y = draw_normal(40, 3), np.array(["a", "b"] * 20)
MODEL = m.fitcdiscr(X, Y)
PARAMS = {"numFeatures": 2, "n": 3, "lambda": 0.1, "epsilon": 0.01}
CALLS = {
    "pca": partial(m.pca, X),
    "princomp": partial(m.princomp, X),
    "pcacov": partial(m.pcacov, X.T @ X),
    "pcares": partial(m.pcares, X, 2),
    "zscore": partial(m.zscore, X),
    "removeDC": partial(m.removeDC, X),
    "softICACost": partial(m.softICACost, draw_normal(6), X.T, PARAMS),
    "minFunc": partial(m.minFunc, lambda x: (x @ x, 2 * x), [1, 2], {"Display": 0}),
    "predict": partial(m.predict, MODEL, X),
    "resubPredict": partial(m.resubPredict, MODEL),
    "kfoldPredict": partial(m.kfoldPredict, m.crossval(MODEL)),
    "confusionmat": partial(m.confusionmat, Y, Y),
    "classify": partial(m.classify, X, X, Y),
}


def assert_same(actual, expected):
    if np.asarray(expected).dtype.kind == "f":
        assert_close(actual, expected)
    else:
        assert np.array_equal(actual, expected)


@pytest.mark.parametrize("name", CALLS)
def test_nargout_gives_the_first_outputs(name):
    call, all_outputs = CALLS[name], CALLS[name]()
    assert_same(call(nargout=1), all_outputs[0])
    for count in range(2, len(all_outputs) + 1):
        outputs = call(nargout=count)
        assert isinstance(outputs, tuple) and len(outputs) == count
        for actual, expected in zip(
            outputs, all_outputs[:3] if name == "minFunc" else all_outputs, strict=False
        ):
            assert_same(actual, expected)
    for count in (
        0,
        len(all_outputs) + 1 + name.lower().endswith("predict") + 2 * (name == "classify"),
    ):
        with pytest.raises(ValueError, match=f"nargout={count}"):
            call(nargout=count)


def test_new_outputs_come_only_through_nargout():
    assert len(m.predict(MODEL, X)) == 2 and m.zca2(X.T).shape == (3, 40)
    _, score, cost = m.predict(MODEL, X, nargout=3)
    assert_close(cost, 1 - score)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(
    "misuse",
    [
        lambda result: result == "a",
        lambda result: "a" != result,
        lambda result: Y == result,
        lambda result: result > 0,
        lambda result: 2 * result,
        lambda result: X - result,
        lambda result: result @ X,
        np.mean,
        m.pca,
        m.zca2,
        m.pcacov,
        lambda result: m.fitcdiscr(X, result),
    ],
)
def test_a_tuple_used_as_one_output_names_the_field(name, misuse):
    result = CALLS[name]()
    with pytest.raises(TypeError, match=rf"Take its \.{result._fields[0]}, or .* nargout=1"):
        misuse(result)


def test_named_outputs_can_be_pickled():
    result = pickle.loads(pickle.dumps(m.pca(X)))
    assert_close(result.latent, m.pca(X).latent)

"""An invalid parameter fails before any data is read, and a failed fit changes nothing."""

import inspect
import pickle
import re

import numpy as np
import pytest

from numfeat import ICA, LDA, PCA, ZCA, ReconstructionICA, SparseFiltering
from numfeat._data.rows import Rows
from tests.common import make_classes

X, y = make_classes(60, 4)
ESTIMATORS = [PCA, ZCA, LDA, ICA, ReconstructionICA, SparseFiltering]
ITERATIVE = ESTIMATORS[3:]

NONNEGATIVE = [-1e-3, np.nan, np.inf, "1", None, True, [1.0], 1j], "at least 0"
BOOLEAN = ["no", None, 0.5, [True]], "True or False"
INVALID_VALUES = {
    "n_components": ([0, -1, 1.0, 2.5, "2", True, np.nan, [2]], "integer"),
    "center": (["mean", True, 0, ["feature"]], "'feature', 'sample', 'both', None"),
    "missing": (["drop", None, True], "'raise', 'em'"),
    "ddof": ([-1, 0.5, None, True], "integer of at least 0"),
    "solver": (["full", None, np.array([1, 2])], "'exact', 'randomized'|'auto', 'lbfgs'"),
    "random_state": ([-1, 0.5, "seed"], "Generator"),
    "priors": (["equal", [0, 1, 1], [-1, 1, 1], [], ["a", "b"]], "uniform|positive|real numbers"),
    "shrinkage": ([-0.1, 1.1, "oas", np.nan, True], "'auto', a number from 0 to 1, or None"),
    "contrast": (["cube", None, abs], "'logcosh', 'exp'"),
    "signs": ([0, 2, [1, -1], [], "+"], r"\+1 or -1|real numbers"),
    "init": (["random"], "real numbers|an array of shape"),
    "max_iter": ([-1, 1.5, None, np.inf], "integer of at least 0"),
    "callback": ([1, "print"], "None or a function"),
    **dict.fromkeys(["epsilon", "weight_decay", "reconstruction_weight"], NONNEGATIVE),
    **dict.fromkeys(["gradient_tol", "step_tol"], NONNEGATIVE),
    **dict.fromkeys(["scale", "whiten", "standardize", "verbose", "progress"], BOOLEAN),
}


@pytest.fixture
def forbid_data_access(monkeypatch):
    monkeypatch.setattr(Rows, "sum", lambda *_: pytest.fail("The data was read."))


def assert_invalid_parameter(model, name, allowed):
    prefix = re.escape(f"{name}={getattr(model, name)!r} is not allowed; it must be ")
    with pytest.raises(ValueError, match=f"{prefix}.*({allowed})"):
        model.fit(X, y)


@pytest.mark.parametrize(
    ("estimator", "name"),
    [(e, name) for e in ESTIMATORS for name in inspect.signature(e).parameters],
)
def test_every_parameter_is_checked_before_any_work(estimator, name, forbid_data_access):
    values, allowed = INVALID_VALUES[name]
    for value in values:
        model = estimator(**{name: value})
        assert_invalid_parameter(model, name, allowed)
        if hasattr(model, "partial_fit"):
            with pytest.raises(ValueError, match=f"{name}.* is not allowed"):
                model.partial_fit(X, y)


@pytest.mark.parametrize(
    ("model", "name", "allowed"),
    [
        (PCA(5), "n_components", "from 1 to 4"),
        (LDA(5), "n_components", "from 1 to 4"),
        (ICA(5), "n_components", "from 1 to 4"),
        (PCA(0.5, solver="randomized"), "n_components", "integer with solver"),
        (PCA(solver="randomized"), "n_components", "integer with solver"),
        (ICA(contrast="sqrt"), "contrast", "'logcosh', 'exp'"),
    ],
    ids=str,
)
def test_parameters_that_conflict_with_the_data_or_each_other(
    model, name, allowed, forbid_data_access
):
    assert_invalid_parameter(model, name, allowed)


@pytest.mark.parametrize("estimator", ITERATIVE)
@pytest.mark.parametrize(
    ("init", "message"),
    [
        (np.ones((4, 2)), r"init has shape \(4, 2\); it must be \(2, 4\).*transposed"),
        (np.ones((3, 4)), r"init has shape \(3, 4\); it must be \(2, 4\)"),
        (np.ones(4), r"init has shape \(4,\)"),
        (np.full((2, 4), np.nan), "init holds nan at row 0, column 0"),
    ],
)
def test_an_invalid_init_is_rejected(estimator, init, message, forbid_data_access):
    with pytest.raises(ValueError, match=message):
        estimator(2, init=init).fit(X)


@pytest.mark.parametrize(
    ("model", "failing_call", "message"),
    [
        (PCA(), lambda m: m.fit(np.ones((9, 2))), "does not vary"),
        (ZCA(), lambda m: m.fit(X[:1]), "1 sample"),
        (ZCA(), lambda m: m.partial_fit(X * 1e200), "too large"),
        (LDA(2), lambda m: m.fit(X, y > 0), "n_components=2 .* at most 1"),
        (LDA(priors=[1, 1, 1]), lambda m: m.partial_fit(X, y + 1), "each of the 4 classes"),
        (ICA(4, random_state=0), lambda m: m.fit(X[:, [0, 1, 2, 2]]), "the rank of X"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fit_that_fails_late_leaves_the_model_as_it_was(model, failing_call, message):
    before = pickle.dumps(model.fit(X, y))
    with pytest.raises(ValueError, match=message):
        failing_call(model)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("estimator", ITERATIVE)
def test_a_callback_that_raises_leaves_the_model_as_it_was(estimator):
    model = estimator(random_state=0).fit(X)
    before = pickle.dumps(model)
    with pytest.raises(ZeroDivisionError):
        model.set_params(callback=lambda record, _: 1 // (2 - record.iteration) > 1).fit(X[:, :3])
    assert pickle.dumps(model.set_params(callback=None)) == before

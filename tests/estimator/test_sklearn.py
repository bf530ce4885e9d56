import pickle

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import numfeat
from numfeat import LDA, PCA
from tests.models import MODELS, assert_close, each_model, labelled

X, y = labelled()
# The checks fit noise, on which the iterative fits rightly say that they found no optimum.
on_noise = pytest.mark.filterwarnings("ignore::numfeat.ConvergenceWarning")


@on_noise
@pytest.mark.filterwarnings("ignore:.*does not inherit from `sklearn.base.BaseEstimator`")
@each_model
def test_check_estimator(name):
    estimator_checks.check_estimator(getattr(numfeat, name)(), on_skip=None)


@on_noise
@each_model
@pytest.mark.parametrize(
    "check",
    [
        "dataframe_column_names_consistency",
        "get_feature_names_out_error",
        "transformer_get_feature_names_out",
        "transformer_get_feature_names_out_pandas",
        "set_output_transform",
        "set_output_transform_pandas",
        "set_output_transform_polars",
        "global_output_transform_pandas",
        "global_set_output_transform_polars",
    ],
)
def test_checks_that_check_estimator_leaves_out(name, check):
    getattr(estimator_checks, f"check_{check}")(name, getattr(numfeat, name)())


@each_model
def test_parallel_grid_search_and_pickle(name):
    pipeline = make_pipeline(MODELS[name](), LDA())
    grid = {f"{pipeline.steps[-1][0]}__shrinkage": [0.0, 0.5]}
    serial, parallel = (GridSearchCV(pipeline, grid, n_jobs=n).fit(X, y) for n in (1, 2))
    assert_close(parallel.cv_results_["mean_test_score"], serial.cv_results_["mean_test_score"])
    assert_close(pickle.loads(pickle.dumps(parallel)).predict_proba(X), serial.predict_proba(X))


def test_weights_are_routed_as_requested():
    w = np.arange(len(X)) % 4
    Z = PCA(2).fit_transform(X, sample_weight=w)
    plain = LDA().fit(Z, y)
    with sklearn.config_context(enable_metadata_routing=True):
        with (
            sklearn.config_context(enable_metadata_auto_requests=False),
            pytest.raises(ValueError, match="set_fit_request"),
        ):
            make_pipeline(PCA(2), LDA()).fit(X, y, sample_weight=w)
        automatic = make_pipeline(PCA(2).set_fit_request(), LDA()).fit(X, y, sample_weight=w)
        assert_close(automatic.transform(X), LDA().fit(Z, y, w).transform(Z))
        last = LDA().set_fit_request(sample_weight=False).set_score_request(sample_weight=True)
        pipeline = clone(make_pipeline(PCA(2).set_fit_request(sample_weight="w"), last))
        assert pipeline.fit(X, y, w=w).score(X, y) == plain.score(Z, y)
        assert pipeline.score(X, y, sample_weight=w) == plain.score(Z, y, w)
        assert_close(pipeline.transform(X), plain.transform(Z))
    assert not hasattr(PCA(), "set_score_request") and not hasattr(numfeat.ICA, "set_fit_request")


def test_repr_shows_only_what_was_changed():
    assert repr(PCA(2, whiten=True)) == "PCA(n_components=2, whiten=True)"
    assert len(repr(numfeat.ICA(init=np.ones((50, 50))))) < 100

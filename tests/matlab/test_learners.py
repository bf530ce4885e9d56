import dataclasses
import subprocess
import sys

import numpy as np
import pytest
from scipy.io import loadmat, savemat

from numfeat import ConvergenceWarning, ReconstructionICA, SparseFiltering
from numfeat import matlab as m
from tests.matlab.common import assert_close, draw_normal, ignore_iteration_limit

X = np.random.default_rng(1).laplace(size=(200, 4)) * [1, 2, 3, 4] + 1
W = draw_normal(4, 3)
for_both_learners = pytest.mark.parametrize("learn", [m.rica, m.sparsefilt])


def test_importing_needs_neither_numba_nor_scipy():
    code = "import sys, numfeat.matlab; sys.exit(bool({'numba', 'scipy'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


@ignore_iteration_limit
@pytest.mark.filterwarnings("ignore:ReconstructionICA stopped")
@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    ("learn", "estimator", "unit"),
    [(m.rica, ReconstructionICA, 200), (m.sparsefilt, SparseFiltering, 1)],
)
def test_the_same_fit_as_the_estimator(learn, estimator, unit, standardize):
    model = estimator(init=W.T, max_iter=8, standardize=standardize).fit(X)
    pairs = "iterationLIMIT", np.array([[8.0]]), "standardize", np.array([[standardize]], "u1")
    Mdl = learn(X, 3.0, *pairs, InitialTransformWeights=W)
    assert_close(Mdl.TransformWeights, model.components_.T)
    assert_close(Mdl.FitInfo.Objective, unit * model.objective_history_)
    assert_close(Mdl.InitialTransformWeights, W)
    assert_close(m.transform(Mdl, X), model.transform(X))
    assert Mdl.FitInfo.Iteration.tolist() == list(range(9))
    assert (Mdl.NumPredictors, Mdl.NumLearnedFeatures, Mdl.Mu.size) == (4, 3, 4 * standardize)


def test_the_model_reports_its_options():
    Mdl = m.rica(X, 3, InitialTransformWeights=W)
    assert Mdl.ModelParameters == (1000, 0, 1, False, 1e-6, 1e-6, "logcosh")
    assert Mdl.NonGaussianityIndicator.tolist() == [1, 1, 1]


@for_both_learners
def test_the_limit_warns_and_the_table_prints(learn, capsys):
    with pytest.warns(
        ConvergenceWarning, match=r"^Solver LBFGS was not able .* solution\.$"
    ) as caught:
        Mdl = learn(X, 3, IterationLimit=2, VerbosityLevel=1, InitialTransformWeights=W)
    assert caught[0].filename == __file__
    header, *rows = (line.split("|")[1:-1] for line in capsys.readouterr().out.splitlines())
    assert header[1].strip() == "FUN VALUE"
    assert [row[4].strip() for row in rows] == ["", "OK", "OK"]
    assert_close([float(row[1]) for row in rows], Mdl.FitInfo.Objective, 1e-6)


@for_both_learners
@pytest.mark.parametrize("option", ["GradientTolerance", "StepTolerance"])
def test_a_loose_tolerance_stops_sooner(learn, option):
    loose, tight = (learn(X, 3, option, t, InitialTransformWeights=W) for t in (0.3, 1e-6))
    assert len(loose.FitInfo.Iteration) < len(tight.FitInfo.Iteration)


@ignore_iteration_limit
@for_both_learners
def test_rng_repeats_a_random_start(learn):
    def fit_weights(seed):
        m.rng(seed)
        Mdl = learn(X, 3, IterationLimit=2, InitialTransformWeights=[])
        assert not Mdl.InitialTransformWeights.size
        return Mdl.TransformWeights

    assert np.array_equal(fit_weights(1), fit_weights(1)) and not np.allclose(
        fit_weights(1), fit_weights(2)
    )


@ignore_iteration_limit
@for_both_learners
@pytest.mark.parametrize("standardize", [False, True])
def test_models_are_read_only_and_round_trip_through_a_mat_file(learn, standardize, tmp_path):
    Mdl = learn(X, 1, IterationLimit=2, Standardize=standardize)
    with pytest.raises(dataclasses.FrozenInstanceError):
        Mdl.Mu = None
    with pytest.raises(ValueError, match="read-only"):
        Mdl.TransformWeights[0] = 0
    savemat(tmp_path / "model.mat", Mdl.to_dict())
    assert_close(
        type(Mdl).from_dict(loadmat(tmp_path / "model.mat")).transform(X), Mdl.transform(X)
    )
    with pytest.raises(ValueError, match="transposed"):
        Mdl.transform(X.T)


def test_sparsefilt_normalises_over_the_batch():
    assert_close(m.SparseFilteringModel(W).transform(X[:1]), np.full((1, 3), 3**-0.5), 1e-6)


def test_tiny_data_names_its_scale():
    for scale in (1e-9, 1e-3):
        with pytest.raises(ValueError, match=r"scale of X.*Standardize"):
            m.rica(X * scale, 3)
    with pytest.raises(ValueError, match="scale of X"):
        m.sparseFiltering(3, X.T * 1e-12)


@ignore_iteration_limit
@for_both_learners
def test_standardize_ignores_offsets_units_and_constants(learn):
    def compute_features(A):
        Mdl = learn(
            A, 3, Standardize=True, IterationLimit=3, InitialTransformWeights=draw_normal(5, 3)
        )
        assert Mdl.Sigma[4] == 1
        return Mdl.transform(A)

    A = np.column_stack([X, np.full(200, 0.1)])
    assert_close(
        compute_features(A * [1e7, 1, 1e-3, 1, 1] + [0, 1e8, 0, 0, 0]), compute_features(A), 1e-6
    )


def test_prewhiten_then_rica_separates_super_and_sub_gaussian_sources():
    r = np.random.default_rng(0)
    S = np.column_stack([r.laplace(size=(5000, 2)), r.uniform(-1, 1, (5000, 2))])
    S, A = m.zscore(S).Z, r.standard_normal((4, 4))
    mixed = S @ A + [5, -3, 2, 9]
    whitened = m.prewhiten(mixed)
    m.rng(0)
    recovered = m.transform(
        m.rica(whitened, 4, "NonGaussianityIndicator", [1, 1, -1, -1]), whitened
    )
    recovered = m.zscore(recovered).Z
    correlation = S.T @ recovered / 4999
    match = abs(correlation).argmax(axis=1)
    assert set(match[:2]) == {0, 1} and abs(correlation).max(axis=1).min() > 0.99
    mixing = np.linalg.lstsq(recovered, mixed - mixed.mean(axis=0))[0]
    assert_close(mixing[match] * np.sign(correlation[range(4), match])[:, None], A, 0.05)


def test_a_dict_of_the_other_kind_of_model_is_refused():
    kinds = m.RicaModel, m.SparseFilteringModel
    for kind, other in kinds, kinds[::-1]:
        with pytest.raises(ValueError, match=f"fields of a {kind.__name__}"):
            other.from_dict(kind(np.eye(2)).to_dict())

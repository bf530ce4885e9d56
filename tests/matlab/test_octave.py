"""Against the literal formulas in matlab_parity, as Octave evaluated them."""

import runpy
import subprocess
import sys

import numpy as np
import pytest
from scipy.io import loadmat, savemat

from numfeat import lda, pca, rica, sparse_filtering, whitening
from numfeat import matlab as m
from tests.matlab.common import (
    PARITY,
    assert_close,
    draw_normal,
    ignore_iteration_limit,
    needs_octave,
)

P, L, H = (
    loadmat(PARITY / "outputs" / f"{name}.mat", squeeze_me=True)
    for name in ("pca_lines", "lda_steps", "objectives")
)
SCRIPT = runpy.run_path(str(PARITY / "regenerate.py"))


def test_pca_and_whitening_lines():
    x = pca.remove_mean(P["raw"])
    U, S = pca.svd(pca.covariance(x))
    actual = {
        "x": x,
        "sigma": pca.covariance(x),
        "U": U,
        "S": S,
        "xRot": pca.rotate(U, x),
        "xTilde": pca.reduce(U, x, 2),
        "xHat": pca.recover(U, pca.reduce(U, x, 2)),
        "retained": pca.variance_retained(S, 2),
        "k90": pca.choose_k(S, 0.9),
        "xPCAwhite": whitening.pca_whiten(U, S, x),
        "xZCAwhite": whitening.zca_whiten(U, S, x),
        "zca2": m.zca2(P["raw"]),
    }
    for name, value in actual.items():
        assert_close(value, P[name])
    assert_close(m.removeDC(P["raw"]).x, P["x"])
    assert_close(m.removeDC(P["raw"]).dc, (P["raw"] - P["x"])[0])


def test_lda_steps():
    assert_close(lda.sphere(L["sigma"]), L["sphere"])
    assert_close(lda.between_covariance(L["means"]), L["between"])
    assert_close(lda.reduced_rank(L["sigma"], L["means"], 2), L["reduced"])
    assert_close(m.fitcdiscr(L["X"], L["y"]).Sigma, L["sigma"])
    Mdl = m.fitcdiscr(L["X"], L["y"], "Gamma", 0.3)
    assert_close(Mdl.Mu, L["means"])
    assert_close(Mdl.Sigma, L["shrunk"])
    assert_close(Mdl.predict(L["X"]).score, L["posterior"])


def assert_same_objective(name, value, gradient):
    assert_close(value, H[f"{name}_value"])
    assert_close(gradient, H[f"{name}_gradient"])


def test_sparse_filtering():
    X, V = H["X"], H["V"]
    assert_same_objective("sparse", *sparse_filtering.objective(X, 0.3)(V))
    assert_close(m.SparseFilteringModel(V).transform(X), H["features"])
    assert_close(m.feedForwardSF(V.T, X.T), H["features"].T)


@ignore_iteration_limit
@pytest.mark.parametrize("contrast", ["logcosh", "exp", "sqrt"])
def test_rica(contrast):
    X, V, signs = H["X"], H["V"], H["signs"]
    assert_same_objective(contrast, *rica.objective(X, 0.7, contrast, signs)(V))
    options = "ContrastFcn", contrast, "NonGaussianityIndicator", signs, "Lambda", 0.7
    Mdl = m.rica(X, 6, *options, InitialTransformWeights=V, IterationLimit=0)
    assert_close(Mdl.FitInfo.Objective, [len(X) * H[f"{contrast}_value"]])


def test_the_course():
    V, params = H["V"], {"numFeatures": 6, "n": 4, "lambda": 0.05, "epsilon": 1e-2}
    cost, grad = m.softICACost(V.T.ravel(order="F"), H["X"].T, params)
    assert_same_objective("course", cost, grad.reshape(6, 4, order="F").T)
    y = m.l2rowscaled(V, 3)
    assert_close(y, H["rowscaled"])
    for output in (y, []):
        assert_same_objective("rowscaled", np.sin(y).sum(), m.l2rowscaledg(V, output, np.cos(y), 3))


def test_regeneration_detects_every_kind_of_difference():
    old = dict.fromkeys("abcde", np.ones(2))
    new = {"a": old["a"], "b": old["a"] + 1e-10, "c": np.ones(1), "d": old["a"] * np.nan}
    assert SCRIPT["find_differences"](old, new) == list("bcde")


@needs_octave
@ignore_iteration_limit
@pytest.mark.parametrize("standardize", [False, True])
def test_a_model_goes_to_octave_and_back(tmp_path, standardize):
    X = draw_normal(30, 4) * [1, 2, 3, 4] + 1
    Mdl = m.rica(X, 3, Standardize=standardize, IterationLimit=3)
    savemat(tmp_path / "out.mat", {"Mdl": Mdl.to_dict(), "X": X})
    SCRIPT["run_octave"](
        "load out.mat; assert(Mdl.NumPredictors / 8 == 0.5); assert(Mdl.FitInfo.Iteration, (0:3)');"
        "if ~isempty(Mdl.Mu), X = (X - Mdl.Mu') ./ Mdl.Sigma'; end;"
        "Z = X * Mdl.TransformWeights; save -v7 back.mat Z Mdl",
        tmp_path,
    )
    back = loadmat(tmp_path / "back.mat")
    assert_close(Mdl.transform(X), back["Z"])
    assert_close(m.RicaModel.from_dict(back["Mdl"]).transform(X), back["Z"])


@needs_octave
@ignore_iteration_limit
def test_recording_and_comparing(tmp_path):
    """Octave has no toolbox, so mocks return the start. That shows the file's form, not parity."""
    mock = (
        "function M = NAME(X, q, varargin), M = struct('TransformWeights', varargin{2}, "
        "'Mu', [], 'Sigma', [], 'FitInfo', struct('Objective', 1)); end\n"
    )
    for name in ("rica", "sparsefilt"):
        (tmp_path / f"{name}.m").write_text(mock.replace("NAME", name))
    (tmp_path / "transform.m").write_text("function Z = transform(M, X), Z = X; end\n")
    SCRIPT["run_octave"]("record_toolbox('mock.mat')", tmp_path)

    def run_comparison(name):
        command = [sys.executable, PARITY / "compare.py", tmp_path / name]
        process = subprocess.run(command, capture_output=True, text=True)
        return process.returncode, process.stdout.count("agrees"), process.stdout.count("DIFFERS")

    assert run_comparison("mock.mat") == (1, 0, 7)
    recording = loadmat(tmp_path / "mock.mat", simplify_cells=True)
    X, runs = recording["X"], recording["runs"]
    for run in runs:
        Mdl = getattr(m, run["name"])(X, 6, *run["options"])
        run.update(Mdl.to_dict(), Objective=Mdl.FitInfo.Objective, features=Mdl.transform(X))
    savemat(tmp_path / "own.mat", {"X": X, "runs": np.array(runs), "producer": "numfeat"})
    assert run_comparison("own.mat") == (0, 7, 0)

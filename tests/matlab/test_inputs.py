"""Every kind of array, and every bad option, through every function."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from numfeat import matlab as m
from tests.matlab.common import assert_close, draw_normal, ignore_iteration_limit

X = np.random.default_rng(0).integers(0, 256, (16, 4)).astype(float)
W, Y = draw_normal(4, 2), np.arange(16) % 2
PARAMS = {"numFeatures": 2, "n": 16, "lambda": 0.1, "epsilon": 0.01}
CALLS = {
    "rica": lambda X: m.rica(X, 2, IterationLimit=2).TransformWeights,
    "sparsefilt": lambda X: m.sparsefilt(X, 2, IterationLimit=2).TransformWeights,
    "rica transform": lambda X: m.RicaModel(W).transform(X),
    "sparsefilt transform": lambda X: m.SparseFilteringModel(W).transform(X),
    "pca": lambda X: m.pca(X, Rows="all").score,
    "pcares": lambda X: m.pcares(X, 2).residuals,
    "zscore": lambda X: m.zscore(X).Z,
    "zscore of rows": lambda X: m.zscore(X, 0, 2).Z,
    "princomp": lambda X: m.princomp(X).score,
    "classify": lambda A: m.classify(A, X, Y).posterior,
    "loss": lambda A: m.fitcdiscr(X, Y).loss(A, Y),
    "pseudoLinear": lambda A: m.fitcdiscr(A, Y, "Discrim", "pseudoLinear").Coeffs[0, 1].Linear,
    "quadratic": lambda A: m.fitcdiscr(A, Y, DiscrimType="pseudoQuadratic").Sigma,
    "diagQuadratic": lambda A: m.fitcdiscr(X, Y, DiscrimType="diagQuadratic").predict(A).score,
    "logp": lambda A: m.fitcdiscr(X, Y).logp(A),
    "mahal": lambda A: m.mahal(A, X),
    "kfoldPredict": lambda A: m.fitcdiscr(A, Y, KFold=4).kfoldPredict().score,
    "als": lambda X: m.pca(X, Algorithm="als").score,
    "ppca": lambda X: m.ppca(X, 2).score,
    "fastica": lambda X: m.fastica(X, lastEig=1).A,
    "removeDC of rows": lambda X: m.removeDC(X, 2).x,
    "displayData": m.displayData,
    "prewhiten": m.prewhiten,
    "fitcdiscr": lambda X: m.fitcdiscr(X, Y).Sigma,
    "predict": lambda A: m.fitcdiscr(X, Y).predict(A).score,
    "samplePatches": lambda X: m.samplePatches(X, 3, 30),
    "removeDC": lambda X: m.removeDC(X).x,
    "zca2": m.zca2,
    "l2rowscaled": lambda X: m.l2rowscaled(X, 1),
    "l2rowscaledg": lambda X: m.l2rowscaledg(X, [], draw_normal(16, 4), 1),
    "softICACost": lambda X: m.softICACost(draw_normal(32), X, PARAMS)[1],
    "feedForwardSF": lambda X: m.feedForwardSF(draw_normal(3, 16), X),
    "display_network": m.display_network,
}
for_each_call = pytest.mark.parametrize("name", CALLS)


@ignore_iteration_limit
@pytest.mark.filterwarnings("ignore:mixedsig has 4 sample")
@for_each_call
def test_every_kind_of_array_gives_the_same_result(name):
    def run_seeded(A):
        m.rng(0)
        return CALLS[name](A)

    read_only = X.copy()
    read_only.flags.writeable = False
    kinds = [
        read_only,
        np.asfortranarray(X),
        X.repeat(2, axis=1)[:, ::2],
        X.tolist(),
        pd.DataFrame(X),
    ]
    for A in [*kinds, X.astype("u1"), X.astype(">f8"), X.astype("f2")]:
        assert_close(run_seeded(A), run_seeded(X))
    assert_close(run_seeded(X.astype("f4")), run_seeded(X), 1e-3)
    assert_close(run_seeded(X > 128), run_seeded((X > 128) * 1.0))


@for_each_call
def test_bad_arrays_are_rejected(name):
    for value in (
        (np.inf,)
        if name in ("als", "ppca", "pcares", "princomp", "zscore", "zscore of rows")
        else (np.nan, np.inf)
    ):
        A = X.copy()
        A[5, 2] = value
        m.rng(0)
        with pytest.raises(ValueError, match="row 5, column 2"):
            CALLS[name](A)
    bad = {"Complex": X * 1j, "empty": X[:0], "strings": X.astype(str), "2-D": X[None]}
    bad |= {"sparse": scipy.sparse.csr_array(X), "masked": np.ma.masked_greater(X, 200)}
    for message, A in bad.items():
        with pytest.raises((ValueError, TypeError), match=message):
            CALLS[name](A)


@pytest.mark.parametrize("name", ["predict", "softICACost", "feedForwardSF"])
def test_transposed_data_is_named(name):
    with pytest.raises(ValueError, match="transposed"):
        CALLS[name](X.T)


@pytest.mark.parametrize("name", ["predict", "rica transform", "sparsefilt transform"])
def test_a_model_takes_one_observation_as_a_vector(name):
    assert_close(CALLS[name](X[3]), CALLS[name](X[3:4]))


def test_an_empty_option_is_its_default():
    assert_close(m.fitcdiscr(X, Y, Prior=[], Gamma=np.zeros((0, 0))).Sigma, m.fitcdiscr(X, Y).Sigma)
    assert_close(m.pca(X, "Centered", []).mu, X.mean(axis=0))


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_extreme_scales(scale):
    assert_close(m.pca(X * scale).latent, m.pca(X).latent * scale**2)
    for name in ("zscore", "prewhiten"):
        assert_close(CALLS[name](X * scale), CALLS[name](X))
    assert_close(m.fitcdiscr(X * scale, Y).predict(X * scale).score, CALLS["predict"](X))


INFINITE = np.full_like(X, np.inf)  # Any work on this would raise another error.
WITH_OPTIONS = {
    "rica": lambda **options: m.rica(INFINITE, 2, **options),
    "sparsefilt": lambda **options: m.sparsefilt(INFINITE, 2, **options),
    "pca": lambda **options: m.pca(INFINITE, **options),
    "fitcdiscr": lambda **options: m.fitcdiscr(INFINITE, Y, **options),
    "fastica": lambda **options: m.fastica(INFINITE, **options),
    "minFunc": lambda **options: m.minFunc(None, [0], options),
    "softICACost": lambda **options: m.softICACost(draw_normal(32), INFINITE, PARAMS | options),
}
SHARED = {"IterationLimit": 1.5, "VerbosityLevel": -1, "Lambda": -1, "Standardize": 2}
SHARED |= {"GradientTolerance": np.nan, "StepTolerance": "small"}
BAD = {
    "rica": SHARED | {"ContrastFcn": "tanh", "NonGaussianityIndicator": [1, 0]},
    "sparsefilt": SHARED,
    "pca": {"NumComponents": 5, "Centered": "yes", "Economy": 2, "Weights": [1, 2]}
    | {"VariableWeights": [1, 1, 0, 1], "Rows": "some", "Algorithm": "qr"},
    "fitcdiscr": {"Prior": [1, 1, 1], "Gamma": 2, "DiscrimType": "cubic", "Cost": [[0, 1]]}
    | {"ClassNames": [0, 7], "Weights": [1, 2], "FillCoeffs": "yes", "Delta": 0.5},
    "fastica": {"numOfIC": 0, "lastEig": 17, "firstEig": 2, "g": "cube", "approach": "both"},
    "minFunc": {"Method": 1, "MaxIter": -1, "MaxFunEvals": 0, "Corr": 0, "optTol": -1}
    | {"progTol": np.inf, "numDiff": 3, "outputFcn": "show", "DerivativeCheck": "maybe"},
    "softICACost": {"numFeatures": 0, "n": None, "lambda": -1, "epsilon": 0},
}


@pytest.mark.parametrize(("name", "option"), [(name, o) for name in BAD for o in BAD[name]])
def test_a_bad_option_fails_before_any_work(name, option):
    with pytest.raises(ValueError, match="it must be") as error:
        WITH_OPTIONS[name](**{option: BAD[name][option]})
    assert f"{option}={BAD[name][option]!r}" in str(error.value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: m.rica(X, 2, "IterLimit", 5), "IterLimit=5 .* nearest is IterationLimit"),
        (lambda: m.sparsefilt(X, 2, ContrastFcn="exp"), "ContrastFcn='exp' is unknown"),
        (lambda: m.pca(X, "Centered"), "pairs"),
        (lambda: m.pca(X[:1]), "at least two"),
        (lambda: m.rica(X, 0), "q=0"),
        (lambda: m.rica(X, 2, InitialTransformWeights=W.T), "transposed"),
        (lambda: m.rica(X, 2, InitialTransformWeights=0 * W), "all zero"),
        (lambda: m.RicaModel(W, np.ones(4), np.zeros(4)), "Sigma=.* 4 positive"),
        (lambda: m.RicaModel.from_dict({"TransformWeights": W}), "Mu"),
        (lambda: m.transform(X, X), "a model from rica"),
        (lambda: m.fitcdiscr(X, 0 * Y), "one class"),
        (lambda: m.pcacov([[1, 2], [2, 1]]), "not a covariance"),
        (lambda: m.pcacov([[0, 1], [1, 1]]), "not a covariance"),
        (lambda: m.pca((X * 1e-25).astype("f4")), "do not fit in float32"),
        (lambda: m.pca((X * 1e25).astype("f4")), "do not fit in float32"),
        (lambda: m.zscore(["1", "2"]), "strings"),
        (lambda: m.RicaModel(W).transform(X[0, :3]), "2-D"),
        (lambda: m.rica(X, 10**13), "GB"),
        (lambda: m.pcares(X, 5), "ndim=5"),
        (lambda: m.zscore(X, 2), "flag=2"),
        (lambda: m.samplePatches(X, 5, 1), "width=5"),
        (lambda: m.samplePatches(X[:15], 2, 1), "square image"),
        (lambda: m.l2rowscaled(X, 0), "alpha=0"),
        (lambda: m.zca2(X, -1), "epsilon=-1"),
        (lambda: m.rng("random"), "seed='random'"),
        (lambda: m.rng(m.rng(0)), r"s = rng\(\)"),
        (lambda: m.randn("seed", 0), r"rng\(seed\)"),
        (lambda: m.randi([5, 2]), "imax=2"),
        (lambda: m.randperm(3, 4), "k=4"),
        (lambda: m.zscore(X, 0, 3), "dim=3"),
        (lambda: m.princomp(X, "thin"), "econ='thin'"),
        (lambda: m.displayData(X[:, :3]), "one image per row"),
        (lambda: m.displayColorNetwork(X), "3 channels"),
        (lambda: m.fitcdiscr(X, Y, ClassNames=[1]), "one class, 1,"),
        (lambda: m.fitcdiscr(X, Y, ClassNames=[0, 1, 1]), "each given once"),
        (lambda: m.fitcdiscr(X, Y, ClassNames=["0", "1"]), r"Y holds \[0, 1\]"),
        (lambda: m.fitcdiscr(X, Y, Weights=Y - 0.5), "at least 0"),
        (lambda: m.fitcdiscr(X, Y, DiscrimType="diagLinear", Gamma=0.5), "Gamma=0.5"),
        (lambda: m.fitcdiscr(X, Y).loss(X, Y + 1), "Y holds 2"),
        (lambda: m.loss(X, X, Y), "a model from fitcdiscr"),
        (lambda: m.rand(2, -1), "size=-1"),
        (lambda: m.randi(0), "imax=0"),
    ],
)
def test_other_invalid_calls(call, message):
    with pytest.raises((ValueError, MemoryError), match=message):
        call()


def test_an_option_may_be_a_unique_prefix():
    result = m.pca(X, "center", False, num=2)
    assert result.coeff.shape == (4, 2) and not result.mu.any()
    with pytest.raises(ValueError, match="could be DiscrimType or Delta"):
        m.fitcdiscr(X, Y, "d", 1)
    with pytest.raises(ValueError, match="could be Centered or Coeff0"):
        m.pca(X, "c", False)


def test_a_dissimilar_name_gets_no_suggestion():
    with pytest.raises(ValueError, match=r"is unknown\. The options are NumComponents"):
        m.pca(X, "Whiten", True)


@pytest.mark.parametrize(
    ("call", "alternative"),
    [
        (lambda: m.fitcdiscr(X, Y, "Optimize", "auto"), "numfeat.cross_validate"),
        (lambda: m.fitcdiscr(X, Y, DiscrimType="quadratic", Gamma=0.5), "numfeat.QDA"),
        (lambda: m.fitcdiscr(X, Y).loss(X, Y, "LossFun", "hinge"), "sklearn.metrics"),
        (lambda: m.fastica(X, initGuess=W), "numfeat.ICA"),
    ],
)
def test_an_unsupported_call_names_an_alternative(call, alternative):
    with pytest.raises(ValueError, match=alternative):
        call()


@ignore_iteration_limit
@pytest.mark.parametrize("names", [list("abcd"), [3, 1, 0, 2]])
@pytest.mark.parametrize(
    "fit",
    [
        lambda A: m.rica(A, 2, IterationLimit=2).transform,
        lambda A: m.sparsefilt(A, 2, IterationLimit=2).transform,
        lambda A: lambda B: m.fitcdiscr(A, Y).predict(B).score,
    ],
)
def test_a_model_rejects_other_columns(fit, names):
    table = pd.DataFrame(X, columns=names)
    apply, swapped = fit(table), table[names[::-1]]
    assert_close(apply(table), apply(X))
    assert_close(apply(table.iloc[3]), apply(X[3]))
    for other in swapped, swapped.iloc[3], table.rename(columns={names[0]: "z"}):
        with pytest.raises(ValueError, match="feature names should match"):
            apply(other)

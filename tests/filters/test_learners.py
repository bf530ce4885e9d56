"""The sparse filtering and RICA estimators."""

import io
import tracemalloc

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from numfeat import (
    PCA,
    ZCA,
    ConvergenceWarning,
    ReconstructionICA,
    SparseFiltering,
    images,
    matlab,
    minimize,
    rica,
    sparse_filtering,
)
from tests import references

X = np.random.default_rng(0).laplace(size=(400, 6)) * np.arange(1, 7) + 2
INIT = np.random.default_rng(1).standard_normal((8, 6))
both_learners = pytest.mark.parametrize("learner", [SparseFiltering, ReconstructionICA])
ignore_max_iter = pytest.mark.filterwarnings("ignore:.*reached max_iter")


def test_sparse_filtering_minimizes_its_objective():
    model = SparseFiltering(init=INIT, weight_decay=0.3, max_iter=8).fit(X)
    expected = minimize(lambda W: references.sparse_filtering(X, W, 0.3), INIT.T, max_iter=8)
    np.testing.assert_allclose(model.components_, expected.x.T, atol=1e-6)
    np.testing.assert_allclose(model.objective_history_, [r.fun for r in expected.trace], rtol=1e-9)
    np.testing.assert_allclose(
        model.transform(X), references.features(X, model.components_.T), 1e-10
    )
    assert (model.n_iter_, model.n_evaluations_) == (8, expected.n_evaluations)
    assert (model.stop_reason_, model.mean_, model.scale_) == ("max_iter", None, None)


@pytest.mark.parametrize("contrast", references.G)
def test_rica_minimizes_its_objective(contrast):
    signs = np.array([1, -1] * 4)
    model = ReconstructionICA(
        init=INIT, reconstruction_weight=0.3, contrast=contrast, signs=signs, max_iter=8
    )
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        model.fit(X)
    expected = minimize(lambda V: references.rica(X, V, 0.3, contrast, signs), INIT.T, max_iter=8)
    W = expected.x / np.sqrt((expected.x**2).sum(0) + 1e-8)
    np.testing.assert_allclose(model.components_, W.T, atol=1e-7)
    np.testing.assert_allclose(model.objective_history_, [r.fun for r in expected.trace], rtol=1e-9)
    np.testing.assert_allclose(model.transform(X), X @ model.components_.T, atol=1e-12)


@both_learners
@ignore_max_iter
@pytest.mark.parametrize("rows", [4, 400])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_standardize_is_a_fit_to_z_scores(learner, rows, dtype):
    data = (X[:rows] * [1e-9, 1, 1e9, 1, 1, 0] + [0, 1e3, 0, 0, 0, 0.1]).astype(dtype)
    scale = data.std(0, ddof=1, dtype=float)
    scale[-1] = 1
    Z = (data - data.mean(0, dtype=float)) / scale
    model = learner(init=INIT, standardize=True, max_iter=2).fit(data)
    reference = learner(init=INIT, max_iter=2).fit(Z)
    tolerance = 1e-8 if dtype == "f8" else 1e-3
    np.testing.assert_allclose(model.scale_, scale, rtol=1e-12)
    np.testing.assert_allclose(model.components_, reference.components_, atol=tolerance)
    np.testing.assert_allclose(model.transform(data), reference.transform(Z), atol=tolerance)
    if learner is ReconstructionICA:
        reconstructed = (model.inverse_transform(reference.transform(Z)) - model.mean_) / scale
        expected = np.linalg.lstsq(reference.components_, reference.transform(Z).T)[0].T
        np.testing.assert_allclose(reconstructed, expected, atol=10 * tolerance)


def test_a_row_has_the_same_features_in_any_batch():
    model = SparseFiltering(8, random_state=0).fit(X)
    np.testing.assert_allclose(model.transform(X[7:8]), model.transform(X)[7:8], rtol=1e-12)
    supplied = sparse_filtering.features(X[7:8], model.components_.T, model.feature_norms_)
    np.testing.assert_allclose(supplied, model.transform(X)[7:8], rtol=1e-12)


@both_learners
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_raw_pixels_are_learned_without_warning(learner, dtype):
    pixels = np.random.default_rng(0).integers(0, 256, (500, 16)).astype(dtype)
    history = learner(4, random_state=0).fit(pixels).objective_history_
    assert np.isfinite(history).all()
    assert history[-1] < 0.95 * history[0]


@both_learners
@pytest.mark.parametrize("seed", range(5))
def test_float32_converges_without_warning(learner, seed):
    model = learner(4, max_iter=20_000, standardize=True, random_state=seed).fit(X.astype("f4"))
    assert model.stop_reason_ in ("gradient", "step", "precision", "gain")


@both_learners
def test_a_start_of_zeros_is_refused(learner):
    with pytest.raises(ValueError, match="init is all zero"):
        learner(init=np.zeros((3, 6))).fit(X)


@both_learners
def test_tiny_data_is_refused_by_its_scale(learner):
    with pytest.raises(ValueError, match=r"scale of X is 5\.\d+e-12.*standardize=True"):
        learner(solver="lbfgs", random_state=0).fit(X * 1e-12)


@both_learners
@ignore_max_iter
def test_seeds_callbacks_and_output(learner, capsys):
    seen = []

    def callback(record, components):
        seen.append((record.fun, components))
        return record.iteration == 3

    model = learner(random_state=5, callback=callback, verbose=True, progress=True).fit(X)
    assert (model.stop_reason_, model.n_iter_) == ("callback", 3)
    assert [fun for fun, _ in seen] == model.objective_history_.tolist()
    assert (seen[-1][1] == model.components_).all()
    assert (learner(random_state=5, max_iter=3).fit(X).components_ == model.components_).all()
    assert (learner(random_state=6, max_iter=3).fit(X).components_ != model.components_).all()
    printed = capsys.readouterr()
    values = [float(line.split()[1]) for line in printed.out.splitlines()[1:]]
    np.testing.assert_allclose(values, model.objective_history_, rtol=1e-7)
    assert learner.__name__ in printed.err


@both_learners
@ignore_max_iter
@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_working_memory_does_not_grow_with_n(learner, dtype):
    def measure_peak(n):
        data = np.random.default_rng(0).integers(0, 9, (n, 64)).astype(dtype)
        tracemalloc.start()
        learner(8, max_iter=1, random_state=0).fit(data)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    with threadpool_limits(1):
        measure_peak(100)
        assert measure_peak(400_000) < 1.5 * measure_peak(100_000)


@both_learners
@ignore_max_iter
def test_filters_learned_from_scenes_are_localized(learner):
    scenes = [images.dead_leaves(192, random_state=seed) for seed in range(3)]
    patches = images.sample_patches(scenes, 8, 10_000, random_state=0)
    white = ZCA(center="both").fit_transform(patches)
    filters = learner(48, max_iter=100, random_state=0).fit(white).components_
    energy = filters**2 / (filters**2).sum(axis=1, keepdims=True)
    pixels_used = 1 / (energy**2).sum(axis=1)  # About 22 of the 64 for a random filter.
    assert np.median(pixels_used) < 14


@pytest.mark.parametrize("module", [rica, sparse_filtering])
def test_objectives_name_bad_input(module):
    with pytest.raises(ValueError, match="look transposed"):
        module.objective(X)(INIT)
    with pytest.raises(ValueError, match="NaN at row 3, column 2"):
        module.objective(np.where(X[3, 2] == X, np.nan, X))
    with pytest.raises(ValueError, match="=-1 is not allowed"):
        module.objective(X, -1)


def test_signs_and_norms_must_match_the_weights():
    with pytest.raises(ValueError, match="each of the 8 features"):
        rica.objective(X, signs=[1, -1])(INIT.T)
    with pytest.raises(ValueError, match="8 positive numbers"):
        sparse_filtering.features(X, INIT.T, np.zeros(8))


@pytest.mark.parametrize("seed", range(6))
def test_an_offset_does_not_stall_the_solver(seed):
    data = np.random.default_rng(0).standard_normal((2000, 3)) * [3, 2, 1] + 1e3
    fits = [SparseFiltering(step_tol=tol, random_state=seed).fit(data) for tol in (1e-6, 0)]
    assert fits[0].objective_history_[-1] == pytest.approx(fits[1].objective_history_[-1], 1e-4)


@both_learners
@ignore_max_iter
def test_a_callback_that_returns_a_count_does_not_stop_the_fit(learner):
    log = io.StringIO()
    model = learner(max_iter=3, random_state=0, callback=lambda r, _: log.write(f"{r.fun}\n"))
    assert model.fit(X).n_iter_ == 3


@both_learners
@ignore_max_iter
@pytest.mark.parametrize("parts", [3, 10, 30])
def test_a_column_that_is_constant_but_for_rounding_is_not_standardized(learner, parts):
    ones = np.random.default_rng(0).dirichlet(np.ones(parts), len(X)).sum(axis=1)
    data = np.column_stack([X, ones])
    assert ones.std() > 0
    assert learner(standardize=True, max_iter=2, random_state=0).fit(data).scale_[-1] == 1
    assert PCA(scale=True).fit(data).scale_[-1] == 1
    assert not matlab.zscore(data).Z[:, -1].any()

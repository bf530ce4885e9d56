"""The default solver of both learners: its warm start, its span and its stopping rule."""

from functools import cache

import dask.array as da
import numpy as np
import pytest
from skimage.transform import resize
from sklearn.datasets import load_digits
from threadpoolctl import threadpool_limits

from numfeat import ZCA, ReconstructionICA, SparseFiltering, images, rica, sparse_filtering
from numfeat._data.gram import Gram
from numfeat._data.rows import Rows
from numfeat._filters.span import find_span
from numfeat._filters.warm_start import Adam
from numfeat._kernels.layout import KINDS, SPARSE_FILTERING
from tests import references
from tests.memory import measure_peak_bytes

both_learners = pytest.mark.parametrize("learner", [SparseFiltering, ReconstructionICA])


@cache
def sample_white_patches(n=20_000, center="feature"):
    random = np.random.default_rng(0)
    scene = random.normal(images.dead_leaves(256, random_state=0), 0.03)
    return ZCA(center=center).fit_transform(images.sample_patches(scene, 6, n, random_state=0))


def used_warm_start(model):
    return model.n_evaluations_ < model.n_iter_


@pytest.mark.parametrize(
    ("p", "q"), [(2, 2), (7, 3), (7, 7), (7, 20), (37, 50), (90, 21), (70, 130)]
)
@pytest.mark.parametrize("kind", ["exp", "sparse filtering"])
def test_full_batches_follow_adam_on_the_true_gradient(p, q, kind):
    random = np.random.default_rng(0)
    X = random.laplace(size=(300, p)) @ random.standard_normal((p, p)) / p**0.5 + 0.2
    gram, signs = Gram(Rows(X)), np.resize([1.0, -1.0], q)
    span, W = find_span(gram), rica.normalize(random.standard_normal((p, q)))[0]
    X, is_rica = X @ span.axes, kind == "exp"
    adam = Adam(
        gram, span.axes, span.squares, W, KINDS.index(kind) if is_rica else SPARSE_FILTERING,
        batch_size=300, max_steps=3, random=random, signs=signs,
    )  # fmt: skip
    mean = square = 0
    for step in (1, 2, 3):
        W = adam.W.astype(np.float64)
        if is_rica:
            adam.run_steps(np.array([0.2]), 2 * 300 * 0.4 * span.squares)
            expected = 300 * references.rica(X, W, 0.4, kind, signs)[1]
        else:
            value, expected = references.sparse_filtering(X, W)
            assert adam.run_steps(np.array([0.2])) == pytest.approx(value, rel=1e-5)
        G = adam.gradient - W * (W * adam.gradient).sum(axis=0)
        tolerance = 1e-5 if is_rica else 1e-3
        np.testing.assert_allclose(G, expected, atol=tolerance * abs(expected).max())
        mean, square = 0.9 * mean + 0.1 * G, 0.99 * square + 0.01 * G**2
        W -= 0.2 / p**0.5 * mean / (1 - 0.9**step) / np.sqrt(square / (1 - 0.99**step))
        np.testing.assert_allclose(adam.W, W / np.linalg.norm(W, axis=0), atol=1e-5)
        assert not adam.state[:p, q:].any()


@pytest.mark.filterwarnings("ignore:.*reached max_iter")
@pytest.mark.parametrize(("q", "weight"), [(36, 1), (72, 1), (24, 100)])
def test_rica_reaches_the_objective_of_a_long_lbfgs_run(q, weight):
    options = {"reconstruction_weight": weight, "random_state": 0}
    reference = (
        ReconstructionICA(q, solver="lbfgs", **options)
        .fit(sample_white_patches())
        .objective_history_
    )
    model = ReconstructionICA(q, **options).fit(sample_white_patches())
    value = rica.objective(sample_white_patches(), weight)(model.components_.T)[0]
    assert model.stop_reason_ == "gain" and model.n_evaluations_ < 50
    assert model.objective_history_[[0, -1]] == pytest.approx([reference[0], value], rel=1e-9)
    # Either run may end in a slightly better one of the many minima.
    assert value < reference[-1] + 0.01 * (reference[10] - reference[-1])


@pytest.mark.parametrize(("kind", "max_shortfall"), [("patches", 0.01), ("weak structure", 0.05)])
def test_sparse_filtering_goes_as_deep_as_lbfgs(kind, max_shortfall):
    """Among independent sources, each one that two filters share costs 3% of the gain. Rounding
    decides how many do in either run, so one seed is not enough."""
    X = (
        sample_white_patches()
        if kind == "patches"
        else np.random.default_rng(0).laplace(size=(20_000, 100))
    )
    objective, gaps = sparse_filtering.objective(X), []
    for seed in range(8):
        reference = SparseFiltering(32, solver="lbfgs", random_state=seed).fit(X).objective_history_
        value = objective(SparseFiltering(32, random_state=seed).fit(X).components_.T)[0]
        gaps.append((value - reference[-1]) / (reference[0] - reference[-1]))
    assert np.mean(gaps) < max_shortfall


def test_sparse_filtering_of_wide_unwhitened_patches_is_deep_enough_in_few_passes():
    large = resize(load_digits().images.T / 16, (20, 20), order=3).T
    X = images.sample_patches(np.clip(3 * large - 1.2, 0, 1), 14, 20_000, random_state=0)
    X -= X.mean(axis=0)
    reference = SparseFiltering(64, solver="lbfgs", random_state=0).fit(X).objective_history_
    model = SparseFiltering(64, random_state=0).fit(X)
    assert model.objective_history_[-1] < reference[-1] + 0.01 * (reference[0] - reference[-1])
    assert model.n_evaluations_ < 20


def test_a_shallow_sparse_filtering_fit_equals_lbfgs():
    fits = [SparseFiltering(max_iter=10, solver=s, random_state=0) for s in ("auto", "lbfgs")]
    np.testing.assert_array_equal(
        *(model.fit(sample_white_patches()).components_ for model in fits)
    )


def test_a_tight_tolerance_goes_on_to_a_stationary_point():
    model = ReconstructionICA(gradient_tol=1e-8, max_iter=5000, random_state=0).fit(
        sample_white_patches()
    )
    assert abs(rica.objective(sample_white_patches())(model.components_.T)[1]).max() < 1e-5


@pytest.mark.parametrize("weight", [0.01, 0.1, 1, 100])
@pytest.mark.parametrize(("n", "q"), [(20_000, 72), (20_000, 36), (500, 72)])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_no_filter_is_dead_and_the_features_reconstruct_the_data(n, q, weight, dtype):
    X = sample_white_patches(n, "both").astype(dtype)
    model = ReconstructionICA(q, reconstruction_weight=weight, random_state=0).fit(X)
    features = model.transform(X)
    assert features.std(axis=0).min() > 0.5
    if weight >= 1:
        np.testing.assert_allclose(model.inverse_transform(features), X, atol=1e-4)


def test_no_filter_lies_along_a_nearly_constant_column():
    X = sample_white_patches()[:, :20] * ([1] * 19 + [1e-3])
    assert ReconstructionICA(40, random_state=0).fit_transform(X).std(axis=0).min() > 0.5


def test_explicit_initial_weights_are_kept():
    first = ReconstructionICA(random_state=0).fit(sample_white_patches())
    again = ReconstructionICA(init=first.components_).fit(sample_white_patches())
    assert (again.components_ * first.components_).sum(axis=1).min() > 0.9


@pytest.mark.parametrize("scale", [1e-9, 1e-3, 1e-2, 1, 1e3, 1e15, 1e30])
@pytest.mark.parametrize("seed", range(3))
def test_sources_are_found_at_any_scale(scale, seed):
    random = np.random.default_rng(seed)
    S = random.laplace(size=(5000, 8))
    X = scale * S @ np.linalg.qr(random.standard_normal((8, 8)))[0]
    features = ReconstructionICA(random_state=0).fit_transform(X) / scale
    assert abs(np.corrcoef(S.T, features.T)[:8, 8:]).max(axis=1).min() > 0.99


@both_learners
@pytest.mark.parametrize("n", [20_000, 100_000])
def test_one_seed_gives_one_model_on_any_number_of_threads(learner, n):
    fits = []
    for threads in (1, 2, 5):
        with threadpool_limits(threads):
            fits.append(learner(random_state=0).fit(sample_white_patches(n)))
    assert used_warm_start(fits[0])
    assert len({model.components_.tobytes() for model in fits}) == 1


@both_learners
@pytest.mark.parametrize("form", ["sorted", "Dask", "standardized"])
def test_sorted_dask_and_standardized_rows_reach_the_same_objective(learner, form):
    X = sample_white_patches(100_000)
    X = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    supplied = {
        "sorted": lambda: X[(X**2).sum(axis=1).argsort()],
        "Dask": lambda: da.from_array(X, (30_000, -1)),
        "standardized": lambda: X * np.arange(1, 37) + 1e6,
    }[form]()
    model = learner(standardize=form == "standardized", random_state=0).fit(supplied)
    first, *_, last = learner(random_state=0).fit(X).objective_history_
    assert used_warm_start(model)
    assert model.objective_history_[-1] < last + 0.03 * (first - last)


@both_learners
def test_warm_start_memory_does_not_grow_with_n(learner):
    def measure_peak(n):
        data = np.random.default_rng(0).integers(0, 9, (n, 64), np.uint8)
        model = learner(32, random_state=0, callback=lambda record, _: record.iteration == 2)
        return measure_peak_bytes(lambda: model.fit(data))

    with threadpool_limits(1):
        measure_peak(100_000)
        assert measure_peak(800_000) < 1.2 * measure_peak(200_000)


@both_learners
@pytest.mark.parametrize("stop", [3, None])
def test_the_callback_and_table_cover_both_stages(learner, stop, capsys):
    seen = []

    def callback(record, components):
        seen.append((record.iteration, record.fun, components))
        return record.iteration == stop

    model = learner(random_state=0, callback=callback, verbose=True).fit(sample_white_patches())
    iterations, values, components = zip(*seen, strict=True)
    assert used_warm_start(model) and (model.stop_reason_ == "callback") == (stop is not None)
    assert list(iterations) == list(range(model.n_iter_ + 1))
    assert list(values) == model.objective_history_.tolist()
    np.testing.assert_array_equal(components[-1], model.components_)
    assert len(capsys.readouterr().out.splitlines()) == len(seen) + 1


@both_learners
@pytest.mark.parametrize("solver", ["auto", "lbfgs", "adam"])
def test_init_samples_starts_from_distinct_nonzero_rows(learner, solver):
    distinct = np.random.default_rng(0).laplace(size=(12, 5))
    X = np.vstack([distinct, distinct, np.zeros((8, 5))])
    model = learner(14, init="samples", solver=solver, max_iter=0, random_state=0).fit(X)
    cosines = rica.normalize(model.components_.T)[0].T @ rica.normalize(distinct.T)[0]
    assert sorted(cosines[:12].argmax(axis=1)) == list(range(12))
    np.testing.assert_allclose(cosines[:12].max(axis=1), 1, atol=1e-6)
    assert cosines[12:].max() < 0.999  # There are no more rows, so these two are random.


@both_learners
@pytest.mark.parametrize("n", [20, 20_000])
def test_the_adam_solver_takes_short_steps_and_makes_no_pass(learner, n):
    options = {"init": "samples", "solver": "adam", "random_state": 0}
    start, model = (
        learner(48, max_iter=k, **options).fit(sample_white_patches()[:n]) for k in (0, 30)
    )
    W0, W = (rica.normalize(m.components_.T)[0] for m in (start, model))
    objective = (rica if learner is ReconstructionICA else sparse_filtering).objective(
        sample_white_patches()[:n]
    )
    assert objective(W)[0] < 0.99 * objective(W0)[0]
    assert 0.7 < np.median((W0 * W).sum(axis=0)) < 0.99
    assert (model.n_iter_, model.n_evaluations_, model.stop_reason_) == (3, 0, "max_iter")


def test_invalid_init_and_weight_decay_are_named():
    with pytest.raises(ValueError, match=r"init='rows'.*samples"):
        SparseFiltering(init="rows").fit(sample_white_patches())
    with pytest.raises(ValueError, match=r"weight_decay=0\.1.*adam"):
        SparseFiltering(solver="adam", weight_decay=0.1).fit(sample_white_patches())

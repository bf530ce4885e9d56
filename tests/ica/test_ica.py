"""ICA: mixed signals in, sources out."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.decomposition import FastICA
from threadpoolctl import threadpool_limits

from numfeat import ICA, PCA, ConvergenceWarning, ica, load
from numfeat._data.passes import Passes
from numfeat._data.rows import as_rows
from numfeat._ica import saddles
from tests.common import assert_close, assert_close_up_to_sign, assert_white, draw_normal
from tests.estimator.make_saved import SAVED
from tests.ica.sources import KINDS, draw_mixture_of_kind


def draw_mixture(super_count, sub_count=0, seed=0, n=5000):
    """Sources, the super-Gaussian ones first, and their mixture with an offset."""
    random = np.random.default_rng(seed)
    S = np.hstack([random.laplace(size=(n, super_count)), random.uniform(-1, 1, (n, sub_count))])
    return S, S @ random.standard_normal((super_count + sub_count,) * 2) + 5


def match_sources(outputs, S):
    """The columns of `outputs` in the order of the sources `S`, and their minimum correlation."""
    correlations = abs(np.corrcoef(S.T, outputs.T)[: S.shape[1], S.shape[1] :])
    return correlations.argmax(axis=1), correlations.max(axis=1).min()


@pytest.mark.parametrize("contrast", ica.CONTRASTS)
@pytest.mark.parametrize("seed", range(5))
def test_super_and_sub_gaussian_sources_are_separated(seed, contrast):
    S, X = draw_mixture(3, 2, seed)
    model = ICA(contrast=contrast, random_state=seed).fit(X)
    order, correlation = match_sources(model.transform(X), S)
    assert correlation > 0.99
    assert model.signs_[order].tolist() == [1, 1, 1, -1, -1]
    assert model.n_evaluations_ < 40


def test_clean_mixtures_take_few_evaluations():
    X = draw_mixture(3, 1, n=10_000)[1]
    assert np.mean([ICA(random_state=seed).fit(X).n_evaluations_ for seed in range(10)]) < 6


@pytest.mark.parametrize("seed", range(3))
def test_a_warm_start_on_a_sample_leaves_few_evaluations(seed):
    S, X = draw_mixture(24, 8, seed, n=30_000)
    model = ICA(random_state=seed).fit(X)
    assert match_sources(model.transform(X), S)[1] > 0.99
    assert model.n_evaluations_ < 9


def test_a_source_that_the_sample_misses_is_found():
    S = draw_mixture(4, n=100_000)[0]
    S[:, 0] = np.arange(len(S)) == 777
    X = S @ draw_normal(4, 4)
    assert match_sources(ICA(random_state=0).fit_transform(X), S)[1] > 0.99


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("extra", [[1, 0, 0], [0, 0, 0], [1, -2, 3]], ids=str)
def test_a_dependent_channel_adds_no_source(extra, dtype):
    S, X = draw_mixture(3)
    outputs = ICA(random_state=0).fit_transform(np.column_stack([X, X @ extra]).astype(dtype))
    assert (outputs.shape, outputs.dtype) == (S.shape, dtype)
    assert match_sources(outputs, S)[1] > 0.99


@pytest.mark.parametrize("q", [1, 2, 4])
def test_sources_are_white_ordered_and_span_the_top_components(q):
    X = draw_mixture(4)[1]
    model = ICA(q, random_state=0).fit(X)
    outputs, A, pca = model.transform(X), model.mixing_, PCA(q).fit(X)
    assert_white(outputs, ddof=0)
    assert_close(model.components_ @ A, np.eye(q))
    assert_close(model.inverse_transform(outputs), pca.inverse_transform(pca.transform(X)))
    assert (np.diff(np.linalg.norm(A, axis=0)) < 0).all()
    assert (A.max(axis=0) == abs(A).max(axis=0)).all()


@pytest.mark.parametrize(
    ("contrast", "options", "g"),
    [
        ("logcosh", None, lambda y: np.log(np.cosh(y))),
        ("exp", None, lambda y: -np.exp(-(y**2) / 2)),
    ],
)
def test_agrees_with_scikit_learn(contrast, options, g):
    X = draw_mixture(2, 2)[1]
    model = ICA(contrast=contrast, random_state=0).fit(X)
    expected = FastICA(fun=contrast, fun_args=options, tol=1e-14, random_state=0).fit_transform(X)
    outputs = model.transform(X)
    assert_close_up_to_sign(outputs[:, match_sources(outputs, expected)[0]], expected, 1e-5)
    assert_close(model.objective_history_[-1], g(outputs).mean(axis=0) @ model.signs_)


@pytest.mark.parametrize("seed", range(3))
def test_the_start_row_order_offset_and_units_do_not_matter(seed):
    X = draw_mixture(2, 2, seed)[1]
    outputs = ICA(random_state=0).fit_transform(X)
    assert_close(ICA(random_state=1).fit(X[::-1]).transform(X), outputs, 1e-5)
    assert_close(ICA(random_state=0).fit_transform(X + 1e8), outputs, 1e-5)
    for units in (1e-100, 1e100, [1e-9, 1, -1e9, 1e3]):
        other = ICA(random_state=0).fit_transform(X * units)
        assert_close_up_to_sign(other[:, match_sources(other, outputs)[0]], outputs, 1e-5)


@pytest.mark.parametrize("size", [3, 1e308])
def test_init_sets_the_initial_components(size):
    X = 1e3 * draw_mixture(3)[1]
    components = ICA(random_state=0).fit(X).components_
    with pytest.warns(ConvergenceWarning, match="stopped at iteration 0"):
        assert_close(
            ICA(init=components / abs(components).max() * size).fit(X).components_, components
        )


def test_reaching_max_iter_emits_a_warning():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        ICA(max_iter=1, random_state=0).fit(draw_mixture(3)[1])


def test_more_sources_than_the_rank_are_rejected():
    with pytest.raises(ValueError, match=r"n_components=3 .* from 1 to 2, the rank of X"):
        ICA(3).fit(draw_mixture(2)[1] @ draw_normal(2, 4))


def test_a_skew_step_rotates_by_about_its_size():
    angle = 2 * np.arctan(0.05)
    rotation = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    assert_close(
        ica.cayley(np.diag([1, -1]), np.array([[0, 0.1], [-0.1, 0]])), np.diag([1, -1]) @ rotation
    )


def test_the_gradient_signs_and_preconditioner_follow_their_formulas():
    Z = np.hstack([draw_mixture(1, 1)[0], norm.ppf(np.linspace(1e-4, 1 - 1e-4, 5000))[:, None]])
    Z = (Z - Z.mean(axis=0)) / Z.std(axis=0)
    problem = ica.Rotations(Passes(as_rows(Z), np.float64, None), np.eye(3), "logcosh")
    k = (1 / np.cosh(Z) ** 2 - Z * np.tanh(Z)).mean(axis=0)
    point, restart = problem.accept(problem.evaluate(np.eye(3)))
    assert restart and not problem.accept(point)[1]
    assert_close(problem.signs, np.sign(k))
    D = 1e-5 * (draw_normal(3, 3) - draw_normal(3, 3).T).ravel()
    assert_close(problem.move(point, D).f - problem.move(point, -D).f, 2 * point.g @ D, 1e-6)
    curvature = np.add.outer(abs(k), abs(k)).ravel() / 2
    assert curvature.min() < 0.01
    assert_close(problem.compute_scaling(point, 1), 1 / np.maximum(curvature, 0.01))


@pytest.mark.parametrize("kind", KINDS)
def test_no_seed_leaves_a_mixture(kind):
    for seed in range(100):
        S, X = draw_mixture_of_kind(kind, seed)
        assert match_sources(ICA(random_state=seed).fit_transform(X), S)[1] > 0.99, seed


def test_binary_sources_from_every_start():
    S = np.random.default_rng(0).choice([-1.0, 1.0], (5000, 2))
    for seed in range(100):
        assert (
            match_sources(ICA(random_state=seed).fit_transform(S @ [[3, 1], [1, 2]]), S)[1] > 0.99
        )


@pytest.mark.parametrize("n", [5000, 50_000])
@pytest.mark.parametrize("seed", range(8))
def test_skewed_sources_that_look_gaussian_to_an_even_contrast(seed, n):
    random = np.random.default_rng(seed)
    S = random.random((n, 2 + seed)) < 0.23
    X = S @ random.standard_normal((2 + seed, 2 + seed))
    assert match_sources(ICA(random_state=seed).fit_transform(X), S)[1] > 0.99


def test_too_few_rows_for_the_sources_are_named():
    X = draw_mixture(4, n=2000)[1]
    with pytest.raises(ValueError, match=r"4 sample.*too few for 3 sources.*looks transposed"):
        ICA().fit(X.T)
    with pytest.raises(ValueError, match="too few for 20 sources"):
        ICA(20).fit(draw_normal(30, 25))
    with pytest.warns(ConvergenceWarning, match="too few for 4 sources"):
        ICA(random_state=0).fit(X[:20])


def test_removing_a_source_keeps_what_lies_outside_the_components():
    X = draw_mixture(6)[1]
    model = ICA(3, random_state=0).fit(X)
    outputs = model.transform(X)
    for sources in [0, 2], [2, 0, 0], [True, False, True], np.array([-3, -1]):
        assert_close(model.remove(X, sources), X - outputs[:, [0, 2]] @ model.mixing_[:, [0, 2]].T)
    assert_close(model.transform(model.remove(X, 1)), outputs * [1, 0, 1])
    assert_close(model.remove(X, []), X)
    for invalid in 3, [0.5], [True, False]:
        with pytest.raises(ValueError, match="from 0 to 2, or a mask of 3"):
            model.remove(X, invalid)


def test_the_number_of_sources_may_be_a_fraction_of_the_variance():
    X = draw_mixture(6)[1]
    assert len(ICA(0.9, random_state=0).fit(X).components_) == PCA(0.9).fit(X).n_components_ < 6


@pytest.mark.parametrize("dtype", [int, np.uint8, float])
def test_numeric_flags_are_not_taken_for_source_indices(dtype):
    X, flags = draw_mixture(6)[1], np.array([0, 0, 1, 0, 0, 1], dtype)
    model = ICA(random_state=0).fit(X)
    for sources in flags, flags.tolist():
        with pytest.raises(ValueError, match=r"sources=.*mask"):
            model.remove(X, sources)
    assert_close(model.remove(X, flags.astype(bool)), model.remove(X, [2, 5]))


@pytest.mark.parametrize("columns", [["Fp1", "Cz", "O2"], [3, 5, 9]])
def test_remove_returns_the_selected_container_with_the_channel_names(columns):
    X = draw_mixture(3)[1]
    frame = pd.DataFrame(X, columns=columns, index=np.arange(len(X)) / 128)
    model = ICA(2, random_state=0).fit(frame)
    expected = model.remove(frame, 0)
    assert type(expected) is np.ndarray
    cleaned = model.set_output(transform="pandas").remove(frame, 0)
    assert cleaned.columns.tolist() == columns and cleaned.index.equals(frame.index)
    assert_close(cleaned.to_numpy(), expected)
    model.set_output(transform="polars")
    assert model.remove(frame, 0).columns == [str(name) for name in columns]


@pytest.mark.parametrize("container", [np.array, list])
def test_the_error_for_epochs_gives_the_call_that_concatenates_them(container):
    X = draw_mixture(3)[1]
    model, epochs = ICA(random_state=0).fit(X), container(X.reshape(10, 500, 3))
    for method in model.fit, model.transform, model.inverse_transform, lambda X: model.remove(X, 0):
        with pytest.raises(ValueError, match=r"10, 500, 3.*np.concatenate\(X\).*np.hstack\(X\).T"):
            method(epochs)
    assert (np.concatenate(epochs) == X).all()
    assert (np.hstack(np.transpose(epochs, (0, 2, 1))).T == X).all()


@pytest.mark.parametrize("q", [2, 5])
def test_explained_variance_ratio_is_the_variance_that_remove_subtracts(q):
    X = draw_mixture(3, 2)[1]
    model = ICA(q, random_state=0).fit(X)
    remaining = np.array([model.remove(X, j).var(axis=0).sum() for j in range(q)])
    assert_close(model.explained_variance_ratio_, 1 - remaining / X.var(axis=0).sum())
    assert_close(
        model.explained_variance_ratio_.sum(), PCA(q).fit(X).explained_variance_ratio_.sum()
    )


@pytest.mark.parametrize("version", [1, 2])
def test_older_files_load_without_explained_variance_ratio(version, tmp_path):
    load(SAVED.parent / f"version{version}" / "ICA.npz").save(tmp_path / "model.npz")
    assert load(tmp_path / "model.npz").explained_variance_ratio_ is None


@pytest.mark.filterwarnings("ignore::numfeat.ConvergenceWarning")
@pytest.mark.parametrize(
    ("n", "p", "q"), [(3001, 301, 20), (3001, 263, None), (401, 1003, 7), (9001, 901, 5)]
)
def test_the_thread_count_changes_no_bit_above_256_columns(n, p, q):
    X, results = np.random.default_rng(0).laplace(size=(n, p)), set()
    for thread_count in 1, 2:
        with threadpool_limits(thread_count):
            model = ICA(q, max_iter=5, random_state=0).fit(X)
        results.add(model.components_.tobytes() + model.mixing_.tobytes())
    assert len(results) == 1


def test_the_saddle_point_test_rotates_only_mixed_pairs():
    S = draw_mixture(2, 2, n=2000)[0]
    S, W = (S - S.mean(axis=0)) / S.std(axis=0), np.eye(4)
    assert saddles.rotate_mixed_pairs(W, S.T) is None
    W[2:, 2:] = np.array([[1, 1], [-1, 1]]) / 2**0.5
    assert_close(abs(saddles.rotate_mixed_pairs(W, (S @ W).T)).max(axis=0), np.ones(4))

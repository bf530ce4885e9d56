from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine

from numfeat import PCA, PatchFeatures, images, minimize, plot
from tests.models import MODELS, assert_close, labelled

X, y = labelled()
TEXT = ["$5 or $6", r"$\nonsense$", "_x"]


@pytest.fixture
def ax():
    return FigureCanvasAgg(Figure()).figure.subplots()


@pytest.mark.parametrize("shape", [(2, 6), (2, 2, 3)])
def test_filters(ax, shape):
    rows = X.reshape(-1, 12)
    assert plot.filters(rows, shape, order="F", ax=ax) is ax
    assert_close(ax.images[0].get_array(), images.mosaic(rows, shape, order="F"))


def test_convergence(ax):
    model, result = MODELS["ICA"]().fit(X), minimize(lambda x: (x @ x, 2 * x), [3, 4])
    first, second = plot.convergence(result, plot.convergence(model, ax)).lines
    assert_close(first.get_ydata(), model.objective_history_)
    assert_close(second.get_xydata()[[0, -1]], [[0, 25], [result.n_iter, result.fun]])
    with pytest.raises(ValueError, match="PCA has no objective_history_"):
        plot.convergence(PCA().fit(X), ax)


def test_retained_variance_is_a_fraction_of_the_total(ax):
    S = PCA().fit(X).explained_variance_
    first, second = plot.retained_variance(S, plot.retained_variance(PCA(2).fit(X), ax)).lines
    assert_close(first.get_xydata(), second.get_xydata()[:2])
    assert_close(second.get_xydata()[-1], [4, 1])


def test_projection_keeps_labels_as_text(ax):
    plot.projection(X, TEXT * 40, ax).figure.canvas.draw()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == TEXT
    assert_close(ax.collections[2].get_offsets(), X[2::3, :2])


def test_signals_stay_in_their_rows_with_plain_text_names(ax):
    plot.signals(X[:, :3] * [1e9, 1, 0], TEXT, ax).figure.canvas.draw()
    assert [text.get_text() for text in ax.get_yticklabels()] == TEXT
    levels = [np.unique(line.get_ydata().round()).tolist() for line in ax.lines]
    assert levels == [[0], [-1], [-2]]


def test_signals_take_a_rate_and_a_window(ax):
    line = plot.signals(X, ax=ax, rate=10, window=(2, 5)).lines[0]
    assert_close(line.get_xdata(), np.arange(20, 50) / 10)
    assert ax.get_xlabel() == "seconds" and np.corrcoef(line.get_ydata(), X[20:50, 0])[0, 1] > 0.999
    with pytest.raises(ValueError, match=r"window=.* between 0 and 11\.9"):
        plot.signals(X, ax=ax, rate=10, window=(20, 50))


def test_a_zca_is_drawn_as_its_matrix(ax):
    model = MODELS["ZCA"]().fit(X)
    assert_close(plot.filters(model, ax=ax).images[0].get_array(), images.mosaic(model.whitening_))


def test_a_single_feature_gets_a_row_for_each_class(ax):
    collections = plot.projection([[1], [5], [2]], ["a", "b", "a"], ax).collections
    assert [collection.get_offsets().tolist() for collection in collections] == [
        [[1, 0], [2, 0]],
        [[5, -1]],
    ]


@pytest.mark.parametrize("channel_count", [1, 2, 3])
def test_filters_of_height_1_are_curves(ax, channel_count):
    bank = np.random.default_rng(0).normal(size=(5, 1, 9, channel_count))
    lines = plot.filters(bank, ax=ax).lines
    assert not ax.images and len(lines) == 5 * channel_count
    for line, curve in zip(lines, bank.transpose(0, 1, 3, 2).reshape(-1, 9), strict=True):
        assert np.corrcoef(line.get_ydata(), curve)[0, 1] == pytest.approx(1)
    plot.filters(bank.reshape(5, -1, order="F"), bank.shape[1:], order="F", ax=ax)
    assert_close(ax.lines[-1].get_xydata(), ax.lines[5 * channel_count - 1].get_xydata())
    with pytest.raises(ValueError, match=r"shape=\(1, 7\)"):
        plot.filters(bank.reshape(5, -1), (1, 7), ax=ax)


@pytest.mark.parametrize("shape", [(3, 12, 1), (12, 3, 3), (2, 5, 4)])
def test_non_square_filters_make_a_nearly_square_image(ax, shape):
    bank = np.random.default_rng(0).normal(size=(64, *shape))
    image = plot.filters(bank, ax=ax).images[0].get_array()
    assert 0.7 < image.shape[0] / image.shape[1] < 1.4
    first_channel = image[1 : 1 + shape[0], 1 : 1 + shape[1]].reshape(*shape[:2], -1)[..., 0]
    assert_close(first_channel, 0.5 + 0.5 * bank[0, ..., 0] / abs(bank[0]).max())


def test_patch_features_of_signals_are_drawn_as_curves(ax):
    signals = np.random.default_rng(0).laplace(size=(20, 1, 300, 2))
    model = PatchFeatures(size=(1, 8), random_state=0).fit(signals)
    lines = plot.filters(model, ax=ax).lines
    assert [len(line.get_xdata()) for line in lines] == [8] * 2 * len(model.filters_)


def test_transposed_signals_are_rejected_unless_named(ax):
    with pytest.raises(ValueError, match=r"\(8, 2500\) and looks transposed.*S\.T"):
        plot.signals(np.ones((8, 2500)), ax=ax)
    assert len(plot.signals(np.ones((8, 40)), range(40), ax).lines) == 40


def test_signals_can_share_one_scale(ax):
    lines = plot.signals(X[:, :1] * [10, 1], ax=ax, shared_scale=True).lines
    assert_close([np.ptp(line.get_ydata()) for line in lines], [0.9, 0.09])


@pytest.mark.parametrize("whiten", [False, True])
def test_biplot_draws_scores_loadings_and_plain_text_names(ax, whiten):
    frame = pd.DataFrame(X, columns=[*TEXT, "d"])
    model = PCA(3, whiten=whiten).set_output(transform="pandas").fit(frame)
    plot.biplot(model, frame, ax=ax).figure.canvas.draw()
    points, arrows = ax.collections
    scores = model.transform(frame).to_numpy()[:, :2]
    assert_close(points.get_offsets(), scores)
    radii = np.column_stack([arrows.U, arrows.V]) / model.loadings_[:, :2] / scores.std(axis=0)
    assert_close(radii, radii[0, 0])
    assert sorted(text.get_text() for text in ax.texts) == sorted(frame)
    assert f"{model.explained_variance_ratio_[1]:.1%}" in ax.get_ylabel()


@pytest.mark.parametrize("size", [(10, 6.4), (6.4, 4.8)])
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("load", [load_iris, load_wine, load_breast_cancer, load_digits])
def test_biplot_names_do_not_overlap(load, scale, size):
    data = load(as_frame=True)
    ax = FigureCanvasAgg(Figure(size, layout="constrained")).figure.subplots()
    model = PCA(2, scale=scale).fit(data.data)
    plot.biplot(model, data.data, data.target_names[data.target], ax).figure.canvas.draw()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert len(boxes) == min(data.data.shape[1], 40)
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_biplot_accepts_missing_values_and_needs_a_pca_with_two_components(ax):
    incomplete = np.where(np.eye(*X.shape), np.nan, X)
    plot.biplot(PCA(2, missing="em").fit(incomplete), incomplete, y, ax)
    assert sorted(text.get_text() for text in ax.texts) == ["x0", "x1", "x2", "x3"]
    for model, message in (PCA(1).fit(X), "n_components_=1"), (PCA(), "not fitted"), (X, "PCA"):
        with pytest.raises(ValueError, match=message):
            plot.biplot(model, X, ax=ax)

"""Figures, on Matplotlib. Each function draws on `ax`, or on a new figure, and returns the axes."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from numfeat import images
from numfeat._validation.arrays import Array, is_frame
from numfeat._validation.data import check_matrix
from numfeat._validation.errors import import_optional
from numfeat._validation.frames import get_column_labels
from numfeat._validation.labels import check_labels
from numfeat._validation.parameters import (
    check_boolean,
    check_choice,
    check_finite,
    is_integer,
    is_number,
    raise_invalid_parameter,
)
from numfeat.lbfgs import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["biplot", "convergence", "filters", "projection", "retained_variance", "signals"]

_MARKERS = "o^sDvPX"  # With ten colours, these distinguish 70 classes.
_TRACE_INCHES, _MAX_FIGURE_INCHES = 0.3, 80
_TRACE_COLORS = "#16406a", "#a8431f"
_MAX_LOADINGS = 40
_PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def filters(
    filters: Any,
    shape: Sequence[int] | None = None,
    *,
    order: Literal["C", "F"] = "C",
    ax: "Axes | None" = None,
) -> "Axes":
    """A model's filters as grey or colour tiles; as curves if their height is 1.

    `filters` may also be an array: q x p, or q x height x width x channels. Of a `ZCA`, the
    whitening matrix is drawn. `shape` and `order` are those of `images.mosaic`.
    """
    name = "whitening_" if hasattr(type(filters), "whitening_") else "components_"
    rows, column_count = _get_attribute(filters, name), None
    if shape is None and np.ndim(bank := getattr(filters, "filters_", rows)) == 4:
        bank, order = np.asarray(bank), "C"
        q, height, width, channel_count = bank.shape
        if height > 1 and channel_count != 3:  # Channels that are not colours go side by side.
            bank = bank.transpose(0, 1, 3, 2).reshape(q, height, -1)
        rows, shape = bank.reshape(q, -1), bank.shape[1:]
        if height != width:  # Keep the whole image about square.
            column_count = min(round(math.sqrt(q * (height + 1) / (shape[1] + 1))) or 1, q)
    if shape is not None and np.shape(shape) in ((2,), (3,)) and shape[0] == 1:
        return _draw_filter_curves(rows, shape, order, ax)
    image = images.mosaic(rows, shape, order=order, columns=column_count)
    ax = _get_axes(ax)
    ax.imshow(image, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    ax.set_axis_off()
    return ax


def _draw_filter_curves(
    rows: Any, shape: Sequence[int], order: Literal["C", "F"], ax: "Axes | None"
) -> "Axes":
    """A grid with a cell for each filter, scaled by its largest magnitude. A channel is a line."""
    check_choice("order", order, ("C", "F"))
    rows = check_finite("filters", check_matrix(rows, "filters"))
    q, p = rows.shape
    if not (all(is_integer(size) and size > 0 for size in shape) and math.prod(shape) == p):
        raise_invalid_parameter("shape", shape, f"(1, width) or (1, width, channels) of {p} values")
    scales = abs(rows).max(axis=1, keepdims=True)
    curves = (rows / np.where(scales, scales, 1)).reshape((q, shape[1], -1), order=order)
    column_count = math.ceil(math.sqrt(q / 2))
    ax = _get_axes(ax, figsize=np.clip([1.8 * column_count, 0.7 * q / column_count], 3, 14))
    times = np.linspace(0, 0.9, shape[1])
    for index, channels in enumerate(curves):
        row, column = divmod(index, column_count)
        for channel, curve in enumerate(channels.T):
            ax.plot(column + times, 0.45 * curve - row, color=f"C{channel % 10}", linewidth=0.9)
    ax.margins(0.01)
    ax.set_axis_off()
    return ax


def convergence(model_or_result: Any, ax: "Axes | None" = None) -> "Axes":
    """The objective at each iteration of a fitted model, or of a result of `minimize`.

    An array of the values (n_iter + 1) is also accepted.
    """
    if isinstance(model_or_result, Result):
        model_or_result = [record.fun for record in model_or_result.trace]
    values = _get_series(model_or_result, "objective_history_")
    return _draw_curve(_get_axes(ax), 0, values, "iteration", "objective")


def retained_variance(model: Any, ax: "Axes | None" = None) -> "Axes":
    """The fraction of the variance that the first k components of a `PCA` or `LDA` retain.

    All the descending variances (p), as from `pca.svd`, are also accepted.
    """
    ratios = _get_series(model, "explained_variance_ratio_")
    if not _is_model(model):
        if ratios.min() < 0 or not ratios.any():
            raise_invalid_parameter(
                "model", model, "a fitted model, or variances that are not all zero"
            )
        ratios = ratios / ratios.sum()
    ax = _draw_curve(
        _get_axes(ax), 1, ratios.cumsum(), "components", "fraction of variance retained"
    )
    ax.set_ylim(0, 1.03)
    return ax


def projection(Z: ArrayLike, y: ArrayLike | None = None, ax: "Axes | None" = None) -> "Axes":
    """The first two columns of the features `Z` (n x q), marked by their classes `y` (n).

    A single feature, such as `LDA` gives for two classes, is drawn with a row for each class.
    """
    points = check_finite("Z", check_matrix(Z, "Z"))
    labels = np.zeros(len(points)) if y is None else np.asarray(check_labels(y, len(points)))
    classes, codes = np.unique(labels, return_inverse=True)
    is_2d = points.shape[1] > 1
    heights = points[:, 1] if is_2d else -codes
    ax = _get_axes(ax)
    collections = [
        ax.scatter(
            points[codes == k, 0],
            heights[codes == k],
            s=14,
            linewidths=0,
            alpha=0.8,
            color=f"C{k % 10}",
            marker=_MARKERS[k // 10 % len(_MARKERS)],
        )
        for k in range(len(classes))
    ]
    ax.set(xlabel="component 1", ylabel="component 2" if is_2d else "")
    if not is_2d:
        ax.set(yticks=[], ylim=(0.5 - len(classes), 0.5))
    if y is not None:
        # The labels are set afterwards: a legend would drop any that starts with an underscore.
        legend = ax.legend(
            collections,
            ["class"] * len(collections),
            loc="upper left",
            bbox_to_anchor=(1, 1),
            ncols=-(-len(collections) // 16),
            frameon=False,
        )
        for text, label in zip(legend.get_texts(), classes, strict=True):
            text.set(text=str(label), **_PLAIN_TEXT)
    return ax


def biplot(model: Any, X: Any, y: ArrayLike | None = None, ax: "Axes | None" = None) -> "Axes":
    """A `PCA`'s first two scores of `X` (n x p), marked by class `y` (n), and its `loadings_`.

    Each arrow is a column's correlation with the two components, and the circle is a correlation
    of 1. Both axes span the same number of standard deviations, so angles are meaningful. Of more
    than 40 columns, those with the longest arrows are drawn.
    """
    if not hasattr(type(model), "loadings_"):
        raise_invalid_parameter("model", model, "a fitted PCA")
    loadings = model.loadings_[:, :2]
    if loadings.shape[1] < 2:
        raise ValueError("model has n_components_=1, and a biplot needs n_components >= 2.")
    scores = np.asarray(model.transform(X))[:, :2]
    names = get_column_labels(X) if is_frame(X) else [f"x{j}" for j in range(len(loadings))]
    names = getattr(model, "feature_names_in_", getattr(model, "column_labels_", names))
    ax = projection(scores, y, _get_axes(ax, figsize=(10, 6.4)))

    variances = model.explained_variance_[:2]
    variances = np.where(variances, variances, variances[0])
    if model.epsilon_ is not None:
        variances = variances / (variances + model.epsilon_)
    deviations = np.sqrt(variances)
    radii = deviations * max(np.linalg.norm(scores / deviations, axis=1).max(), 2)
    angles = np.linspace(0, 2 * np.pi, 200)
    ax.plot(radii[0] * np.cos(angles), radii[1] * np.sin(angles), color="0.8", linewidth=0.8)
    first, second = model.explained_variance_ratio_[:2]
    ax.set(xlabel=f"component 1 ({first:.1%})", ylabel=f"component 2 ({second:.1%})")
    longest = np.sort(np.argsort(-np.hypot(*loadings.T), kind="stable")[:_MAX_LOADINGS])
    _draw_loadings(ax, loadings[longest], [str(names[j]) for j in longest.tolist()], radii)
    return ax


def _draw_loadings(ax: "Axes", loadings: Array, names: list[str], radii: Array) -> None:
    """Arrows in the unit circle, whose data `radii` are given, with their names outside it.

    On each side of the circle every name has a text line of its own, so that none overlap.
    """
    half_width, half_height = 1.8, 1.15  # Of the axes, in radii.
    ax.set_xlim(-half_width * radii[0], half_width * radii[0])
    ax.set_ylim(-half_height * radii[1], half_height * radii[1])
    ax.set_box_aspect(half_height / half_width)
    arrows = *np.zeros_like(loadings.T), *(loadings * radii).T
    ax.quiver(*arrows, angles="xy", scale_units="xy", scale=1, width=0.002, color="0.15")

    height_inches = ax.get_position().height * ax.figure.bbox.height / ax.figure.dpi
    radius_points = 72 * height_inches / (2 * half_height)
    is_right = loadings[:, 0] >= 0
    spacing = min(12 / radius_points, 2.2 / max(is_right.sum(), (~is_right).sum()))
    size_for_width = max(1.35 * radius_points / (max(map(len, names)) or 1), 7)
    font_size = min(spacing * radius_points / 1.3, size_for_width)
    sines = np.sin(np.arctan2(loadings[:, 1], loadings[:, 0]))
    for side, mask in (1, is_right), (-1, ~is_right):
        indices = np.flatnonzero(mask)[np.argsort(sines[mask])]
        heights = _spread_positions(1.05 * sines[indices], spacing, 1.1)
        for j, height in zip(indices, heights, strict=True):
            nearest_edge = min(max(abs(height) - spacing / 2, 0), 1)
            anchor = radii * [side * (math.sqrt(1 - nearest_edge**2) + 0.04), height]
            ax.plot(*np.transpose([loadings[j] * radii, anchor]), ":", color="0.5", linewidth=0.6)
            text = ax.text(anchor[0], anchor[1], " ".join(names[j].splitlines()), **_PLAIN_TEXT)
            text.set(ha="left" if side > 0 else "right", va="center", size=font_size)


def _spread_positions(targets: Array, spacing: float, bound: float) -> Array:
    """Positions near the ascending `targets`, at least `spacing` apart, within +-`bound`."""
    offsets = spacing * np.arange(len(targets))
    starts = targets - offsets  # The spacing holds if these are ascending.
    starts = (np.maximum.accumulate(starts) + np.minimum.accumulate(starts[::-1])[::-1]) / 2
    return starts.clip(-bound, bound - offsets.max(initial=0)) + offsets


def signals(
    S: ArrayLike,
    names: Sequence[Any] | None = None,
    ax: "Axes | None" = None,
    *,
    rate: float | None = None,
    window: tuple[float, float] | None = None,
    shared_scale: bool = False,
) -> "Axes":
    """The columns of `S` (n x q) as traces, first on top, each scaled to fill its own row.

    With `shared_scale` they all have the scale of the largest, so that amplitudes can be compared.
    `names` (q) labels them; by default a DataFrame's columns do, or else their indices. With a
    sampling `rate`, time is in seconds. `window` is the start and end of the time that is drawn.
    """
    traces = check_matrix(S, "S")
    n, q = traces.shape
    if names is None and q > max(2 * n, 32):
        raise ValueError(
            f"S has shape {traces.shape} and looks transposed: each signal must be a column. "
            f"Pass S.T, or pass names to draw {q} signals of {n} samples."
        )
    default_names = get_column_labels(S) if is_frame(S) else range(q)
    labels = [str(name) for name in (default_names if names is None else names)]
    if len(labels) != q:
        raise_invalid_parameter("names", names, f"one name for each of the {q} columns of S")
    if not (rate is None or (is_number(rate) and rate > 0)):
        raise_invalid_parameter("rate", rate, "None, or a positive number of samples per second")
    times = np.arange(n) / (rate or 1)
    ends = np.array([0, np.inf]) if window is None else check_finite("window", window)
    if ends.shape != (2,) or not times[part := slice(*times.searchsorted(ends))].size:
        raise_invalid_parameter("window", window, f"a start and an end between 0 and {times[-1]:g}")

    traces = check_finite("S", traces[part])
    spans = np.ptp(traces, axis=0)
    scales = spans.max() if check_boolean("shared_scale", shared_scale) else spans
    traces = (traces - traces.min(axis=0) - spans / 2) / np.where(scales > 0, scales, 1)
    ax = _get_axes(ax, figsize=(10, np.clip(1.2 + _TRACE_INCHES * q, 3.5, _MAX_FIGURE_INCHES)))
    lines = ax.plot(times[part], 0.9 * traces - np.arange(q), linewidth=0.8 if q < 10 else 0.6)
    for index, line in enumerate(lines):
        line.set_color(_TRACE_COLORS[index % 2])
    ax.set_yticks(-np.arange(q), labels, **_PLAIN_TEXT)
    ax.set(xlabel="sample" if rate is None else "seconds", ylim=(0.4 - q, 0.6))
    ax.margins(x=0)
    return ax


def _get_axes(ax: "Axes | None", **figure: Any) -> "Axes":
    if ax is not None:
        return ax
    return import_optional("matplotlib.pyplot").subplots(layout="constrained", **figure)[1]


def _is_model(source: Any) -> bool:
    return hasattr(source, "get_feature_names_out")


def _get_attribute(source: Any, name: str) -> Any:
    """The attribute `name` of a model; any other `source` unchanged."""
    if not _is_model(source):
        return source
    source.get_feature_names_out()  # Raises if the model is not fitted.
    if not hasattr(source, name):
        raise ValueError(f"{type(source).__name__} has no {name} to draw.")
    return getattr(source, name)


def _get_series(source: Any, name: str) -> Array:
    values = check_finite("model", _get_attribute(source, name))
    if values.ndim != 1 or not values.size:
        raise_invalid_parameter("model", source, f"a model with {name}, or a 1-D array")
    return values


def _draw_curve(ax: "Axes", first: int, values: Array, xlabel: str, ylabel: str) -> "Axes":
    ax.plot(first + np.arange(len(values)), values, marker="." if len(values) <= 64 else "")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.set(xlabel=xlabel, ylabel=ylabel)
    return ax

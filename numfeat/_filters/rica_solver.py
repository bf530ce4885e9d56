"""RICA's fit: form ``X' X``, find its principal axes, warm-start by Adam, and finish by L-BFGS."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from numfeat import rica
from numfeat._estimator.run import Run, warn_if_unconverged
from numfeat._filters import warm_start
from numfeat._filters.learning import (
    FilterProblem,
    FilterSolution,
    prepare_fit,
    raise_scale_too_small,
)
from numfeat._filters.span import Span, SpanProblem, compute_isotropy, find_span
from numfeat._filters.warm_start import Adam, Round, run_warm_start, split_linear_decay
from numfeat._kernels.layout import KINDS
from numfeat._linalg.rank import EPS64
from numfeat._validation.arrays import Array
from numfeat.lbfgs import Result, StopReason
from numfeat.lbfgs.problem import EuclideanProblem
from numfeat.lbfgs.stopping import ImprovementRule

# Scales are root mean squares of a feature.
_MIN_SCALE = 0.04  # Below this a contrast is nearly quadratic, and L-BFGS finds no sparsity.
_SMALL_SCALE, _HUGE_SCALE = 0.3, 1e4  # Outside this range Adam runs on data scaled to 1.
_INITIAL_STIFFNESS = 2.0  # The largest weight times scale at which Adam's first steps converge.
_MAX_STIFFNESS = 10.0  # Above this weight times scale, L-BFGS alone converges very slowly.
# Ratios of an axis's mean square to the median.
_WEAK_RATIO = 3e-3  # Below this, and below 1, a filter along the axis would hardly respond.
_ANISOTROPY_RATIO = 10.0  # Above this, L-BFGS is preconditioned.
_DOMINANT_RATIO = 100.0  # Above this, the axis gets a filter of its own.
_WEAK_WEIGHT = 0.01  # The part of a filter's length that stays on the weak axes.

_MIN_ITERATIONS = 20  # A shorter fit is meant to stop early, and gets no warm start.
_MIN_PROBLEM_SIZE = 1e6  # n p q. Below this, L-BFGS alone is as fast.
_BATCH_SIZE, _LEARNING_RATE = 384, 1.1
_MIN_STEPS, _MAX_STEPS = 300, 7000
# L-BFGS stops when so many iterations lower the objective by this fraction of the contrast term.
# It can stall and recover far from a minimum, and converges only linearly on anisotropic data.
_WARM_START_RULE, _COLD_START_RULE, _PRECONDITIONED_RULE = (5e-5, 4), (5e-5, 25), (5e-4, 10)
_RESTART_MARGIN = 0.01  # Of the objective.
_ROUNDING_PER_COLUMN = 8 * EPS64  # Of the reconstruction term, relative to the trace of X' X.
_DEFAULT_GRADIENT_TOL = 1e-6


def fit_rica(
    problem: FilterProblem, weight: float, contrast: str, signs: Array, objective_divisor: float
) -> FilterSolution:
    """Minimize n h, as MATLAB does. The table and callback see it over `objective_divisor`."""
    gram, start, random = prepare_fit(problem)
    objective = rica.Objective(gram, weight, contrast, signs)
    with Run(problem.run_parameters, lambda V: rica.normalize(V)[0].T, objective_divisor) as run:
        span = None if problem.solver == "lbfgs" else find_span(gram)
        if span is None:
            _require_scale(problem, objective)
            rule = None
            if problem.solver == "auto":
                rule = _select_rule(problem, objective, start, *_COLD_START_RULE)
            result = run.minimize(EuclideanProblem(objective), start, rule)
        else:
            result = _minimize_in_span(run, problem, objective, span, start, random)
    if problem.solver != "adam":
        warn_if_unconverged(result, problem.run_parameters.messages)
    return FilterSolution(rica.normalize(result.x)[0], gram.shift, gram.scale, result)


class _Axes(NamedTuple):
    """The roles of the principal axes.

    The filters are optimized within `span`. Each of its first `dominant_count` axes starts with a
    filter of its own, as it has at a minimum. `perturbation` (p x q) is added to unit filters.
    """

    span: Span
    dominant_count: int
    perturbation: Array

    @property
    def remainder(self) -> Span:
        return self.span.select_axes(self.dominant_count)

    def complete_filters(self, W: Array) -> Array:
        """All q filters, from the filters `W` that lie in the `remainder`."""
        k, lengths = self.dominant_count, np.linalg.norm(W, axis=0)
        lengths = np.concatenate([np.full(k, lengths.mean()), lengths])
        return np.hstack([self.span.axes[:, :k] * lengths[:k], W]) + self.perturbation * lengths


def _assign_axes(problem: FilterProblem, weight: float, span: Span, noise: Array) -> _Axes:
    """The objective sends surplus filters, and at a low `weight` all of them, to the weakest axis.
    So weak axes below a gap are not optimized; the filters keep a small part on them, for rank."""
    median, axis_count = span.get_median(problem.q), len(span.squares)
    strong_count = int((span.squares > min(_WEAK_RATIO * median, 1)).sum())
    has_gap = span.squares[strong_count - 1] > median / _ANISOTROPY_RATIO
    if has_gap and (problem.q > axis_count or weight < 1):
        axis_count = strong_count
    perturbation = _WEAK_WEIGHT * span.select_axes(axis_count).project(noise)
    k = int((span.squares > _DOMINANT_RATIO * median).sum()) if problem.init is None else 0
    # Exactly on a dominant axis, a filter is at a saddle point unless the axis is far above 1.
    remainder = span.select_axes(k, axis_count)
    perturbation[:, :k] = remainder.project(noise[:, :k]) / (2 + 2 * span.squares[:k])
    return _Axes(span.select_axes(0, axis_count), k, perturbation)


def _minimize_in_span(
    run: Run, problem: FilterProblem, objective: rica.Objective, span: Span, start: Array,
    random: "np.random.Generator",
) -> Result:  # fmt: skip
    """Project `start` into the span, run Adam where it helps, and then L-BFGS."""
    gram, noise = objective.gram, random.standard_normal(start.shape) / len(start) ** 0.5
    axes = _assign_axes(problem, objective.reconstruction_weight, span, noise)
    sampled_objective = replace(objective, gram=gram.sample_rows(warm_start.SAMPLE_SIZE, random))
    start, noise = start[:, axes.dominant_count :], noise[:, axes.dominant_count :]
    W = axes.remainder.project(start)
    is_outside = np.linalg.norm(W, axis=0) < 1e-3 * np.linalg.norm(start, axis=0)
    W = np.where(is_outside, axes.remainder.project(noise), W)
    start = axes.complete_filters(W)
    if problem.solver != "adam" and not _needs_warm_start(problem, objective, axes):
        _require_scale(problem, objective)
        return _finish_by_lbfgs(run, problem, objective, sampled_objective, axes, start)
    first = Round(start, *(sampled_objective if problem.solver == "adam" else objective)(start))
    run.evaluation_count += problem.solver != "adam"
    weights = map(axes.complete_filters, _run_adam(problem, objective, axes.remainder, W, random))
    result = run_warm_start(run, first, _estimate_rounds(sampled_objective, first, weights))
    if problem.solver == "adam" or result.stop_reason is StopReason.CALLBACK:
        return result
    return _finish_by_lbfgs(run, problem, objective, sampled_objective, axes, result.x)


def _finish_by_lbfgs(
    run: Run, problem: FilterProblem, objective: rica.Objective, sampled_objective: rica.Objective,
    axes: _Axes, start: Array,
) -> Result:  # fmt: skip
    """L-BFGS from `start`, and again from the first q axes if a filter stalls on a weaker one."""
    span, q, is_warm = axes.span, problem.q, bool(run.trace)
    magnitude = objective.reconstruction_weight * objective.gram.trace
    magnitude = magnitude + abs(run.trace[0].fun) if is_warm else 0.0

    def minimize_from(V: Array) -> Result:
        rule, scales = _WARM_START_RULE if is_warm else _COLD_START_RULE, None
        if span.squares[0] > _ANISOTROPY_RATIO * span.get_median(q):
            rule, scales = _PRECONDITIONED_RULE, _compute_preconditioner(span, V)
        span_problem = SpanProblem(objective, span, scales, is_warm=is_warm, magnitude=magnitude)
        return run.minimize(span_problem, V, _select_rule(problem, sampled_objective, V, *rule))

    result = minimize_from(start)
    if problem.init is None and q <= len(span.squares) and run.can_continue(result):
        U, _, Vt = np.linalg.svd(span.axes[:, :q].T @ rica.normalize(result.x)[0])
        starts = [span.axes[:, :q] @ R + axes.perturbation for R in (np.eye(q), U @ Vt)]
        *values, last_value = (sampled_objective(V)[0] for V in (*starts, result.x))
        # The reconstruction error is a difference of terms as large as the trace.
        relative_error = _ROUNDING_PER_COLUMN * len(start)
        rounding_error = relative_error * objective.reconstruction_weight * objective.gram.trace
        if min(values) < last_value - _RESTART_MARGIN * abs(result.fun) - rounding_error:
            return minimize_from(starts[np.argmin(values)])
    return result


def _require_scale(problem: FilterProblem, objective: rica.Objective) -> None:
    gram, min_scale = objective.gram, _MIN_SCALE * math.sqrt(min(problem.q / objective.gram.p, 1))
    if gram.root_mean_square < min_scale and problem.run_parameters.max_iter:
        raise_scale_too_small(problem, gram, min_scale)


def _needs_warm_start(problem: FilterProblem, objective: rica.Objective, axes: _Axes) -> bool:
    """Whether to run Adam first. Its large first steps would erase whatever an `init` holds."""
    scale = math.sqrt(axes.remainder.squares[: problem.q - axes.dominant_count].mean())
    if problem.init is not None or problem.run_parameters.max_iter < _MIN_ITERATIONS:
        return False
    if objective.contrast == "sqrt" and scale < _MIN_SCALE:
        return False
    is_stiff = axes.dominant_count > 0 or objective.reconstruction_weight * scale > _MAX_STIFFNESS
    is_large = problem.rows.n * problem.rows.p * problem.q > _MIN_PROBLEM_SIZE
    return is_stiff or scale < _SMALL_SCALE or is_large


def _count_steps(problem: FilterProblem, squares: Array) -> int:
    """More rows make finer structure worth finding, and more unknowns make it harder to find.
    Where a few axes hold most of the `squares`, the others have little to add."""
    isotropy = max(compute_isotropy(squares), 0.3) ** 1.5
    step_count = (
        min(28 * math.sqrt(problem.rows.n), 4 * problem.rows.p * problem.q, _MAX_STEPS) * isotropy
    )
    return int(min(max(step_count, _MIN_STEPS), 7 * problem.run_parameters.max_iter))


def _run_adam(
    problem: FilterProblem,
    objective: rica.Objective,
    span: Span,
    W: Array,
    random: "np.random.Generator",
) -> Iterator[Array]:
    """The weights after each round, from `W`. Two changes that hardly move the minima help Adam.

    Tiny data is scaled up, since on it a contrast is nearly quadratic. And a large reconstruction
    weight, whose curvature would block the first steps, grows as the learning rate decays.
    """
    q, max_iter = W.shape[1], problem.run_parameters.max_iter
    scale, weight = math.sqrt(span.squares[:q].mean()), objective.reconstruction_weight
    gain = 1.0 if _SMALL_SCALE <= scale <= _HUGE_SCALE else 1 / scale
    weight *= _HUGE_SCALE if scale > _HUGE_SCALE else 1  # The reconstruction must still dominate.
    C = span.squares * gain**2
    step_count, max_rounds = max_iter, max_iter
    batch_size, learning_rate = warm_start.ADAM_BATCH_SIZE, warm_start.ADAM_LEARNING_RATE
    if problem.solver != "adam":
        step_count, max_rounds = _count_steps(problem, C[:q]), max_iter // 2
        batch_size, learning_rate = _BATCH_SIZE, _LEARNING_RATE
    adam = Adam(
        objective.gram, span.axes * gain, C, span.axes.T @ W, KINDS.index(objective.contrast),
        batch_size=batch_size, max_steps=step_count, random=random,
        signs=np.broadcast_to(objective.signs, problem.q)[-q:],
    )  # fmt: skip
    # The part of C that all axes share only adds curvature. The excess over it decides which axes
    # the filters span, so on nearly white data its weight grows first.
    excess_fraction = max(1 - C[-1] / C[:q].mean(), 1e-6)
    for decay_factors in split_linear_decay(step_count, max_rounds):
        learning_rates = learning_rate * decay_factors
        limit = _INITIAL_STIFFNESS * _LEARNING_RATE / (scale * gain * learning_rates[:, None])
        excess = (C - C[-1]) * np.minimum(weight, limit / excess_fraction)
        weighted_squares = excess + C[-1] * np.minimum(weight, limit)
        adam.run_steps(learning_rates, 2 * adam.batch_size * weighted_squares)
        yield span.axes @ adam.W


def _estimate_rounds(
    sampled_objective: rica.Objective, first: Round, weights: Iterator[Array]
) -> Iterator[Round]:
    bias = sampled_objective(first.W)[0] - first.value  # This hardly depends on W.
    for W in weights:
        value, gradient = sampled_objective(W)
        yield Round(W, value - bias, gradient)


def _compute_preconditioner(span: Span, V: Array) -> Array:
    """The inverse root (r x q) of the reconstruction error's curvature, up to a factor. For axis i
    and filter j, that curvature is about the sum of their mean squares."""
    responses = span.squares @ (span.axes.T @ rica.normalize(V)[0]) ** 2
    floor = 0.01 * max(span.get_median(V.shape[1]), 0.01 * min(span.squares[0], 1))
    return (1 + (span.squares[:, None] + responses) / floor) ** -0.5


def _select_rule(
    problem: FilterProblem,
    sampled_objective: rica.Objective,
    V: Array,
    tolerance: float,
    window: int,
) -> ImprovementRule:
    """Improvement is relative to the contrast, since the reconstruction can be a huge constant."""
    contrast, _ = replace(sampled_objective, reconstruction_weight=0.0, signs=np.ones(1))(V)
    if problem.run_parameters.gradient_tol < _DEFAULT_GRADIENT_TOL:
        tolerance = 0.0  # Such a gradient_tol asks for a stationary point.
    return ImprovementRule(*problem.stopping_limits, tolerance * abs(contrast), window)

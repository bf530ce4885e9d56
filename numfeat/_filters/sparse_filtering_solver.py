"""Sparse filtering's fit: form ``X' X``, warm-start by Adam, and finish by L-BFGS.

Apart from its epsilon, the objective depends on W only through ``X W``, at any scale. So the solver
may rescale the data along any axis, and fold that into the weights.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from numfeat import sparse_filtering
from numfeat._data.gram import Gram
from numfeat._data.threads import limit_blas_threads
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
from numfeat._kernels.layout import SPARSE_FILTERING
from numfeat._validation.arrays import Array
from numfeat._validation.parameters import raise_invalid_parameter
from numfeat.lbfgs import Record, Result, StopReason
from numfeat.lbfgs.problem import EuclideanProblem
from numfeat.lbfgs.stopping import ImprovementRule

_MIN_RESPONSE = 1e-3  # The objective's epsilon of 1e-8 smooths responses below a tenth of this.
_SMALL_SCALE = 1e-2  # Below this root mean square of the data, the weights are scaled up.
# Ratios of an axis's mean square to the median.
_DOMINANT_RATIO, _STRONG_RATIO, _OUTLIER_RATIO = 1e3, 10, 1e-6
_MIN_ITERATIONS = 50  # A shorter fit is meant to stop early, and gets no warm start.
_MIN_ROWS, _MIN_WEIGHTS = 2000, 50  # With fewer, L-BFGS alone is as fast.
_DEFAULT_MAX_ITER = 100  # The iterations that the warm start replaces. L-BFGS runs any more.
_MAX_RESOLVED_COLUMNS = 40  # With no more, those iterations reach even the weakest axes.
_BATCH_SIZE, _LEARNING_RATE = 192, 0.1  # At a higher rate, the batches' noise hides weak structure.
# Adam's step limit on unwhitened data grows with the columns, up to _MAX_COUNTED_COLUMNS.
_STEPS_PER_COLUMN, _MAX_COUNTED_COLUMNS, _MIN_STEP_LIMIT = 10, 500, 80
_NO_STEP_LIMIT = 1e9
_ROUNDS_PER_EPOCH, _MIN_ROUND_STEPS, _MAX_ROUNDS = 3, 100, 40
# A stage ends when its last iterations give less than this fraction of the whole improvement.
_ADAM_TOLERANCE, _LBFGS_TOLERANCE, _LBFGS_WINDOW = 0.03, 0.004, 2


class _FixedWindowRule(ImprovementRule):
    """A rule whose window does not grow with the run. This objective keeps falling slowly,
    so a growing window would always hold enough improvement to continue."""

    def check_convergence(self, trace: list[Record], is_short_step: bool) -> StopReason | None:
        recent = trace[-1 - self.window :]
        if len(trace) > self.window and recent[0].fun - recent[-1].fun < self.improvement_tolerance:
            return StopReason.GAIN
        return super().check_convergence(trace, is_short_step)


def fit_sparse_filtering(
    problem: FilterProblem, weight_decay: float
) -> tuple[FilterSolution, Array]:
    """The fit, and the column norms (q) of its features on the training rows."""
    if problem.solver == "adam" and weight_decay:  # Adam keeps the filters' lengths fixed.
        raise_invalid_parameter("weight_decay", weight_decay, '0 with solver="adam"')
    gram, start, random = prepare_fit(problem)
    may_rescale = problem.solver != "lbfgs" and not weight_decay
    is_long = problem.init is None and problem.run_parameters.max_iter >= _MIN_ITERATIONS
    is_small = gram.n < _MIN_ROWS or start.size < _MIN_WEIGHTS
    span, scale, scales, sample = None, gram.root_mean_square, None, gram
    if problem.solver == "adam" or (may_rescale and is_long):
        with limit_blas_threads():  # On more threads, the last bits could depend on their number.
            span, sample = find_span(gram), gram.sample_rows(warm_start.SAMPLE_SIZE, random)
    if span is not None and problem.init is None:
        limited = _limit_squares(span, sample, problem.q)
        if (limited < span.squares).any():
            scale, scales = (limited.sum() / gram.p) ** 0.5, np.sqrt(limited / span.squares)
            gram.passes = replace(gram.passes, dtype=np.float64)  # The responses will cancel.
    weight_scale = 1 / scale if may_rescale and 0 < scale < _SMALL_SCALE else 1.0
    if (length := np.linalg.norm(start, axis=0).max()) * weight_scale * scale < _MIN_RESPONSE:
        raise_scale_too_small(problem, gram, _MIN_RESPONSE / length)
    objective = sparse_filtering.Objective(gram, weight_decay, weight_scale)
    with Run(problem.run_parameters, lambda V: weight_scale * V.T) as run:
        if span is None or (problem.solver == "auto" and scales is None and is_small):
            result = run.minimize(EuclideanProblem(objective), start)
        else:
            result = _minimize_in_span(run, problem, objective, span, scales, start, sample, random)
        W = weight_scale * result.x
        norms, _ = objective.compute_column_norms(W)
    warn_if_unconverged(result, problem.run_parameters.messages)
    return FilterSolution(W, gram.shift, gram.scale, result), norms


def _limit_squares(span: Span, sample: Gram, q: int) -> Array:
    """The mean squares to which the axes are shrunk.

    Random filters would all respond to a dominant axis alone, so it is shrunk to the strongest
    other axis. An axis that is strong only because of outliers is nearly removed: the objective is
    lowest where all filters but one respond only to an outlier, and the features are then constant.
    """
    median = span.get_median(q)
    limited = np.minimum(span.squares, span.squares[span.squares < _DOMINANT_RATIO * median][0])
    k = int((span.squares > _STRONG_RATIO * median).sum())
    if k:
        axes = span.axes[:, :k]
        Z = sample.standardize(sample.passes.rows.X) @ axes
        typical = np.quantile((Z - np.median(Z, axis=0)) ** 2, 0.99, axis=0, method="lower")
        variances = span.squares[:k] - (sample.mean @ axes) ** 2
        limited[:k][variances > _STRONG_RATIO * (typical + median)] = _OUTLIER_RATIO * median
    return limited


def _minimize_in_span(
    run: Run, problem: FilterProblem, objective: sparse_filtering.Objective, span: Span,
    scales: Array | None, start: Array, sample: Gram, random: "np.random.Generator",
) -> Result:  # fmt: skip
    """Adam and then L-BFGS, with the axes of the data multiplied by `scales` (r)."""
    gram, parameters, length = objective.gram, problem.run_parameters, objective.gram.p**0.5
    basis = span.axes if scales is None else span.axes * scales
    squares = span.squares if scales is None else span.squares * scales**2
    isotropy = compute_isotropy(squares[squares > _OUTLIER_RATIO * 2 * span.get_median(problem.q)])
    gain, W = length / squares.mean() ** 0.5, span.axes.T @ start
    start = start if scales is None else basis @ W
    W[:, ~W.any(axis=0)] = 1  # A filter in the null space cannot be normalized.
    schedule: Iterator[Array]
    if problem.solver == "adam":
        batch_size, max_steps = warm_start.ADAM_BATCH_SIZE, parameters.max_iter
        schedule = (warm_start.ADAM_LEARNING_RATE * d for d in split_linear_decay(max_steps))
    else:
        round_steps, max_rounds = _size_rounds(problem, isotropy)
        batch_size, max_steps = _BATCH_SIZE, max_rounds * round_steps
        schedule = _schedule_by_progress(run, round_steps, max_rounds)
    adam = Adam(
        gram, basis * gain, squares * gain**2, W, SPARSE_FILTERING,
        batch_size=batch_size, max_steps=max_steps, random=random,
    )  # fmt: skip

    def run_round(learning_rates: Array) -> Round:
        value = adam.run_steps(learning_rates)
        gradient = adam.gradient * (gram.n / adam.batch_size / length)
        return Round(basis @ adam.W * length, value, gradient)

    first = Round(start, *replace(objective, gram=sample)(start))
    result = run_warm_start(run, first, map(run_round, schedule))
    if problem.solver == "adam" or result.stop_reason is StopReason.CALLBACK:
        return result
    # Where the structure is weak, the batches' noise hides it, and L-BFGS still has work to do.
    # On unwhitened data L-BFGS never stops gaining, so it must gain more there to continue.
    tolerance = _LBFGS_TOLERANCE / isotropy**0.5 * abs(first.value - result.fun)
    window = _LBFGS_WINDOW + max(parameters.max_iter - _DEFAULT_MAX_ITER, 0)
    scales = None if scales is None else scales[:, None]
    span_problem = SpanProblem(objective, span, scales, is_warm=True, magnitude=first.value)
    rule = _FixedWindowRule(*problem.stopping_limits, tolerance, window)
    return run.minimize(span_problem, result.x, rule)


def _size_rounds(problem: FilterProblem, isotropy: float) -> tuple[int, int]:
    """The steps in each round, and the maximum number of rounds.

    On whitened data, whose `isotropy` is near 1, the progress decides when Adam stops. On other
    data Adam would reach weak axes that `max_iter` iterations of L-BFGS do not, and give worse
    features, so its steps are limited. That limit is fitted to images and their patches.
    """
    depth = min(problem.run_parameters.max_iter / _DEFAULT_MAX_ITER, 1)
    step_limit = _NO_STEP_LIMIT
    if problem.rows.p > _MAX_RESOLVED_COLUMNS:
        base_steps = _STEPS_PER_COLUMN * min(problem.rows.p, _MAX_COUNTED_COLUMNS)
        step_limit = base_steps * isotropy**2 / max(1 - isotropy**2, 1e-6)  # Huge if whitened.
        step_limit = max(step_limit, _MIN_STEP_LIMIT) * depth
    epoch_steps = problem.rows.n / _BATCH_SIZE
    round_steps = max(epoch_steps / _ROUNDS_PER_EPOCH, _MIN_ROUND_STEPS)
    round_steps = max(min(round_steps, epoch_steps, step_limit / 4), 5)
    return int(round_steps), round(min(_MAX_ROUNDS * depth, step_limit / round_steps))


def _schedule_by_progress(run: Run, round_steps: int, max_rounds: int) -> Iterator[Array]:
    """Each round's learning rates: constant until the objective plateaus, and then decaying
    linearly to 0 over as many rounds again."""
    for round_count in range(1, max_rounds // 2 + 1):
        yield np.full(round_steps, _LEARNING_RATE)
        first, earlier, last = (run.trace[i].fun for i in (0, round_count * 2 // 3, -1))
        if round_count > 1 and earlier - last < _ADAM_TOLERANCE * (first - last):
            break
    for decay_factors in split_linear_decay(round_count * round_steps, round_count):
        yield _LEARNING_RATE * decay_factors

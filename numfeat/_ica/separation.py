"""ICA's fit: whiten, initialise the rotation, minimise the contrast, and sort the sources."""

from typing import NamedTuple

import numpy as np

from numfeat import ica
from numfeat._data.passes import Passes
from numfeat._data.rows import Rows
from numfeat._data.threads import limit_blas_threads
from numfeat._estimator.run import MessageTemplates, Run, RunParameters, warn_if_unconverged
from numfeat._ica import saddles
from numfeat._linalg.eigen import compute_signs
from numfeat._pca.columns import Preprocessing
from numfeat._pca.solvers import Eigenproblem, select_solver
from numfeat._validation.arrays import Array
from numfeat._validation.errors import warn
from numfeat._validation.parameters import check_integer
from numfeat.lbfgs import Result

_MIN_ROWS_PER_SOURCE, _WARNING_ROWS_PER_SOURCE = 2, 10
_MIN_SAMPLE_ROWS = 2000  # Also the size of the saddle-point test's sample.
_SAMPLE_ROWS_PER_SOURCE = 200
_WARM_START_TOLERANCE = 5e-4  # Of 1 - |cos| between an output and its update: about 0.03 radians.
_MIN_SAMPLE_VARIANCE = 1e-4  # A sample can miss a source that is nonzero in only a few rows.
_MAX_RESTARTS = 20
_MIN_RESTART_GAIN = 1.001  # The negentropy after a restart, relative to the best before it.


class Separation(NamedTuple):
    """The sources are ``(x - mean) @ unmixing``, and ``s @ mixing.T + mean`` maps them back."""

    mean: Array
    unmixing: Array
    mixing: Array
    signs: Array
    variance_ratios: Array
    result: Result


def separate_sources(
    rows: Rows,
    n_components: float | None,
    contrast: str,
    init: Array | None,
    random: "np.random.Generator",
    parameters: RunParameters,
) -> Separation:
    """The sources in the top `n_components` (a count, a fraction of the variance, or the rank).

    `init` (q x p) is an initial unmixing matrix.
    """
    messages, count = parameters.messages, int(n_components or 0)
    _require_rows(rows, count, messages)
    rows = rows.persist()
    # BLAS's thread count changes the last bits of the whitening, and the iterations amplify them.
    with limit_blas_threads():
        eigenproblem = Eigenproblem(Preprocessing(ddof=0), n_components)
        solution = select_solver(rows, eigenproblem)(rows, eigenproblem)
        rank, mean = solution.spectrum.rank, solution.columns.shift
        check_integer(messages.count_option, count or 1, 1, rank, f", the rank of {messages.data}")
        white, inverse = solution.spectrum.compute_whitening()
        q = white.shape[1]
        _require_rows(rows, q, messages)
        if rows.n < _WARNING_ROWS_PER_SOURCE * q:
            warn(
                f"{_describe_too_few_rows(rows, q, messages)} With fewer than "
                f"{_WARNING_ROWS_PER_SOURCE * q} they overfit; lower {messages.count_option}."
            )

        # A sixth of the rows, kept between one and three times the number that q sources need.
        min_size = max(_MIN_SAMPLE_ROWS, _SAMPLE_ROWS_PER_SOURCE * q)
        size = min(max(rows.n // 6, min_size), 3 * min_size) if init is None else _MIN_SAMPLE_ROWS
        sample = _draw_whitened_sample(rows, size, mean, white, random)
        if init is None:
            W = ica.nearest_rotation(random.standard_normal((q, q)))
            W = _run_warm_start(sample, W, contrast, parameters.max_iter // 5, len(sample) < rows.n)
        else:
            W = ica.nearest_rotation((init / abs(init).max() @ inverse).T)
        if len(sample) > _MIN_SAMPLE_ROWS:
            sample = Rows(sample).sample(_MIN_SAMPLE_ROWS, random)

        passes = Passes(rows, np.float64, np.array([mean, np.ones(rows.p)]))
        problem = ica.Rotations(passes, white, contrast)
        with Run(parameters, lambda W: (white @ W).T) as run:
            result = _minimize_with_restarts(run, problem, W, sample.T)
        unmixing, mixing = white @ result.x, inverse @ result.x
    if q > 1 and not (init is None and result.converged):  # The warm start may need no refinement.
        warn_if_unconverged(result, messages)

    ratios = np.einsum("ij,ij->j", mixing, mixing) / solution.columns.total_variance
    order, flips = np.argsort(-ratios, kind="stable"), compute_signs(mixing)
    unmixing, mixing = (unmixing * flips)[:, order], (mixing * flips)[:, order]
    return Separation(mean, unmixing, mixing, problem.signs[order], ratios[order], result)


def _describe_too_few_rows(rows: Rows, q: int, messages: MessageTemplates) -> str:
    hint = f" {messages.data} looks transposed: each instant must be a {messages.sample}."
    cause = f"{messages.data} has {rows.n} sample(s), which is too few for {q} sources."
    return cause + hint if rows.p > rows.n else cause


def _require_rows(rows: Rows, q: int, messages: MessageTemplates) -> None:
    if q > 1 and rows.n <= _MIN_ROWS_PER_SOURCE * q:
        raise ValueError(
            f"{_describe_too_few_rows(rows, q, messages)} Pass more than "
            f"{_MIN_ROWS_PER_SOURCE * q} {messages.sample}s, or a lower {messages.count_option}."
        )
    if rows.n < 2:
        raise ValueError(f"{messages.data} has 1 sample(s), and this fit needs more than 1.")


def _draw_whitened_sample(
    rows: Rows, size: int, mean: Array, white: Array, random: "np.random.Generator"
) -> Array:
    """`size` whitened rows in float32. They are column-major, which is faster for small q."""
    X, Z = rows.sample(size, random), np.empty((white.shape[1], min(size, rows.n)), np.float32)
    for start in range(0, len(X), _MIN_SAMPLE_ROWS):
        block = slice(start, start + _MIN_SAMPLE_ROWS)
        Z[:, block] = white.T @ np.subtract(X[block].T, mean[:, None], order="C")
    return Z.T


def _run_warm_start(
    sample: Array, W: Array, contrast: str, max_iter: int, is_subset: bool
) -> Array:
    """The rotation `W` after FastICA's fixed-point iterations on the whitened `sample`.

    Far from a minimum they need fewer passes than L-BFGS. A subset of the rows is centred and
    whitened again, since its sampling error in variance would outweigh the weak non-Gaussianity of
    the first mixtures. ZCA does that without a rotation, so the result also suits all the rows.
    """
    zca = np.eye(len(W))
    if is_subset:
        sample -= sample.mean(axis=0)
        S, U = np.linalg.eigh((sample.T @ sample).astype(np.float64) / len(sample))
        zca = U / np.sqrt(np.maximum(S, _MIN_SAMPLE_VARIANCE)) @ U.T
    problem = ica.Rotations(Passes(Rows(sample), np.float32), zca, contrast)
    for _ in range(max_iter):
        M, _values, curvatures = problem.compute_means(W)
        update = ica.nearest_rotation(M - np.diag(curvatures))
        W = W @ update
        if abs(update.diagonal()).min() > 1 - _WARM_START_TOLERANCE:
            break
    return W


def _minimize_with_restarts(run: Run, problem: ica.Rotations, W: Array, Z: Array) -> Result:
    """Minimise the contrast from `W`, and restart while a pair of outputs is still a mixture.

    `Z` (q x m) is a sample of the whitened data.
    """
    result, max_negentropy = run.minimize(problem, W), 0.0
    for _ in range(_MAX_RESTARTS):
        if not (result.converged and run.can_continue(result)):
            break
        outputs = result.x.T.astype(np.float32) @ Z
        if (rotated := saddles.rotate_mixed_pairs(result.x, outputs)) is None:
            break
        negentropy = saddles.compute_negentropy(outputs).sum()
        odd_mask = saddles.is_skew_dominant(rotated.T @ Z)
        is_repeat = (odd_mask == problem.odd_mask).all()
        if is_repeat and negentropy <= _MIN_RESTART_GAIN * max_negentropy:
            break
        problem.odd_mask = odd_mask
        result, max_negentropy = run.minimize(problem, rotated), max(max_negentropy, negentropy)
    return result

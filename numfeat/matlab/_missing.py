"""PCA with missing values: `ppca`, and the pairwise covariance and ALS that `pca` offers."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from numfeat._data.moments import require_scatter_memory
from numfeat._data.rows import as_rows
from numfeat._data.threads import limit_threads_for_size
from numfeat._linalg.covariance import Covariance
from numfeat._linalg.rank import compute_tolerance
from numfeat._pca.columns import ColumnStatistics
from numfeat._pca.em import EMResult, fit_em
from numfeat._pca.observed import compute_posterior, split_batches
from numfeat._pca.pca import PCA
from numfeat._pca.spectrum import Spectrum, decompose_covariance
from numfeat._validation.arrays import Array
from numfeat._validation.errors import require_memory, warn
from numfeat._validation.parameters import raise_invalid_parameter
from numfeat.matlab import _args
from numfeat.matlab._args import Outputs, cast_like
from numfeat.matlab._scaling import Weighting, require_no_infinity

_DAMPING = 1e-10  # Of an ALS step, so that an undetermined parameter keeps its value.


class IterationOptions(NamedTuple):
    """The struct Options, as `statset` makes it."""

    MaxIter: int = 1000
    TolFun: float = 1e-6
    TolX: float = 1e-6
    Display: str = "off"

    def report(self, name: str, iteration_count: int, converged: bool, rms_residual: float) -> None:
        if self.Display != "off":
            print(f"{name}: {iteration_count} iterations, RMS residual {rms_residual:.6g}")
        if not converged:
            warn(
                f"{name} reached MaxIter={self.MaxIter} before it converged. Pass "
                "Options={'MaxIter': ...} with a higher limit, or fit fewer components."
            )


class PPCASolution(NamedTuple):
    """The output S of `ppca`. Xexp (n x K) holds the posterior means of the latent variables."""

    W: Array
    Xexp: Array
    Recon: Array
    v: float
    NumIter: int
    RMSResid: float
    nloglk: float


def _parse_iteration_options(value: Any) -> IterationOptions:
    fields = {
        k: v for k, v in _args.parse_struct("Options", value).items() if not _args.is_empty(v)
    }
    options = _args.parse_options(IterationOptions()._asdict(), (), fields)
    return IterationOptions(
        _args.parse_limit("MaxIter", options["MaxIter"], 1),
        _args.parse_nonnegative("TolFun", options["TolFun"]),
        _args.parse_nonnegative("TolX", options["TolX"]),
        _args.parse_choice("Display", options["Display"], ("off", "final", "iter")),
    )


def _parse_initial_matrix(name: str, value: Any, shape: tuple[int, int]) -> Array:
    """A copy of the option `name`; zeros if it is None."""
    if value is None:
        return np.zeros(shape)
    matrix = _args.parse_finite_matrix(name, _args.vector_to_column(name, value))
    if matrix.shape != shape or not matrix.any(axis=0).all():
        raise_invalid_parameter(name, value, "a {} x {} matrix with no zero column".format(*shape))
    return matrix.copy()


def _find_present(name: str, X: Array) -> Array:
    """The mask of the entries that are not NaN. Each column must have one."""
    require_no_infinity(X, name)
    present = np.asarray(~np.isnan(X))
    if not (has_entry := present.any(axis=0)).all():
        raise ValueError(f"Column {has_entry.argmin()} of {name} has only NaN. Drop that column.")
    return present


def _compute_latent_means(Y: Array, model: EMResult) -> Array:
    W, v = model.W, model.noise_variance
    batches = split_batches(len(Y), max(len(W), W.shape[1] ** 2))
    return np.vstack([compute_posterior(Y[batch] - model.mean, W, v).scores for batch in batches])


def ppca(Y: Any, K: Any, /, *pairs: Any, nargout: int | None = None, **keywords: Any) -> Any:
    """Probabilistic PCA of `Y` (n x p), in which NaN is a missing value, with K < p components.

    Returns coeff (p x K), score (n x K), pcvar (K), mu (p), the noise variance v, and S, a named
    tuple of W, Xexp, Recon, v, NumIter, RMSResid and nloglk. Recon is ``score @ coeff.T + mu``.

    Options
    -------
    Options : a dict of MaxIter (1000), TolFun and TolX (1e-6), and Display ("off")
        The smaller tolerance bounds the parameters' relative error.
    W0 : (p, K), and v0
        These are validated but not used: the start is the PCA of the mean-imputed data.

    Examples
    --------
    >>> ppca([[0, 0], [1, 2], [2, np.nan], [3, 6]], 1).S.Recon[2].round(2)
    array([2., 4.])
    """
    Y, outputs = _args.parse_matrix("Y", Y), Outputs(nargout, "coeff score pcvar mu v S")
    options = _args.parse_options(dict.fromkeys(["W0", "v0", "Options"]), pairs, keywords)
    (n, p), iteration = Y.shape, _parse_iteration_options(options["Options"])
    if (max_rank := min(n - 1, p)) < 2:
        raise ValueError(f"Y has shape {Y.shape}; ppca needs at least 3 rows and 2 columns.")
    K = _args.parse_integer("K", K, 1, max_rank - 1)
    _parse_initial_matrix("W0", options["W0"], (p, K))
    if options["v0"] is not None:
        _args.parse_positive("v0", options["v0"])
    present, tolerance = _find_present("Y", Y), min(iteration.TolFun, iteration.TolX)

    model = fit_em(as_rows(Y), K, tolerance=tolerance, max_iter=iteration.MaxIter)
    v, norms = model.noise_variance, np.linalg.norm(model.W, axis=0)
    coeff, Xexp = model.W / norms, _compute_latent_means(Y, model)
    score = Xexp * (norms + v / norms)  # This undoes the posterior's shrinkage toward 0.
    pcvar = np.maximum(np.linalg.eigvalsh(np.atleast_2d(np.cov(score.T)))[::-1], 0)
    reconstruction = score @ coeff.T + model.mean
    rms_residual = float(np.sqrt(np.mean((Y - reconstruction)[present] ** 2)))
    iteration.report("ppca", model.n_iter, model.converged, rms_residual)
    W, Xexp, reconstruction = cast_like(Y, model.W, Xexp, reconstruction)
    S = PPCASolution(W, Xexp, reconstruction, v, model.n_iter, rms_residual, -model.log_likelihood)
    return outputs.pack(*cast_like(Y, coeff, score, pcvar, model.mean), v, S)


def _standardize_present(weighting: Weighting) -> tuple[Array, Array, Array, Array]:
    """``(X - shift) / scale``, the mask of its present entries, the shift and the scale."""
    X, scale, present = weighting.X, weighting.scale, _find_present("X", weighting.X)
    means, variances = weighting.compute_statistics()
    if scale is None:
        tolerance = compute_tolerance(as_rows(X).machine_epsilon, means, variances)
        scale = tolerance.compute_deviations(variances)
    shift = means if weighting.centered else np.zeros_like(means)
    return (X - shift) / scale, present, shift, scale


def decompose_pairwise(weighting: Weighting) -> tuple[ColumnStatistics, Spectrum]:
    """The PCA of the covariance whose entry (i, j) uses the rows that have both columns."""
    require_scatter_memory(weighting.X.shape[1])
    T, present, shift, scale = _standardize_present(weighting)
    weights = np.ones(len(T)) if weighting.weights is None else weighting.weights
    T, indicators = np.where(present, T, 0) * np.sqrt(weights)[:, None], present.astype(np.float64)
    divisors = indicators.T @ indicators - weighting.centered
    if divisors.min() < 1:
        i, j = divmod(int(divisors.argmin()), len(divisors))
        raise ValueError(
            f"Columns {i} and {j} of X are both present in {(present[:, i] & present[:, j]).sum()} "
            "row(s), too few for Rows='pairwise'. Use Algorithm='als', or ppca."
        )
    covariance = Covariance(T.T @ T / divisors)
    variances, offsets = covariance.variances, shift / scale * np.sqrt(weights.mean())
    tolerance = compute_tolerance(as_rows(weighting.X).machine_epsilon, offsets, variances)
    mask = tolerance.find_nonconstant(variances)
    correlation = covariance.select_columns(mask).rescale(tolerance.compute_units(variances)[mask])
    with limit_threads_for_size(len(mask)):
        smallest = np.linalg.eigvalsh(correlation.matrix).min(initial=0)
        if smallest < -tolerance.relative:
            raise ValueError(
                "With Rows='pairwise', the covariance of X is not positive semidefinite: its "
                f"correlation has the eigenvalue {smallest:.3g}. Use Algorithm='als', or ppca."
            )
        spectrum = decompose_covariance(covariance, tolerance)
    divisor = len(T) - weighting.centered
    return ColumnStatistics(shift, scale, divisor, None, variances, tolerance), spectrum


def reconstruct_by_als(weighting: Weighting, k: int, options: Mapping[str, Any]) -> Weighting:
    """`weighting` with X replaced by the least-squares fit of rank `k` to its present entries."""
    (n, p), centered = weighting.X.shape, weighting.centered
    iteration = _parse_iteration_options(options["Options"])
    coeff = _parse_initial_matrix("Coeff0", options["Coeff0"], (p, k))
    score = _parse_initial_matrix("Score0", options["Score0"], (n, k))
    T, present, shift, scale = _standardize_present(weighting)
    if k >= min(n - centered, p):  # Any completion fits exactly, so take the most probable one.
        fit = T if present.all() else PCA(missing="em").fit(T).impute(T)
        return weighting._replace(X=fit * scale + shift, scale=scale)

    require_memory(3 * (n + p) * k**2, f"ALS for {k} components", "Lower NumComponents.")
    coeff, mean, weights = coeff / scale[:, None], np.zeros(p), weighting.weights
    if not (coeff.any() or score.any()):
        model = fit_em(as_rows(T, weights=weights), k, center=centered)
        coeff, score, mean = model.W, _compute_latent_means(T, model), model.mean
    if centered:  # The mean is one more column of coeff, whose scores are 1.
        coeff, score = np.column_stack([coeff, mean]), np.column_stack([score, np.ones(n)])
    entry_weights = present * (1.0 if weights is None else weights[:, None])
    with limit_threads_for_size(min(n, p)):
        fit = _alternate(np.where(present, T, 0), entry_weights, coeff, score, k, iteration)
    return weighting._replace(X=fit * scale + shift, scale=scale)


def _alternate(
    T: Array, weights: Array, coeff: Array, score: Array, k: int, iteration: IterationOptions
) -> Array:
    """The ``score @ coeff.T`` that minimises the weighted squared error. `k` scores are free."""
    fit, rms_residual, count, converged = score @ coeff.T, np.inf, 0, False
    while not converged and count < iteration.MaxIter:
        coeff += _solve_weighted(score, (T - fit).T, weights.T)
        score[:, :k] += _solve_weighted(coeff[:, :k], T - score @ coeff.T, np.sign(weights))
        previous_fit, previous_rms, fit = fit, rms_residual, score @ coeff.T
        rms_residual = np.average((T - fit) ** 2, weights=weights) ** 0.5
        has_stalled = previous_rms - rms_residual <= iteration.TolFun * rms_residual
        converged = has_stalled or abs(fit - previous_fit).max() <= iteration.TolX * abs(fit).max()
        count += 1
    iteration.report("pca's Algorithm='als'", count, converged, rms_residual)
    return fit


def _solve_weighted(A: Array, B: Array, weights: Array) -> Array:
    """For each row b of `B` and w of `weights`, the x that minimises ``w @ (A @ x - b) ** 2``."""
    norms = np.linalg.norm(A, axis=0)
    A, k = A / (norms := np.where(norms, norms, 1)), len(norms)
    grams = (weights @ (A[:, :, None] * A[:, None]).reshape(len(A), -1)).reshape(-1, k, k)
    grams += _DAMPING * weights.max() * np.eye(k)
    return np.linalg.solve(grams, ((weights * B) @ A)[:, :, None])[:, :, 0] / norms

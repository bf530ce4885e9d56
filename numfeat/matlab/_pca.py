"""`pca`, `princomp`, `pcacov` and `pcares`: MATLAB's weights and outputs over the PCA solvers."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from numfeat._data.affine import Affine
from numfeat._data.rows import Rows, as_rows
from numfeat._linalg.covariance import Covariance
from numfeat._linalg.eigen import complete_basis, compute_signs, pad_columns
from numfeat._linalg.rank import compute_tolerance
from numfeat._pca.columns import ColumnStatistics
from numfeat._pca.solvers import Eigenproblem, select_solver
from numfeat._pca.spectrum import Spectrum, decompose_covariance
from numfeat._validation.arrays import Array, get_float_type, get_machine_epsilon
from numfeat._validation.errors import warn
from numfeat._validation.parameters import check_covariance, raise_invalid_parameter
from numfeat.matlab import _args
from numfeat.matlab._args import Outputs, cast_like
from numfeat.matlab._missing import decompose_pairwise, reconstruct_by_als
from numfeat.matlab._scaling import Weighting, require_no_infinity

_DEFAULTS = {
    "NumComponents": None,
    "Centered": True,
    "Economy": True,
    "Weights": None,
    "VariableWeights": None,
    "Rows": "complete",
    "Algorithm": None,
    "Coeff0": None,
    "Score0": None,
    "Options": None,
}


def pca(X: Any, /, *pairs: Any, nargout: int | None = None, **keywords: Any) -> Any:
    """The principal components of `X` (n x p).

    Returns coeff (p x k), score (n x k), latent (k), tsquared (n), explained (k, in percent)
    and mu (p), with k = min(n - 1, p). Components beyond the rank have a latent of exactly 0.
    A lower `nargout` is faster: at 1 or 2, only the first NumComponents are computed.

    Options
    -------
    NumComponents : k
        Truncates coeff and score only.
    Centered : True
        With False, mu is zero and n replaces n - 1.
    Economy : True
        With False, k is p.
    Weights : (n,), positive
        They scale each row's term, and do not change latent's divisor.
    VariableWeights : (p,), positive, or "variance" for the inverse variances
    Rows : "complete", "pairwise" or "all"
        Omit the rows with a NaN; use, for each covariance, the rows that have both its columns; or
        raise an error. A row with a NaN has a score and a tsquared of NaN.
    Algorithm : "svd", "eig" (the same result), or "als"
        "als" ignores Rows. It fits NumComponents components and a mean to the entries that are not
        NaN by least squares, and returns the PCA of that fit. `ppca` overfits less.
    Coeff0 : (p, k), and Score0 : (n, k)
        The start of "als". By default it is the solution of `ppca`.
    Options : a dict of MaxIter (1000), TolFun and TolX (1e-6), and Display ("off"), for "als"

    Examples
    --------
    >>> coeff, score, latent = pca([[0, 0], [1, 2], [2, 4]], "NumComponents", 1, nargout=3)
    >>> coeff.T.round(3), latent.round(3)
    (array([[0.447, 0.894]]), array([5., 0.]))
    """
    X = _args.parse_matrix("X", X)
    outputs = Outputs(nargout, "coeff score latent tsquared explained mu")
    (n, p), options = X.shape, _args.parse_options(_DEFAULTS, pairs, keywords)
    rows = _args.parse_choice("Rows", options["Rows"], ("complete", "pairwise", "all"))
    algorithm = "eig" if options["Algorithm"] is None else options["Algorithm"]
    algorithm = _args.parse_choice("Algorithm", algorithm, ("svd", "eig", "als"))
    weighting = _parse_weighting(X, options)
    economy, k = _args.parse_boolean("Economy", options["Economy"]), options["NumComponents"]
    k = p if k is None else _args.parse_integer("NumComponents", k, 1, p)

    if (rows, algorithm) == ("pairwise", "svd"):
        warn("pca uses Algorithm='eig', not 'svd', with Rows='pairwise'.", UserWarning)
    max_count = p
    if algorithm == "als":
        max_count = k = min(k, max(n - weighting.centered, 1))
        fit = _fit_complete_rows(reconstruct_by_als(weighting, k, options), k)
    elif rows == "pairwise" and not (mask := np.asarray(~np.isnan(X).any(axis=1))).all():
        fit = _Fit(*decompose_pairwise(weighting), as_rows(X[mask]), mask)
    else:
        fit = _fit_complete_rows(weighting, None if outputs.count > 2 else k, rows != "all")
    latent_count = min(int(fit.columns.divisor), max_count) if economy else max_count
    coeff, signs = fit.compute_coeff(min(k, latent_count))
    if outputs.count == 1:
        return cast_like(X, coeff)[0]
    if outputs.count == 2:
        return outputs.pack(*cast_like(X, coeff, fit.compute_scores(signs)))

    _require_representable(fit.spectrum.S, get_float_type(X.dtype))
    latent, explained = _compute_latent(fit.spectrum, latent_count)
    if outputs.count == 3:
        return outputs.pack(*cast_like(X, coeff, fit.compute_scores(signs), latent))
    score, tsquared = fit.compute_scores_and_tsquared(signs)
    return outputs.pack(*cast_like(X, coeff, score, latent, tsquared, explained, fit.columns.shift))


def princomp(X: Any, econ: Any = None, *, nargout: int | None = None) -> Any:
    """The older name of `pca`: coeff (p x p), score (n x p), latent (p) and tsquared (n).

    With "econ" (or 0), only the first min(n - 1, p) components, as `pca` returns by default.
    """
    outputs, economy = Outputs(nargout, "coeff score latent tsquared"), not _args.is_empty(econ)
    if economy and not np.array_equal(_args.unwrap(econ), 0):
        _args.parse_choice("econ", econ, ("econ",))
    result = pca(X, Economy=economy, nargout=outputs.count)
    return result if outputs.count == 1 else outputs.pack(*result)


def pcacov(V: Any, *, nargout: int | None = None) -> Any:
    """coeff (p x p), latent (p) and explained (p, in percent) of the covariance `V` (p x p)."""
    outputs, sigma = Outputs(nargout, "coeff latent explained"), check_covariance("V", V)
    p, variances = len(sigma), sigma.diagonal()
    if variances.min() < 0 or not variances.any():
        raise_invalid_parameter("diag(V)", variances, "variances: at least 0, and not all zero")
    if sigma[variances == 0].any():
        raise ValueError("V is not a covariance: a row with a zero on the diagonal is not zero.")
    tolerance = compute_tolerance(get_machine_epsilon(np.asarray(V).dtype), np.zeros(p), variances)
    spectrum = decompose_covariance(Covariance(sigma), tolerance)
    return outputs.pack(complete_basis(spectrum.U, p), *_compute_latent(spectrum, p))


def pcares(X: Any, ndim: Any, *, nargout: int | None = None) -> Any:
    """The residuals and the reconstruction (both n x p) of `X` from `ndim` components."""
    X, outputs = _args.parse_matrix("X", X), Outputs(nargout, "residuals reconstructed")
    ndim = _args.parse_integer("ndim", ndim, 1, X.shape[1])
    fit = _fit_complete_rows(Weighting(X, np.ones(X.shape[1])), ndim)
    coeff, signs = fit.compute_coeff(min(ndim, fit.spectrum.rank))
    coeff, mu = cast_like(X, coeff, fit.columns.shift)
    reconstructed = fit.compute_scores(signs) @ coeff.T + mu
    return outputs.pack(X - reconstructed, reconstructed)


def _parse_weighting(X: Array, options: dict[str, Any]) -> Weighting:
    (n, p), weights, variable_weights = X.shape, options["Weights"], options["VariableWeights"]
    if weights is not None:
        weights = _args.parse_vector("Weights", weights, n, positive=True)
    scale: Array | None = np.ones(p)
    if isinstance(_args.unwrap(variable_weights), str):
        _args.parse_choice("VariableWeights", variable_weights, ("variance",))
        scale = None
    elif variable_weights is not None:
        scale = _args.parse_vector("VariableWeights", variable_weights, p, positive=True) ** -0.5
    return Weighting(X, scale, weights, _args.parse_boolean("Centered", options["Centered"]))


def _require_representable(S: Array, dtype: Any) -> None:
    limits = np.finfo(dtype)
    if not float(limits.tiny) <= S[-1] <= S[0] <= float(limits.max):
        raise ValueError(
            f"The variances of X, from {S[-1]:.0e} to {S[0]:.0e}, do not fit "
            f"in {limits.dtype}. Rescale X, or pass it as float64."
        )


def _compute_latent(spectrum: Spectrum, count: int) -> tuple[Array, Array]:
    """latent and explained, each of length `count`."""
    latent = pad_columns(spectrum.S[:count], count)
    return latent, 100 * latent / latent.sum()


class _Fit(NamedTuple):
    """A PCA, and the `rows` to score: those of X in `complete_mask` (n), or all if that is None."""

    columns: ColumnStatistics
    spectrum: Spectrum
    rows: Rows
    complete_mask: Array | None = None

    def compute_coeff(self, k: int) -> tuple[Array, Array]:
        """coeff (p x k) and its signs: MATLAB applies its sign rule in the columns' own units."""
        coeff = complete_basis(self.spectrum.U[:, :k], k) * self.columns.scale_or_ones[:, None]
        signs = compute_signs(coeff)
        return coeff * signs, signs

    def compute_scores(self, signs: Array) -> Array:
        """score (n x k), for k components with these `signs`."""
        whitening, deviations = self._compute_maps(signs)
        k = len(signs)
        return self._apply(pad_columns(whitening[:, :k], k) * deviations, k)

    def compute_scores_and_tsquared(self, signs: Array) -> tuple[Array, Array]:
        """score (n x k) and tsquared (n), the squared norm of the whitened row, in one pass."""
        whitening, deviations = self._compute_maps(signs)
        k, finish = len(signs), partial(_append_tsquared, np.append(deviations, 0))
        result = self._apply(pad_columns(whitening, max(self.spectrum.rank, k + 1)), k + 1, finish)
        if self.columns.divisor == 1:  # With one degree of freedom, MATLAB reports 0.
            result[:, k] *= 0
        return result[:, :k], result[:, k]

    def _compute_maps(self, signs: Array) -> tuple[Array, Array]:
        """The whitening matrix, and the factors (k) that turn whitened coordinates into scores."""
        whitening = self.spectrum.compute_whitening().whitening
        variances = pad_columns(self.spectrum.S[: len(signs)], len(signs))
        return whitening / self.columns.scale_or_ones[:, None], np.sqrt(variances) * signs

    def _apply(self, matrix: Array, width: int, finish: Any = None) -> Array:
        """The centred rows times `matrix`, with NaN for the incomplete rows."""
        affine = Affine(matrix, self.columns.shift, finish=finish)
        if self.complete_mask is None:
            return affine.apply(self.rows, width)
        result = np.full((len(self.complete_mask), width), np.nan, get_float_type(self.rows.dtype))
        if self.rows.n:
            result[self.complete_mask] = affine.apply(self.rows, width)
        return result


def _append_tsquared(deviations: Array, whitened: Array) -> Array:
    """Turn `whitened` rows into scores in place, with T squared in the last column."""
    result, tsquared = whitened[:, : len(deviations)], np.vecdot(whitened, whitened)
    result *= deviations.astype(whitened.dtype)
    result[:, -1] = tsquared
    return result


def _fit_complete_rows(weighting: Weighting, k: int | None, omit_nan: bool = True) -> _Fit:
    """The top `k` components, or all, of the rows without NaN."""
    X, weights = weighting.X, weighting.weights

    def solve(rows: Rows, complete_mask: Array | None = None) -> _Fit:
        problem = Eigenproblem(weighting, k if k and k < min(rows.n - 1, rows.p) else None)
        solution = select_solver(rows, problem)(rows, problem)
        return _Fit(solution.columns, solution.spectrum, rows, complete_mask)

    try:
        return solve(as_rows(X, weights=weights))
    except ValueError:  # The sums detect a NaN, so complete data needs no search for one.
        mask = np.asarray(~np.isnan(X).any(axis=1))
        if not omit_nan or mask.all() or not mask.any():
            raise
    require_no_infinity(X)
    weighting = weighting._replace(has_nan=True)
    return solve(as_rows(X[mask], weights=None if weights is None else weights[mask]), mask)

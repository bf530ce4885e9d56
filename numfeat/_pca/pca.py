"""The PCA estimator: its parameters and its fit. `model` has the methods of a fitted model."""

from typing import Any, Self

import numpy as np

from numfeat import whitening
from numfeat._data.moments import Summary, get_rows_per_weight
from numfeat._data.rows import Rows, check_rows
from numfeat._estimator.base import State
from numfeat._linalg.eigen import WhiteningMaps, complete_basis, pad_columns
from numfeat._pca import outliers
from numfeat._pca.columns import Preprocessing
from numfeat._pca.likelihood import Gaussian
from numfeat._pca.missing import solve_with_missing
from numfeat._pca.model import IMPUTER_ATTRIBUTES, PCAModel
from numfeat._pca.observed import ImputedRows, observe_rows
from numfeat._pca.parallel_analysis import count_components
from numfeat._pca.solvers import Eigenproblem, Solution, decompose_summary, select_solver
from numfeat._validation.arrays import is_frame
from numfeat._validation.errors import InsufficientDataError
from numfeat._validation.frames import get_column_labels
from numfeat._validation.parameters import (
    check_boolean,
    check_choice,
    check_nonnegative,
    check_random_state,
    is_fraction,
    is_integer,
    raise_invalid_parameter,
)


class PCA(PCAModel):
    """Principal component analysis: the orthogonal directions of largest variance.

    `X` has one sample a row, and is dense or sparse. If its columns have different units, set
    `scale`. `transform` gives the components' scores, and `inverse_transform` maps them back.

    Parameters
    ----------
    n_components : int, float, "parallel" or None
        A count; a fraction of the variance to reach, below 1; "parallel" for Horn's parallel
        analysis; or None for `rank_`.
    center : "feature", "sample", "both" or None
        Remove each column's mean, each row's own mean, both (rows first), or neither.
    scale : bool
        Divide each column by its standard deviation.
    whiten : bool
        Give each output unit variance.
    epsilon : float
        Added to each variance in whitening. At 0, directions beyond `rank_` map to 0.
    ddof : int
        The divisor is n - ddof, or n where no feature mean is removed.
    solver : "exact" or "randomized"
        "exact" selects the fastest exact solver. "randomized" approximates in a few passes.
    missing : "raise" or "em"
        Whether NaN is an error, or a missing value that EM for probabilistic PCA estimates.
    random_state : int, Generator or None
        For parallel analysis and the randomised solver.

    Attributes
    ----------
    components_ : (q, p)
        Orthonormal directions, each with its largest entry positive.
    explained_variance_, explained_variance_ratio_, singular_values_ : (q,)
    loadings_ : (p, q)
        The correlation of each column with each component's scores.
    noise_variance_ : float
        The mean variance of the directions that were not kept.
    mean_ : (p,)
        Zeros where no feature mean is removed.
    scale_ : (p,) or None
    n_components_, rank_ : int
        A solver that computes only q directions counts the rank only up to q.

    Examples
    --------
    >>> model = PCA(1).fit([[0, 0], [1, 2], [2, 4]])
    >>> model.components_.round(3), model.explained_variance_.round(3), model.rank_
    (array([[0.447, 0.894]]), array([5.]), 1)
    """

    def __init__(
        self,
        n_components: float | str | None = None,
        *,
        center: str | None = "feature",
        scale: bool = False,
        whiten: bool = False,
        epsilon: float = 0.0,
        ddof: int = 1,
        solver: str = "exact",
        missing: str = "raise",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.center = center
        self.scale = scale
        self.whiten = whiten
        self.epsilon = epsilon
        self.ddof = ddof
        self.solver = solver
        self.missing = missing
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Learn from `X` (n x p). `sample_weight` (n) holds frequencies; `y` is ignored."""
        rows = check_rows(X, sample_weight, accept_sparse=True)
        problem = self._check_parameters(rows.n if sample_weight is None else None, rows.p)
        if self.missing == "em":
            data = observe_rows(rows, get_column_labels(X) if is_frame(X) else None)
            solution, imputer = solve_with_missing(data, problem)
            state = self._build_attributes(solution, problem, data.observed_fraction.mean())
            state.update(zip(IMPUTER_ATTRIBUTES, imputer, strict=True))
            rows = ImputedRows(rows, imputer.impute)
        else:
            solver = select_solver(rows, problem)
            solution = solver(rows, problem)
            state = self._build_attributes(solution, problem)
        state |= _build_resumable_state(rows, problem, solution)
        # `detect_outliers` takes this from the scatter, or else needs a sample of the rows now.
        if state["_moments"] is None:
            state["_residual_shape"] = outliers.sample_residual_shape(
                Gaussian.from_state(state), rows, solution.spectrum.discarded
            )
        return self._set_state(self._describe_input(X, rows.p) | state)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add the batch `X` (n x p). The model equals one `fit` to all the rows so far."""
        rows = check_rows(self._check_batch(X), sample_weight)
        check_choice("solver for partial_fit", self.solver, ("exact",))
        if self.missing == "em" and np.isnan(rows.X).any():
            raise ValueError("X contains NaN, which missing='em' accepts in fit, not partial_fit.")
        k, max_components = self.n_components, getattr(self, "max_components_", None)
        if max_components and not 0 < self._get_count() <= max_components:
            raise ValueError(
                f"The sums were made in float32, for n_components <= {max_components}. For "
                f"n_components={k!r}, start a new model and pass every batch to partial_fit."
            )
        problem = self._check_parameters(None, rows.p)
        return self._add_batch(X, rows, problem.preprocessing.center_rows)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "em"
        tags.input_tags.sparse = self.missing != "em"
        return tags

    def _get_count(self) -> int:
        """`n_components` if it is a count, and otherwise 0."""
        return int(self.n_components or 0) if is_integer(self.n_components) else 0

    def _check_parameters(self, n: int | None, p: int) -> Eigenproblem:
        """The problem for data of `p` columns, and of `n` rows if that is known."""
        k: Any = self.n_components
        max_count, is_parallel = min(n or p, p), isinstance(k, str) and k == "parallel"
        is_count = 1 <= self._get_count() <= max_count
        if not (k is None or is_count or is_parallel or is_fraction(k)):
            size = (f"{n} sample(s) and " if n else "") + f"{p} feature(s)"
            allowed = f"an integer from 1 to {max_count} (X has {size}), a fraction of the variance"
            raise_invalid_parameter("n_components", k, f"{allowed} below 1, 'parallel', or None")
        check_choice("solver", self.solver, ("exact", "randomized"))
        random = None
        if self.solver == "randomized":
            if not is_count:
                raise_invalid_parameter("n_components", k, "an integer with solver='randomized'")
            random = check_random_state(self.random_state)
        elif not (  # Only validate: converting a RandomState would advance it.
            self.random_state is None or isinstance(self.random_state, np.random.RandomState)
        ):
            check_random_state(self.random_state)
        check_boolean("whiten", self.whiten)
        check_nonnegative("epsilon", self.epsilon)
        check_choice("missing", self.missing, ("raise", "em"))
        preprocessing = Preprocessing(self.center, self.ddof, self.scale).validate()
        if self.missing == "em" and preprocessing.center_rows:
            raise_invalid_parameter("center", self.center, "'feature' or None with missing='em'")
        return Eigenproblem(preprocessing, None if is_parallel else k, random)

    def _solve(self, summary: Summary) -> State:
        problem = self._check_parameters(None, self.n_features_in_)
        solution = decompose_summary(summary, problem)
        if self.max_components_:  # float32's rounding errors would count as further directions.
            spectrum = solution.spectrum
            solution = solution._replace(spectrum=spectrum._replace(rank=len(spectrum.S)))
        state = self._build_attributes(solution, problem)
        if self.missing == "em":
            imputer = Gaussian.from_state(state | {"center_rows_": False}).build_imputer()
            state.update(zip(IMPUTER_ATTRIBUTES, imputer, strict=True))
        return state

    def _build_attributes(
        self, solution: Solution, problem: Eigenproblem, observed_fraction: float = 1.0
    ) -> State:
        moments, columns, spectrum = solution.moments, solution.columns, solution.spectrum
        center_rows = problem.preprocessing.center_rows
        max_count = max(moments.n_rows, int(moments.counts[0]))  # A row of weight 2 counts as two.
        k = self._get_count() or min(len(spectrum.S), max_count)  # A count may exceed the rank.
        if self.n_components == "parallel":
            random = check_random_state(self.random_state)
            k = min(k, count_components(solution, center_rows, random, observed_fraction))
        if k > max_count:
            raise InsufficientDataError(
                f"n_components={k} must be at most the {moments.n_rows} sample(s) of X."
            )
        U, S = complete_basis(spectrum.U[:, :k], k), pad_columns(spectrum.S[:k], k)
        discarded_count = len(U) - center_rows - k
        residual_variance = columns.compute_residual_variance(U, S) if discarded_count > 0 else 0.0
        state = {
            "components_": U.T,
            "explained_variance_": S,
            "explained_variance_ratio_": S / columns.total_variance,
            "singular_values_": np.sqrt(S * columns.divisor * get_rows_per_weight(moments)),
            "mean_": columns.shift,
            "scale_": columns.scale,
            "n_components_": k,
            "rank_": spectrum.rank,
            "noise_variance_": residual_variance / max(discarded_count, 1),
            "feature_variances_": columns.mean_squares * columns.nonconstant,
            "epsilon_": float(self.epsilon) if self.whiten else None,
            **dict.fromkeys(IMPUTER_ATTRIBUTES),
            "forward_matrix_": None,
            "inverse_matrix_": None,
        }
        if self.whiten and not self.epsilon and spectrum.exact is not None:
            forward, inverse = (pad_columns(A[:, :k], k) for A in spectrum.exact)
            scale = columns.scale_or_ones[:, None]
            state |= {"forward_matrix_": forward / scale, "inverse_matrix_": (inverse * scale).T}
        return state | {"_maps": _build_maps(state), "_residual_shape": None}

    @classmethod
    def _import_state(cls, state: State) -> State:
        maps = {"_maps": _build_maps(state)} if "components_" in state else {}
        state["_residual_shape"] = state.pop("residual_shape", None)
        return super()._import_state(state) | maps


def _build_resumable_state(rows: Rows, problem: Eigenproblem, solution: Solution) -> State:
    """The attributes from which `partial_fit` continues. It needs the p x p scatter."""
    return {
        "_moments": solution.moments if solution.moments.scatter.ndim == 2 else None,
        "machine_epsilon_": rows.machine_epsilon,
        "center_rows_": problem.preprocessing.center_rows,
        "max_components_": len(solution.spectrum.S) if solution.in_float32 else None,
    }


def _build_maps(state: State) -> WhiteningMaps:
    """The matrices (p x q) of `transform` and `inverse_transform`."""
    if state["forward_matrix_"] is not None:
        return WhiteningMaps(state["forward_matrix_"], state["inverse_matrix_"].T)
    forward = inverse = state["components_"].T
    if (epsilon := state["epsilon_"]) is not None:
        U, S = forward, state["explained_variance_"]
        r = np.count_nonzero(S + epsilon)  # Exact whitening maps directions beyond the rank to 0.
        forward = pad_columns(whitening.pca_matrix(U[:, :r], S[:r], epsilon).T, len(S))
        inverse = pad_columns(whitening.pca_inverse(U[:, :r], S[:r], epsilon), len(S))
    if (scale := state["scale_"]) is not None:
        forward, inverse = forward / scale[:, None], inverse * scale[:, None]
    return WhiteningMaps(forward, inverse)

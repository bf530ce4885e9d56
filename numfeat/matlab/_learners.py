"""`rica` and `sparsefilt`, their models, and the models' exchange with MATLAB."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from numfeat._data.affine import Affine
from numfeat._data.rows import Rows, as_rows, check_rows
from numfeat._estimator.run import MessageTemplates, RunParameters, TableFormat
from numfeat._filters.learning import FilterProblem, FilterSolution
from numfeat._filters.rica_solver import fit_rica
from numfeat._filters.sparse_filtering_solver import fit_sparse_filtering
from numfeat._kernels.layout import CONTRASTS
from numfeat._validation.arrays import Array
from numfeat._validation.data import check_initial_filters, check_matrix
from numfeat._validation.frames import get_label_attributes
from numfeat._validation.parameters import check_signs, raise_invalid_parameter
from numfeat.matlab import _args
from numfeat.matlab._args import copy_read_only
from numfeat.matlab._random import stream
from numfeat.sparse_filtering import compute_shifted_features

_SHARED_DEFAULTS = {
    "IterationLimit": 1000,
    "VerbosityLevel": 0,
    "Standardize": False,
    "InitialTransformWeights": None,
    "GradientTolerance": 1e-6,
    "StepTolerance": 1e-6,
}
_RICA_DEFAULTS = _SHARED_DEFAULTS | {
    "Lambda": 1,
    "ContrastFcn": "logcosh",
    "NonGaussianityIndicator": None,
}
_LIMIT_MESSAGE = "Solver LBFGS was not able to converge to a solution."
ITERATION_TABLE = TableFormat(
    "|   ITER |     FUN VALUE |  NORM GRAD |  NORM STEP | CURV "
    "|      GAMMA |      ALPHA | ACCEPT |",
    "| {iteration:6d} | {fun:13.6e} | {grad_norm:10.3e} | {step_norm:10.3e} | {curvature:>4} "
    "| {gamma:10.3e} | {alpha:10.3e} |    YES |",
)
_create_empty = partial(np.zeros, 0)


class FitHistory(NamedTuple):
    """The `Objective` at each `Iteration` from 0. `rica` sums it over the rows."""

    Iteration: Array
    Objective: Array


class LearnerParameters(NamedTuple):
    """The options of a fit. `sparsefilt` has no contrast."""

    IterationLimit: int
    VerbosityLevel: int
    Lambda: float
    Standardize: bool
    GradientTolerance: float
    StepTolerance: float
    ContrastFcn: str = ""


def _convert_for_savemat(value: Any) -> Any:
    """Structs as dicts, vectors as columns, and every number a double: MATLAB's integers round."""
    if isinstance(value, FitHistory | LearnerParameters):
        return {name: _convert_for_savemat(item) for name, item in value._asdict().items()}
    if isinstance(value, str):
        return value
    if _args.is_empty(value):
        return np.zeros((0, 0))
    array = np.array(value, np.float64)
    return array if array.ndim == 2 else array.reshape(-1, 1)


@dataclass(frozen=True, eq=False)
class _Model:
    TransformWeights: Array = field(repr=False)
    Mu: Array = field(default_factory=_create_empty, repr=False)
    Sigma: Array = field(default_factory=_create_empty, repr=False)
    InitialTransformWeights: Array = field(default_factory=_create_empty, repr=False)
    FitInfo: FitHistory | None = field(default=None, repr=False)
    NumPredictors: int = field(init=False)
    NumLearnedFeatures: int = field(init=False)
    ModelParameters: LearnerParameters | None = None
    _columns: Mapping[str, Any] = field(default_factory=dict, repr=False, kw_only=True)

    def __post_init__(self) -> None:
        W = _args.parse_finite_matrix("TransformWeights", self.TransformWeights)
        p, q = W.shape
        Mu = Sigma = _create_empty()
        if not (_args.is_empty(self.Mu) and _args.is_empty(self.Sigma)):
            Mu = _args.parse_vector("Mu", self.Mu, p)
            Sigma = _args.parse_vector("Sigma", self.Sigma, p, positive=True)
        state = vars(self)
        state.update(TransformWeights=W, Mu=Mu, Sigma=Sigma, NumPredictors=p, NumLearnedFeatures=q)
        state.update({k: copy_read_only(v) for k, v in state.items() if isinstance(v, np.ndarray)})

    @classmethod
    def from_dict(cls, exported: Mapping[str, Any]) -> Self:
        """The model with these TransformWeights (p x q), Mu and Sigma (p, or empty).

        `exported` is what `scipy.io.loadmat` returns, or a struct in it. The rest is ignored.
        """
        exported = _args.parse_struct("exported", exported)
        required = "TransformWeights", "Mu", "Sigma"
        if not all(name in exported for name in required):
            raise_invalid_parameter("exported", list(exported), f"a dict with the keys {required}")
        is_rica = "NonGaussianityIndicator" in exported
        if (is_rica or "ModelParameters" in exported) and is_rica != (cls is RicaModel):
            kind = RicaModel if is_rica else SparseFilteringModel
            raise ValueError(f"These are the fields of a {kind.__name__}. Use its from_dict.")
        return cls(*(exported[name] for name in required))

    def to_dict(self) -> dict[str, Any]:
        """Every field, for `scipy.io.savemat`. Vectors become columns, and numbers doubles."""
        names = [item.name for item in fields(self) if not item.name.startswith("_")]
        return {name: _convert_for_savemat(getattr(self, name)) for name in names}

    def _prepare_transform(self, X: Any) -> tuple[Rows, Array, Array | None]:
        """The rows of X, the weights divided by Sigma, and the shift."""
        rows, W = _args.parse_new_rows(X, self.NumPredictors, self._columns), self.TransformWeights
        return (rows, W / self.Sigma[:, None], self.Mu) if self.Mu.size else (rows, W, None)


@dataclass(frozen=True, eq=False)
class RicaModel(_Model):
    """What `rica` returns; read-only. ``RicaModel(TransformWeights, Mu, Sigma)`` makes one too.

    Attributes
    ----------
    TransformWeights : (p, q)
        Columns of unit length.
    Mu, Sigma : (p,), or empty without Standardize
    InitialTransformWeights : (p, q), or empty after a random start
    NonGaussianityIndicator : (q,)
    NumPredictors, NumLearnedFeatures : int
    FitInfo, ModelParameters : named tuples, or None in an imported model

    Examples
    --------
    >>> RicaModel([[1], [0]], Mu=[1, 1], Sigma=[2, 2]).transform([[5, 0]])
    array([[2.]])
    """

    NonGaussianityIndicator: Array = field(default_factory=_create_empty, repr=False)

    def transform(self, X: Any) -> Any:
        """The features (n x q) of `X` (n x p)."""
        rows, W, shift = self._prepare_transform(X)
        return Affine(W, shift).apply(rows)


@dataclass(frozen=True, eq=False)
class SparseFilteringModel(_Model):
    """What `sparsefilt` returns: the fields of `RicaModel`, less NonGaussianityIndicator."""

    def transform(self, X: Any) -> Any:
        """The features (n x q) of `X` (n x p), normalised over this batch as in MATLAB.

        A row's features so depend on the other rows; with `numfeat.SparseFiltering` they do not.
        """
        rows, W, shift = self._prepare_transform(X)
        if np.isnan(rows.n):  # A Dask array whose length is not known yet.
            rows = check_rows(X)
        return compute_shifted_features(rows, W, None, shift)


def transform(Mdl: RicaModel | SparseFilteringModel, X: Any) -> Any:
    """``Mdl.transform(X)``: the features (n x q) of `X` (n x p)."""
    if not isinstance(Mdl, _Model):
        raise_invalid_parameter("Mdl", Mdl, "a model from rica or sparsefilt")
    return Mdl.transform(X)


def rica(X: Any, q: Any, /, *pairs: Any, **keywords: Any) -> RicaModel:
    """Reconstruction ICA: learn `q` features from `X` (n x p).

    Options
    -------
    Lambda : 1
        The weight of the reconstruction error.
    ContrastFcn : "logcosh", or "exp" or "sqrt"
    NonGaussianityIndicator : q ones
        +1 for a super-Gaussian feature, and -1 for a sub-Gaussian one.
    IterationLimit, VerbosityLevel, Standardize, InitialTransformWeights, and the tolerances
        As in `sparsefilt`.

    Examples
    --------
    >>> X = np.random.default_rng(0).laplace(size=(500, 2))
    >>> Mdl = rica(X, 2, "InitialTransformWeights", [[2, 1], [1, 2]])
    >>> abs(Mdl.TransformWeights).round()
    array([[1., 0.],
           [0., 1.]])
    """
    data, q = check_matrix(X), _args.parse_integer("q", q, 1)
    options = _args.parse_options(_RICA_DEFAULTS, pairs, keywords)
    contrast = _args.parse_choice("ContrastFcn", options["ContrastFcn"], CONTRASTS)
    parameters, signs = _parse_parameters(options, contrast), options["NonGaussianityIndicator"]
    signs = check_signs("NonGaussianityIndicator", 1 if _args.is_empty(signs) else signs, q)
    problem = _create_problem("rica", data, q, options["InitialTransformWeights"], parameters)
    solution = fit_rica(problem, parameters.Lambda, contrast, signs, objective_divisor=1)
    fields = _collect_fields(X, problem, solution, parameters)
    return RicaModel(**fields, NonGaussianityIndicator=np.resize(signs, q))


def sparsefilt(X: Any, q: Any, /, *pairs: Any, **keywords: Any) -> SparseFilteringModel:
    """Sparse filtering: learn `q` features from `X` (n x p).

    Options
    -------
    IterationLimit : 1000
        Reaching it gives a `ConvergenceWarning`, and the model so far.
    VerbosityLevel : 0
        Above 0, print the solver's table.
    Lambda : 0
        The weight decay.
    Standardize : False
        First centre each column, and divide it by its n - 1 standard deviation.
    InitialTransformWeights : (p, q), or empty for a random start that `rng` makes repeatable
    GradientTolerance, StepTolerance : 1e-6
        As in `numfeat.minimize`.

    Examples
    --------
    >>> Mdl = sparsefilt(np.eye(2), 2, InitialTransformWeights=[[2, 1], [1, 2]])
    >>> Mdl.transform(np.eye(2)).round(2)
    array([[1., 0.],
           [0., 1.]])
    """
    data, q = check_matrix(X), _args.parse_integer("q", q, 1)
    options = _args.parse_options(_SHARED_DEFAULTS | {"Lambda": 0}, pairs, keywords)
    parameters = _parse_parameters(options)
    problem = _create_problem("sparsefilt", data, q, options["InitialTransformWeights"], parameters)
    solution, _ = fit_sparse_filtering(problem, parameters.Lambda)
    return SparseFilteringModel(**_collect_fields(X, problem, solution, parameters))


def _parse_parameters(options: dict[str, Any], contrast: str = "") -> LearnerParameters:
    return LearnerParameters(
        _args.parse_integer("IterationLimit", options["IterationLimit"], 0),
        _args.parse_integer("VerbosityLevel", options["VerbosityLevel"], 0),
        _args.parse_nonnegative("Lambda", options["Lambda"]),
        _args.parse_boolean("Standardize", options["Standardize"]),
        _args.parse_nonnegative("GradientTolerance", options["GradientTolerance"]),
        _args.parse_nonnegative("StepTolerance", options["StepTolerance"]),
        contrast,
    )


def _create_problem(
    name: str, X: Any, q: int, initial: Any, parameters: LearnerParameters
) -> FilterProblem:
    p, init = X.shape[1], None
    if not _args.is_empty(initial):
        is_vector = np.shape(initial) == (p * q,) and 1 in (p, q)
        initial = np.reshape(initial, (p, q)) if is_vector else initial
        init = check_initial_filters("InitialTransformWeights", initial, (p, q), axis=0)
    run_parameters = RunParameters(
        MessageTemplates(name, _LIMIT_MESSAGE, "Standardize=True"),
        parameters.IterationLimit,
        parameters.GradientTolerance,
        parameters.StepTolerance,
        table=ITERATION_TABLE if parameters.VerbosityLevel else None,
    )
    random = stream if init is None else None  # Initial weights draw nothing from the stream.
    return FilterProblem(as_rows(X), q, parameters.Standardize, init, random, run_parameters)


def _collect_fields(
    X: Any, problem: FilterProblem, solution: FilterSolution, parameters: LearnerParameters
) -> dict[str, Any]:
    """The fields that both models have."""
    values = [record.fun for record in solution.result.trace]
    return {
        "TransformWeights": solution.W,
        "Mu": solution.mean,
        "Sigma": solution.scale,
        "InitialTransformWeights": np.zeros(0) if problem.init is None else problem.init,
        "FitInfo": FitHistory(copy_read_only(range(len(values))), copy_read_only(values)),
        "ModelParameters": parameters,
        "_columns": get_label_attributes(X),
    }

"""What RICA and sparse filtering share: their parameters, initial weights and fitted attributes."""

from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from numfeat._data.gram import Gram
from numfeat._data.rows import Rows
from numfeat._estimator.base import State
from numfeat._estimator.iterative import IterativeEstimator
from numfeat._estimator.run import RunParameters
from numfeat._validation.arrays import Array
from numfeat._validation.errors import require_memory
from numfeat._validation.parameters import (
    check_boolean,
    check_choice,
    check_integer,
    check_random_state,
    raise_invalid_parameter,
)
from numfeat.lbfgs import Result

_SOLVERS = ("auto", "lbfgs", "adam")
_CANDIDATES_PER_FILTER = 4  # Rows drawn for init="samples", as some are zero or duplicates.


@dataclass(frozen=True)
class FilterProblem:
    """Learn `q` features of `rows`. `init` is p x q weights, "samples", or None for random ones."""

    rows: Rows
    q: int
    standardize: bool
    init: Any
    random_state: Any
    run_parameters: RunParameters
    solver: str = "lbfgs"

    @property
    def stopping_limits(self) -> tuple[int, float, float]:
        """The first arguments of a stopping rule."""
        parameters = self.run_parameters
        return parameters.max_iter, parameters.gradient_tol, parameters.step_tol


class FilterSolution(NamedTuple):
    """The weights `W` (p x q) for ``(x - mean) / scale``, and the run that found them."""

    W: Array
    mean: Array | None
    scale: Array | None
    result: Result


def prepare_fit(problem: FilterProblem) -> tuple[Gram, Array, "np.random.Generator"]:
    """``X' X``, the initial weights (p x q), and the generator for any further draws."""
    p, q = problem.rows.p, problem.q
    count_name = problem.run_parameters.messages.count_option
    operation = f"Learning {q} features of {p} columns"
    require_memory(50 * p * q + 2 * min(p, q) ** 2, operation, f"Use {count_name} below {q}.")
    has_weights = isinstance(problem.init, np.ndarray)  # These fix the result, even with no seed.
    random = check_random_state(
        0 if has_weights and problem.random_state is None else problem.random_state
    )
    W = np.ascontiguousarray(random.standard_normal((q, p)).T)
    gram = Gram(problem.rows, q, standardize=problem.standardize)
    if isinstance(problem.init, str):
        samples = _draw_samples(gram, q, random)
        W[:, : len(samples)] = samples.T
    return gram, problem.init if has_weights else W, random


def _draw_samples(gram: Gram, q: int, random: "np.random.Generator") -> Array:
    """Up to `q` distinct nonzero rows, as long as standard normal ones. Equal filters would have
    equal gradients, and never separate."""
    indices = random.choice(gram.n, min(_CANDIDATES_PER_FILTER * q, gram.n), replace=False)
    X = gram.standardize(gram.passes.rows.take(indices)).astype(np.float64)
    norms = np.linalg.norm(X, axis=1)
    X = X[norms > 0] * (gram.p**0.5 / norms[norms > 0, None])
    return X[list({row.tobytes(): index for index, row in enumerate(X)}.values())[:q]]


def raise_scale_too_small(problem: FilterProblem, gram: Gram, min_scale: float) -> NoReturn:
    messages = problem.run_parameters.messages
    raise ValueError(
        f"The scale of X is {gram.root_mean_square:.3g}, and this {messages.name} fit needs at "
        f"least {min_scale:.3g}. Rescale X to about 1, or pass {messages.standardize}."
    )


class FilterEstimator(IterativeEstimator):
    """Sparse filtering or RICA: filters for data that may first be standardized."""

    standardize: bool
    solver: str
    mean_: Array | None
    scale_: Array | None

    def _create_problem(self, rows: Rows) -> FilterProblem:
        standardize = check_boolean("standardize", self.standardize)
        check_choice("solver", self.solver, _SOLVERS)
        parameters, init, q = self._check_run_parameters(), self.init, self.n_components
        if not isinstance(init, str):
            q, init = self._check_count_and_init(rows.p)
            init = None if init is None else init.T
        elif init != "samples":
            raise_invalid_parameter("init", init, 'None, "samples" or an array of shape (q, p)')
        q = rows.p if q is None else check_integer("n_components", q, 1)
        return FilterProblem(rows, q, standardize, init, self.random_state, parameters, self.solver)

    def _describe_fit(self, solution: FilterSolution, objective_divisor: float = 1.0) -> State:
        state = {"components_": solution.W.T, "mean_": solution.mean, "scale_": solution.scale}
        return state | self._describe_run(solution.result, objective_divisor)

    def _compute_weights(self) -> Array:
        """The p x q weights for ``X - mean_``, divided by `scale_`."""
        return (self.components_ if self.scale_ is None else self.components_ / self.scale_).T

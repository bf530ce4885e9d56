"""The course's optimiser and gradient check, on numfeat's L-BFGS."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from numfeat._estimator.run import Table
from numfeat._validation.arrays import Array, as_float
from numfeat._validation.errors import warn
from numfeat._validation.parameters import check_finite, raise_invalid_parameter
from numfeat.lbfgs import Function, Record, StopReason, central_differences, check_gradient
from numfeat.lbfgs.differences import add_numerical_gradient
from numfeat.lbfgs.loop import run_lbfgs
from numfeat.lbfgs.problem import EuclideanProblem, Point, check_initial_point, get_max_abs
from numfeat.lbfgs.stopping import StoppingRule
from numfeat.matlab import _args
from numfeat.matlab._args import Outputs
from numfeat.matlab._learners import ITERATION_TABLE

_DEFAULTS = {
    "Method": "lbfgs",
    "MaxIter": 500,
    "MaxFunEvals": 1000,
    "Corr": 100,
    "optTol": 1e-5,
    "progTol": 1e-9,
    "Display": "iter",
    "DerivativeCheck": False,
    "numDiff": 0,
    "outputFcn": None,
    "useMex": None,
}
_MAX_GRADIENT_ERROR = 1e-4  # The relative error that DerivativeCheck accepts.
_FIELDS = {name.lower(): name for name in _DEFAULTS} | {"corrections": "Corr"}


class Trace(NamedTuple):
    """At each iteration from 0: the value, the calls so far, and the gradient's largest entry."""

    fval: Array
    funcCount: Array
    optCond: Array


class Output(NamedTuple):
    """The summary of a run of `minFunc`. `firstorderopt` is the last gradient's largest entry."""

    iterations: int
    funcCount: int
    firstorderopt: float
    message: str
    trace: Trace


class _RecordingProblem(EuclideanProblem):
    """A problem that stores its last two iterates. Each has its step as its `extra`."""

    previous: Point | None = None
    current: Point | None = None

    def move(self, point: Point, step: Array) -> Point:
        return super().move(point, step)._replace(extra=step)

    def accept(self, point: Point) -> tuple[Point, bool]:
        self.previous, self.current = self.current, point
        return point, False


@dataclass
class _Monitor:
    """minFunc's stopping rules, as a solver callback that keeps the exit flag and its message.

    One evaluation of the `problem` makes `calls_per_evaluation` calls of the user's function.
    """

    problem: _RecordingProblem
    calls_per_evaluation: int
    gradient_tol: float
    progress_tol: float
    max_iter: int
    max_calls: int
    table: Table | None
    output_function: Callable[..., object] | None
    exit_status: tuple[int, str] | None = None

    def __call__(self, record: Record, x: Array) -> bool:
        if self.table:
            self.table.add(record)
        if self.call_output_function("iter" if record.iteration else "init", record):
            self.exit_status = -1, "The outputFcn stopped the run."
        elif record.grad_norm <= self.gradient_tol:
            self.exit_status = 1, "The gradient is below optTol."
        elif self._compute_change() < self.progress_tol:
            self.exit_status = 2, "The step, or the change in the value, is below progTol."
        elif record.n_evaluations * self.calls_per_evaluation >= self.max_calls:
            self.exit_status = 0, "The run reached MaxFunEvals."
        elif record.iteration >= self.max_iter:
            self.exit_status = 0, "The run reached MaxIter."
        return self.exit_status is not None

    def call_output_function(self, kind: str, record: Record) -> bool:
        """Pass the latest iterate to the outputFcn, if any. Return whether it requests a stop."""
        previous, current = self.problem.previous, self.problem.current
        if self.output_function is None or current is None:
            return False
        t: float | Array = np.zeros(0)
        gtd, d = t, np.zeros(0)
        if previous is not None:
            t, d = record.alpha, current.extra.reshape(current.x.shape) / record.alpha
            gtd = float(previous.g @ d.ravel())
        x, g = current.x.copy(), current.g.reshape(current.x.shape).copy()
        i, calls = record.iteration, record.n_evaluations * self.calls_per_evaluation
        return _args.is_true(
            self.output_function(x, kind, i, calls, current.f, t, gtd, g, d, record.grad_norm)
        )

    def _compute_change(self) -> float:
        previous, current = self.problem.previous, self.problem.current
        if previous is None or current is None:
            return np.inf
        return min(abs(current.f - previous.f), get_max_abs(current.x - previous.x))


def minFunc(
    fun: Callable[..., Any], x0: Any, options: Any = None, *args: Any, nargout: int | None = None
) -> Any:
    """Minimise ``fun(x, *args) -> (value, gradient, ...)`` from `x0`; x keeps the shape of `x0`.

    Returns x, f, exitflag and output. exitflag is 1 for a small gradient, 2 for no more progress,
    0 for a limit and -1 for a stop by outputFcn. The minimum is minFunc's; the intermediate
    iterates are not.

    Options, as a dict or an object with these attributes
    -----------------------------------------------------
    MaxIter, MaxFunEvals : 500, 1000
        Both are tested after each iteration, and may be infinite.
    Corr, or Corrections : 100
        The length of L-BFGS's history.
    optTol, progTol : 1e-5, 1e-9
        On the gradient's largest entry; on the step's, and on the change in the value.
    Display : "iter"
        Nothing for 0, "off" or "none"; one line for "final"; a table for any other string.
    DerivativeCheck : "off"
        First compare the gradient with central differences, and raise if they differ.
    numDiff : 0
        With 1 or 2, `fun` gives only the value, and forward or central differences the gradient.
        Their calls count toward MaxFunEvals.
    outputFcn : ``outputFcn(x, kind, i, funEvals, f, t, gtd, g, d, optCond, *args)``
        kind is "init", "iter" or "done". The last step was ``t * d``, and began at the slope gtd;
        those three are empty at first. A result of True, or a nonzero number, stops the run.
    Method : "lbfgs"
        Any other runs L-BFGS too, with a warning.

    useMex is ignored. So is any other field, with a warning.

    Examples
    --------
    >>> quadratic = lambda x, centre: (((x - centre) ** 2).sum(), 2 * (x - centre))
    >>> x, f, exitflag, output = minFunc(quadratic, [0, 1], {"Display": "off"}, 3)
    >>> x.round(4), exitflag
    (array([3., 3.]), 1)
    """
    outputs = Outputs(nargout, "x f exitflag output")
    options = _parse_fields(_args.parse_struct("options", options))
    x0, display = check_initial_point("x0", x0), _parse_display(options["Display"])
    history = _args.parse_integer("Corr", options["Corr"], 1)
    differences = _args.parse_integer("numDiff", options["numDiff"], 0, 2)
    output_function = options["outputFcn"]
    if not (output_function is None or callable(output_function)):
        raise_invalid_parameter("outputFcn", output_function, "a function")
    objective = _create_objective(lambda x: fun(x, *args), differences)
    monitor = _Monitor(
        _RecordingProblem(objective),
        1 + differences * x0.size,
        _args.parse_nonnegative("optTol", options["optTol"]),
        _args.parse_nonnegative("progTol", options["progTol"]),
        _args.parse_limit("MaxIter", options["MaxIter"], 0),
        _args.parse_limit("MaxFunEvals", options["MaxFunEvals"], 1),
        Table(ITERATION_TABLE) if display == "iter" else None,
        None if output_function is None else lambda *state: output_function(*state, *args),
    )
    checks = _args.parse_boolean("DerivativeCheck", options["DerivativeCheck"]) and not differences
    if checks and (error := check_gradient(objective, x0)) > _MAX_GRADIENT_ERROR:
        raise ValueError(f"DerivativeCheck: the gradient has a relative error of {error:.2g}.")

    rule = StoppingRule(monitor.max_iter, gradient_tol=0, step_tol=0)
    result = run_lbfgs(monitor.problem, x0, rule, history, monitor)
    last = result.trace[-1]._replace(n_evaluations=result.n_evaluations)
    monitor.call_output_function("done", last)
    exitflag, message = monitor.exit_status or (2, result.message)
    if result.stop_reason is StopReason.LINE_SEARCH:
        if differences:
            message = "No step lowered the objective: numDiff's gradient is too inaccurate."
        warn(message)
    if display != "off":
        print(message)
    calls = monitor.calls_per_evaluation
    values = [(r.fun, r.n_evaluations * calls, r.grad_norm) for r in result.trace]
    trace = Trace(*map(np.array, zip(*values, strict=True)))
    output = Output(result.n_iter, last.n_evaluations * calls, last.grad_norm, message, trace)
    return outputs.pack(result.x, result.fun, exitflag, output)


def _parse_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The options. The original ignores unknown fields; here they cause one warning."""
    supported = {
        _FIELDS[key]: v for name, v in fields.items() if (key := str(name).lower()) in _FIELDS
    }
    options = _args.parse_options(_DEFAULTS, (), supported)
    ignored = [
        f"{name} (the nearest is {nearest})"
        if (nearest := _args.find_nearest_name(name, _DEFAULTS))
        else str(name)
        for name, value in fields.items()
        if str(name).lower() not in _FIELDS and not _args.is_empty(value)
    ]
    if ignored:
        warn(f"minFunc ignores the option(s) {', '.join(ignored)}.", UserWarning)
    if not isinstance(method := _args.unwrap(options["Method"]), str):
        raise_invalid_parameter("Method", method, "a name, such as 'lbfgs'")
    if method.lower() != "lbfgs":
        warn(f"minFunc runs L-BFGS in place of Method={method!r}.", UserWarning)
    return options


def _parse_display(value: Any) -> str:
    """One of "off", "final" and "iter"."""
    if not isinstance(value := _args.unwrap(value), str):
        return "iter" if _args.is_true(value) else "off"
    return {"off": "off", "none": "off", "final": "final"}.get(value.lower(), "iter")


def _create_objective(fun: Callable[[Array], Any], differences: int) -> Function:
    """The value and the gradient, from a function that may return more, or only the value."""
    if differences:
        return add_numerical_gradient(lambda x: _get_value(fun(x)), central=differences == 2)

    def evaluate(x: Array) -> Any:
        result = fun(x)
        if not isinstance(result, tuple | list) or len(result) < 2:
            raise TypeError(
                f"fun must return (value, gradient), not {type(result).__name__}. "
                "If it has only the value, set the option numDiff to 1 or 2."
            )
        return result[:2]

    return evaluate


def _get_value(result: Any) -> Any:
    return result[0] if isinstance(result, tuple) else result


def computeNumericalGradient(J: Callable[[Array], Any], theta: Any) -> Array:
    """Central differences of `J` with a step of 1e-4, shaped like `theta`.

    `J` returns the value, or a tuple that starts with it.
    """
    return central_differences(
        lambda x: as_float(_get_value(J(x))).item(), check_finite("theta", theta), 1e-4
    )

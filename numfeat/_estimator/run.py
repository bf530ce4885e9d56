"""Running an iterative fit: its table, progress bar and callback, and its warnings."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from numfeat._data.threads import limit_blas_threads
from numfeat._validation.arrays import Array
from numfeat._validation.errors import import_optional, warn
from numfeat.lbfgs import Callback, Record, Result, StopReason
from numfeat.lbfgs.loop import run_lbfgs
from numfeat.lbfgs.problem import Problem
from numfeat.lbfgs.stopping import MatlabRule, StoppingRule, is_stop_request


class TableFormat(NamedTuple):
    """A table of iterations. `row` is a format with the fields of `Record`, and `curvature`."""

    header: str
    row: str


class Table:
    """Prints one row for each record, and the header before the first."""

    def __init__(self, layout: TableFormat, write: Callable[[str], object] = print) -> None:
        self.layout, self.write = layout, write
        self.gamma: float | None = None

    def add(self, record: Record) -> None:
        if self.gamma is None:
            self.write(self.layout.header)
            curvature = ""
        else:  # Gamma stays as it was when a step shows no positive curvature.
            curvature = "NO" if record.gamma == self.gamma else "OK"
        self.gamma = record.gamma
        self.write(self.layout.row.format(**record._asdict(), curvature=curvature))


class MessageTemplates(NamedTuple):
    """An interface's names for its function, data and options, as used in a fit's messages."""

    name: str
    max_iter_warning: str | None  # A format with the last `record` as its field, or no warning.
    standardize: str  # The option or call that standardises the data.
    data: str = "X"
    count_option: str = "n_components"  # The option that sets the number of components.
    sample: str = "row"  # The axis of the samples: "row" or "column".


@dataclass(frozen=True)
class RunParameters:
    """A fit's stopping criteria and progress reporting. The calling interface validates them."""

    messages: MessageTemplates
    max_iter: int
    gradient_tol: float = 1e-6
    step_tol: float = 1e-6
    history: int = 15
    table: TableFormat | None = None
    progress: bool = False
    callback: Callback | None = None


class Run:
    """One fit's iterations, numbered across its stages, for the table, bar and callback.

    A context manager. It reports the objective divided by `unit`, and x as ``components(x)``.
    """

    def __init__(
        self, parameters: RunParameters, components: Callable[[Array], Array], unit: float = 1.0
    ) -> None:
        self.parameters, self.components, self.unit = parameters, components, unit
        self.trace: list[Record] = []
        self.evaluation_count = 0
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        parameters, self._bar = self.parameters, None
        if parameters.progress:
            bar = import_optional("tqdm.auto").tqdm(
                total=parameters.max_iter, desc=parameters.messages.name
            )
            self._bar = self._exit_stack.enter_context(bar)
        write = print if self._bar is None else self._bar.write
        self._table = parameters.table and Table(parameters.table, write)
        self._exit_stack.enter_context(limit_blas_threads())
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    @property
    def iterations_left(self) -> int:
        """How many more iterations may follow the last one that was reported."""
        return self.parameters.max_iter - (len(self.trace) - 1)

    def report(self, record: Record, x: Array) -> bool:
        """Add the `record` of this stage's iterate `x`. Return whether a stop is requested."""
        evaluations = self.evaluation_count + record.n_evaluations
        record = Record(len(self.trace), *record[1:-1], evaluations)
        self.trace.append(record)
        if self._bar is not None:
            self._bar.update(record.iteration - self._bar.n)
        if not (self._table or self.parameters.callback):
            return False
        unit = self.unit
        record = record._replace(
            fun=record.fun / unit, grad_norm=record.grad_norm / unit, gamma=record.gamma * unit
        )
        if self._table:
            self._table.add(record)
        callback = self.parameters.callback
        return callback is not None and is_stop_request(callback(record, self.components(x)))

    def minimize(self, problem: Problem, x0: Array, rule: StoppingRule | None = None) -> Result:
        """A stage of L-BFGS, by default under MATLAB's rule. Its result covers the run so far.

        The move from an earlier stage to `x0` counts as an iteration.
        """
        parameters = self.parameters
        rule = rule or MatlabRule(parameters.max_iter, parameters.gradient_tol, parameters.step_tol)
        rule = replace(rule, max_iter=min(rule.max_iter, self.iterations_left - 1))
        result = run_lbfgs(problem, x0, rule, parameters.history, self.report)
        self.evaluation_count += result.n_evaluations
        n_iter = len(self.trace) - 1
        return replace(result, n_iter=n_iter, n_evaluations=self.evaluation_count, trace=self.trace)

    def can_continue(self, result: Result) -> bool:
        """Whether another stage may follow this one."""
        return result.stop_reason is not StopReason.CALLBACK and self.iterations_left > 0


def warn_if_unconverged(result: Result, messages: MessageTemplates) -> None:
    """Warn if the run did not converge, or converged without an iteration."""
    stopped = f"{messages.name} stopped at iteration {result.n_iter}:"
    if result.stop_reason is StopReason.LINE_SEARCH:
        warn(
            f"{stopped} no step lowered the objective. "
            "Try float64, data of a scale near 1, or other initial weights."
        )
    elif result.stop_reason is StopReason.MAX_ITER and messages.max_iter_warning is not None:
        warn(messages.max_iter_warning.format(record=result.trace[-1]))
    elif result.converged and not result.n_iter:
        warn(
            f"{stopped} the initial gradient is only {result.trace[0].grad_norm:.2g}. "
            "Lower the gradient's tolerance, or change the initial weights."
        )

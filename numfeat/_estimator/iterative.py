"""What the iterative estimators share: the solver's options, and the record of its run."""

from typing import Any, ClassVar

import numpy as np

from numfeat._estimator.base import State, Transformer
from numfeat._estimator.run import MessageTemplates, RunParameters, TableFormat
from numfeat._validation.arrays import Array
from numfeat._validation.data import check_initial_filters
from numfeat._validation.errors import import_optional
from numfeat._validation.parameters import (
    check_boolean,
    check_integer,
    check_solver_parameters,
    is_integer,
)
from numfeat.lbfgs import Callback, Result, StopReason

RUN_SCHEMA = {
    "components_": "q p",
    "objective_history_": "T",
    "n_iter_": "int",
    "n_evaluations_": "int",
    "stop_reason_": "reason",
}
_TABLE = TableFormat(
    f"{'iteration':>9} {'objective':>14} {'gradient':>10} {'step':>10} {'gamma':>10} {'alpha':>10}",
    "{iteration:9d} {fun:14.7e} {grad_norm:10.3e} {step_norm:10.3e} {gamma:10.3e} {alpha:10.3e}",
)
_MAX_ITER_WARNING = (
    " stopped at iteration {record.iteration}: it reached max_iter with a gradient of "
    "{record.grad_norm:.2g}. Raise max_iter."
)


class IterativeEstimator(Transformer):
    _warns_at_max_iter: ClassVar = True

    n_components: Any
    init: Any
    max_iter: int
    gradient_tol: float
    step_tol: float
    random_state: Any
    verbose: bool
    progress: bool
    callback: Callback | None

    objective_history_: Array
    n_iter_: int
    n_evaluations_: int
    stop_reason_: StopReason

    def _check_run_parameters(self) -> RunParameters:
        """The validated parameters of the solver."""
        check_solver_parameters(self.max_iter, self.gradient_tol, self.step_tol, self.callback)
        if not is_integer(self.verbose):
            check_boolean("verbose", self.verbose)
        if check_boolean("progress", self.progress):
            import_optional("tqdm.auto")
        name = type(self).__name__
        warning = name + _MAX_ITER_WARNING if self._warns_at_max_iter and self.max_iter else None
        return RunParameters(
            MessageTemplates(name, warning, "standardize=True"),
            self.max_iter,
            self.gradient_tol,
            self.step_tol,
            table=_TABLE if self.verbose else None,
            progress=self.progress,
            callback=self.callback,
        )

    def _check_count_and_init(
        self, p: int, ignore_n_components: bool = False
    ) -> tuple[int | None, Array | None]:
        """q, from `n_components` or else from `init`, and `init` itself. Both are validated."""
        q = None if ignore_n_components else self.n_components
        q = None if q is None else check_integer("n_components", q, 1)
        if self.init is None:
            return q, None
        init = check_initial_filters("init", self.init, (q, p), axis=1)
        return len(init), init

    def _describe_run(self, result: Result, unit: float = 1.0) -> State:
        """The attributes that describe a run, with its objective divided by `unit`."""
        return {
            "objective_history_": np.array([record.fun for record in result.trace]) / unit,
            "n_iter_": result.n_iter,
            "n_evaluations_": result.n_evaluations,
            "stop_reason_": result.stop_reason,
        }

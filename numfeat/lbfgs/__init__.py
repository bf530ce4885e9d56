"""Limited-memory BFGS (Nocedal and Wright, chapter 7), with MATLAB's line search."""

from numpy.typing import ArrayLike

from numfeat._data.threads import limit_threads_to_cores
from numfeat._validation.parameters import check_integer, check_solver_parameters
from numfeat.lbfgs.differences import central_differences, check_gradient
from numfeat.lbfgs.loop import run_lbfgs
from numfeat.lbfgs.problem import EuclideanProblem, Function, check_initial_point
from numfeat.lbfgs.stopping import Callback, Record, Result, StoppingRule, StopReason

__all__ = [
    "Callback",
    "Function",
    "Record",
    "Result",
    "StopReason",
    "central_differences",
    "check_gradient",
    "minimize",
]


def minimize(
    fun: Function,
    x0: ArrayLike,
    *,
    max_iter: int = 1000,
    gradient_tol: float = 1e-6,
    step_tol: float = 1e-6,
    history: int = 15,
    callback: Callback | None = None,
) -> Result:
    """Minimise a smooth function by L-BFGS.

    Parameters
    ----------
    fun : callable
        ``fun(x)`` returns the value and the gradient, shaped like x. It may return NaN or
        infinity anywhere but at `x0`: the step is then shortened, and NumPy does not warn.
    x0 : array of any shape
        The initial point. x is always float64.
    max_iter : int
        The maximum number of iterations.
    gradient_tol : float
        Stop when ``|g|_inf < gradient_tol * min(1, |g0|_inf)``, where g0 is the first gradient.
    step_tol : float
        Stop when a step's length is below ``step_tol * min(1, max(|x0|_inf, |x|_inf))``, unless
        the gradient is still large.
    history : int
        The number of stored pairs of step and gradient change.
    callback : callable, optional
        ``callback(record, x)`` runs at each iteration from 0, and stops the run by returning True.

    Examples
    --------
    >>> result = minimize(lambda x: (((x - 3) ** 2).sum(), 2 * (x - 3)), [0, 1])
    >>> result.x.round(6), result.converged
    (array([3., 3.]), True)
    """
    check_solver_parameters(max_iter, gradient_tol, step_tol, callback)
    check_integer("history", history, 1)
    rule = StoppingRule(max_iter, gradient_tol, step_tol)
    x0 = check_initial_point("x0", x0)
    with limit_threads_to_cores():
        return run_lbfgs(EuclideanProblem(fun), x0, rule, history, callback)

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

from numfeat import ConvergenceWarning, minimize
from numfeat import matlab as m
from tests.matlab.common import assert_close


def rosenbrock(x, offset=0):
    return rosen(x) + offset, rosen_der(x)


def run_minfunc(*args, fun=rosenbrock, x0=(-1.2, 1), **options):
    return m.minFunc(fun, x0, {"Display": "off"} | options, *args)


def test_minfunc_exit_flags():
    x, f, exitflag, output = run_minfunc(progTol=0, MaxIter=np.inf, MaxFunEvals=np.inf)
    assert_close(x, [1, 1], 1e-5)
    assert (exitflag, f) == (1, rosen(x)) and output.firstorderopt == abs(
        rosen_der(x)
    ).max() <= 1e-5
    assert run_minfunc(optTol=1).output.iterations < output.iterations
    assert run_minfunc(optTol=0, progTol=1e-3).exitflag == 2
    limited = run_minfunc(maxIter=3)
    assert (limited.exitflag, limited.output.iterations) == (0, 3)
    limited = run_minfunc(MaxFunEvals=10)
    assert limited.exitflag == 0 and 10 <= limited.output.funcCount < output.funcCount
    assert_close(
        run_minfunc(Corr=2, MaxIter=9).x, minimize(rosenbrock, [-1.2, 1], max_iter=9, history=2).x
    )


def test_minfunc_default_limits():
    def create_linear_function(steepness):
        return lambda x: (steepness * x.sum(), steepness + 0 * x)

    assert run_minfunc(fun=create_linear_function(1e-5), MaxIter=0).exitflag == 1
    assert run_minfunc(fun=create_linear_function(1.1e-5), MaxIter=0).exitflag == 0
    assert 1000 <= run_minfunc(fun=create_linear_function(1)).output.funcCount <= 1100
    x0 = np.full(150, -1.2)
    long = run_minfunc(x0=x0)
    assert (long.exitflag, long.output.iterations) == (0, 500)
    assert_close(long.x, minimize(rosenbrock, x0, max_iter=500, history=100).x)


def test_minfunc_stops_at_the_first_change_below_1e_9():
    def quartic(x):
        return (x**4).sum(), 4 * x**3

    trace = minimize(quartic, [-1.2, 1], max_iter=40, gradient_tol=0, step_tol=0, history=100).trace
    changes = -np.diff([record.fun for record in trace])
    assert run_minfunc(fun=quartic, optTol=0).output.iterations == 1 + np.argmax(changes < 1e-9)


def test_minfunc_on_hard_functions():
    assert_close(run_minfunc(1e9).x, [1, 1], 1e-2)
    barrier = run_minfunc(fun=lambda x: ((10 * x - np.log(x)).sum(), 10 - 1 / x), x0=[[0.5]])
    assert_close(barrier.x, [[0.1]], 1e-5)
    with pytest.raises(ValueError, match="finite at the start"):
        run_minfunc(fun=lambda x: (np.nan, 0 * x))


def test_minfunc_detects_a_wrong_gradient():
    def with_wrong_gradient(x):
        return rosen(x), -rosen_der(x)

    with pytest.warns(ConvergenceWarning, match="check_gradient"):
        assert run_minfunc(fun=with_wrong_gradient).exitflag == 2
    with pytest.raises(ValueError, match="DerivativeCheck"):
        run_minfunc(fun=with_wrong_gradient, DerivativeCheck="on")
    assert run_minfunc(DerivativeCheck="on", useMex=0).f < 1e-8


@pytest.mark.parametrize(
    ("display", "lines"),
    [("iter", 5), ("on", 5), ("full", 5), (1, 5), ("Final", 1), ("off", 0), ("none", 0), (0, 0)],
)
def test_minfunc_display(display, lines, capsys):
    m.minFunc(rosenbrock, [0, 0], SimpleNamespace(MaxIter=2, display=display))
    assert len(capsys.readouterr().out.splitlines()) == lines


def test_ignored_fields_cause_one_warning():
    with pytest.warns(UserWarning) as recorded:
        result = run_minfunc(TolX=1, verbose=0, MaxIters=1)
    assert [str(warning.message) for warning in recorded] == [
        "minFunc ignores the option(s) TolX, verbose, MaxIters (the nearest is MaxIter)."
    ]
    assert recorded[0].filename == __file__ and np.array_equal(result.x, run_minfunc().x)


def test_another_method_runs_lbfgs_and_warns():
    with pytest.warns(UserWarning, match="L-BFGS in place of Method='cg'"):
        assert np.array_equal(run_minfunc(method="cg").x, run_minfunc(Method="LBFGS").x)


def test_corrections_is_corr():
    assert (
        run_minfunc(corrections=2, MaxIter=9).f
        == run_minfunc(Corr=2, MaxIter=9).f
        != run_minfunc(MaxIter=9).f
    )


def test_a_function_may_return_more_or_less():
    assert run_minfunc(fun=lambda x: (*rosenbrock(x), "Hessian")).f == run_minfunc().f
    with pytest.raises(TypeError, match="numDiff"):
        run_minfunc(fun=rosen)


@pytest.mark.parametrize(("numDiff", "error"), [(1, 1e-4), (2, 1e-5)])
def test_differences_replace_the_gradient(numDiff, error):
    calls = []
    result = run_minfunc(fun=lambda x: calls.append(x) or rosen(x), numDiff=numDiff)
    assert_close(result.x, [1, 1], error)
    assert result.output.funcCount == len(calls)
    assert result.output.trace.funcCount[0] == 1 + 2 * numDiff
    limited = run_minfunc(fun=lambda x: (rosen(x), None), numDiff=numDiff, MaxFunEvals=30)
    assert limited.exitflag == 0 and 30 <= limited.output.funcCount < len(calls)


def test_the_output_function_receives_each_step():
    recorded = []
    result = run_minfunc(
        7,
        x0=[[-1.2], [1]],
        fun=lambda x, offset: rosenbrock(x.ravel(), offset),
        outputFcn=lambda *state: recorded.append(state),
    )
    x, kind, i, calls, f, t, gtd, g, d, optCond, offset = zip(*recorded, strict=True)
    n, trace = result.output.iterations, result.output.trace
    assert (
        kind == ("init", *["iter"] * n, "done") and i == (*range(n + 1), n) and set(offset) == {7}
    )
    assert t[0].size == gtd[0].size == d[0].size == 0 and np.array_equal(x[-1], result.x)
    assert np.array_equal([f[:-1], calls[:-1], optCond[:-1]], trace)
    for k in range(1, n + 1):
        assert_close(x[k], x[k - 1] + t[k] * d[k], 1e-15)
        assert_close(g[k].ravel(), rosen_der(x[k].ravel()))
        assert_close(gtd[k], np.vdot(g[k - 1], d[k]))
        assert f[k] == rosen(x[k].ravel()) + 7
    assert set(t[1:]) != {1}


@pytest.mark.parametrize(
    ("returned", "stops"),
    [(value, True) for value in (True, np.True_, 1, -0.5, np.ones((1, 1)))]
    + [(value, False) for value in (None, False, 0, np.nan, [object()], [1], "a", np.ones(2))],
)
def test_only_a_true_result_stops_the_run(returned, stops):
    for when in 0, 3:
        result = run_minfunc(
            outputFcn=lambda x, kind, i, *_, when=when: returned if i == when else False
        )
        expected = (
            (-1, when) if stops else (run_minfunc().exitflag, run_minfunc().output.iterations)
        )
        assert (result.exitflag, result.output.iterations) == expected

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

from numfeat import check_gradient, minimize
from numfeat.lbfgs.loop import History, run_lbfgs
from numfeat.lbfgs.problem import EuclideanProblem
from numfeat.lbfgs.stopping import MatlabRule
from tests import references
from tests.lbfgs import mgh


def rosenbrock(x):
    return rosen(x), rosen_der(x)


def sum_of_squares(x):
    return (x**2).sum(), 2 * x


@pytest.mark.parametrize("history", [1, 3, 15])
def test_iterates_match_dense_bfgs(history):
    x0, path = np.random.default_rng(0).standard_normal(8), []
    minimize(rosenbrock, x0, max_iter=25, history=history, callback=lambda _, x: path.append(x))
    np.testing.assert_allclose(path, references.dense_bfgs(rosenbrock, x0, 25, history), atol=1e-8)


def test_history_takes_a_diagonal_and_skips_pairs_without_curvature():
    r = np.random.default_rng(0)
    history, pairs, scaling = History(3, 6), [], r.uniform(1, 5, 6)
    for step in range(12):
        s, g = r.standard_normal((2, 6))
        if step == 7:
            history.clear()
            pairs.clear()
        pairs.append((s, s * r.uniform(1, 9, 6)))
        assert history.push(*pairs[-1]) > 0
        assert history.push(s, -s) is None
        expected = references.dense_direction(pairs[-3:], g, scaling)
        np.testing.assert_allclose(history.compute_direction(g, scaling), expected, atol=1e-12)


@pytest.mark.parametrize("shape", [(), (1,), (2, 3), (2, 1, 2)])
def test_x_keeps_its_shape(shape):
    target = np.arange(np.prod(shape)).reshape(shape)
    result = minimize(
        lambda x: sum_of_squares(x - target), np.asfortranarray(np.full(shape, 7)).reshape(shape)
    )
    assert result.x.shape == result.grad.shape == shape
    np.testing.assert_allclose(result.x, target, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "reason", "converged"),
    [
        ({"step_tol": 0}, "gradient", True),
        ({"step_tol": 1e-3}, "step", True),
        ({"max_iter": 3}, "max_iter", False),
        ({"max_iter": 0}, "max_iter", False),
        ({"callback": lambda record, _: record.iteration == 4}, "callback", False),
    ],
)
def test_the_result_is_the_last_accepted_point(options, reason, converged):
    calls = []
    result = minimize(lambda x: calls.append(x) or rosenbrock(x), [-1.2, 1], **options)
    assert (result.stop_reason, result.converged) == (reason, converged)
    assert result.fun == rosen(result.x) == result.trace[-1].fun
    assert (result.grad == rosen_der(result.x)).all()
    assert [record.iteration for record in result.trace] == list(range(result.n_iter + 1))
    assert result.n_evaluations == len(calls) == result.trace[-1].n_evaluations
    assert result.n_iter == options.get("max_iter", 4 if reason == "callback" else result.n_iter)


@pytest.mark.parametrize("offset", [0, 30, 1e6])
def test_a_constant_loosens_only_matlabs_gradient_test(offset):
    def fun(x):
        return rosen(x) + offset, rosen_der(x)

    default = minimize(fun, [-1.2, 1], gradient_tol=1e-3)
    assert [r.grad_norm < 1e-3 for r in default.trace] == [False] * default.n_iter + [True]
    matlab = run_lbfgs(EuclideanProblem(fun), np.array([-1.2, 1]), MatlabRule(1000, 1e-3, 1e-6))
    initial = matlab.trace[0].grad_norm
    is_met = [r.grad_norm < 1e-3 * max(1, min(abs(r.fun), initial)) for r in matlab.trace]
    assert is_met == [False] * matlab.n_iter + [True]


@pytest.mark.filterwarnings("ignore:overflow encountered")
@pytest.mark.parametrize("constant", [0, 1e9])
@pytest.mark.parametrize("distance", [1, 100])
@pytest.mark.parametrize("name", mgh.PROBLEMS)
def test_convergence_means_a_stationary_point(name, distance, constant):
    residuals, start = mgh.PROBLEMS[name]
    result = minimize(mgh.make_objective(residuals, constant), distance * np.array(start, float))
    assert result.converged and mgh.is_stationary(residuals, result.x)


def test_an_oscillating_gradient_in_a_curved_valley_is_not_a_stall():
    """Adding 1e9 hides every change in the value. Each start rounds differently, as a BLAS may."""
    residuals, start = mgh.PROBLEMS["Powell badly scaled"]
    for offset in np.random.default_rng(0).normal(0, 1e-3, (40, 2)):
        result = minimize(mgh.make_objective(residuals, 1e9), start + abs(offset))
        assert result.converged and mgh.is_stationary(residuals, result.x), offset


@pytest.mark.parametrize(
    ("fun", "x0"),
    [
        (lambda x: (rosen(x) + 1e9, rosen_der(x)), [100, 100]),
        (lambda x: (np.cosh(x - 1) + 1e9, np.sinh(x - 1)), [30]),
        (lambda x: (1e-12 * rosen(x), 1e-12 * rosen_der(x)), [-1.2, 1]),
    ],
)
def test_neither_a_large_value_nor_a_tiny_one_loosens_the_test(fun, x0):
    result = minimize(fun, x0)
    assert result.converged
    np.testing.assert_allclose(result.x, 1, atol=1e-3)


@pytest.mark.parametrize("unit", [1e-6, 1e-9, 1e-15])
def test_a_tiny_x_does_not_loosen_the_step_test(unit):
    def fun(x):
        return rosen(x / unit) * unit**2, rosen_der(x / unit) * unit

    result = minimize(fun, [-1.2 * unit, unit])
    assert result.converged
    np.testing.assert_allclose(result.x, unit, rtol=1e-4)


def test_least_squares_on_raw_house_prices():
    r = np.random.default_rng(0)
    area, rooms, year = r.normal(1800, 500, 500), r.integers(1, 7, 500), r.integers(1950, 2020, 500)
    A = np.column_stack([np.ones(500), area, rooms, year])
    t = A @ [238_000, 150, 9000, -100] + r.normal(0, 2e4, 500)
    result = minimize(lambda w: (((A @ w - t) ** 2).sum(), 2 * (A @ w - t) @ A), np.zeros(4))
    assert result.converged
    np.testing.assert_allclose(result.x, np.linalg.lstsq(A, t)[0], rtol=1e-6)


@pytest.mark.parametrize(("returned", "stops"), [(7, False), ("x", False), (np.True_, True)])
def test_only_a_true_boolean_stops_a_run(returned, stops):
    assert minimize(rosenbrock, [-1.2, 1], callback=lambda *_: returned).converged != stops


@pytest.mark.parametrize("error", [0, 0.01])
@pytest.mark.parametrize("x", [1e-5, 1e-9])
def test_check_gradient_near_a_singularity(x, error):
    measured = check_gradient(lambda x: (np.log(x), (1 + error) / x), [x])
    assert measured == pytest.approx(error, rel=0.02, abs=1e-8)


def test_check_gradient_at_a_minimum():
    assert check_gradient(rosenbrock, [1, 1]) < 1e-8
    assert check_gradient(lambda x: (rosen(x), rosen_der(x) + 1e-3), [1, 1]) > 0.9


@pytest.mark.parametrize("returned", [(np.nan, [0.0]), (np.inf, [0.0]), (1.0, [np.nan])])
def test_a_start_that_is_not_finite_is_an_error(returned):
    with pytest.raises(ValueError, match="finite at the start"):
        minimize(lambda _: returned, [1.0])


@pytest.mark.parametrize("outside", [np.nan, np.inf, -np.inf, None])
def test_a_trial_outside_the_domain_shortens_the_step(outside):
    def fun(x):
        value = 10 * x - np.log(x)
        return (value if outside is None or x > 0 else outside), 10 - 1 / x

    result = minimize(fun, 0.5)
    assert result.converged
    assert result.x == pytest.approx(0.1, abs=1e-6)


@pytest.mark.parametrize(("fraction", "alpha"), [(1.1e-4, 1), (0.9e-4, 0.5)])
def test_a_step_must_achieve_a_ten_thousandth_of_the_predicted_decrease(fraction, alpha):
    centre = 0.05 / (1 - fraction)  # The first step from 0 is 0.1, and achieves that fraction.
    result = minimize(lambda x: ((x - centre) ** 2, 2 * (x - centre)), [0], max_iter=1)
    assert result.trace[1].alpha == alpha


def test_a_large_constant_does_not_end_the_run():
    result = minimize(lambda x: (rosen(x) + 1e9, rosen_der(x)), [-1.2, 1])
    assert result.converged
    np.testing.assert_allclose(result.x, 1, atol=1e-3)


@pytest.mark.parametrize("scale", [1e100, 1e200])
def test_a_huge_objective_takes_the_same_path(scale):
    result = minimize(lambda x: (scale * rosen(x), scale * rosen_der(x)), [-1.2, 1], max_iter=20)
    np.testing.assert_allclose(result.x, minimize(rosenbrock, [-1.2, 1], max_iter=20).x, rtol=1e-6)


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_wrong_gradient_is_not_convergence(dtype, offset):
    def fun(x):
        return rosen(x).astype(dtype) + np.float64(offset), -rosen_der(x)

    result = minimize(fun, [-1.2, 1])
    assert (result.converged, result.stop_reason, result.n_iter) == (False, "line_search", 0)
    assert "check_gradient" in result.message


def test_an_unbounded_objective_is_not_convergence():
    assert not minimize(lambda x: (x.sum(), np.ones(2)), [0, 0], max_iter=50).converged


def test_buffers_may_be_reused_or_overwritten():
    buffer = np.empty(2)

    def fun(x):
        value, buffer[:] = rosenbrock(x)
        x[:] = 0
        return value, buffer

    x0 = np.array([-1.2, 1])
    result = minimize(fun, x0, callback=lambda _, x: x.fill(0))
    assert (result.x == minimize(rosenbrock, x0).x).all()
    assert x0.tolist() == [-1.2, 1]


@pytest.mark.parametrize("widened", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_a_float32_objective_stops_at_its_precision(seed, widened):
    r = np.random.default_rng(seed)
    A, b = r.standard_normal((200, 20), np.float32), r.standard_normal(200, np.float32)

    def fun(x):
        residual = A @ x.astype(np.float32) - b
        value, gradient = residual @ residual, 2 * residual @ A
        return (float(value), gradient.astype(float)) if widened else (value, gradient)

    result = minimize(fun, np.zeros(20), gradient_tol=0, step_tol=0)
    assert (result.stop_reason, result.converged) == ("precision", True)
    np.testing.assert_allclose(result.x, np.linalg.lstsq(A, b)[0], atol=1e-3)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_iter", -1),
        ("max_iter", 2.5),
        ("gradient_tol", -1e-6),
        ("step_tol", np.nan),
        ("history", 0),
        ("callback", 3),
    ],
)
def test_bad_options_fail_before_any_evaluation(name, value):
    with pytest.raises(ValueError, match=f"{name}={value} is not allowed; it must be"):
        minimize(pytest.fail, [1.0], **{name: value})


@pytest.mark.parametrize(
    ("fun", "x0", "message"),
    [
        (sum_of_squares, [], "empty"),
        (sum_of_squares, [np.nan], "x0 holds nan"),
        (sum_of_squares, [1j], "real numbers"),
        (lambda x: x.sum(), [1.0], r"\(value, gradient\)"),
        (lambda x: (x, x), [1.0, 2.0], "one number"),
        (lambda x: (1.0, x.T), np.ones((2, 3)), "shaped like x"),
    ],
)
def test_bad_functions_and_starts(fun, x0, message):
    with pytest.raises((ValueError, TypeError), match=message):
        minimize(fun, x0)


def test_a_history_too_large_for_memory_is_rejected():
    with pytest.raises(MemoryError, match="GB"):
        minimize(pytest.fail, np.zeros(10**6), history=10**7, max_iter=10**7)


def test_check_gradient():
    x = np.random.default_rng(0).standard_normal(5)
    assert check_gradient(rosenbrock, x) < 1e-8
    assert check_gradient(lambda x: rosenbrock(x.astype(np.float32)), x) < 1e-3
    assert check_gradient(lambda x: (rosen(x), 2 * rosen_der(x)), x) == pytest.approx(0.5)
    assert check_gradient(lambda x: (rosen(x), -rosen_der(x)), x) == pytest.approx(2)
    assert check_gradient(sum_of_squares, x * 1e12) < 1e-8
    with pytest.raises(ValueError, match="not finite"):
        check_gradient(lambda x: (np.nan, x), x)


@pytest.mark.parametrize("seed", range(6))
def test_a_short_step_on_a_steep_slope_is_not_convergence(seed):
    r = np.random.default_rng(seed)
    A = np.column_stack([np.ones(200), r.normal(5e4, 2e4, 200), r.normal(40, 10, 200)])
    t = A @ [10, 1e-3, 0.5] + r.normal(size=200)
    result = minimize(lambda w: (((A @ w - t) ** 2).mean(), A.T @ (A @ w - t) / 100), np.zeros(3))
    assert result.converged
    np.testing.assert_allclose(result.x, np.linalg.lstsq(A, t)[0], rtol=1e-3)


def test_short_steps_at_a_kink_do_end_the_run():
    result = minimize(lambda x: (abs(x - 0.3) @ [1, 3], np.sign(x - 0.3) * [1, 3]), [1, 2])
    assert result.converged and abs(result.x - 0.3).max() < 1e-6

"""Sums of squares from Moré, Garbow and Hillstrom (1981): residuals, and the standard start."""

import numpy as np
from scipy.optimize import least_squares


def _helical_valley(x):
    theta = np.arctan(x[1] / x[0]) / (2 * np.pi) + 0.5 * (x[0].real < 0)
    return [10 * (x[2] - 10 * theta), 10 * (np.sqrt(x[0] ** 2 + x[1] ** 2) - 1), x[2]]


def _box(x):
    t = np.arange(1, 11) / 10
    return np.exp(-t * x[0]) - np.exp(-t * x[1]) - x[2] * (np.exp(-t) - np.exp(-10 * t))


def _powell_singular(x):
    a, b, c, d = x
    return [a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2]


def _wood(x):
    a, b, c, d = x
    valleys = [10 * (b - a**2), 1 - a, 90**0.5 * (d - c**2), 1 - c]
    return [*valleys, 10**0.5 * (b + d - 2), (b - d) / 10**0.5]


def _brown_dennis(x):
    t = np.arange(1, 21) / 5
    return (x[0] + t * x[1] - np.exp(t)) ** 2 + (x[2] + x[3] * np.sin(t) - np.cos(t)) ** 2


def _freudenstein_roth(x):
    a, b = x
    return [a - 13 + ((5 - b) * b - 2) * b, a - 29 + ((b + 1) * b - 14) * b]


def _variably_dimensioned(x):
    total = np.arange(1, len(x) + 1) @ (x - 1)
    return [*(x - 1), total, total**2]


def _trigonometric(x):
    return len(x) - np.cos(x).sum() + np.arange(1, len(x) + 1) * (1 - np.cos(x)) - np.sin(x)


PROBLEMS = {
    "Rosenbrock": (lambda x: [10 * (x[1] - x[0] ** 2), 1 - x[0]], [-1.2, 1]),
    "Freudenstein and Roth": (_freudenstein_roth, [0.5, -2]),
    "Powell badly scaled": (lambda x: [1e4 * x[0] * x[1] - 1, np.exp(-x).sum() - 1.0001], [0, 1]),
    "Brown badly scaled": (lambda x: [x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2], [1, 1]),
    "Beale": (lambda x: [1.5, 2.25, 2.625] - x[0] * (1 - x[1] ** np.arange(1, 4)), [1, 1]),
    "helical valley": (_helical_valley, [-1, 0, 0]),
    "Box three-dimensional": (_box, [0, 10, 20]),
    "Powell singular": (_powell_singular, [3, -1, 0, 1]),
    "Wood": (_wood, [-3, -1, -3, -1]),
    "Brown and Dennis": (_brown_dennis, [25, 5, -5, -1]),
    "penalty I": (lambda x: [*(1e-5**0.5 * (x - 1)), x @ x - 0.25], np.arange(1, 11)),
    "variably dimensioned": (_variably_dimensioned, 1 - np.arange(1, 11) / 10),
    "trigonometric": (_trigonometric, np.full(10, 0.1)),
}


def make_objective(residuals, constant=0):
    """The value and gradient of the sum of squares plus `constant`, by complex step."""

    def fun(x):
        r = np.array(residuals(x))
        jacobian = np.array([residuals(x + 1e-100j * e) for e in np.eye(len(x))]).imag * 1e100
        return r @ r + constant, 2 * jacobian @ r

    return fun


def is_stationary(residuals, x):
    """Whether the gradient is small, or is only rounding, so that Gauss-Newton gains nothing."""
    value, gradient = make_objective(residuals)(x)
    if abs(gradient).max() < 1e-4:
        return True
    return value - 2 * least_squares(residuals, x, jac="cs", method="lm").cost < 1e-9 * max(
        value, 1
    )

"""Blind source separation: a contrast g, minimised over rotations of the whitened data.

This is the method of Picard-O (Ablin, Cardoso and Gramfort 2018). With Z the whitened data,
W a rotation, ``Y = Z W`` and ``M = Y' g'(Y) / n``::

    k_j = mean g''(y_j) - M_jj          sigma_j = sign(k_j)
    h(W) = sum_j sigma_j mean g(y_j)    gradient = the skew part of M diag(sigma)

Both contrasts are even, and some skewed sources look Gaussian to them. An output may therefore be
given the odd contrast ``y exp(-y^2 / 2)`` instead.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from numfeat._data.passes import Passes
from numfeat._validation.arrays import Array
from numfeat.lbfgs.problem import Point, Problem

CONTRASTS = ("logcosh", "exp")  # The second derivative of "sqrt" is a spike: its signs are noise.
_MIN_CURVATURE = 0.01
_MAX_HISTORY_ANGLE = 0.1  # Radians. A larger step invalidates the history's curvature.


class _Sums(NamedTuple):
    M: Array
    values: Array
    k: Array
    is_long_step: bool = False


def cayley(W: Array, D: Array) -> Array:
    """The rotation `W` after the skew step `D`, both k x k: ``W (I - D/2)^(-1) (I + D/2)``."""
    identity = np.eye(len(D))
    return W @ np.linalg.solve(identity - D / 2, identity + D / 2)


def nearest_rotation(A: Array) -> Array:
    """The orthogonal matrix nearest to `A` (k x k)."""
    U, _, Vt = np.linalg.svd(A)
    return U @ Vt


def _sum_odd_contrast(affine: Any, unmixing: Array, odd_mask: Array, block: Array) -> Array:
    """For the masked outputs: their columns of ``Y' g'(Y)``, then the sums of g and of g''."""
    Y = (block - affine[0]) @ unmixing
    y = Y[:, odd_mask]
    gaussian = np.exp(-(y**2) / 2)
    slopes, values, curvatures = (1 - y**2) * gaussian, y * gaussian, (y**3 - 3 * y) * gaussian
    return np.vstack([Y.T @ slopes, values.sum(axis=0), curvatures.sum(axis=0)])


class Rotations(Problem):
    """h over k x k rotations, for the rows of `passes` times `white` (p x k).

    The `signs` stay fixed through a line search, and are updated after each step.
    """

    def __init__(self, passes: Passes, white: Array, contrast: str) -> None:
        self.passes, self.white, self.contrast = passes, white, contrast
        self.machine_epsilon = float(np.finfo(passes.dtype).eps)
        self.signs = np.ones(white.shape[1])
        self.odd_mask = np.zeros(white.shape[1], bool)  # The outputs that have the odd contrast.

    def compute_means(self, W: Array) -> tuple[Array, Array, Array]:
        """M, and the column means of g(Y) and of g''(Y), for the even contrast."""
        # The kernel has RICA's log(cosh(2 z)) / 2, which has false minima for sub-Gaussian
        # sources. Its value at z = y / 2, doubled, is log(cosh(y)).
        width = 2 if self.contrast == "logcosh" else 1
        M, values, curvatures = self.passes.sum_contrast(
            self.white @ W / width, self.contrast, rotation=True
        )
        n = self.passes.rows.n
        return M * (width / n), values * (width / n), curvatures / (width * n)

    def evaluate(self, x: Array) -> Point:
        M, values, curvatures = self.compute_means(x)
        if self.odd_mask.any():
            rows = self.passes.rows
            task = partial(_sum_odd_contrast, self.passes.affine, self.white @ x, self.odd_mask)
            odd_sums, mask = rows.sum(task, len(x)) / rows.n, self.odd_mask
            M[:, mask], (values[mask], curvatures[mask]) = odd_sums[:-2], odd_sums[-2:]
        return self._apply_signs(x, _Sums(M, values, curvatures - M.diagonal()))

    def move(self, point: Point, step: Array) -> Point:
        new = self.evaluate(cayley(point.x, step.reshape(point.x.shape)))
        return new._replace(extra=new.extra._replace(is_long_step=step.max() > _MAX_HISTORY_ANGLE))

    def accept(self, point: Point) -> tuple[Point, bool]:
        signs = np.copysign(1.0, point.extra.k)
        if (signs == self.signs).all():
            return point, point.extra.is_long_step
        self.signs = signs
        return self._apply_signs(point.x, point.extra), True

    def compute_scaling(self, point: Point, gamma: float) -> Array:
        k = abs(point.extra.k)
        return 1 / np.maximum((k + k[:, None]) / 2, _MIN_CURVATURE).ravel()

    def _apply_signs(self, W: Array, sums: _Sums) -> Point:
        A = sums.M * self.signs
        return Point(W, float(sums.values @ self.signs), ((A - A.T) / 2).ravel(), sums)

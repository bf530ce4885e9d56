"""The helpers of the UFLDL exercises and of Ngiam's sparse filtering code.

Data holds one example per column, W holds one filter per row, and flattening goes down columns.
"""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from numfeat import pca, rica, sparse_filtering
from numfeat._data.gram import Gram
from numfeat._data.rows import as_rows
from numfeat._estimator.run import MessageTemplates, RunParameters
from numfeat._filters.learning import FilterProblem
from numfeat._filters.sparse_filtering_solver import fit_sparse_filtering
from numfeat._pca.zca import ZCA
from numfeat._validation.arrays import Array, as_float
from numfeat._validation.data import require_row_count
from numfeat._validation.parameters import check_finite
from numfeat.matlab import _args
from numfeat.matlab._args import Outputs
from numfeat.matlab._images import get_image_side
from numfeat.matlab._random import rand, stream

_ROW_EPSILON = 1e-5


def samplePatches(data: Any, width: Any, count: Any) -> Array:
    """Random patches (width^2 x count) from the square images in the columns of `data`.

    Each patch draws its row, column and image from the stream of `rng`, as `randi` would.
    """
    if np.ndim(data) == 3:
        raise ValueError(
            f"data has shape {np.shape(data)}; it must be 2-D, with one image per column. "
            "Pass data.reshape(-1, N, order='F')."
        )
    data = _args.parse_matrix("data", data)
    side = get_image_side("data", data)
    width = _args.parse_integer("width", width, 1, side)
    count = _args.parse_integer("count", count, 1)
    choices = np.array([side - width + 1, side - width + 1, data.shape[1]])
    row, column, image = (choices[:, None] * rand(3, count).reshape(3, count)).astype(np.intp)
    images = data.T.reshape(-1, side, side)  # Indexed by image, column and row.
    windows = sliding_window_view(images, (width, width), (1, 2))
    patches = as_float(windows[image, column, row]).reshape(count, -1).T
    if not np.isfinite(patches).all():
        check_finite("data", data)
    return patches


def removeDC(x: Any, dim: Any = 1, *, nargout: int | None = None) -> Any:
    """`x` (p x m) less each column's mean, and those means, dc (m). Each row's if `dim` is 2."""
    x, outputs = as_float(_args.parse_matrix("x", x)), Outputs(nargout, "x dc")
    axis = 0 if _args.is_empty(dim) else _args.parse_integer("dim", dim, 1, 2) - 1
    with _args.locate_nonfinite("x", x):
        centred = pca.remove_mean(x.T).T if axis else pca.remove_mean(x)
    return outputs.pack(centred, x.mean(axis=axis, dtype=np.float64).astype(x.dtype))


def zca2(x: Any, epsilon: Any = 1e-4, *, nargout: int | None = None) -> Any:
    """`x` (p x m) ZCA-whitened with ``sigma = x * x' / m``. No mean is removed.

    With ``nargout=2``, also the matrix V (p x p) for which the result is ``V @ x``.
    """
    x, outputs = _args.parse_matrix("x", x), Outputs(nargout, "x", extra_count=1)
    model = ZCA(epsilon=_args.parse_nonnegative("epsilon", epsilon), center=None)
    with _args.locate_nonfinite("x", x):
        whitened = np.asarray(model.fit_transform(x.T)).T
    return outputs.pack(
        whitened, model.whitening_.T.astype(whitened.dtype) if outputs.count > 1 else None
    )


def l2rowscaled(x: Any, alpha: Any) -> Array:
    """Each row of `x` (q x p) divided by ``alpha * sqrt(sum of its squares + 1e-5)``."""
    alpha = _args.parse_positive("alpha", alpha)
    return rica.normalize(_args.parse_finite_matrix("x", x).T, _ROW_EPSILON)[0].T / alpha


def l2rowscaledg(x: Any, y: Any, outderv: Any, alpha: Any) -> Array:
    """The derivative with respect to `x`, from `outderv`, that with respect to `y`.

    `y` is ``l2rowscaled(x, alpha)``, or empty. All are q x p.
    """
    alpha = _args.parse_positive("alpha", alpha)
    x, outderv = _args.parse_finite_matrix("x", x), _args.parse_finite_matrix("outderv", outderv)
    W, norms = rica.normalize(x.T, _ROW_EPSILON)
    if not _args.is_empty(y):
        W = alpha * _args.parse_finite_matrix("y", y).T
    if not x.shape == W.T.shape == outderv.shape:
        shapes = f"{x.shape}, {W.T.shape} and {outderv.shape}"
        raise ValueError(f"x, y and outderv must have one shape, not {shapes}.")
    return rica.normalize_gradient(W, alpha * norms, outderv.T).T


def softICACost(theta: Any, x: Any, params: Any, *, nargout: int | None = None) -> Any:
    """The RICA exercise's cost, and its gradient (numFeatures * n), for `x` (n x m)::

        W = l2rowscaled(reshape(theta, numFeatures, n), 1)
        cost = lambda * sum(sqrt((W x)^2 + epsilon)) + sum((W' W x - x)^2) / 2

    `params` is a dict with numFeatures, n, lambda and epsilon; other fields are ignored.
    In an object with attributes, write ``lambda_``.

    Examples
    --------
    >>> params = {"numFeatures": 1, "n": 2, "lambda": 0.5, "epsilon": 1e-2}
    >>> cost, grad = softICACost([1, 0], [[3], [4]], params)
    >>> round(cost, 2), grad.shape
    (9.5, (2,))
    """
    outputs = Outputs(nargout, "cost grad")
    fields = {
        name.lower().rstrip("_"): v for name, v in _args.parse_struct("params", params).items()
    }
    q, p = (
        _args.parse_integer(f"params.{k}", fields.get(k.lower()), 1) for k in ("numFeatures", "n")
    )
    sparsity = _args.parse_nonnegative("params.lambda", fields.get("lambda"))
    epsilon = _args.parse_positive("params.epsilon", fields.get("epsilon"))
    V, x = _args.parse_vector("theta", theta, q * p).reshape(p, q), _args.parse_matrix("x", x)
    require_row_count("x", x, p)
    with _args.locate_nonfinite("x", x):
        gram = Gram(as_rows(x.T), q)
    objective = rica.Objective(
        gram,
        reconstruction_weight=0.5,
        contrast="sqrt",
        signs=np.ones(1),
        norm_epsilon=_ROW_EPSILON,
        sqrt_epsilon=epsilon,
        sparsity_weight=sparsity,
    )
    cost, gradient = objective(V)
    return outputs.pack(cost, gradient.ravel())


def sparseFiltering(N: Any, X: Any) -> Array:
    """W (N x p) after 200 iterations of sparse filtering on `X` (p x m), from a random start."""
    N, X = _args.parse_integer("N", N, 1), _args.parse_matrix("X", X)
    parameters = RunParameters(
        MessageTemplates("sparseFiltering", None, "zscore(X, 0, 2).Z"), max_iter=200, history=20
    )
    problem = FilterProblem(as_rows(X.T), N, False, None, stream, parameters)
    with _args.locate_nonfinite("X", X):
        solution, _ = fit_sparse_filtering(problem, weight_decay=0)
    return solution.W.T


def feedForwardSF(W: Any, X: Any) -> Array:
    """The features (N x m) of `X` (p x m) for `W` (N x p), normalised over this batch."""
    W, X = _args.parse_finite_matrix("W", W), _args.parse_matrix("X", X)
    require_row_count("X", X, W.shape[1])
    with _args.locate_nonfinite("X", X):
        return sparse_filtering.features(X.T, W.T).T

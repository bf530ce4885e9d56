"""The ICA estimator."""

from typing import Any, ClassVar, Self

import numpy as np

from numfeat._data.affine import Affine
from numfeat._data.rows import check_rows
from numfeat._estimator.iterative import RUN_SCHEMA, IterativeEstimator
from numfeat._ica.separation import separate_sources
from numfeat._validation.arrays import Array, is_frame
from numfeat._validation.frames import get_column_labels
from numfeat._validation.parameters import (
    check_choice,
    check_integer,
    check_random_state,
    check_selection,
    is_fraction,
)
from numfeat.ica import CONTRASTS
from numfeat.lbfgs import Callback


class ICA(IterativeEstimator):
    """Blind source separation: mixed signals ``x = mean + A s`` in, independent sources s out.

    Pass the raw signals, one row per time point; the fit centres and whitens them. `transform`
    gives the sources, and `remove` subtracts artefacts, such as a blink, from the signals.

    Sources have unit variance (divisor n), and come in order of the variance that they explain.
    Each has the sign that makes the largest entry of its column of `mixing_` positive.

    Parameters
    ----------
    n_components : int, float or None
        q, the number of sources, sought in the top q principal components. A number below 1 is the
        fraction of the variance that those must retain. None is the rank.
    contrast : "logcosh" or "exp"
        ``log(cosh(y))`` or ``-exp(-y^2 / 2)``. Both separate super- and sub-Gaussian sources.
    init : (q, p) or None
        An initial `components_`. The fit starts from the nearest whitening matrix to it.
    max_iter : int
        The maximum number of L-BFGS iterations. Reaching it emits a `ConvergenceWarning`.
    gradient_tol, step_tol : float
        Stop when the gradient's largest entry, or a step's length, is below this.
    random_state : int, Generator or None
        One seed gives one model, on any number of threads.
    verbose, progress : bool
        Print the solver's table; show a progress bar.
    callback : callable or None
        ``callback(record, components)`` runs at each iteration; True stops the fit.

    Attributes
    ----------
    components_ : (q, p)
        The sources are ``(X - mean_) @ components_.T``.
    mixing_ : (p, q)
    mean_ : (p,)
    explained_variance_ratio_ : (q,)
        Each source's fraction of the total variance of X. None in a file of format 1 or 2.
    signs_ : (q,)
        +1 for a super-Gaussian source, and -1 for a sub-Gaussian one.
    objective_history_ : (n_iter_ + 1,)
        It is discontinuous where a sign changes, or the saddle-point test restarts the fit.
    n_iter_, n_evaluations_ : int
    stop_reason_ : str

    Examples
    --------
    >>> sources = np.random.default_rng(0).uniform(-1, 1, size=(5000, 2)) * 3**0.5
    >>> ICA(random_state=0).fit(sources @ [[3, 1], [1, 2]]).mixing_.round()
    array([[3., 1.],
           [1., 2.]])
    """

    _schema: ClassVar = RUN_SCHEMA | {
        "mixing_": "p q",
        "mean_": "p",
        "signs_": "q",
        "explained_variance_ratio_": "q?",
    }
    mixing_: Array
    mean_: Array
    signs_: Array
    explained_variance_ratio_: Array | None

    def __init__(
        self,
        n_components: float | None = None,
        *,
        contrast: str = "logcosh",
        init: Any = None,
        max_iter: int = 500,
        gradient_tol: float = 1e-7,
        step_tol: float = 1e-6,
        random_state: Any = None,
        verbose: bool = False,
        progress: bool = False,
        callback: Callback | None = None,
    ) -> None:
        self.n_components = n_components
        self.contrast = contrast
        self.init = init
        self.max_iter = max_iter
        self.gradient_tol = gradient_tol
        self.step_tol = step_tol
        self.random_state = random_state
        self.verbose = verbose
        self.progress = progress
        self.callback = callback

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find q sources in `X` (n x p), one row per time point. `y` is ignored."""
        rows = check_rows(_reject_epochs(X))
        check_choice("contrast", self.contrast, CONTRASTS)
        fraction = self.n_components if is_fraction(self.n_components) else None
        parameters = self._check_run_parameters()
        q, init = self._check_count_and_init(rows.p, fraction is not None)
        check_integer("n_components", q or 1, 1, rows.p, f", as X has {rows.p} feature(s)")
        random = check_random_state(self.random_state)
        separation = separate_sources(rows, q or fraction, self.contrast, init, random, parameters)
        state = self._describe_run(separation.result) | {
            "components_": separation.unmixing.T,
            "mixing_": separation.mixing,
            "mean_": separation.mean,
            "signs_": separation.signs,
            "explained_variance_ratio_": separation.variance_ratios,
        }
        return self._set_state(self._describe_input(X, rows.p) | state)

    def remove(self, X: Any, sources: Any) -> Any:
        """`X` (n x p) with these `sources` subtracted, in the container that `set_output` selects.

        `sources` is a column index of `transform`'s result, a list of them, or a boolean mask.
        Zeroing those columns and calling `inverse_transform` would also drop the residual outside
        the q sources.
        """
        rows = self._check_new_rows(_reject_epochs(X))
        mask = check_selection("sources", sources, len(self.components_))
        unmixing = self.components_ * mask[:, None]
        removal = Affine(unmixing.T, self.mean_, self.mean_, -self.mixing_.T, np.ones(rows.p))
        names = get_column_labels(X) if is_frame(X) else self._check_input_features(None)
        return self._wrap_output(removal.apply(rows), X, np.fromiter(names, object))

    def transform(self, X: Any) -> Any:
        """The sources (n x q) of `X` (n x p): float32 for float32, and lazy for a Dask array."""
        rows = self._check_new_rows(_reject_epochs(X))
        return self._wrap_output(Affine(self.components_.T, self.mean_).apply(rows), X)

    def inverse_transform(self, X: Any) -> Any:
        """The signals (n x p) that are mixed from the sources `X` (n x q)."""
        rows = self._check_transformed_rows(_reject_epochs(X))
        return Affine(self.mixing_.T, bias=self.mean_).apply(rows)


def _reject_epochs(X: Any) -> Any:
    """`X`, unless it is 3-D. `check_matrix` would advise flattening each epoch into one row."""
    is_list = isinstance(X, list | tuple) and len(X) > 0
    shape = (len(X), *np.shape(X[0])) if is_list else getattr(X, "shape", ())
    if len(shape) == 3:
        raise ValueError(
            f"X must be 2-D, time x channels, but has shape {shape}. Concatenate the epochs: "
            "np.concatenate(X) for epochs x time x channels, or np.hstack(X).T for "
            "epochs x channels x time, as in MNE."
        )
    return X

"""The sparse filtering estimator."""

from typing import Any, ClassVar, Self

from numfeat._data.rows import check_rows
from numfeat._estimator.iterative import RUN_SCHEMA
from numfeat._filters.learning import FilterEstimator
from numfeat._filters.sparse_filtering_solver import fit_sparse_filtering
from numfeat._validation.arrays import Array
from numfeat._validation.parameters import check_nonnegative
from numfeat.lbfgs import Callback
from numfeat.sparse_filtering import compute_shifted_features


class SparseFiltering(FilterEstimator):
    """Sparse filtering (Ngiam et al. 2011): features that are sparse within each sample.

    Whiten the data first, as with `ZCA`. For images, `PatchFeatures` does all the steps. The
    features are not negative, and each row of them has unit length.

    Parameters
    ----------
    n_components : int or None
        q, which may exceed p. None is p, or the rows of `init`.
    weight_decay : float
        The weight of ``sum W^2`` in the objective.
    standardize : bool
        First center each column, and divide it by its n - 1 standard deviation.
    solver : "auto", "lbfgs" or "adam"
        "auto" reaches about the objective of "lbfgs", which is MATLAB's run, after a minibatch
        warm start that small problems skip. "adam" takes only `max_iter` small minibatch steps.
    init : (q, p), "samples" or None
        The initial weights; "samples" draws rows of the data, and None standard normal weights.
    max_iter : int
        The maximum number of iterations. Stopping early is part of the method, so reaching it
        emits no warning.
    gradient_tol, step_tol : float
        Stop at a gradient, relative to the objective, or a step below this.
    random_state : int, Generator or None
        One seed gives one model, on any number of threads.
    verbose, progress : bool
        Print the solver's table; show a progress bar.
    callback : callable or None
        ``callback(record, components)`` runs at each iteration; True stops the fit.

    Attributes
    ----------
    components_ : (q, p)
    feature_norms_ : (q,)
        The training column norms, so that a row's features do not depend on its batch.
    mean_, scale_ : (p,) or None
    objective_history_ : (n_iter_ + 1,)
        While the fit is on batches, it is an estimate.
    n_iter_, n_evaluations_ : int
    stop_reason_ : str

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).laplace(size=(200, 4))
    >>> SparseFiltering(6, random_state=0).fit_transform(X).shape
    (200, 6)
    """

    _schema: ClassVar = RUN_SCHEMA | {"feature_norms_": "q", "mean_": "p?", "scale_": "p?"}
    _warns_at_max_iter: ClassVar = False
    feature_norms_: Array

    def __init__(
        self,
        n_components: int | None = None,
        *,
        weight_decay: float = 0.0,
        standardize: bool = False,
        solver: str = "auto",
        init: Any = None,
        max_iter: int = 100,
        gradient_tol: float = 1e-6,
        step_tol: float = 1e-6,
        random_state: Any = None,
        verbose: bool = False,
        progress: bool = False,
        callback: Callback | None = None,
    ) -> None:
        self.n_components = n_components
        self.weight_decay = weight_decay
        self.standardize = standardize
        self.solver = solver
        self.init = init
        self.max_iter = max_iter
        self.gradient_tol = gradient_tol
        self.step_tol = step_tol
        self.random_state = random_state
        self.verbose = verbose
        self.progress = progress
        self.callback = callback

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn q features from `X` (n x p). `y` is ignored."""
        rows = check_rows(X)
        decay = check_nonnegative("weight_decay", self.weight_decay)
        solution, norms = fit_sparse_filtering(self._create_problem(rows), decay)
        state = self._describe_fit(solution) | {"feature_norms_": norms}
        return self._set_state(self._describe_input(X, rows.p) | state)

    def transform(self, X: Any) -> Any:
        """The features (n x q) of `X` (n x p): float32 for float32, and lazy for a Dask array."""
        rows, W = self._check_new_rows(X), self._compute_weights()
        features = compute_shifted_features(rows, W, self.feature_norms_, self.mean_)
        return self._wrap_output(features, X)

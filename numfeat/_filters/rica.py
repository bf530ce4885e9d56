"""The reconstruction ICA estimator."""

from typing import Any, ClassVar, Self

import numpy as np

from numfeat._data.affine import Affine
from numfeat._data.rows import check_rows
from numfeat._estimator.iterative import RUN_SCHEMA
from numfeat._filters.learning import FilterEstimator
from numfeat._filters.rica_solver import fit_rica
from numfeat._kernels.layout import CONTRASTS
from numfeat._validation.parameters import check_choice, check_nonnegative, check_signs
from numfeat.lbfgs import Callback


class ReconstructionICA(FilterEstimator):
    """Reconstruction ICA (Le et al. 2011): sparse linear features that reconstruct their input.

    Whiten the data first, as with `ZCA`. For images, `PatchFeatures` does all the steps; to
    separate mixed signals, use `ICA`. `inverse_transform` gives the least-squares data.

    Parameters
    ----------
    n_components : int or None
        q, which may exceed p. None is p, or the rows of `init`.
    reconstruction_weight : float
        MATLAB's Lambda. More gives more nearly orthogonal features, and less gives sparser ones.
    contrast : "logcosh", "exp" or "sqrt"
        ``log(cosh(2 z)) / 2``, ``-exp(-z^2 / 2)`` or ``sqrt(z^2 + 1e-8)``.
    signs : +1, -1 or (q,)
        +1 for a super-Gaussian feature, and -1 for a sub-Gaussian one.
    standardize : bool
        First center each column, and divide it by its n - 1 standard deviation.
    solver : "auto", "lbfgs" or "adam"
        "auto" is L-BFGS after a minibatch warm start, which small problems skip. "lbfgs" is
        MATLAB's run, over ten times as slow. "adam" takes only `max_iter` small minibatch steps.
    init : (q, p), "samples" or None
        The initial weights; "samples" draws rows of the data, and None standard normal weights.
    max_iter : int
        The maximum number of iterations. Reaching it emits a `ConvergenceWarning`.
    gradient_tol, step_tol : float
        Stop at a gradient, relative to the objective, or a step below this. A `gradient_tol` under
        the default asks for a stationary point, however small the improvement.
    random_state : int, Generator or None
        One seed gives one model, on any number of threads.
    verbose, progress : bool
        Print the solver's table; show a progress bar.
    callback : callable or None
        ``callback(record, components)`` runs at each iteration; True stops the fit.

    Attributes
    ----------
    components_ : (q, p)
        Rows of unit length. The features are ``X @ components_.T``, after any standardizing.
    mean_, scale_ : (p,) or None
    objective_history_ : (n_iter_ + 1,)
        The objective as a mean over the rows. While the fit is on batches, it is an estimate.
    n_iter_, n_evaluations_ : int
    stop_reason_ : str

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).laplace(size=(500, 3))
    >>> model = ReconstructionICA(random_state=0).fit(X)
    >>> np.sort(abs(model.components_).argmax(axis=1))
    array([0, 1, 2])
    """

    _schema: ClassVar = RUN_SCHEMA | {"mean_": "p?", "scale_": "p?"}

    def __init__(
        self,
        n_components: int | None = None,
        *,
        reconstruction_weight: float = 1.0,
        contrast: str = "logcosh",
        signs: Any = 1,
        standardize: bool = False,
        solver: str = "auto",
        init: Any = None,
        max_iter: int = 1000,
        gradient_tol: float = 1e-6,
        step_tol: float = 1e-6,
        random_state: Any = None,
        verbose: bool = False,
        progress: bool = False,
        callback: Callback | None = None,
    ) -> None:
        self.n_components = n_components
        self.reconstruction_weight = reconstruction_weight
        self.contrast = contrast
        self.signs = signs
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
        weight = check_nonnegative("reconstruction_weight", self.reconstruction_weight)
        check_choice("contrast", self.contrast, CONTRASTS)
        problem = self._create_problem(rows)
        signs = check_signs("signs", self.signs, problem.q)
        solution = fit_rica(problem, weight, self.contrast, signs, objective_divisor=rows.n)
        state = self._describe_fit(solution, rows.n)
        return self._set_state(self._describe_input(X, rows.p) | state)

    def transform(self, X: Any) -> Any:
        """The features (n x q) of `X` (n x p): float32 for float32, and lazy for a Dask array."""
        rows = self._check_new_rows(X)
        return self._wrap_output(Affine(self._compute_weights(), self.mean_).apply(rows), X)

    def inverse_transform(self, X: Any) -> Any:
        """The least-squares data (n x p) for the features `X` (n x q)."""
        rows = self._check_transformed_rows(X)
        # Directions below rtol would magnify float32's rounding error.
        inverse = np.linalg.pinv(self.components_.T, rtol=1e-6)
        inverse = inverse if self.scale_ is None else inverse * self.scale_
        return Affine(inverse, bias=self.mean_).apply(rows)

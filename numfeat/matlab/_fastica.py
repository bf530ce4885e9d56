"""The FastICA package's `fastica`, on numfeat's own ICA."""

from typing import Any

from numfeat._data.affine import Affine
from numfeat._data.rows import as_rows
from numfeat._estimator.run import MessageTemplates, RunParameters
from numfeat._ica.separation import separate_sources
from numfeat._validation.errors import warn
from numfeat._validation.parameters import check_random_state, raise_invalid_parameter
from numfeat.matlab import _args
from numfeat.matlab._args import Outputs, cast_like
from numfeat.matlab._random import stream

# These control the original's fixed-point iteration, or its display.
_IGNORED = "verbose displayMode displayInterval stabilization finetune epsilon mu a1 a2 maxFinetune"
_DEFAULTS = {
    "numOfIC": None,
    "lastEig": None,
    "firstEig": 1,
    "g": "pow3",
    "approach": "defl",
    "only": "all",
    "maxNumIterations": 1000,
    **dict.fromkeys([*_IGNORED.split(), "sampleSize"]),
}
_WHITEN = "numfeat.PCA(whiten=True) whitens on its own, and numfeat.ICA takes its result."
_UNSUPPORTED = {
    "initGuess": "Use numfeat.ICA(init=...), which takes an initial W.",
    "interactivePCA": "Choose lastEig from pca(mixedsig.T).explained.",
    **dict.fromkeys(["pcaE", "pcaD", "whiteSig", "whiteMat", "dewhiteMat"], _WHITEN),
}
_CONTRASTS = {"pow3": "logcosh", "tanh": "logcosh", "gauss": "exp", "skew": "logcosh"}
_GRADIENT_TOL = 1e-7  # The default of numfeat.ICA.
_MESSAGES = MessageTemplates(
    "fastica",
    "fastica reached maxNumIterations with a gradient of {record.grad_norm:.2g}. Raise it, or "
    "lower lastEig to exclude the noise.",
    standardize="zscore(mixedsig, 0, 2).Z",
    data="mixedsig",
    count_option="lastEig",
    sample="column",
)


def fastica(mixedsig: Any, /, *pairs: Any, nargout: int | None = None, **keywords: Any) -> Any:
    """Independent sources in `mixedsig` (p x n), which holds **one signal a row**.

    Returns icasig (q x n), A (p x q) and W (q x p); but A and W for ``nargout=2``, as the original
    does. icasig is ``W @ mixedsig``, mean included. The solver is that of `numfeat.ICA`, so the
    sources agree with FastICA's only up to order and sign. `rng` makes a run repeatable.

    Options
    -------
    lastEig : the rank
        Find the sources in this many principal components. With many signals, this saves time.
    numOfIC : all of them
        Keep this many sources: those that explain the most variance.
    g : "pow3", "tanh", "gauss" or "skew"
        "gauss" is the contrast "exp" of `numfeat.ICA`. The others are all its "logcosh".
    maxNumIterations : 1000
    approach, verbose, displayMode, epsilon, stabilization, finetune and the like
        These are ignored.

    Examples
    --------
    >>> from numfeat.matlab import rand
    >>> icasig, A, W = fastica([[3, 1], [1, 2]] @ (rand(2, 9000) * 12**0.5), "g", "tanh")
    >>> A.round()
    array([[3., 1.],
           [1., 2.]])
    """
    x, outputs = _args.parse_matrix("mixedsig", mixedsig), Outputs(nargout, "icasig A W")
    options = _args.parse_options(_DEFAULTS, pairs, keywords, _UNSUPPORTED)
    contrast = _CONTRASTS[_args.parse_choice("g", options["g"], list(_CONTRASTS))]
    _args.parse_choice("approach", options["approach"], ("defl", "symm"))
    _args.parse_choice("only", options["only"], ("all",), dict.fromkeys(["white", "pca"], _WHITEN))
    if _args.parse_integer("firstEig", options["firstEig"], 1) > 1:
        raise_invalid_parameter(
            "firstEig", options["firstEig"], "1. Remove components first, with pcares"
        )
    q, last_eig = options["numOfIC"], options["lastEig"]
    q = None if q is None else _args.parse_integer("numOfIC", q, 1)
    last_eig = len(x) if last_eig is None else _args.parse_integer("lastEig", last_eig, 1, len(x))
    max_iter = _args.parse_limit("maxNumIterations", options["maxNumIterations"], 1)

    rows, parameters = as_rows(x.T), RunParameters(_MESSAGES, max_iter, _GRADIENT_TOL)
    with _args.locate_nonfinite("mixedsig", x):
        n_components = last_eig if last_eig < len(x) else None
        separation = separate_sources(
            rows, n_components, contrast, None, check_random_state(stream), parameters
        )
    A, W = separation.mixing[:, :q], separation.unmixing[:, :q].T
    if q and q > len(W):
        warn(
            f"numOfIC is {q}, but only {len(W)} sources are within lastEig and the rank.",
            UserWarning,
        )
    if outputs.count == 2:
        return outputs.pack(*cast_like(x, A, W))
    return outputs.pack(*cast_like(x, Affine(W.T).apply(rows).T, A, W))

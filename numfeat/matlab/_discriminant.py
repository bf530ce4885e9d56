"""`fitcdiscr`, the older `classify`, and the function forms of their model's methods."""

from typing import Any, NamedTuple

import numpy as np

from numfeat._data.rows import as_rows
from numfeat._validation.arrays import Array
from numfeat._validation.data import check_matrix
from numfeat._validation.frames import get_label_attributes, require_same_columns
from numfeat._validation.parameters import is_number, raise_invalid_parameter
from numfeat.matlab import _args
from numfeat.matlab._args import Outputs, export_method
from numfeat.matlab._classifier import PARTITION_OPTIONS, DiscriminantModel, FitOptions
from numfeat.matlab._gaussians import compute_distances, create_densities, fit_gaussian
from numfeat.matlab._labels import encode_groups, order_by_appearance, parse_class_order, reindex
from numfeat.matlab._partition import remove_disabled
from numfeat.matlab._training import parse_weights, split_table

_DEFAULTS = {
    "DiscrimType": "linear",
    "ClassNames": None,
    "Prior": "empirical",
    "Cost": None,
    "Weights": None,
    "Gamma": None,
    "Delta": 0,
    "FillCoeffs": True,
    "SaveMemory": False,
    "PredictorNames": None,
    "ResponseName": None,
    "CrossVal": False,
    **PARTITION_OPTIONS,
}
_TYPES = "linear", "diagLinear", "pseudoLinear", "quadratic", "diagQuadratic", "pseudoQuadratic"
_CLASSIFY_TYPES = "linear", "diagLinear", "quadratic", "diagQuadratic", "mahalanobis"
_SEARCH = "Use numfeat.cross_validate(numfeat.LDA(), X, Y, param_grid={'shrinkage': [...]})."
_UNSUPPORTED = {
    **dict.fromkeys(["OptimizeHyperparameters", "HyperparameterOptimizationOptions"], _SEARCH),
    "ScoreTransform": "Apply it to predict(Mdl, X).score.",
}
_NO_DELTA = "0. To drop predictors, use sklearn.feature_selection.SelectFromModel(numfeat.LDA())"


class ClassifyBoundary(NamedTuple):
    """`Boundary`, with the field names of `classify`."""

    name1: Any
    name2: Any
    const: float
    linear: Array
    quadratic: Array | None
    type: str


def fitcdiscr(X: Any, Y: Any, /, *pairs: Any, **keywords: Any) -> Any:
    """A `DiscriminantModel` for `X` (n x p) and its labels `Y` (n).

    If `X` is a table, `Y` may be the name of its column of labels. Rows whose label is NaN, None or
    an empty string are ignored.

    Options
    -------
    DiscrimType : "linear", or "quadratic" for a covariance of each class
        With the prefix "diag", only the diagonal is used; with "pseudo", the pseudo-inverse.
        "quadratic" raises an error for a singular covariance, where `numfeat.QDA` does not.
    ClassNames : (K,)
        The classes to fit, in the order of the outputs. Other rows are ignored.
    Prior : "empirical", or "uniform", or (K,) positive numbers in the order of ClassNames
        A dict may give them by label, or in the fields ClassNames and ClassProbs.
    Cost : (K, K), or a dict with the fields ClassNames and ClassificationCosts
        ``Cost[i, j]`` is the cost of predicting class j for class i; by default 1 for any error.
    Weights : (n,), at least 0
        Only their ratios matter.
    Gamma : 0, up to 1; for the quadratic types, 0 or 1
        Shrinks the covariance toward its diagonal. If that is singular, Gamma is raised to
        MinGamma, which is tiny. `numfeat.LDA` estimates a shrinkage, and is often more accurate.
    CrossVal, KFold, Holdout, Leaveout or CVPartition
        Return the model's `crossval`, a `PartitionedModel`.
    FillCoeffs : "on"
    SaveMemory, PredictorNames, ResponseName, and a Delta of 0
        These change no result.

    Examples
    --------
    >>> Mdl = fitcdiscr([[0], [1], [4], [5]], ["low", "low", "high", "high"])
    >>> Mdl.predict([[2], [3]]).label.tolist()
    ['low', 'high']
    """
    response_name = Y if isinstance(Y, str) else None
    if response_name is not None:
        X, Y = split_table(X, response_name)
    data = check_matrix(_args.vector_to_column("X", X))
    options = _args.parse_options(_DEFAULTS, pairs, keywords, _UNSUPPORTED)
    kind, gamma = _parse_type_and_gamma(options)
    fills_coeffs = _args.parse_boolean("FillCoeffs", options["FillCoeffs"])
    if _args.parse_nonnegative("Delta", options["Delta"]):
        raise_invalid_parameter("Delta", options["Delta"], _NO_DELTA)
    if options["PredictorNames"] is not None:  # For a table, they would select the columns.
        require_same_columns({"feature_names_in_": np.ravel(options["PredictorNames"])}, X)
    partition_options = remove_disabled({name: options[name] for name in PARTITION_OPTIONS})
    is_partitioned = _args.parse_boolean("CrossVal", options["CrossVal"]) or partition_options
    weights, labels = parse_weights(options["Weights"], len(data)), encode_groups("Y", Y, len(data))
    names, codes, weights = _select_classes(*labels, options["ClassNames"], weights)
    prior, cost, columns = options["Prior"], options["Cost"], get_label_attributes(X)
    fit_options = FitOptions(names, kind, gamma, prior, cost, fills_coeffs, columns, response_name)
    Mdl = DiscriminantModel(as_rows(data, labels=codes, weights=weights), fit_options)
    return Mdl.crossval(**partition_options) if is_partitioned else Mdl


def _parse_type_and_gamma(options: dict[str, Any]) -> tuple[str, float]:
    kind = _args.parse_choice("DiscrimType", options["DiscrimType"], _TYPES)
    gamma, is_diagonal = _args.unwrap(options["Gamma"]), kind.startswith("diag")
    if gamma is None:
        return kind, float(is_diagonal)
    if not (is_number(gamma) and 0 <= gamma <= 1):
        raise_invalid_parameter("Gamma", gamma, "a number from 0 to 1")
    if is_diagonal and gamma != 1:
        raise_invalid_parameter("Gamma", gamma, f"1, or omitted, for the type {kind!r}")
    if kind.lower().endswith("linear"):
        return kind, float(gamma)
    if 0 < gamma < 1:
        allowed = f"0 or 1 for the type {kind!r}. numfeat.QDA takes any shrinkage"
        raise_invalid_parameter("Gamma", gamma, allowed)
    return "diagQuadratic" if gamma else kind, float(gamma)


def _select_classes(
    classes: Array, codes: Array, selection: Any, weights: Array | None = None
) -> tuple[Array, Array, Array | None]:
    """The names of the classes in `selection`, or of all; each row's index among them; and its
    weight, which is 0 for an ignored row."""
    names = classes
    if weights is not None:
        names = classes[np.bincount(codes + 1, weights)[1:] > 0]
    if not _args.is_empty(selection):
        available, names = names.tolist(), parse_class_order("ClassNames", selection)
        if not set(names.tolist()) <= set(available):
            allowed = f"labels of rows of Y. Y holds {available!r:.200}"
            raise_invalid_parameter("ClassNames", selection, allowed)
    if len(names) < 2:
        count = f"only one class, {names.item()!r}," if len(names) else "no label,"
        raise ValueError(f"Y has {count} and a classifier needs two classes.")
    codes = codes if names is classes else reindex(codes, classes, names)
    if codes.min() < 0:
        return names, np.maximum(codes, 0), (codes >= 0) * (1.0 if weights is None else weights)
    return names, codes, weights


def classify(
    sample: Any,
    training: Any,
    group: Any,
    type: Any = "linear",
    prior: Any = None,
    *,
    nargout: int | None = None,
) -> Any:
    """Classify the rows of `sample` (m x p), from `training` (n x p) and its labels `group` (n).

    Returns label (m), err and posterior (m x K); through `nargout`, also logp (m) and coeff
    (K x K), which are like `logp` and Coeffs of a `fitcdiscr` model. err is the training error,
    weighted by the priors. Numbers are sorted, and text labels are in order of first appearance.

    `type` is "linear", "diaglinear", "quadratic", "diagquadratic" or "mahalanobis", which selects
    the nearest class under its own covariance, and its posterior and logp are empty.
    **The priors are equal** unless `prior` is "empirical", K numbers, or a dict with the fields
    group and prob.

    Examples
    --------
    >>> classify([[2], [3]], [[0], [1], [4], [5]], [7, 7, 9, 9], nargout=1)
    array([7, 9])
    """
    outputs = Outputs(nargout, "label err posterior", extra_count=2)  # Python reserves `class`.
    kind = _args.parse_choice("type", "linear" if _args.is_empty(type) else type, _CLASSIFY_TYPES)
    data = check_matrix(_args.vector_to_column("training", training), "training")
    classes, codes = encode_groups("group", group, len(data))
    names, codes, weights = _select_classes(classes, codes, order_by_appearance(classes, codes))
    prior, gamma = "uniform" if _args.is_empty(prior) else prior, float(kind.startswith("diag"))
    options = FitOptions(
        names, kind, gamma, prior, None, True, get_label_attributes(training), None
    )
    Mdl = DiscriminantModel(as_rows(data, labels=codes, weights=weights), options)
    if outputs.count == 1:
        return Mdl.predict(sample, nargout=1)
    (label, posterior), err = Mdl.predict(sample), Mdl.loss(data, group)
    logp, coeff = np.zeros(0), np.empty((len(names), len(names)), object)
    if kind == "mahalanobis":
        posterior = np.zeros((0, 0))
    elif outputs.count > 3:
        logp = Mdl.logp(sample)
    if outputs.count > 4:
        for index, boundary in np.ndenumerate(Mdl.Coeffs):
            coeff[index] = ClassifyBoundary(*boundary)
    return outputs.pack(label, err, posterior, logp, coeff)


def mahal(Y: Any, X: Any, /, *pairs: Any, **keywords: Any) -> Array:
    """The squared Mahalanobis distance (m) of each row of `Y` (m x p) from the mean of `X` (n x p),
    under its n - 1 covariance. If `Y` is a model from `fitcdiscr`, this is ``Y.mahal(X, ...)``.

    Examples
    --------
    >>> mahal([[1], [5]], [[0], [1], [2]])
    array([ 0., 16.])
    """
    if isinstance(Y, DiscriminantModel):
        return Y.mahal(X, *pairs, **keywords)
    if pairs or keywords:
        raise TypeError(f"mahal(Y, X) takes no options, but got {[*pairs[::2], *keywords]}.")
    rows = as_rows(_args.parse_matrix("X", _args.vector_to_column("X", X)))
    moments, _, factorization = fit_gaussian(rows, "quadratic", rows.machine_epsilon)
    if factorization is None:
        raise ValueError(
            f"The covariance of X ({rows.n} x {rows.p}) is singular. X needs more rows than "
            "columns, and no column that is constant or a combination of others."
        )
    densities = create_densities(moments.means, [factorization], is_triangular=True)
    sample = _args.parse_new_rows(Y, rows.p, get_label_attributes(X))
    with _args.locate_nonfinite("Y", sample.X):
        return compute_distances(densities, sample)[:, 0]


_EXPECTED = DiscriminantModel, "a model from fitcdiscr; for one from crossval, see kfoldLoss"
predict = export_method(DiscriminantModel.predict, *_EXPECTED)
loss = export_method(DiscriminantModel.loss, *_EXPECTED)
resubPredict = export_method(DiscriminantModel.resubPredict, *_EXPECTED)
resubLoss = export_method(DiscriminantModel.resubLoss, *_EXPECTED)
margin = export_method(DiscriminantModel.margin, *_EXPECTED)
edge = export_method(DiscriminantModel.edge, *_EXPECTED)
logp = export_method(DiscriminantModel.logp, *_EXPECTED)

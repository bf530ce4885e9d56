"""MATLAB's names, defaults and layouts, and those of the UFLDL course, over numfeat's core.

The toolbox functions take one observation per row; the course's take one example per column.
Options are name-value pairs or keywords, in any letter case. Vectors are returned 1-D.

Several outputs are returned as a named tuple. ``nargout=1`` gives only the first, and
``nargout=n`` a tuple of the first n.

Examples
--------
>>> rng(0)
>>> Mdl = rica(rand(50, 3), 2, "Standardize", True)
>>> transform(Mdl, rand(4, 3)).shape
(4, 2)
"""

from numfeat.matlab._classifier import DiscriminantModel
from numfeat.matlab._course import (
    feedForwardSF,
    l2rowscaled,
    l2rowscaledg,
    removeDC,
    samplePatches,
    softICACost,
    sparseFiltering,
    zca2,
)
from numfeat.matlab._discriminant import (
    classify,
    edge,
    fitcdiscr,
    logp,
    loss,
    mahal,
    margin,
    predict,
    resubLoss,
    resubPredict,
)
from numfeat.matlab._evaluation import PartitionedModel, confusionmat, kfoldLoss, kfoldPredict
from numfeat.matlab._fastica import fastica
from numfeat.matlab._images import (
    display_network,
    displayColorNetwork,
    displayData,
    loadMNISTImages,
    loadMNISTLabels,
)
from numfeat.matlab._learners import RicaModel, SparseFilteringModel, rica, sparsefilt, transform
from numfeat.matlab._minfunc import computeNumericalGradient, minFunc
from numfeat.matlab._missing import ppca
from numfeat.matlab._partition import Partition, crossval, cvpartition, repartition, test, training
from numfeat.matlab._pca import pca, pcacov, pcares, princomp
from numfeat.matlab._random import rand, randi, randn, randperm, rng
from numfeat.matlab._scaling import prewhiten, zscore

__all__ = [
    "DiscriminantModel",
    "Partition",
    "PartitionedModel",
    "RicaModel",
    "SparseFilteringModel",
    "classify",
    "computeNumericalGradient",
    "confusionmat",
    "crossval",
    "cvpartition",
    "displayColorNetwork",
    "displayData",
    "display_network",
    "edge",
    "fastica",
    "feedForwardSF",
    "fitcdiscr",
    "kfoldLoss",
    "kfoldPredict",
    "l2rowscaled",
    "l2rowscaledg",
    "loadMNISTImages",
    "loadMNISTLabels",
    "logp",
    "loss",
    "mahal",
    "margin",
    "minFunc",
    "pca",
    "pcacov",
    "pcares",
    "ppca",
    "predict",
    "prewhiten",
    "princomp",
    "rand",
    "randi",
    "randn",
    "randperm",
    "removeDC",
    "repartition",
    "resubLoss",
    "resubPredict",
    "rica",
    "rng",
    "samplePatches",
    "softICACost",
    "sparseFiltering",
    "sparsefilt",
    "test",
    "training",
    "transform",
    "zca2",
    "zscore",
]

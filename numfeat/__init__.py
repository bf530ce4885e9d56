"""Feature learning on NumPy arrays: PCA, whitening, LDA, QDA, sparse filtering, RICA and ICA.

The estimators follow scikit-learn's conventions. The modules `pca`, `whitening`, `lda`,
`sparse_filtering`, `rica` and `ica` hold the formulas, and `numfeat.matlab` has MATLAB's names.
"""

import importlib
import os
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numfeat import ica, images, lbfgs, lda, pca, rica, sparse_filtering, whitening
    from numfeat._filters.patch_features import PatchFeatures
    from numfeat._filters.rica import ReconstructionICA
    from numfeat._filters.sparse_filtering import SparseFiltering
    from numfeat._ica.ica import ICA
    from numfeat._lda.cross_validation import cross_validate
    from numfeat._lda.lda import LDA
    from numfeat._lda.qda import QDA
    from numfeat._pca.pca import PCA
    from numfeat._pca.zca import ZCA
    from numfeat._validation.errors import ConvergenceWarning
    from numfeat.lbfgs import check_gradient, minimize

__version__ = "0.3.0"
__all__ = [
    "ICA",
    "LDA",
    "PCA",
    "QDA",
    "ZCA",
    "ConvergenceWarning",
    "PatchFeatures",
    "ReconstructionICA",
    "SparseFiltering",
    "check_gradient",
    "cross_validate",
    "ica",
    "images",
    "lbfgs",
    "lda",
    "load",
    "minimize",
    "pca",
    "rica",
    "sparse_filtering",
    "whitening",
]


def load(path: str | os.PathLike[str] | IO[bytes]) -> Any:
    """The estimator that ``model.save(path)`` wrote to a path or a binary file object.

    Loading never runs code from the file. A damaged, foreign or newer file raises ValueError.

    Examples
    --------
    >>> import tempfile
    >>> from numfeat import PCA
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     PCA(1).fit([[0, 0], [3, 4]]).save(f"{directory}/pca.npz")
    ...     load(f"{directory}/pca.npz").components_
    array([[0.6, 0.8]])
    """
    from numfeat._estimator.model_files import read_model

    return read_model(path)


_MODULES = {
    "ICA": "_ica.ica",
    "LDA": "_lda.lda",
    "QDA": "_lda.qda",
    "PCA": "_pca.pca",
    "ZCA": "_pca.zca",
    "ReconstructionICA": "_filters.rica",
    "PatchFeatures": "_filters.patch_features",
    "SparseFiltering": "_filters.sparse_filtering",
    "ConvergenceWarning": "_validation.errors",
    "check_gradient": "lbfgs",
    "cross_validate": "_lda.cross_validation",
    "minimize": "lbfgs",
}

if not TYPE_CHECKING:  # To a type checker, this function would make every misspelt name valid.

    def __getattr__(name: str) -> Any:
        """Each name is imported on first use, so a program pays only for what it calls."""
        if name in _MODULES:
            globals()[name] = getattr(importlib.import_module(f"numfeat.{_MODULES[name]}"), name)
            return globals()[name]
        if name in (*__all__, "matlab", "plot"):
            return importlib.import_module(f"numfeat.{name}")
        raise AttributeError(f"module 'numfeat' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

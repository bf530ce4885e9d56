"""`numfeat.matlab`'s quadratic types, cross-validation, and PCA with missing values."""

from typing import ClassVar

import numpy as np

from numfeat import matlab

from . import data

SIZES = {"small": (1000, 16), "large": (50_000, 64)}  # n, p


class MatlabDiscriminant:
    params: ClassVar = [list(SIZES), ["linear", "quadratic", "diagQuadratic", "pseudoQuadratic"]]
    param_names: ClassVar = ["size", "type"]

    def setup(self, size: str, kind: str) -> None:
        self.X, self.y = data.make_labeled(*SIZES[size], 10)
        self.model = matlab.fitcdiscr(self.X, self.y, DiscrimType=kind)

    def time_fitcdiscr(self, _: str, kind: str) -> None:
        matlab.fitcdiscr(self.X, self.y, DiscrimType=kind)

    def time_confusionmat_of_predict(self, *_: str) -> None:
        matlab.confusionmat(self.y, self.model.predict(self.X, nargout=1))

    def time_mahal(self, *_: str) -> None:
        self.model.mahal(self.X)

    def time_logp(self, *_: str) -> None:
        self.model.logp(self.X)

    def time_kfold_loss(self, *_: str) -> None:
        self.model.crossval().kfoldLoss()


class MatlabMissingValues:
    params: ClassVar = [list(SIZES)]
    param_names: ClassVar = ["size"]
    timeout = 300

    def setup(self, size: str) -> None:
        n, p = SIZES[size]
        random = np.random.default_rng(0)
        self.X = random.normal(size=(n, 4)) @ random.normal(size=(4, p))
        self.X += random.normal(size=(n, p))
        self.X[random.random((n, p)) < 0.1] = np.nan

    def time_pairwise(self, _: str) -> None:
        matlab.pca(self.X, Rows="pairwise")

    def time_als(self, _: str) -> None:
        matlab.pca(self.X, Algorithm="als", NumComponents=4)

    def time_ppca(self, _: str) -> None:
        matlab.ppca(self.X, 4)

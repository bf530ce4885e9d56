"""`QDA` and `cross_validate`. In `params` the smallest size comes first."""

from typing import ClassVar

import numpy as np

import numfeat

from . import data

SIZES = {"small": (1000, 16, 3), "large": (100_000, 100, 10)}  # n, p, K


class Discriminants:
    params: ClassVar = [list(SIZES)]
    param_names: ClassVar = ["size"]

    def setup(self, size: str) -> None:
        self.X, self.y = data.make_labeled(*SIZES[size])
        self.model = numfeat.QDA(shrinkage=0.1, pooled_weight=0).fit(self.X, self.y)

    def time_qda_fit(self, _: str) -> None:
        self.model.fit(self.X, self.y)

    def time_qda_default_fit(self, _: str) -> None:
        numfeat.QDA().fit(self.X, self.y)

    def time_qda_predict(self, _: str) -> None:
        self.model.predict(self.X)

    def time_cross_validate(self, _: str) -> None:
        numfeat.cross_validate(numfeat.LDA(), self.X, self.y, random_state=0)

    def time_cross_validate_grid(self, _: str) -> None:
        grid = {"shrinkage": np.linspace(0, 0.9, 10), "n_components": range(1, self.y.max() + 1)}
        numfeat.cross_validate(numfeat.LDA(), self.X, self.y, param_grid=grid, random_state=0)

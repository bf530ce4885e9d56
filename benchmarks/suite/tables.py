"""PCA's calls for tables: missing values, parallel analysis and outliers."""

from typing import ClassVar

import numpy as np

from numfeat import PCA

from . import data


class MissingValues:
    param_names: ClassVar = ["shape", "fraction"]
    params: ClassVar = [[(600, 30), (30_000, 32), (3000, 300)], [0.05, 0.4]]

    def setup(self, shape: tuple[int, int], fraction: float) -> None:
        is_missing = np.random.default_rng(0).random(shape) < fraction
        self.X = np.where(is_missing, np.nan, data.make_spectrum(*shape, "usual"))
        self.model = PCA(5, missing="em").fit(self.X)

    def time_fit(self, *_: object) -> None:
        self.model.fit(self.X)

    def time_impute(self, *_: object) -> None:
        self.model.impute(self.X)


class Diagnostics:
    def setup(self) -> None:
        self.X = data.make_spectrum(10_000, 50, "usual")
        self.model = PCA(5).fit(self.X)

    def time_parallel_analysis(self) -> None:
        PCA("parallel", scale=True, random_state=0).fit(self.X)

    def time_detect_outliers(self) -> None:
        self.model.detect_outliers(self.X)

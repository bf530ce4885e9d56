"""`PatchFeatures` on colour images and on signals. In `params` the smallest size comes first."""

from typing import ClassVar

import numpy as np

import numfeat

from .memory import measure_peak_bytes

CONFIGURATIONS = {
    "default": ((32, 32, 3), {}),
    "one wide layer": ((32, 32, 3), {"size": 6, "second_layer": 0, "learner__n_components": 256}),
    "signals": ((1, 4000, 1), {}),
}


class PatchFeatures:
    params: ClassVar = [[20, 2000], list(CONFIGURATIONS)]
    param_names: ClassVar = ["image_count", "configuration"]

    def setup(self, image_count: int, configuration: str) -> None:
        shape, parameters = CONFIGURATIONS[configuration]
        steps = np.random.default_rng(0).laplace(size=(image_count, *shape))
        self.X = np.clip(128 + steps.cumsum(axis=1).cumsum(axis=2), 0, 255).astype(np.uint8)
        self.model = numfeat.PatchFeatures(n_patches=15 * image_count, random_state=0)
        self.model.set_params(**parameters).fit(self.X).transform(self.X[:1])

    def time_fit(self, *_: object) -> None:
        self.model.fit(self.X)

    def time_transform(self, *_: object) -> None:
        self.model.transform(self.X)

    def track_transform_bytes(self, *_: object) -> int:
        return measure_peak_bytes(lambda: self.model.transform(self.X))

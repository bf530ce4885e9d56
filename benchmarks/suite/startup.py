"""The start-up cost of a new process. Each method returns the code to time, and its setup."""

import tempfile
from typing import ClassVar

import numfeat

from . import data

_FIT = "numfeat.{}(max_iter=0).fit([[1.0, 2.0], [4.0, 3.0]])"
_EMPTY_CACHE = """
import os, tempfile, numfeat
cache = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = cache.name
"""


class Embedding:
    def setup(self) -> None:
        self.directory = tempfile.TemporaryDirectory()
        self.path = f"{self.directory.name}/model.npz"
        numfeat.ReconstructionICA(max_iter=0).fit(data.make_super_gaussian(100, 16)).save(self.path)

    def teardown(self) -> None:
        self.directory.cleanup()

    def timeraw_import_numpy(self) -> tuple[str, str]:
        return "import numpy", ""

    def timeraw_import_numfeat(self) -> tuple[str, str]:
        return "import numfeat", ""

    def timeraw_import_load_and_transform(self) -> tuple[str, str]:
        return f"import numfeat; numfeat.load({self.path!r}).transform([[1.0] * 16])", ""


class FirstFit:
    params: ClassVar = [["ReconstructionICA", "SparseFiltering"]]
    param_names: ClassVar = ["estimator"]
    timeout = 300
    repeat = 3

    def setup(self, name: str) -> None:
        exec(_FIT.format(name))

    def timeraw_compiling(self, name: str) -> tuple[str, str]:
        return _FIT.format(name), _EMPTY_CACHE

    def timeraw_from_the_cache(self, name: str) -> tuple[str, str]:
        return _FIT.format(name), "import numfeat"

import sys

import pytest

import numfeat
from tests.estimator.make_saved import SAVED
from tests.models import MODELS
from tests.test_manual import run


def test_load_and_transform_import_only_numpy(tmp_path):
    code = f"""
import sys, numpy
before = set(sys.modules)
import numfeat
for name in {list(MODELS)}:
    numfeat.load({str(SAVED)!r} + f"/{{name}}.npz").transform(numpy.eye(4))
added = {{name.partition(".")[0] for name in set(sys.modules) - before}}
assert added - sys.stdlib_module_names <= {{"numfeat", "numpy"}}, added
"""
    run(tmp_path, "-c", code)


def test_every_estimator_fits_without_optional_packages(tmp_path):
    code = f"""
import sys
sys.modules.update(dict.fromkeys("scipy sklearn matplotlib tqdm dask pandas".split()))
import numpy, numfeat
X = numpy.random.default_rng(0).laplace(size=(500, 3))
for name in {list(MODELS)}:
    options = {{"random_state": 0}} if "ICA" in name or "Sparse" in name else {{}}
    assert getattr(numfeat, name)(**options).fit_transform(X, X[:, 0] > 0).std() > 0
"""
    run(tmp_path, "-c", code)


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[plot\]"'):
        numfeat.plot.convergence([2, 1])


def test_a_progress_bar_without_tqdm_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    with pytest.raises(ModuleNotFoundError, match="pip install tqdm"):
        numfeat.ICA(progress=True).fit([[1, 0], [0, 1], [3, 3]])


def test_with_numpy_alone_models_take_large_batches_and_a_kernel_names_numba(tmp_path):
    code = f"""
import sys
sys.modules.update(dict.fromkeys(["numba", "llvmlite", "threadpoolctl", "scipy"]))
import numpy, numfeat
X = numpy.random.default_rng(0).laplace(size=(500_000, 4))
for name in {list(MODELS)}:
    assert numfeat.load({str(SAVED)!r} + f"/{{name}}.npz").transform(X).std() > 0
for name in "PCA", "ZCA", "LDA":
    getattr(numfeat, name)().fit(X, X[:, 0] > 0)
try:
    numfeat.ICA().fit(X)
except ModuleNotFoundError as error:
    sys.exit("pip install numba" not in str(error))
sys.exit(1)
"""
    run(tmp_path, "-c", code)

"""The imports follow the order that docs/architecture.md gives."""

import ast
import re
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import numpy as np
import pytest

import numfeat

ROOT = Path(__file__).parents[1]
SOURCES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "numfeat").rglob("*.py")
}
del SOURCES["numfeat"]  # It only hands out the public names, each on first use.
TREES = {module: ast.parse(path.read_text("utf-8")) for module, path in SOURCES.items()}


def find_imports(module, deferred=True):
    """Each name that `module` imports from the package, with the module that defines it."""
    for node in ast.walk(TREES[module]) if deferred else TREES[module].body:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("numfeat"):
            for alias in node.names:
                full_name = f"{node.module}.{alias.name}"
                yield (full_name, None) if full_name in SOURCES else (node.module, alias.name)


def test_imports_point_down_the_documented_layers():
    rows = re.findall(
        r"^\| \d+ \|(.*?)\|", (ROOT / "docs/architecture.md").read_text("utf-8"), re.M
    )
    layers = {name: depth for depth, row in enumerate(rows) for name in re.findall(r"`(\w+)", row)}
    assert set(layers) == {module.split(".")[1] for module in SOURCES}
    for module in SOURCES:
        for source, _ in find_imports(module):
            if source != "numfeat":
                assert layers[source.split(".")[1]] >= layers[module.split(".")[1]], (
                    module,
                    source,
                )


def test_module_level_imports_form_no_cycle():
    graph = {m: {source for source, _ in find_imports(m, deferred=False)} - {m} for m in SOURCES}
    TopologicalSorter(graph).prepare()


@pytest.mark.parametrize("module", SOURCES)
def test_no_private_name_is_used_from_another_module(module):
    assert not [name for _, name in find_imports(module) if name and name.startswith("_")]
    modules = {source.rpartition(".")[2] for source, name in find_imports(module) if name is None}
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr):
            assert getattr(node.value, "id", None) not in modules, node.attr


def test_only_the_kernels_import_numba_and_no_test_imports_a_benchmark():
    def find_importers(pattern, directory):
        paths = (ROOT / directory).rglob("*.py")
        matches = [
            p
            for p in paths
            if re.search(rf"^ *(from|import) ({pattern})", p.read_text("utf-8"), re.M)
        ]
        return {path.parent.name for path in matches}

    assert find_importers("numba|llvmlite", "numfeat") == {"_kernels"}
    assert not find_importers("benchmarks", "tests")


@pytest.mark.parametrize("n_components", [None, 2])
def test_a_default_pca_fit_enters_at_most_16_files(n_components):
    X, model, files = (
        np.random.default_rng(0).normal(size=(200, 30)),
        numfeat.PCA(n_components),
        set(),
    )
    model.fit(X)  # Imports and cached calls are not part of the fit.
    sys.setprofile(lambda frame, *_: files.add(Path(frame.f_code.co_filename)))
    try:
        model.fit(X)
    finally:
        sys.setprofile(None)
    assert 0 < len(files & set(SOURCES.values())) <= 16

"""Compiling the kernels: the cache, and programs that have none."""

import compileall
import shutil
import zipfile
from pathlib import Path

import pytest

import numfeat
from tests.processes import output, start


def test_a_cold_cache_is_filled_by_several_processes_at_once_and_then_used(tmp_path):
    code = """
        import numba
        with numba.core.event.install_recorder("numba:compile") as compilations:
            print(fit().objective_history_[-1], bool(compilations.buffer))
    """
    racing = [start(code, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(3)]
    values, compiled = zip(*(output(process).split() for process in racing), strict=True)
    assert "True" in compiled
    assert {*values, "False"} == set(output(start(code, NUMBA_CACHE_DIR=str(tmp_path))).split())


@pytest.mark.parametrize(("suffix", "length"), [("nbi", 0), ("nbc", 200)])
def test_a_damaged_cache_is_compiled_again(suffix, length, tmp_path):
    code = """
        import numba
        with numba.core.event.install_recorder("numba:compile") as compilations:
            print(fit().n_iter_, bool(compilations.buffer))
    """
    assert output(start(code, NUMBA_CACHE_DIR=str(tmp_path))) == "3 True"
    for path in tmp_path.rglob(f"*.{suffix}"):
        path.write_bytes(path.read_bytes()[:length])
    assert output(start(code, NUMBA_CACHE_DIR=str(tmp_path))) == "3 True"
    assert output(start(code, NUMBA_CACHE_DIR=str(tmp_path))) == "3 False"


def test_a_frozen_program_has_no_source_files(tmp_path):
    package = tmp_path / "numfeat"
    shutil.copytree(Path(numfeat.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    compileall.compile_dir(package, legacy=True, quiet=1)
    with zipfile.ZipFile(tmp_path / "program.zip", "w") as archive:
        for path in package.rglob("*.pyc"):
            archive.write(path, path.relative_to(tmp_path))
    shutil.rmtree(package)
    code = "print(fit().n_iter_, 'program.zip' in numfeat.__file__)"
    assert output(start(code, tmp_path, PYTHONPATH=str(tmp_path / "program.zip"))) == "3 True"


def test_a_disabled_compiler_is_named():
    code = """
        try:
            fit()
        except RuntimeError as error:
            print(error)
    """
    assert "NUMBA_DISABLE_JIT is set" in output(start(code, NUMBA_DISABLE_JIT="1"))


def test_no_writable_cache_directory(tmp_path):
    package = tmp_path / "numfeat"
    shutil.copytree(Path(numfeat.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    blocked = package / "_kernels" / "__pycache__"
    blocked.touch()  # A file in the directory's place stops even the superuser.
    env = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked / "cache"))
    printed = output(start("print(fit().n_iter_, numfeat.__file__)", tmp_path, **env))
    assert printed == f"3 {package / '__init__.py'}"
    assert not list(tmp_path.rglob("*.nbi"))

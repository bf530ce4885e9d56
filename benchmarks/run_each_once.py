"""Run every benchmark once at its smallest size, to check that it works. The times mean nothing."""

import importlib
import inspect
import itertools
import pkgutil
from collections.abc import Iterator
from types import ModuleType

import benchmarks.suite
from benchmarks.timing import time_in_new_process


def _run_suite(cls: type) -> None:
    """Every method of an asv class, with each option but only the first size."""
    params = getattr(cls, "params", [])
    for arguments in itertools.product(*[values[:1] for values in params[:1]], *params[1:]):
        suite = cls()
        suite.setup(*arguments)
        for name, method in inspect.getmembers(suite):
            if name.startswith(("time_", "track_")):
                method(*arguments)
            elif name.startswith("timeraw_"):
                time_in_new_process(*method(*arguments))
        print("ran", cls.__name__, *arguments)


def _import_modules(package: ModuleType) -> Iterator[ModuleType]:
    for module in pkgutil.iter_modules(package.__path__):
        if module.name not in ("race", "run_each_once"):
            yield importlib.import_module(f"{package.__name__}.{module.name}")


def main() -> None:
    for module in _import_modules(benchmarks.suite):
        for name, cls in inspect.getmembers(module, inspect.isclass):
            is_public = cls.__module__ == module.__name__ and not name.startswith("_")
            if is_public and hasattr(cls, "setup"):
                _run_suite(cls)
    for script in _import_modules(benchmarks):
        if hasattr(script, "main"):
            script.main(*[["--small"]] * len(inspect.signature(script.main).parameters))


if __name__ == "__main__":
    main()

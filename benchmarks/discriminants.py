"""`QDA` and `cross_validate` against scikit-learn's default and fastest solvers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict

from benchmarks.suite import data
from benchmarks.timing import (
    create_parser,
    format_duration,
    print_table,
    time_at_best_threads,
    time_interleaved,
)
from numfeat import LDA, QDA, cross_validate

QDA_SHAPES = [(200_000, 10, 3), (100_000, 100, 10), (7291, 256, 10), (8000, 784, 4)]  # n, p, K


def _format_row(job: str, times: dict[str, float], agreement: str) -> list[str]:
    ours, *peers = times
    fastest = min(peers, key=times.__getitem__)
    default = format_duration(times["default"]) if "default" in times else "-"
    best = f"{format_duration(times[fastest])} ({fastest})"
    return [
        job,
        format_duration(times[ours]),
        default,
        best,
        f"{times[fastest] / times[ours]:.1f}x",
        agreement,
    ]


def _record(results: dict[str, Any], name: str, call: Callable[[], Any]) -> None:
    results[name] = call()


def _race(calls: dict[str, Callable[[], Any]], timer: Any, budget: float) -> tuple[Any, Any]:
    """The best time and the result of each call."""
    results: dict[str, Any] = {}
    recording = {name: partial(_record, results, name, call) for name, call in calls.items()}
    return timer(recording, budget), results


def _race_qda(n: int, p: int, K: int, budget: float) -> list[str]:
    X, y = data.make_labeled(n, p, K)
    models = {
        "numfeat": QDA(shrinkage=0, pooled_weight=0),
        "default": QuadraticDiscriminantAnalysis(),
        "eigen": QuadraticDiscriminantAnalysis(solver="eigen"),
    }
    calls = {name: lambda m=model: m.fit(X, y).predict(X) for name, model in models.items()}
    times, labels = _race(calls, time_at_best_threads, budget)
    agreement = f"{np.mean(labels['numfeat'] == labels['eigen']):.2%} of labels"
    return _format_row(f"QDA fit and predict, {n:,} x {p}, {K} classes", times, agreement)


def _race_folds(X: Any, y: Any, folds: Any, budget: float) -> list[str]:
    predict = partial(cross_val_predict, X=X, y=y, cv=PredefinedSplit(folds))
    calls = {
        "numfeat": lambda: cross_validate(LDA(), X, y, cv=folds).predictions,
        "default": partial(predict, LinearDiscriminantAnalysis()),
        "lsqr": partial(predict, LinearDiscriminantAnalysis("lsqr")),
    }
    if budget:
        calls["lsqr, n_jobs=-1"] = partial(calls["lsqr"], n_jobs=-1)
    times, labels = _race(calls, time_interleaved, budget)
    agreement = f"{np.mean(labels['numfeat'] == labels['lsqr']):.2%} of labels"
    return _format_row(f"LDA, 10 folds, {len(X):,} x {X.shape[1]}", times, agreement)


def _race_grid(X: Any, y: Any, folds: Any, budget: float, step: int) -> list[str]:
    """scikit-learn runs once, on every `step`-th shrinkage, and its time is scaled to the whole
    grid. It needs the eigen solver to take both parameters."""
    shrinkages, ranks = np.linspace(0, 0.9, 10), range(1, y.max() + 1)
    grid = {"shrinkage": shrinkages, "n_components": ranks}
    ours = partial(cross_validate, LDA(), X, y, cv=folds, param_grid=grid)
    times = time_interleaved({"numfeat": ours}, budget)
    peer = GridSearchCV(
        LinearDiscriminantAnalysis("eigen"), grid | {"shrinkage": shrinkages[::step]}
    )
    peer.set_params(cv=PredefinedSplit(folds), n_jobs=-1 if budget else 1, refit=False)
    name = "eigen, n_jobs=-1" + (f", scaled from 1/{step} of the grid" if step > 1 else "")
    times[name] = step * time_interleaved({name: partial(peer.fit, X, y)}, 0)[name]
    agreement = f"best accuracy {ours().best_accuracy:.4f}, {peer.best_score_:.4f}"
    return _format_row(f"The same, 10 shrinkages x {len(ranks)} ranks", times, agreement)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--full", action="store_true", help="run scikit-learn on the whole grid")
    options = parser.parse_args(arguments)
    is_small, step = options.small, 1 if options.full else 5
    budget = 0 if is_small else 0.4
    rows = [_race_qda(*shape, budget) for shape in ([(300, 5, 3)] if is_small else QDA_SHAPES)]
    X, y = data.make_labeled(*((300, 5, 3) if is_small else (100_000, 100, 10)))
    folds = cross_validate(LDA(), X, y, random_state=0).folds
    rows += [_race_folds(X, y, folds, budget), _race_grid(X, y, folds, budget, step)]
    print_table(
        ["Job", "numfeat", "scikit-learn", "At its best", "Ratio to best", "Agreement"], rows
    )


if __name__ == "__main__":
    main()

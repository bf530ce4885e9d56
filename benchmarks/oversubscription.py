"""Each fit with more BLAS threads than cores, against its time with the normal limit."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

import numfeat
from benchmarks.suite import data
from benchmarks.timing import (
    create_parser,
    format_duration,
    print_table,
    time_interleaved,
    wrap_thread_limit,
)

_THREAD_COUNT = 16


def _generate_cases(n: int, p: int) -> Iterator[tuple[str, Callable[[], object]]]:
    X, y = data.make_labeled(n, p, 10)
    narrow, incomplete = X[:, : p // 8].copy(), X[: n // 10, : p // 8].copy()
    incomplete[::7, ::3] = np.nan
    images = X[: n // 20].reshape(n // 20, 8, -1)
    seed = {"random_state": 0}
    for model, A in (
        (numfeat.PCA(p // 12), X),
        (numfeat.PCA(), X),
        (numfeat.PCA(2, missing="em"), incomplete),
        (numfeat.PCA("parallel", **seed), narrow),
        (numfeat.ZCA(), X),
        (numfeat.LDA(), X),
        (numfeat.QDA(), X[:, : p // 2].copy()),
        (numfeat.ICA(**seed), data.make_mixtures(n, p // 16)[0]),
        (numfeat.ReconstructionICA(p // 24, **seed), data.make_super_gaussian(n, p // 8)),
        (numfeat.SparseFiltering(p // 24, **seed), data.make_super_gaussian(n, p // 8)),
        (numfeat.PatchFeatures(**seed), images),
    ):
        yield f"`{model!r}`, {' x '.join(map(str, A.shape))}", partial(model.fit, A, y[: len(A)])
    yield "`cross_validate(LDA())`", partial(numfeat.cross_validate, numfeat.LDA(), narrow, y)
    yield "`minimize`", partial(numfeat.minimize, data.make_quadratic(n), np.ones(n), max_iter=100)


def main(arguments: Sequence[str] | None = None) -> None:
    small = create_parser(__doc__).parse_args(arguments).small
    warnings.simplefilter("ignore", numfeat.ConvergenceWarning)

    def measure(name: str, call: Callable[[], object]) -> list[str]:
        calls = {"normal": call, "oversubscribed": wrap_thread_limit(_THREAD_COUNT, call)}
        normal, oversubscribed = time_interleaved(calls, 0 if small else 0.1).values()
        return [name, format_duration(normal), f"{oversubscribed / normal:.2f}x"]

    cases = _generate_cases(1000, 64) if small else _generate_cases(100_000, 768)
    print_table(
        ["Fit", "Normal time", f"With {_THREAD_COUNT} threads"], (measure(*c) for c in cases)
    )


if __name__ == "__main__":
    main()

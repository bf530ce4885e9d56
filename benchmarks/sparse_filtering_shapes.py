"""Default sparse filtering against 100 iterations of `solver="lbfgs"`, on random shapes.

The shortfall is the difference of the two objectives on held-out rows, as a fraction of what
L-BFGS gains from the start. It is negative where the default goes deeper.
"""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from benchmarks.suite import jobs
from benchmarks.timing import create_parser, format_duration, print_table
from numfeat import ZCA, SparseFiltering, images, sparse_filtering

_HELD_OUT_ROWS = 10_000
_MAX_PROBLEM_SIZE = 1.5e9  # n p q, which bounds the time of the L-BFGS fits.


def _load_sources() -> dict[str, tuple[list[NDArray], int]]:
    """Each source's images, and its largest patch size: 400 columns at most."""
    from skimage import data

    color = [getattr(data, name)() / 255 for name in ("coffee", "chelsea", "astronaut")]
    noise = np.random.default_rng(0).normal(0, 0.02, (256, 256))
    leaves = [images.dead_leaves(256, random_state=seed) + noise for seed in range(3)]
    return {
        "photographs": (jobs.photographs(), 20),
        "digits": (jobs.digits(), 16),
        "color photographs": (color, 11),
        "dead leaves": (leaves, 20),
    }


def _draw_jobs(count: int, seed: int, is_small: bool) -> Iterator[tuple[str, NDArray, int]]:
    random, sources = np.random.default_rng(seed), _load_sources()
    while count:
        source = list(sources)[count % len(sources)]
        stack, max_size = sources[source]
        size = int(random.integers(5, max_size + 1))
        n, q = (int(np.exp(random.uniform(*np.log(b)))) for b in ((20_000, 200_000), (32, 256)))
        size, n, q = (4, 3000, 16) if is_small else (size, n, q)
        if n * size**2 * (3 if stack[0].ndim == 3 else 1) * q > _MAX_PROBLEM_SIZE:
            continue
        X = images.sample_patches(stack, size, n + _HELD_OUT_ROWS, random_state=random)
        X -= X.mean(axis=0)
        epsilon = X.var() * 10 ** random.uniform(-2, 0)
        whiteners = {"whitened": ZCA(center="both"), "partly whitened": ZCA(epsilon=epsilon)}
        kind = random.choice(["raw", *whiteners])
        X = X if kind == "raw" else whiteners[kind].fit_transform(X)
        count -= 1
        yield f"{kind} {source}, {n:,} x {X.shape[1]} x {q}", X / X.std(), q


def _race(X: NDArray, q: int, clock: Callable[[], float]) -> tuple[float, float, float]:
    """The default's shortfall, its seconds, and the seconds of L-BFGS."""
    create = partial(SparseFiltering, q, random_state=0)
    objective, values, seconds = sparse_filtering.objective(X[:_HELD_OUT_ROWS]), [], []
    for model in create(max_iter=0), create(), create(solver="lbfgs"):
        start = clock()
        model.fit(X[_HELD_OUT_ROWS:])
        seconds.append(clock() - start)
        values.append(objective(model.components_.T)[0])
    first, default, lbfgs = values
    return (default - lbfgs) / (first - lbfgs), seconds[1], seconds[2]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = create_parser(__doc__, fresh=True)
    parser.add_argument("--count", type=int, default=30, help="the number of shapes")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    options = parser.parse_args(arguments)
    clock = time.process_time if options.cpu_time else time.perf_counter
    SparseFiltering(random_state=0).fit(jobs.Job("digits", 4, 3000, 16).data())  # Load the kernels.
    shortfalls, ratios, count = [], [], 2 if options.small else options.count

    def measure_rows() -> Iterator[list[str]]:
        for name, X, q in _draw_jobs(count, options.fresh or 0, options.small):
            shortfall, default, lbfgs = _race(X, q, clock)
            shortfalls.append(shortfall)
            ratios.append(lbfgs / default)
            yield [
                name,
                f"{shortfall:.1%}",
                format_duration(default),
                format_duration(lbfgs),
                f"{ratios[-1]:.1f}x",
            ]

    print_table(["Job", "Shortfall", "Default", "lbfgs", "Ratio"], measure_rows())
    print(
        f"Geometric mean {statistics.geometric_mean(ratios):.1f}x, worst {min(ratios):.1f}x. "
        f"Largest shortfall: {max(shortfalls):.1%}."
    )


if __name__ == "__main__":
    main()

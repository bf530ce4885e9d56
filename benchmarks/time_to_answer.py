"""How long a default fit of each learner takes to reach the quality of `solver="lbfgs"`."""

import itertools
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from benchmarks.suite import jobs
from benchmarks.timing import create_parser, format_duration, print_table
from numfeat import ReconstructionICA, SparseFiltering, rica, sparse_filtering

_SEEDS = 5
_HELD_OUT_ROWS = 20_000
_TIMEOUT_FACTOR = (
    6  # Adam may take this many times as long as we do. Beyond that the ratio is a bound.
)


def _measure_seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _time_default_fits(
    create_model: Callable[..., object], X: NDArray, seed: int
) -> tuple[list, float]:
    """Fits from several seeds, none of which may warn, and their median time."""
    models = [create_model(random_state=seed + index) for index in range(_SEEDS)]
    with warnings.catch_warnings(action="error"):
        return models, statistics.median(
            _measure_seconds(partial(model.fit, X)) for model in models
        )


def run_torch_adam(X: NDArray, job: jobs.Job, batch: int, rate: float, steps: int) -> NDArray:
    """RICA by minibatch Adam in float32, with a falling rate, and given our ``X' X`` shortcut."""
    import torch

    torch.manual_seed(0)
    data = torch.from_numpy(X).float()
    C = data.T @ data / len(data)
    V = torch.nn.functional.normalize(torch.randn(X.shape[1], job.q), dim=0).requires_grad_()
    adam = torch.optim.Adam([V], rate, betas=(0.9, 0.99), fused=True)
    for step in range(steps):
        adam.param_groups[0]["lr"] = rate * (1 - step / steps)
        W = V / V.norm(dim=0)
        CW, magnitude = C @ W, (data[torch.randint(len(data), (batch,))] @ W).abs()
        error = (W * (CW @ (W.T @ W) - 2 * CW)).sum()
        contrast = (magnitude + torch.nn.functional.softplus(-4 * magnitude) / 2).sum() / batch
        adam.zero_grad()
        (job.weight * error + contrast).backward()
        adam.step()
    return V.detach().double().numpy()


def _tune_adam(X: NDArray, job: jobs.Job, target: float, timeout: float) -> tuple[float, str]:
    """The least time in which any batch, rate and length reaches the `target`, up to `timeout`."""
    objective, best, description = rica.objective(X, job.weight), timeout, "none reaches it"
    for batch, rate in itertools.product((256, 1024), (0.1, 0.03, 0.3, 0.01)):
        run = partial(run_torch_adam, X, job, batch, rate)
        run(10)
        steps = int(200 * best / _measure_seconds(partial(run, 200)))
        while steps > 10:
            start = time.perf_counter()
            V = run(steps)
            seconds = time.perf_counter() - start
            if objective(V)[0] > target:
                break
            if seconds < best:
                best, description = seconds, f"{steps} steps of {batch} at {rate}"
            steps = int(steps / 1.3)
    return best, description


def _race_rica(job: jobs.Job, seed: int, with_adam: bool) -> tuple[list[str], list[float]]:
    X = job.data(seed)
    create_model = partial(ReconstructionICA, job.q, reconstruction_weight=job.weight)
    reference = create_model(solver="lbfgs", random_state=seed)
    with warnings.catch_warnings(action="ignore"):
        lbfgs_seconds = _measure_seconds(partial(reference.fit, X))
    values = reference.objective_history_
    gain = values[10] - values[-1]
    models, default_seconds = _time_default_fits(create_model, X, seed)
    shortfalls = [(model.objective_history_[-1] - values[-1]) / gain for model in models]
    row, ratios = (
        _format_cells(f"{job}, lambda {job.weight:g}", shortfalls, default_seconds, lbfgs_seconds),
        [lbfgs_seconds / default_seconds],
    )
    if with_adam:
        adam, description = _tune_adam(
            X, job, values[-1] + 0.005 * gain, _TIMEOUT_FACTOR * default_seconds
        )
        return [*row, f"{adam / default_seconds:.1f}x ({description})"], [
            *ratios,
            adam / default_seconds,
        ]
    return row, ratios


def _race_sparse_filtering(job: jobs.Job, seed: int) -> tuple[list[str], list[float]]:
    X, held_out = np.split(job.data(seed, _HELD_OUT_ROWS), [job.n])
    objective, create_model = sparse_filtering.objective(held_out), partial(SparseFiltering, job.q)
    start = create_model(max_iter=0, random_state=seed).fit(X)
    reference = create_model(solver="lbfgs", random_state=seed)
    lbfgs_seconds = min(_measure_seconds(partial(reference.fit, X)) for _ in range(2))
    models, default_seconds = _time_default_fits(create_model, X, seed)
    first, last, *reached = (objective(m.components_.T)[0] for m in (start, reference, *models))
    shortfalls = [(value - last) / (first - last) for value in reached]
    return _format_cells(str(job), shortfalls, default_seconds, lbfgs_seconds), [
        lbfgs_seconds / default_seconds
    ]


def _format_cells(
    name: str, shortfalls: list[float], default_seconds: float, lbfgs_seconds: float
) -> list[str]:
    quality = f"{statistics.median(shortfalls):.2%}, {max(shortfalls):.2%}"
    return [
        name,
        quality,
        format_duration(default_seconds),
        format_duration(lbfgs_seconds),
        f"{lbfgs_seconds / default_seconds:.1f}x",
    ]


def _print_race(title: str, results: Iterator[tuple[list[str], list[float]]], *peers: str) -> None:
    ratios = []

    def collect_rows() -> Iterator[list[str]]:
        for row, row_ratios in results:
            ratios.append(row_ratios)
            yield row

    print_table(
        [title, "Shortfall: median, worst", "Default", "lbfgs", "Ratio", *peers], collect_rows()
    )
    for name, column in zip(["lbfgs", *peers], np.transpose(ratios), strict=True):
        print(f"{name}: mean {statistics.geometric_mean(column):.1f}x, worst {min(column):.1f}x")


def _vary_job(job: jobs.Job, random: np.random.Generator) -> jobs.Job:
    size = job.size + int(random.integers(-1, 2))
    n, q = (int(count * random.uniform(0.7, 1.4)) for count in (job.n, job.q))
    return job._replace(size=size, n=n, q=q)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = create_parser(__doc__, fresh=True)
    parser.add_argument("--no-adam", action="store_true", help="leave out PyTorch's long search")
    options = parser.parse_args(arguments)
    seed, lists = options.fresh or 0, [jobs.RICA, jobs.SPARSE_FILTERING]
    if options.small:
        lists = [[jobs.Job("digits", 4, 3000, 16)]] * 2
    elif options.fresh is not None:
        random = np.random.default_rng(seed)
        lists = [[_vary_job(job, random) for job in each] for each in lists]
    for kind in ReconstructionICA, SparseFiltering:  # Load the kernels.
        kind(32, random_state=0).fit(jobs.Job("digits", 6, 20_000, 32).data())
    with_adam = not (options.small or options.no_adam)
    _print_race(
        "RICA", (_race_rica(job, seed, with_adam) for job in lists[0]), *["Adam"] * with_adam
    )
    _print_race("Sparse filtering", (_race_sparse_filtering(job, seed) for job in lists[1]))


if __name__ == "__main__":
    main()

"""Compare numfeat.matlab with a recording that record_toolbox.m made in MATLAB."""

import argparse
import sys
import warnings

import numpy as np
from scipy.io import loadmat

from numfeat import ConvergenceWarning, matlab

TOLERANCE = 1e-6


def compute_relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest difference, as a fraction of the largest recorded value."""
    actual, expected = np.ravel(actual), np.ravel(expected)
    if actual.shape != expected.shape:
        return np.inf
    return float(abs(actual - expected).max(initial=0) / (abs(expected).max(initial=0) or 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", help="the .mat file")
    recording = loadmat(parser.parse_args().recording, simplify_cells=True)
    warnings.simplefilter(
        "ignore", ConvergenceWarning
    )  # Each run has a low IterationLimit on purpose.
    X, all_agree = recording["X"], True
    print(f"Recorded by version {recording['producer']}")
    for number, run in enumerate(recording["runs"], 1):
        learn = {"rica": matlab.rica, "sparsefilt": matlab.sparsefilt}[run["name"]]
        Mdl = learn(X, run["TransformWeights"].shape[1], *run["options"])
        errors = {
            name: compute_relative_error(getattr(Mdl, name), run[name]) for name in ("Mu", "Sigma")
        } | {
            "start": compute_relative_error(
                Mdl.FitInfo.Objective[0], np.ravel(run["Objective"])[0]
            ),
            "iterations": compute_relative_error(Mdl.FitInfo.Objective, run["Objective"]),
            "weights": compute_relative_error(Mdl.TransformWeights, run["TransformWeights"]),
            "transform": compute_relative_error(
                type(Mdl).from_dict(run).transform(X), run["features"]
            ),
        }
        agrees = all(value <= TOLERANCE for value in errors.values())
        all_agree &= agrees
        summary = ", ".join(f"{name} {value:.0e}" for name, value in errors.items())
        print(f"{number} {run['name']} {'agrees' if agrees else 'DIFFERS'}: {summary}")
    sys.exit(0 if all_agree else 1)


if __name__ == "__main__":
    main()

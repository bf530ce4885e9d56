"""From uint8 images to test predictions: `PatchFeatures` against Coates, Lee and Ng (2011).

Every pipeline ends in the default `LDA`. With no path it runs on scikit-learn's digits.
"""

import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from benchmarks.image_data import PATH_HELP, Split, load_split
from benchmarks.timing import create_parser, print_table
from numfeat import LDA, PatchFeatures, images


def _normalize_contrast(patches: NDArray) -> NDArray:
    patches = patches - patches.mean(axis=1, keepdims=True, dtype=np.float32)
    variances = np.einsum("ij,ij->i", patches, patches) / (patches.shape[1] - 1)
    return patches / np.sqrt(variances + 10)[:, None]


def predict_with_recipe(split: Split, seed: int, small: bool) -> NDArray:
    """6 x 6 patches, contrast normalisation, ZCA, 1,600 k-means centroids, the triangle
    activation ``max(0, mean distance - distance)``, and sums over the quadrants."""
    centroid_count, patch_count = (16, 2000) if small else (1600, 200_000)
    patches = images.sample_patches(split.X_train, 6, patch_count, random_state=seed)
    patches = _normalize_contrast(patches.astype(np.float32))
    mean, (S, U) = patches.mean(axis=0), np.linalg.eigh(np.cov(patches.T))
    zca = (U / np.sqrt(S + 0.1) @ U.T).astype(np.float32)
    kmeans = KMeans(centroid_count, init="random", n_init=1, max_iter=20, random_state=seed)
    C = kmeans.fit((patches - mean) @ zca).cluster_centers_
    # One product gives the squared distances: [x, |x|^2, 1] @ [-2 c, 1, |c|^2].
    augmented = np.vstack([-2 * C.T, np.ones(len(C)), np.sum(C**2, axis=1)]).astype(np.float32)
    averaging = np.full(len(C), 1 / len(C), np.float32)

    def transform_image(image: NDArray) -> NDArray:
        windows = np.moveaxis(sliding_window_view(np.atleast_3d(image), (6, 6), (0, 1)), 2, 4)
        white = (_normalize_contrast(windows.reshape(-1, len(mean)).astype("f4")) - mean) @ zca
        squares = np.einsum("ij,ij->i", white, white) + 1e-3  # Rounding stays above 0.
        rows = np.column_stack([white, squares, np.ones_like(squares)])
        sums = []
        for half in np.array_split(rows.reshape(*windows.shape[:2], -1), 2):
            for quadrant in np.array_split(half, 2, axis=1):
                distances = quadrant.reshape(-1, len(augmented)) @ augmented
                means = np.sqrt(distances, out=distances) @ averaging
                np.minimum(distances, means[:, None], out=distances)
                sums.append(means.sum() - np.ones_like(means) @ distances)
        return np.concatenate(sums)

    def transform_stack(X: NDArray) -> NDArray:
        with threadpool_limits(1), ThreadPoolExecutor(os.process_cpu_count()) as pool:
            return np.fromiter(pool.map(transform_image, X), ("f4", 4 * len(C)), len(X))

    classifier = LDA().fit(transform_stack(split.X_train), split.y_train)
    return classifier.predict(transform_stack(split.X_test))


def predict_with_defaults(split: Split, seed: int, small: bool) -> NDArray:
    pipeline = make_pipeline(PatchFeatures(random_state=seed), LDA())
    return pipeline.fit(split.X_train, split.y_train).predict(split.X_test)


def predict_with_best(split: Split, seed: int, small: bool) -> NDArray:
    """The widest configuration of docs/images.md."""
    model = PatchFeatures(second_layer=16 if small else 1024, random_state=seed)
    model.set_params(learner__n_components=8 if small else 96).fit(split.X_train)

    def transform_with_mirror(X: NDArray) -> NDArray:
        features = model.transform(X)
        features += model.transform(X[:, :, ::-1])
        return features

    classifier = LDA().fit(transform_with_mirror(split.X_train), split.y_train)
    return classifier.predict(transform_with_mirror(split.X_test))


PIPELINES = {
    "default": predict_with_defaults,
    "best": predict_with_best,
    "recipe": predict_with_recipe,
}


def _measure_pipeline(split: Split, seeds: list[int], small: bool, name: str) -> list[str]:
    accuracies, times = [], []
    for seed in seeds:
        start = time.perf_counter()
        predictions = PIPELINES[name](split, seed, small)
        times.append(time.perf_counter() - start)
        accuracies.append(np.mean(predictions == split.y_test))
    by_seed = ", ".join(f"{accuracy:.4f}" for accuracy in accuracies)
    return [name, f"{np.mean(accuracies):.4f}", by_seed, f"{np.mean(times):.1f} s"]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = create_parser(__doc__)
    parser.add_argument("path", nargs="?", type=Path, help=PATH_HELP)
    parser.add_argument("--only", nargs="+", choices=PIPELINES, default=list(PIPELINES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options = parser.parse_args(arguments)
    split, seeds = load_split(options.path), options.seeds[: 1 if options.small else None]
    PatchFeatures(random_state=0).fit_transform(split.X_train[:20])  # Compiles the kernels.
    rows = map(partial(_measure_pipeline, split, seeds, options.small), options.only)
    print_table(["Pipeline", "Mean accuracy", "By seed", "Mean time"], rows)


if __name__ == "__main__":
    main()

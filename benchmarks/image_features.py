"""`PatchFeatures.transform` against PyTorch's `conv2d` and pooling on the same filters.

Both compute one layer with box windows on float32 images. PyTorch runs at its best batch size and
memory layout, and its default (one batch of at most 256, channels first) is among those tried.
"""

import importlib.util
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from benchmarks.timing import create_parser, format_duration, print_table, time_interleaved
from numfeat import PatchFeatures, images

# The images' shape, the patch size, the number of filters, the grid, and the rectifier.
CASES = [
    ((500, 32, 32, 3), 6, 256, 3, "split"),
    ((500, 32, 32, 3), 6, 256, 3, "abs"),
    ((500, 31, 31, 3), 4, 256, 4, "abs"),
    ((200, 32, 32, 3), 6, 1024, 3, "abs"),
    ((1000, 31, 31, 3), 4, 48, 4, "split"),
    ((2000, 27, 27, 1), 4, 16, 4, "abs"),
    ((100, 103, 103, 1), 8, 64, 4, "abs"),
    ((1, 27, 27, 1), 4, 64, 4, "abs"),
]


def _transform_with_torch(model: PatchFeatures, X: NDArray, batch: int, last: bool) -> NDArray:
    import torch
    from torch.nn import functional

    layout = torch.channels_last if last else torch.contiguous_format
    filters = torch.from_numpy(model.filters_).float().permute(0, 3, 1, 2)
    filters = filters.contiguous(memory_format=layout)
    bias = torch.from_numpy(-(model.filters_ @ model.mean_).sum(axis=(1, 2))).float()
    parts = []
    with torch.inference_mode():
        for part in torch.from_numpy(X).permute(0, 3, 1, 2).split(batch):
            Z = functional.conv2d(part.contiguous(memory_format=layout), filters, bias)
            pool = partial(functional.avg_pool2d, kernel_size=Z.shape[2] // model.pool_[0])
            if model.rectifier_ == "split":
                mean, positive = pool(Z), pool(Z.relu_())
                pooled = torch.cat([positive, (positive - mean).relu_()], dim=1)
            else:
                pooled = pool(Z.abs_())
            parts.append(pooled.sqrt_().flatten(1))
        return torch.cat(parts).numpy()


def _generate_images(shape: tuple[int, ...]) -> NDArray:
    """Crops of a noisy scene whose channels are correlated, as a photograph's are."""
    n, H, W, C = shape
    scenes = np.dstack([images.dead_leaves(256, random_state=seed) for seed in range(C)])
    scenes = np.random.default_rng(0).normal(scenes[..., :1] + 0.2 * scenes, 0.02)
    return images.sample_patches(scenes.astype("f4"), (H, W), n, random_state=0).reshape(shape)


def _measure_cases(small: bool) -> Iterator[list[object]]:
    for shape, size, q, pool, rectifier in CASES[-1:] if small else CASES:
        X = _generate_images(shape)
        model = PatchFeatures(size=size, stride=1, pool=pool, second_layer=0, random_state=0)
        model.set_params(learner__n_components=q, rectifier=rectifier, window="box").fit(X)
        ours, peers = partial(model.transform, X), {}
        if importlib.util.find_spec("torch"):
            for batch, last in (2, True), (8, True), (32, True), (8, False), (256, False):
                peers[f"{batch}, {last}"] = partial(_transform_with_torch, model, X, batch, last)
            np.testing.assert_allclose(peers["8, True"]() ** 2, ours() ** 2, atol=1e-3)
        our_time, *times = time_interleaved({"numfeat": ours} | peers, 0 if small else 0.3).values()
        ratio = f"{min(times) / our_time:.2f}x" if times else "not installed"
        yield [" x ".join(map(str, shape)), size, q, rectifier, format_duration(our_time), ratio]


def main(arguments: Sequence[str] | None = None) -> None:
    header = ["Images", "Size", "Filters", "Rectifier", "numfeat", "Over PyTorch"]
    print_table(header, _measure_cases(create_parser(__doc__).parse_args(arguments).small))


if __name__ == "__main__":
    main()

"""The demo: ``python -m numfeat [IMAGE ...]`` learns edge filters and draws them."""

import argparse
import os
import sys
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from numfeat import PatchFeatures, ReconstructionICA, SparseFiltering, images, plot
from numfeat._validation.arrays import Array
from numfeat._validation.errors import import_optional

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_TIFF_SAMPLE_FORMAT = 339  # The tag that is 1 for unsigned integers, and 2 for signed ones.
_NOISE_STD = 0.1  # Noise on generated scenes. Discs that are exactly flat give two-pixel filters.


def _parse_positive_integer(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not an integer of at least 1")
    return int(text)


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m numfeat",
        description="Learn filters from image patches by sparse filtering and by reconstruction "
        "ICA, and draw both banks in one figure.",
    )
    add = parser.add_argument
    add("images", nargs="*", type=Path, metavar="IMAGE", help="by default, generated scenes")
    add("-o", "--output", type=Path, default="filters.png", metavar="PNG", help="(%(default)s)")
    add("--colour", action="store_true", help="keep the colours, in place of turning them grey")
    for name, default, description in (
        ("size", 12, "the side of a patch, in pixels"),
        ("patches", 50_000, "patches to learn from"),
        ("filters", 64, "filters in each bank"),
    ):
        add(
            f"--{name}",
            type=_parse_positive_integer,
            default=default,
            metavar="N",
            help=f"{description} ({default})",
        )
    add(
        "--iterations",
        type=_parse_positive_integer,
        metavar="N",
        help="the maximum iterations of each learner",
    )
    return parser


def _check_output(output: Path, inputs: Sequence[Path]) -> None:
    """Raise if `output` cannot be written, before any time is spent on fitting."""
    if output.is_dir() or output.suffix.lower() != ".png":
        raise ValueError(f"cannot write {output}: give a file name that ends in .png")
    if not (output.parent.is_dir() and os.access(output.parent, os.W_OK)):
        raise ValueError(f"cannot write {output}: {output.parent} is not a writable directory")
    if output.exists() and any(path.exists() and path.samefile(output) for path in inputs):
        raise ValueError(f"cannot write {output}: it is one of the images; choose another with -o")


def _extract_pixels(image: Any) -> Array:
    """A Pillow image, upright, as H x W x 3."""
    tags = getattr(image, "tag_v2", {})  # Only a TIFF has them.
    is_signed = tags.get(_TIFF_SAMPLE_FORMAT, (1,))[0] == 2
    image = import_optional("PIL.ImageOps").exif_transpose(image)
    if image.mode.startswith(("I", "F")) or (is_signed and image.mode == "L"):
        grey = np.asarray(image)  # `convert` would clip 16- and 32-bit values.
        if tags and image.mode in ("I", "L"):  # Pillow takes 32 bits as signed, and 8 as unsigned.
            grey = grey.view(f"{'i' if is_signed else 'u'}{grey.itemsize}")
        return np.dstack([grey.astype(np.float64)] * 3)
    background = import_optional("PIL.Image").new("RGBA", image.size, "gray")
    background.alpha_composite(image.convert("RGBA"))
    return np.asarray(background.convert("RGB"), np.float32)


def _read_image(path: Path, size: int, colour: bool) -> Array:
    """An image as H x W, or H x W x 3 with `colour`, scaled to [0, 1] at any bit depth."""
    pillow = import_optional("PIL.Image")
    try:
        with pillow.open(path) as image:
            pixels = _extract_pixels(image)
    except Exception as error:  # Each of Pillow's decoders has errors of its own.
        reason = getattr(error, "strerror", None) or error
        raise ValueError(f"cannot read {path}: {reason}") from None
    height, width, _ = pixels.shape
    if min(height, width) < size:
        raise ValueError(f"{path} is {width} x {height}: too small for patches of {size} x {size}")
    if not np.isfinite(pixels).all():
        raise ValueError(f"{path} has pixels that are NaN or infinite")
    if not colour:
        pixels = (pixels * _LUMA).sum(axis=2)
    if (pixels == pixels[0, 0]).all():
        raise ValueError(f"{path} is all one shade, so it has no edges to learn")
    return ((pixels - pixels.min()) / np.ptp(pixels)).astype(np.float32)


def _generate_scenes() -> list[Array]:
    random = np.random.default_rng(0)
    scenes = [images.dead_leaves(random_state=random) for _ in range(4)]
    return [random.normal(scene, _NOISE_STD).astype(np.float32) for scene in scenes]


def _run_demo(options: argparse.Namespace) -> None:
    size, output = options.size, options.output
    _check_output(output, options.images)
    figure = import_optional("matplotlib.figure").Figure((9, 4.8), layout="constrained")
    if options.colour and not options.images:
        raise ValueError("--colour needs images: the generated scenes are grey")
    scenes = [
        _read_image(path, size, options.colour) for path in options.images
    ] or _generate_scenes()
    source = "image(s)" if options.images else "generated scenes"
    summary = [f"{options.patches:,} patches of {size} x {size} from {len(scenes)} {source}"]
    learners = {"Sparse filtering": SparseFiltering, "Reconstruction ICA": ReconstructionICA}
    limit = {} if options.iterations is None else {"max_iter": options.iterations}
    for ax, (title, learner_class) in zip(figure.subplots(1, 2), learners.items(), strict=True):
        learner = learner_class(options.filters, progress=True, **limit)
        model = PatchFeatures(
            learner, size=size, second_layer=0, n_patches=options.patches, random_state=0
        )
        start = time.perf_counter()
        with warnings.catch_warnings():  # The user set max_iter.
            warnings.filterwarnings("ignore" if limit else "default", ".*reached max_iter")
            history = model.fit(scenes).learner_.objective_history_
        summary.append(
            f"{title}: objective {history[0]:.6g} -> {history[-1]:.6g} "
            f"in {len(history) - 1} iterations, {time.perf_counter() - start:.1f} s"
        )
        plot.filters(model, ax=ax).set_title(title)
    figure.savefig(output, dpi=100)
    print(*summary, f"Wrote {output}", sep="\n")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the demo with these command-line `arguments`. A failure exits with one line."""
    try:
        _run_demo(_build_parser().parse_args(arguments))
    except (ValueError, OSError, MemoryError, ModuleNotFoundError) as error:
        sys.exit(f"numfeat: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()

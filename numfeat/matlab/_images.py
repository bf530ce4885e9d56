"""The courses' image helpers: mosaics, which are returned as arrays, and MNIST's IDX files."""

import gzip
import math
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from numfeat._validation.arrays import Array
from numfeat._validation.parameters import is_number
from numfeat.images import mosaic
from numfeat.matlab import _args

_GREY_BORDER = 0.45
_MAX_WIDENING = 1.2  # The most columns of tiles in display_network, relative to a square's.
# An IDX file of bytes starts with this, then its axis count, then each axis's length in 4 bytes.
_IDX_MAGIC = b"\x00\x00\x08"


def display_network(A: Any, normalize: Any = True, gray: Any = True, cols: Any = None) -> Array:
    """A mosaic of the columns of `A` (side^2 x q) as square tiles, with values from 0 to 1.

    The overall mean is removed. Each tile is scaled by its largest magnitude, or without
    `normalize`, by the largest of all. Without `gray` the borders are grey, not black. `cols` is
    the number of tiles in a row. Show it with ``plt.imshow(image, cmap="gray", vmin=0, vmax=1)``.

    Examples
    --------
    >>> display_network(np.ones((9, 50))).shape  # 6 x 9 tiles
    (25, 37)
    """
    A = _args.parse_finite_matrix("A", A)
    side = get_image_side("A", A)
    cols = _choose_column_count(A.shape[1]) if _args.is_empty(cols) else cols
    return mosaic(
        (A - A.mean()).T,
        (side, side),
        order="F",
        columns=_args.parse_integer("cols", cols, 1),
        shared_scale=not _parse_switch("normalize", normalize),
        border=0 if _parse_switch("gray", gray) else _GREY_BORDER,
    )


def _parse_switch(name: str, value: Any) -> bool:
    """Any number but 0 is on: the course itself writes ``display_network(A, 12)``."""
    if is_number(_args.unwrap(value)):
        return _args.is_true(value)
    return _args.is_empty(value) or _args.parse_boolean(name, value)


def _choose_column_count(q: int) -> int:
    """The fewest columns that make full rows of `q` tiles, if that is still nearly a square."""
    count = math.ceil(math.sqrt(q))
    while q % count and count < _MAX_WIDENING * math.sqrt(q):
        count += 1
    return count


def displayColorNetwork(A: Any) -> Array:
    """A colour mosaic (height x width x 3) of the columns of `A`, with values from 0 to 1.

    A column is three square channels, one after the other. The overall mean is removed if nothing
    is negative, and each channel of each tile is scaled by its largest magnitude. Show it with
    ``plt.imshow(image)``.
    """
    A = _args.parse_finite_matrix("A", A)
    side, column_count = get_image_side("A", A, channel_count=3), round(math.sqrt(A.shape[1]))
    channels = np.split(A - A.mean() if A.min() >= 0 else A, 3)
    planes = [
        mosaic(C.T, (side, side), order="F", columns=column_count, border=1) for C in channels
    ]
    return np.dstack(planes)[1:-1, 1:-1]


def displayData(X: Any, example_width: Any = None) -> Array:
    """A mosaic of the rows of `X` (m x pixels) as tiles, with values from 0 to 1.

    Each row is an image, square unless `example_width` is given, flattened down its columns. It is
    scaled by its largest magnitude. Show the mosaic like that of `display_network`.
    """
    X = _args.parse_finite_matrix("X", np.atleast_2d(X) if np.ndim(X) == 1 else X)
    m, pixels = X.shape
    is_square = _args.is_empty(example_width)
    width = (
        math.isqrt(pixels) if is_square else _args.parse_integer("example_width", example_width, 1)
    )
    if pixels % width or (is_square and width**2 != pixels):
        raise ValueError(
            f"X must hold one image per row, square or example_width wide, but has shape {X.shape}."
            " Is it transposed?"
        )
    return mosaic(X, (pixels // width, width), order="F", columns=math.ceil(m / math.isqrt(m)))


def loadMNISTImages(path: str | os.PathLike[str]) -> Array:
    """The images (784 x m, from 0 to 1) in an MNIST file, each flattened down its columns.

    The file is gzipped if its name ends in ``.gz``.
    """
    images = _read_idx(Path(path), "images", 3)
    count, height, width = images.shape
    return images.transpose(0, 2, 1).reshape(count, height * width).T / 255


def loadMNISTLabels(path: str | os.PathLike[str]) -> Array:
    """The digits (m) in an MNIST file, which is gzipped if its name ends in ``.gz``."""
    return _read_idx(Path(path), "labels", 1).astype(np.int64)


def _read_idx(path: Path, kind: str, axis_count: int) -> Array:
    content = path.read_bytes()
    if path.suffix == ".gz":
        try:
            content = gzip.decompress(content)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ValueError(f"{path} is truncated, damaged or not gzipped: {error}.") from None
    if not content.startswith(_IDX_MAGIC + bytes([axis_count])):
        raise ValueError(
            f"{path} is not a file of MNIST {kind}, whose name has '{kind}-idx{axis_count}-ubyte'. "
            "If it is gzipped, its name must end in .gz."
        )
    start = 4 + 4 * axis_count
    shape = [int.from_bytes(content[i : i + 4], "big") for i in range(4, start, 4)]
    if len(content) != (size := start + math.prod(shape)):
        raise ValueError(
            f"{path} is truncated or damaged: it holds {len(content):,} bytes, "
            f"and its header specifies {size:,}."
        )
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def get_image_side(name: str, columns: Array, channel_count: int = 1) -> int:
    """The side length of the square images that are the `columns`."""
    side = math.isqrt(len(columns) // channel_count)
    if channel_count * side**2 != len(columns):
        channels = f" of {channel_count} channels" * (channel_count > 1)
        raise ValueError(
            f"{name} must hold one square image{channels} per column, but has shape "
            f"{columns.shape}. Is it transposed?"
        )
    return side

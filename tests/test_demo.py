from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import tifffile
from PIL import Image

from numfeat import PatchFeatures, images, plot
from numfeat.__main__ import main

SMALL_ARGUMENTS = ["--size=6", "--patches=1000", "--filters=4", "--iterations=3"]


@pytest.fixture(autouse=True)
def write_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scenes = np.dstack([images.dead_leaves(32, random_state=seed) for seed in range(4)])
    for mode in "1", "L", "LA", "P", "RGB", "RGBA":
        Image.fromarray((255 * scenes).astype(np.uint8)).convert(mode).save(f"{mode}.png")
    Image.fromarray((1000 + 60000 * scenes[..., 0]).astype(np.uint16)).save("high_depth.png")
    Image.new("RGB", (32, 32), "teal").save("flat.png")
    Image.new("L", (5, 32)).save("thin.png")
    Path("truncated.png").write_bytes(Path("RGB.png").read_bytes()[:200])
    Path("text.png").write_text("not an image")


@pytest.mark.parametrize("colour", [[], ["--colour"]])
def test_reads_every_image_mode(colour, capsys):
    main(
        [f"{name}.png" for name in ("1", "L", "LA", "P", "RGB", "RGBA", "high_depth")]
        + SMALL_ARGUMENTS
        + colour
    )
    assert "from 7 image(s)" in capsys.readouterr().out
    assert Path("filters.png").read_bytes().startswith(b"\x89PNG")


def test_both_learners_find_localised_oriented_filters(monkeypatch):
    banks = []
    monkeypatch.setattr(plot, "filters", lambda model, ax: banks.append(model.components_) or ax)
    main(["--patches=60000", "--iterations=100"])
    assert len(banks) == 2
    for bank in banks:
        energy = np.sort(bank**2, axis=1)
        # For noise, the top tenth of the pixels holds 0.43, and the coherence is about 0.1.
        assert np.median(energy[:, -14:].sum(axis=1) / energy.sum(axis=1)) > 0.7
        down, across = np.gradient(bank.reshape(-1, 12, 12), axis=(1, 2))
        doubled = (across + 1j * down) ** 2
        assert np.median(abs(doubled.sum(axis=(1, 2))) / abs(doubled).sum(axis=(1, 2))) > 0.3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.png", "cannot read absent.png: No such file"),
        ("text.png", "cannot read text.png"),
        ("truncated.png", "cannot read truncated.png"),
        ("L.png thin.png", "thin.png is 5 x 32: too small"),
        ("flat.png --colour", "flat.png is all one shade"),
        ("L.png --size=1", "size=1 is not allowed"),
        ("L.png --size=32", "patches are all the same"),
        ("-o absent/out.png", "absent is not a writable directory"),
        ("-o .", "ends in .png"),
        ("L.png -o L.png", "one of the images"),
    ],
)
def test_errors_take_one_line(arguments, message):
    with pytest.raises(SystemExit, match=message) as caught:
        main(SMALL_ARGUMENTS + arguments.split())
    assert "\n" not in caught.value.code and not Path("filters.png").exists()


def capture_demo_image(name):
    patcher = mock.patch.object(PatchFeatures, "fit", side_effect=SystemExit)
    with patcher as fit, pytest.raises(SystemExit):
        main([name, *SMALL_ARGUMENTS])
    return np.squeeze(fit.call_args.args[0][0])


RAMP = np.linspace(0, 1, 16)[:, None] * np.ones(24)


def test_a_photograph_follows_its_exif_orientation():
    exif = Image.Exif()
    exif[0x0112] = 6  # Rotate 90 degrees clockwise.
    Image.fromarray(np.rot90(255 * RAMP).astype(np.uint8)).save("side.jpg", exif=exif, quality=100)
    np.testing.assert_allclose(capture_demo_image("side.jpg"), RAMP, atol=0.02)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4"])
def test_a_tiff_does_not_overflow(dtype):
    limits = np.iinfo(dtype)
    tifffile.imwrite(
        "high_depth.tif", (limits.min + RAMP * (limits.max - limits.min)).astype(dtype)
    )
    np.testing.assert_allclose(capture_demo_image("high_depth.tif"), RAMP, atol=0.01)

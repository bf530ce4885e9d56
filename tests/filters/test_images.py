import numpy as np
import pytest
from PIL import Image

from numfeat.images import convolve_and_pool, dead_leaves, mosaic, sample_patches


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(5, 6), (5, 6, 3)])
def test_patches_are_every_window_and_nothing_else(shape, order):
    image = np.arange(np.prod(shape), dtype=np.uint8).reshape(shape)
    patches = sample_patches(image, 3, 500, order=order, random_state=0)
    windows = {tuple(image[i : i + 3, j : j + 3].ravel(order)) for i in range(3) for j in range(4)}
    assert set(map(tuple, patches)) == windows
    assert patches.dtype == np.float64


def test_every_position_of_every_image_is_equally_likely():
    scenes = [np.zeros((4, 4), "f4"), np.ones((4, 10), "f4")]
    patches = sample_patches(scenes, 2, 20_000, random_state=0)
    assert patches.dtype == np.float32
    assert patches[:10_000].mean() == pytest.approx(27 / 36, abs=0.02)


@pytest.mark.parametrize(
    ("scenes", "message"),
    [
        (np.zeros((2, 9)), "too small"),
        ([np.zeros((9, 9, 9, 9))], "not H x W or H x W x C"),
        ([np.zeros((3, 9, 9))], "channels first"),
        ([], "one or more"),
        ([np.zeros((9, 9)), np.zeros((9, 9, 3))], "channels"),
        (np.ma.masked_equal(np.eye(9), 1), "masked"),
    ],
)
def test_invalid_images_raise(scenes, message):
    with pytest.raises(ValueError, match=message):
        sample_patches(scenes, 3, 5)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("shape", "passes_shape"), [((3, 3), False), ((2, 2, 3), False), ((2, 4), True)]
)
def test_mosaic_positions_and_scales_each_tile(shape, passes_shape, order):
    tiles = np.random.default_rng(0).standard_normal((3, *shape))
    tiles[0] = 0
    image = mosaic([t.ravel(order) for t in tiles], shape if passes_shape else None, order=order)
    h, w = shape[:2]
    assert image.shape == (2 * h + 3, 2 * w + 3, *shape[2:])
    assert (image[1 : h + 1, 1 : w + 1] == 0.5).all()
    third = image[h + 2 : -1, 1 : w + 1]
    np.testing.assert_allclose(third, (1 + tiles[2] / abs(tiles[2]).max()) / 2, atol=1e-15)
    assert not image[h + 1 :, w + 1 :].any()


def test_mosaic_needs_a_shape_that_fits():
    with pytest.raises(ValueError, match="give its shape"):
        mosaic(np.ones((2, 10)))
    with pytest.raises(ValueError, match="of 10 values"):
        mosaic(np.ones((2, 10)), (3, 3))


def test_dead_leaves_have_the_statistics_of_natural_scenes():
    scene = dead_leaves(256, random_state=0)
    assert (scene == dead_leaves(256, random_state=0)).all()
    assert 0 <= scene.min() < scene.max() <= 1
    steps = np.diff(scene)
    assert (steps**4).mean() / (steps**2).mean() ** 2 > 9  # Heavy tails: a Gaussian has 3.
    power = (abs(np.fft.rfft(scene)) ** 2).mean(axis=0)[4:40]
    assert -2 < np.polyfit(np.log(np.arange(4, 40)), np.log(power), 1)[0] < -0.8


def test_a_nan_or_a_path_is_named():
    with pytest.raises(ValueError, match="Image 1 holds nan at row 0, column 0"):
        sample_patches([np.ones((9, 9)), np.full((9, 9), np.nan)], 4, 5)
    with pytest.raises(TypeError, match="Image 0 is a path"):
        sample_patches(["photo.png"], 4, 5)


def test_a_palette_image_gives_its_colours():
    colours = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    image = Image.fromarray(colours).convert("P")
    expected = sample_patches(np.asarray(image.convert("RGB")), 3, 20, random_state=0)
    np.testing.assert_array_equal(sample_patches(image, 3, 20, random_state=0), expected)


@pytest.mark.parametrize("shape", [(4, 6, 7), (4, 6, 7, 3), (4, 6, 7, 9)])
def test_a_stack_gives_patches_of_all_its_images(shape):
    stack = np.arange(np.prod(shape)).reshape(shape)
    windows = {
        tuple(a[i : i + 5, j : j + 5].ravel()) for a in stack for i in (0, 1) for j in range(3)
    }
    assert set(map(tuple, sample_patches(stack, 5, 500, random_state=0))) == windows


@pytest.mark.parametrize("order", "CF")
def test_flat_patches_are_skipped_whatever_their_colour(order):
    image = np.ones((40, 40, 3)) * [0.1, 0.5, 0.9]
    with pytest.raises(ValueError, match="have any contrast"):
        sample_patches(image, 3, 200, order=order, skip_flat=True)
    image[20, 20] = 7
    patches = sample_patches(image, 3, 200, order=order, skip_flat=True, random_state=0)
    assert patches.shape == (200, 27) and (patches.max(axis=1) == 7).all()


def test_patches_below_the_median_contrast_are_skipped():
    image = np.random.default_rng(0).standard_normal((60, 60))
    median = np.median(sample_patches(image, 3, 5000, random_state=1).var(axis=1))
    assert (
        sample_patches(image, 3, 5000, skip_flat=True, random_state=0).var(axis=1).min()
        > 0.9 * median
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"images": np.zeros((9, 81))}, r"reshape\(-1, H, W\)"),
        ({"images": np.zeros((9, 9, 3))}, "one colour image"),
        ({"filters": np.zeros((2, 9))}, r"reshape\(-1, h, w\)"),
        ({"images": np.zeros((2, 3, 9, 9))}, "channels first"),
        ({"images": np.zeros((2, 9, 9, 3))}, "3 channel"),
        ({"images": np.zeros((2, 2, 9))}, "too small"),
        ({"images": [np.zeros((9, 9)), np.zeros((9, 8))]}, "differ in size"),
        (
            {"images": np.where(np.arange(162).reshape(2, 9, 9) == 95, np.nan, 1)},
            "Image 1 holds nan at row 1, column 5",
        ),
        ({"images": np.full((2, 9, 9), 3e38, "f4")}, "overflow float32"),
        ({"pool": 8}, "pool=8 .* from 1 to 7"),
        ({"stride": 0}, "stride=0"),
        ({"pooling": "max"}, "pooling='max'"),
    ],
)
def test_invalid_convolution_arguments_raise(options, message):
    with pytest.raises(ValueError, match=message):
        convolve_and_pool(
            **{"images": np.zeros((2, 9, 9)), "filters": np.ones((2, 3, 3))} | options
        )


@pytest.mark.parametrize(("dtype", "expected"), [("u1", "f4"), ("i2", "f4"), ("i4", "f8")])
def test_convolution_is_in_float32_only_where_that_holds_every_pixel(dtype, expected):
    random = np.random.default_rng(0)
    stack = random.integers(np.iinfo(dtype).max, size=(3, 9, 9), dtype=dtype)
    filters = random.standard_normal((5, 3, 3))
    pooled = convolve_and_pool(stack, filters, pool=2)
    assert pooled.dtype == expected
    np.testing.assert_allclose(pooled, convolve_and_pool(stack * 1.0, filters, pool=2), rtol=1e-6)


def test_patches_may_be_rectangular_and_a_list_may_have_many_channels():
    stack = np.random.default_rng(0).random((4, 6, 9, 6))
    patches = sample_patches(list(stack), (2, 5), 50, random_state=0)
    assert patches.shape == (50, 60)
    np.testing.assert_array_equal(patches, sample_patches(stack, (2, 5), 50, random_state=0))


@pytest.mark.parametrize(("dtype", "no_data"), [("f4", 9.97e36), ("i2", -32768)])
def test_a_no_data_value_changes_only_its_own_cell(dtype, no_data):
    random = np.random.default_rng(0)
    stack, filters = random.integers(9, size=(2, 9, 9)).astype(dtype), random.random((5, 2, 2))
    filters -= filters.mean(axis=(1, 2), keepdims=True)
    expected = convolve_and_pool(stack, filters, pool=2).reshape(2, 5, 4)
    stack[:, 0, 0] = no_data
    result = convolve_and_pool(stack, filters, pool=2).reshape(2, 5, 4)
    np.testing.assert_allclose(result[..., 1:], expected[..., 1:], rtol=1e-5)


@pytest.mark.parametrize("offset", [1e6, -1e6])
def test_an_offset_costs_no_digits_if_the_filters_sum_to_zero(offset):
    random = np.random.default_rng(0)
    stack, filters = random.integers(9, size=(2, 9, 9)).astype("f4"), random.random((5, 3, 3))
    filters -= filters.mean(axis=(1, 2), keepdims=True)
    expected = convolve_and_pool(stack, filters)
    np.testing.assert_allclose(convolve_and_pool(stack + offset, filters), expected, rtol=1e-5)

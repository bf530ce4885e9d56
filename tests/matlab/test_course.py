import gzip
import struct
from types import SimpleNamespace

import numpy as np
import pytest

from numfeat import ConvergenceWarning, minimize, sparse_filtering
from numfeat import matlab as m
from tests.matlab.common import assert_close, draw_normal


def test_sample_patches_draws_row_column_and_image():
    data = draw_normal(36, 5)
    m.rng(3)
    patches = m.samplePatches(data, 3, 20)
    m.rng(3)
    for patch in patches.T:
        row, column, image = m.randi(4) - 1, m.randi(4) - 1, m.randi(5) - 1
        pixels = data[:, image].reshape(6, 6, order="F")
        assert_close(patch, pixels[row : row + 3, column : column + 3].ravel(order="F"))
    assert m.samplePatches(data, 3, 1).shape == (9, 1)


@pytest.mark.parametrize("sparsity", [0, 0.1])
def test_the_cost_passes_the_courses_gradient_check(sparsity):
    params = SimpleNamespace(numFeatures=3.0, n=4, lambda_=sparsity, epsilon=1e-2, patchWidth=2)
    theta, x = draw_normal(12, 1), draw_normal(4, 30)
    estimate = m.computeNumericalGradient(lambda t: m.softICACost(t, x, params), theta)
    assert_close(m.softICACost(theta, x, params)[1], estimate.ravel(), 1e-6)


def test_the_numerical_gradient_steps_by_1e_4():
    assert_close(m.computeNumericalGradient(lambda x: (x**3).sum(), [0]), [1e-8])


def test_sparse_filtering_runs_200_iterations_with_20_pairs():
    X = draw_normal(6, 80)
    m.rng(0)
    W = m.sparseFiltering(9, X)
    m.rng(0)
    with pytest.warns(ConvergenceWarning):
        start = m.sparsefilt(X.T, 9, IterationLimit=0).TransformWeights
    assert_close(W.T, minimize(sparse_filtering.objective(X.T), start, max_iter=200, history=20).x)


def test_zca2_of_wide_and_of_singular_data():
    x = draw_normal(20000, 5)
    U, s, Vt = np.linalg.svd(x, full_matrices=False)
    assert_close(m.zca2(x, 0.1), U * (s / np.sqrt(s**2 / 5 + 0.1)) @ Vt, 1e-9)
    pixels = m.removeDC((128 + 40 * draw_normal(16, 500)).astype("f4")).x
    assert_close(m.zca2(pixels, 1e-5), m.zca2(m.removeDC(pixels.astype(float)).x, 1e-5), 1e-2)


def test_display_network():
    mosaic = m.display_network(np.array([[1], [2], [3], [6]]))
    assert_close(mosaic, np.pad(0.5 + np.array([[-2, 0], [-1, 3]]) / 6, 1))
    flat = m.display_network(np.tile([1, 3], (4, 1)))  # The mean is that of all the tiles.
    assert_close(flat[1, [1, 4]], [0, 1])


@pytest.mark.parametrize(
    ("q", "tiles"), [(50, (6, 9)), (64, (8, 8)), (32, (5, 7)), (12, (3, 4)), (200, (12, 17))]
)
def test_display_network_fills_its_rows_if_it_can(q, tiles):
    assert m.display_network(draw_normal(4, q)).shape == (3 * tiles[0] + 1, 3 * tiles[1] + 1)


def test_display_networks_further_arguments():
    A = np.tile([-4, 1, 3], (4, 1))
    assert_close(m.display_network(A, 12), m.display_network(A, [], [], []))
    mosaic = m.display_network(A, False, False, 3)
    assert_close(mosaic[1, [0, 1, 4, 7]], [0.45, 0, 5 / 8, 7 / 8])
    assert mosaic.shape == (4, 10)


def test_display_color_network():
    tile = np.array([1, 2, 3, 4, -2, 0, 0, 0, 0, 0, 0, 0])
    mosaic = m.displayColorNetwork(np.c_[tile, -tile, tile])
    assert mosaic.shape == (5, 5, 3) and (mosaic[2] == 1).all()
    assert_close(mosaic[:2, :2, 0], 0.5 + np.array([[1, 3], [2, 4]]) / 8)
    assert_close(mosaic[0, 3], [3 / 8, 1, 0.5])


def test_display_data_takes_rows():
    assert_close(m.displayData([1, 2, 3, 4]), np.pad(0.5 + np.array([[1, 3], [2, 4]]) / 8, 1))
    assert m.displayData(draw_normal(7, 6), 3).shape == (2 * 3 + 1, 4 * 4 + 1)


@pytest.mark.parametrize("x", [draw_normal(4, 30) + 1, draw_normal(30, 4)])
def test_zca2_gives_its_matrix(x):
    whitened, V = m.zca2(x, 0.1, nargout=2)
    assert_close(whitened, V @ x)
    assert_close(np.linalg.inv(V @ V), x @ x.T / x.shape[1] + 0.1 * np.eye(len(x)))


def test_remove_dc_of_rows():
    x = draw_normal(4, 6)
    centred, dc = m.removeDC(x, 2)
    assert_close(dc, x.mean(axis=1))
    assert_close(centred, x - dc[:, None])


PIXELS = np.arange(0, 240, 10, np.uint8).reshape(4, 2, 3)
IMAGES = struct.pack(">4i", 2051, 4, 2, 3) + PIXELS.tobytes()
LABELS = struct.pack(">2i", 2049, 3) + bytes([7, 0, 9])


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_mnist_files(suffix, pack, tmp_path):
    images, labels = tmp_path / f"images{suffix}", tmp_path / f"labels{suffix}"
    images.write_bytes(pack(IMAGES))
    labels.write_bytes(pack(LABELS))
    assert_close(m.loadMNISTImages(images).T, [image.ravel(order="F") / 255 for image in PIXELS])
    assert (m.loadMNISTLabels(str(labels)) - 1).tolist() == [6, -1, 8]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a", LABELS, "not a file of MNIST images"),
        ("a", b"", "not a file of MNIST images"),
        ("a", gzip.compress(IMAGES), "must end in .gz"),
        ("a", IMAGES[:-1], "truncated"),
        ("a", IMAGES[:6], "truncated"),
        ("a", IMAGES + b"0", "damaged"),
        ("a.gz", IMAGES, "not gzipped"),
        ("a.gz", gzip.compress(IMAGES)[:-12], "truncated"),
        ("a.gz", gzip.compress(IMAGES)[:10] + bytes([255] * 30), "damaged"),
    ],
    ids=range(9),
)
def test_a_wrong_or_truncated_mnist_file(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        m.loadMNISTImages(tmp_path / name)

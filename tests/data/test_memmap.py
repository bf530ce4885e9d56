import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from tests.memory import measure_peak_bytes
from tests.models import MODELS, assert_close, each_model


@pytest.fixture(scope="module")
def pixels(tmp_path_factory):
    path = tmp_path_factory.mktemp("mapped") / "pixels.npy"
    np.save(path, np.random.default_rng(0).integers(256, size=(2_000_000, 64), dtype=np.uint8))
    yield np.load(path, mmap_mode="r")
    path.unlink()


def measure_serial_peak(call, *arguments):
    with threadpool_limits(1):  # Each thread has a block of its own.
        return measure_peak_bytes(lambda: call(*arguments))


@each_model
def test_a_file_ten_times_the_memory_used(name, pixels):
    y = (np.arange(len(pixels)) % 3).astype(np.uint8)
    copied = MODELS[name]().fit(pixels[:500].astype(float), y[:500])
    model = MODELS[name]().fit(pixels[:500], y[:500])
    assert_close(model.transform(pixels[:9]), copied.transform(pixels[:9].astype(float)))
    MODELS[name]().fit(pixels[:200_000], y[:200_000])  # Compile the warm start's kernels first.
    assert measure_serial_peak(model.fit, pixels, y) < pixels.nbytes / 10
    if name != "ZCA":  # Its result is itself eight times the size of the file.
        result = 8 * len(pixels) * len(model.components_)
        assert measure_serial_peak(model.transform, pixels) < result + pixels.nbytes / 10

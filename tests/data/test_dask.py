import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from distributed import Client, LocalCluster

from numfeat import LDA, PCA, rica, sparse_filtering
from tests.models import MODELS, assert_close, each_model, labelled
from tests.test_manual import ROOT, run

X, y = labelled()
CHUNKINGS = {
    "one chunk": lambda: da.from_array(X, -1),
    "many": lambda: da.from_array(X, (1, 4)),
    "columns": lambda: da.from_array(X, (50, 3)),
    "empty": lambda: da.from_array(X, ((0, 70, 0, 50, 0), (2, 0, 2))),
    "unknown": lambda: da.from_array(np.vstack([X, X]), (50, 3))[da.arange(240, chunks=50) < 120],
}


@each_model
@pytest.mark.parametrize("chunking", CHUNKINGS)
def test_any_chunking_gives_the_in_memory_result(name, chunking):
    data = CHUNKINGS[chunking]()
    features = MODELS[name]().fit(data, y).transform(data)
    assert isinstance(features, da.Array)
    assert_close(features.compute(), MODELS[name]().fit_transform(X, y))


@pytest.mark.parametrize("chunking", CHUNKINGS)
def test_dask_labels_and_weights(chunking):
    data, w = CHUNKINGS[chunking](), np.arange(120) // 30
    labels, weights = da.from_array(y, 33), da.from_array(w, 17)
    model, expected = LDA().fit(data, labels, weights), LDA().fit(X, y, w)
    assert_close(model.predict_proba(data).compute(), expected.predict_proba(X))
    assert model.predict(data).compute().tolist() == expected.predict(X).tolist()
    assert_close(model.score(data, labels, weights), expected.score(X, y, w))
    model = PCA(2, solver="randomized", random_state=0).fit(data, sample_weight=weights)
    assert_close(model.components_, PCA(2).fit(X, sample_weight=w).components_)


@each_model
def test_a_fit_computes_each_chunk_once_and_transform_none(name):
    computed_sizes = []

    def record_chunk(block):
        computed_sizes.append(len(block))
        return block

    data = da.from_array(X, (40, 4)).map_blocks(record_chunk, meta=X[:0])
    MODELS[name]().fit(data, y).transform(data)
    assert computed_sizes == [40] * 3


@each_model
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_other_dtypes_and_inverse_transform(name, dtype):
    pixels = (128 + 8 * X).astype(dtype)
    data, model = da.from_array(pixels, 50), MODELS[name]().fit(pixels, y)
    features, expected = model.transform(data), model.transform(pixels)
    assert features.dtype == features.compute().dtype == expected.dtype
    limit = {"rtol": 0, "atol": 100 * np.finfo(expected.dtype).eps * abs(expected).max()}
    np.testing.assert_allclose(features.compute(), expected, **limit)
    if dtype is np.uint8:
        assert_close(MODELS[name]().fit_transform(data, y).compute(), expected)
        if hasattr(model, "inverse_transform"):
            restored = model.inverse_transform(features).compute()
            assert_close(restored, model.inverse_transform(expected))


@pytest.mark.parametrize("name", ["PCA", "ZCA", "LDA"])
def test_dask_batches(name):
    model, data = MODELS[name](), da.from_array(X, 25)
    model.partial_fit(data[:70], y[:70]).partial_fit(data[70:], y[70:])
    assert_close(model.transform(X), MODELS[name]().fit_transform(X, y))


def test_bad_entries_are_located():
    bad = X.copy()
    bad[57, 2] = np.nan
    with pytest.raises(ValueError, match="NaN at row 57, column 2"):
        PCA().fit(da.from_array(bad, 10))
    with pytest.raises(ValueError, match=r"row chunk 5 .* NaN at row 7, column 2"):
        PCA().fit(X).transform(da.from_array(bad, 10)).compute()
    with pytest.raises(ValueError, match="masked"):
        PCA().fit(da.ma.masked_greater(da.from_array(X, 10), 3))


def log_chunk(block, path):
    with open(path, "a") as file:
        file.write("chunk\n")
    return block


def kill_worker_once(block, flag, block_id):
    if block_id[0] == 7 and not flag.exists():
        flag.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return block


@contextmanager
def start_two_workers():
    """Workers with no nanny: one that is killed stays dead, so no test waits for a restart."""
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    # On a busy machine, stealing would move chunks from a worker that only seems slow.
    settings = {
        "distributed.scheduler.work-stealing": False,
        "distributed.comm.timeouts.connect": 600,
    }
    with (
        dask.config.set(settings),
        LocalCluster(
            0, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=quiet
        ) as cluster,
        Client(cluster) as client,
    ):
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        command += ["--no-nanny", "--no-dashboard", "--nthreads=1", "--host=127.0.0.1"]
        command += ["--dashboard-address=127.0.0.1:0"]
        workers = [subprocess.Popen(command, cwd=ROOT) for _ in range(2)]
        try:
            while len(client.nthreads()) < 2:
                assert all(worker.poll() is None for worker in workers)
                time.sleep(0.05)
            yield client
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()


class TestTwoProcesses:
    @pytest.fixture(scope="class")
    @staticmethod
    def client():
        with start_two_workers() as client:
            yield client

    @each_model
    @pytest.mark.parametrize("rows", [10, 60])
    def test_fits(self, client, name, rows):
        data = da.from_array(X, (rows, 4))
        model = MODELS[name]().fit(data, da.from_array(y, 50))
        assert_close(model.transform(data).compute(), MODELS[name]().fit_transform(X, y))

    @pytest.mark.parametrize("method", [rica, sparse_filtering])
    def test_value_and_gradient(self, client, method):
        value, gradient = method.objective(da.from_array(X, 30))(X[:4])
        assert_close(value, method.objective(X)(X[:4])[0])
        assert_close(gradient, method.objective(X)(X[:4])[1])

    def test_chunks_are_made_once_and_never_gathered(self, client, tmp_path):
        def sent(dask_worker):
            return dask_worker.transfer_outgoing_bytes_total

        log = tmp_path / "log"
        data = da.random.default_rng(0).laplace(size=(400_000, 4), chunks=(100_000, 4))
        data = data.map_blocks(log_chunk, log, meta=X[:0])
        before = sum(client.run(sent).values())
        assert MODELS["SparseFiltering"]().set_params(solver="lbfgs").fit(data).n_evaluations_ > 4
        assert len(log.read_text().split()) == 4
        assert 0 < sum(client.run(sent).values()) - before < data.nbytes / 100


class TestLosingAWorker:
    @pytest.fixture
    def client(self):
        with start_two_workers() as client:
            yield client

    def test_a_worker_killed_during_the_only_pass(self, client, tmp_path):
        flag = tmp_path / "killed"
        data = da.from_array(X, (10, 4)).map_blocks(kill_worker_once, flag, meta=X[:0])
        model = LDA().fit(data, y)
        assert flag.exists()
        assert_close(model.components_, LDA().fit(X, y).components_)

    def test_a_worker_killed_during_the_fit(self, client):
        killed = []

        def kill_a_worker(record, components):
            if record.iteration == 2:
                holdings = client.has_what()
                busiest = max(holdings, key=lambda worker: len(holdings[worker]))
                killed.extend(holdings[busiest])
                os.kill(client.run(os.getpid)[busiest], signal.SIGKILL)
            return record.iteration == 4

        record_chunk = MODELS["ReconstructionICA"]
        model = record_chunk().set_params(callback=kill_a_worker).fit(da.from_array(X, (10, 4)))
        assert killed
        assert_close(model.components_, record_chunk().fit(X).components_)


def test_sparse_chunks_are_named():
    data = da.from_array(X, (40, 4)).map_blocks(scipy.sparse.csr_array)
    with pytest.raises(TypeError, match=r"chunks of type csr_array.*toarray"):
        PCA().fit(data)
    dense = data.map_blocks(lambda chunk: chunk.toarray(), dtype=data.dtype)
    assert_close(PCA().fit(dense).components_, PCA().fit(X).components_)


def test_query_planning_is_named(tmp_path):
    code = """
import dask, pytest
dask.config.set({"array.query-planning": True})
import dask.array, numfeat
with pytest.raises(ValueError, match="array.query-planning"):
    numfeat.PCA().fit(dask.array.random.default_rng(0).normal(size=(40, 3), chunks=(20, 3)))
"""
    run(tmp_path, "-c", code)

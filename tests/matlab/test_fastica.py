import numpy as np
import pytest

from numfeat import ConvergenceWarning
from numfeat import matlab as m
from tests.matlab.common import assert_close, draw_normal

TIME, RANDOM = np.arange(3000), np.random.default_rng(0)
S = np.array(
    [np.sin(TIME / 7), TIME % 23, RANDOM.laplace(size=3000), RANDOM.exponential(size=3000)]
)
S = S / S.std(axis=1, keepdims=True)
MIXED = draw_normal(4, 4) @ S + [[1], [-2], [3], [5]]
SIX = draw_normal(6, 4) @ S  # Six signals of rank 4.


def correlate_with_sources(icasig):
    """Each output's best correlation with a source."""
    return abs(np.corrcoef(icasig, S)[: len(icasig), len(icasig) :]).max(axis=1)


@pytest.fixture(autouse=True)
def seed_stream():
    m.rng(0)


@pytest.mark.parametrize("g", ["pow3", "tanh", "gauss", "skew"])
def test_the_sources_are_recovered_with_their_mean(g):
    icasig, A, W = m.fastica(MIXED, "approach", "symm", "g", g, "verbose", "off", displayMode="off")
    assert correlate_with_sources(icasig).min() > 0.99
    assert_close(icasig, W @ MIXED)
    assert_close(A @ icasig, MIXED)
    assert_close(np.cov(icasig, ddof=0), np.eye(4))


def test_two_outputs_are_the_matrices_and_rng_repeats_them():
    def run_fastica(**options):
        m.rng(0)
        return m.fastica(SIX, **options)

    all_outputs, (A, W) = run_fastica(), run_fastica(nargout=2)
    assert np.array_equal(A, all_outputs.A) and np.array_equal(W, all_outputs.W)
    assert np.array_equal(run_fastica(nargout=1), all_outputs.icasig)
    assert (A.shape, W.shape) == ((6, 4), (4, 6))


def test_fewer_sources_are_still_sources():
    icasig, A, _ = m.fastica(MIXED, "numOfIC", 2, "only", "all", "interactivePCA", "off")
    assert A.shape == (4, 2) and correlate_with_sources(icasig).min() > 0.99


def test_last_eig_excludes_the_noise():
    icasig = m.fastica(SIX + 0.01 * draw_normal(6, 3000), "lastEig", 4, nargout=1)
    assert len(icasig) == 4 and correlate_with_sources(icasig).min() > 0.99


def test_messages_use_the_originals_names_and_layout():
    with pytest.raises(
        ValueError, match="mixedsig looks transposed: each instant must be a column"
    ):
        m.fastica(MIXED.T)
    with pytest.raises(ValueError, match=r"lastEig=5 .* the rank of mixedsig"):
        m.fastica(SIX, lastEig=5)
    with pytest.warns(UserWarning, match="numOfIC is 6, but only 4"):
        assert len(m.fastica(SIX, numOfIC=6).W) == 4
    with pytest.warns(ConvergenceWarning, match="maxNumIterations"):
        m.fastica(MIXED, maxNumIterations=2)

import numpy as np
from scipy.special import ndtri

from numfeat import matlab as m
from tests.matlab.common import assert_close


def test_rng_alone_returns_the_state_and_changes_nothing():
    m.rng(7)
    expected = m.rand(1, 1400)
    m.rng(7)
    m.rand(1, 700)
    state = m.rng()
    assert (state.Type, state.Seed, state.State.shape) == ("twister", 7, (625,))
    assert np.array_equal(m.rand(1, 700), expected[700:])
    m.rng(1)
    m.rng(state)
    assert np.array_equal(m.rand(1, 700), expected[700:]) and m.rng().Seed == 7


def test_shuffle_gives_a_random_seed_that_can_be_read():
    seeds = set()
    for _ in range(3):
        m.rng("shuffle")
        first, seed = m.rand(), m.rng().Seed
        m.rng(seed)
        assert m.rand() == first
        seeds.add(seed)
    assert len(seeds) > 1


def test_randn_is_norminv_of_rand():
    for size in (), (3,), (1, 4), (40, 50), ([2, 3, 4],), (0, 3):
        m.rng(0)
        expected = ndtri(m.rand(*size))
        m.rng(0)
        actual = m.randn(*size)
        assert np.shape(actual) == np.shape(expected)
        np.testing.assert_allclose(actual, expected, rtol=1e-14)


def test_a_vectors_shape_gives_a_vector():
    assert m.randn(np.zeros(5).shape).shape == (5,) and m.randn(5).shape == (5, 5)


def test_randi_between_two_numbers():
    m.rng(0)
    expected = m.randi(6, 10, 20) - 3
    m.rng(0)
    assert_close(m.randi([-2, 3], 10, 20), expected)
    assert set(expected.flat) == set(range(-2, 4)) and m.randi([4.0, 4.0]) == 4


def test_randperm_of_k_values():
    m.rng(0)
    assert m.randperm(6, 4).tolist() == [6, 3, 5, 1]
    assert m.randperm(1).tolist() == [1] and not m.randperm(5, 0).size

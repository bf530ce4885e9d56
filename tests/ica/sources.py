"""Kinds of source on which ICA's contrast has false minima."""

import numpy as np


def _draw_phase(random, j):
    """Source number `j` has a frequency that is no simple multiple of another's."""
    return np.arange(5000) * [2, 3, 5, 7, 11, 13, 17, 19, 23, 29][j] ** 0.5 / 20 + random.uniform(
        0, 7
    )


def _make_bernoulli(probability):
    return lambda random, j: 1.0 * (random.random(5000) < probability)


_GENERATORS = {
    "Bernoulli 0.5": _make_bernoulli(0.5),
    "Bernoulli 0.3": _make_bernoulli(0.3),
    "Bernoulli 0.2": _make_bernoulli(0.2),
    "sine": lambda random, j: np.sin(_draw_phase(random, j)),
    "square": lambda random, j: np.sign(np.sin(_draw_phase(random, j))),
    "sawtooth": lambda random, j: _draw_phase(random, j) % (2 * np.pi),
    "spiky": lambda random, j: (random.random(5000) < 0.02) * random.standard_normal(5000),
    "heavy-tailed": lambda random, j: random.standard_t(3, 5000),
    "skewed": lambda random, j: random.exponential(size=5000),
    "uniform": lambda random, j: random.random(5000),
}
KINDS = {name: [name] for name in _GENERATORS if name not in ("sine", "square", "sawtooth")} | {
    "periodic": ["sine", "square", "sawtooth"],
    "square and spikes": ["square", "spiky"],
    "every kind": list(_GENERATORS),
}


def draw_mixture_of_kind(kind, seed):
    """From 2 to 10 sources of this kind, and their random mixture."""
    random, q = np.random.default_rng(seed), 2 + seed % 9
    names = np.resize(random.permutation(KINDS[kind]), q)
    S = np.column_stack([_GENERATORS[name](random, j) for j, name in enumerate(names)])
    return S, S / S.std(axis=0) @ random.standard_normal((q, q))

"""Separate four randomly mixed signals with ICA. `--small` uses shorter ones."""

import sys

import matplotlib.pyplot as plt
import numpy as np

from numfeat import ICA, plot

random = np.random.default_rng(0)
t = np.arange(2_000 if "--small" in sys.argv else 50_000)
signals = {
    "sine": np.sin(t / 9),
    "square": np.sign(np.sin(t / 23.3)),
    "sawtooth": t % 83 / 41,
    "clicks": random.laplace(size=len(t)) ** 3 / 25,
}
sources = np.column_stack(list(signals.values()))
mixed = sources @ random.standard_normal((4, 4)) + 10

model = ICA(random_state=0)
separated = model.fit_transform(mixed)

# Order, sign and scale are not identifiable, so match each source to its best output.
correlations = abs(np.corrcoef(sources.T, separated.T)[:4, 4:]).max(axis=1)
for name, correlation in zip(signals, correlations, strict=True):
    print(f"{name}: correlation {correlation:.4f}")

figure, axes = plt.subplots(1, 4, figsize=(15, 3.5), layout="constrained")
plot.signals(sources[:500], list(signals), axes[0]).set_title("sources")
plot.signals(mixed[:500], ax=axes[1]).set_title("mixed")
plot.signals(separated[:500], ax=axes[2]).set_title("separated")
plot.convergence(model, axes[3])
figure.savefig("mixed_signals.png")

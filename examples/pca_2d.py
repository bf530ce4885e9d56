"""PCA and whitening of 2-D points, one step of the UFLDL tutorial in each panel."""

import matplotlib.pyplot as plt
import numpy as np

from numfeat import pca, whitening

x = np.array([[1.0, 0.2], [0.8, 0.7]]) @ np.random.default_rng(0).standard_normal((2, 150))
x -= x.mean(axis=1, keepdims=True)  # One example per column, as in the tutorial.

U, S = pca.svd(pca.covariance(x))
print(f"One component retains {pca.variance_retained(S, 1):.1%} of the variance.")
steps = {
    "x, and the columns of U": x,
    "rotated": pca.rotate(U, x),
    "recovered from one component": pca.recover(U, pca.reduce(U, x, 1)),
    "PCA whitened": whitening.pca_whiten(U, S, x),
    "ZCA whitened": whitening.zca_whiten(U, S, x),
}

figure, axes = plt.subplots(1, 5, figsize=(14, 3.2), sharex=True, sharey=True, layout="constrained")
for ax, (title, points) in zip(axes, steps.items(), strict=True):
    ax.scatter(*points, c=x[0], s=10)  # A point keeps its colour from panel to panel.
    ax.set(title=title, aspect="equal", xlim=(-4.5, 4.5), ylim=(-4.5, 4.5))
for direction in (2 * U * np.sqrt(S)).T:
    axes[0].arrow(0, 0, *direction, width=0.04, head_width=0.2, color="C3")
figure.savefig("pca_2d.png")

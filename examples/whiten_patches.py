"""PCA and ZCA on patches of a photograph. Needs scikit-image; `--small` uses fewer patches."""

import sys

import matplotlib.pyplot as plt
from skimage import data

from numfeat import PCA, ZCA, images, plot

patch_count = 2_000 if "--small" in sys.argv else 50_000
patches = images.sample_patches(data.gravel() / 255, 12, patch_count, random_state=0)

# "sample" removes each patch's own brightness, as the UFLDL tutorial does.
full = PCA(center="sample").fit(patches)
reduced = PCA(0.9, center="sample").fit(patches)
zca = ZCA(epsilon=1e-3, center="sample").fit(patches)
print(f"{reduced.n_components_} of 144 components retain 90% of the variance.")

sample = patches[:36]
panels = {
    "patches": sample - sample.mean(axis=1, keepdims=True),
    f"from {reduced.n_components_} components": reduced.inverse_transform(
        reduced.transform(sample)
    ),
    "ZCA whitened": zca.transform(sample),
    "leading components": full.components_[:36],
}
figure, axes = plt.subplots(1, 5, figsize=(15, 3.3), layout="constrained")
for ax, (title, rows) in zip(axes, panels.items(), strict=False):
    plot.filters(rows, ax=ax).set_title(title)
plot.retained_variance(full, axes[-1])
figure.savefig("whiten_patches.png")

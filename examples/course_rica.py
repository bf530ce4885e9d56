"""The UFLDL course's RICA exercise, line for line: pen strokes from patches of digits.

It uses scikit-learn's digits, unless it is given the path of one of MNIST's files of images.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from skimage.transform import resize
from sklearn.datasets import load_digits

from numfeat.matlab import (
    display_network,
    loadMNISTImages,
    minFunc,
    randn,
    rng,
    samplePatches,
    softICACost,
    zca2,
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("images", nargs="?", help="such as t10k-images-idx3-ubyte.gz")
parser.add_argument("--small", action="store_true", help="only check that it runs")
arguments = parser.parse_args()

if arguments.images:
    data = loadMNISTImages(arguments.images)
else:  # Enlarged to MNIST's 20 x 20 in a frame of 28 x 28; one image a column.
    digits = resize(load_digits().images.transpose(1, 2, 0) / 16, (20, 20), order=3)
    ink = np.pad(np.clip(3 * digits - 1.2, 0, 1), [(4, 4), (4, 4), (0, 0)])
    data = ink.reshape(28 * 28, -1, order="F")

params = {"patchWidth": 9, "n": 9**2, "lambda": 5e-4, "numFeatures": 50, "epsilon": 1e-2}
params["m"] = 1000 if arguments.small else 10000

rng(0)
patches = samplePatches(data, params["patchWidth"], params["m"])
whitened = zca2(patches)
x = whitened / np.sqrt((whitened**2).sum(axis=0) + 1e-8)


def showBases(theta, kind, iteration, *rest):
    """Save a mosaic of the filters every 100 iterations, and at the end."""
    if iteration % 100 == 0 or kind == "done":
        W = theta.reshape(params["numFeatures"], params["n"], order="F")
        plt.imsave("current_filters.png", display_network(W.T), cmap="gray", vmin=0, vmax=1)


options = {"Method": "lbfgs", "MaxFunEvals": np.inf, "display": "on", "outputFcn": showBases}
options["MaxIter"] = 30 if arguments.small else 500

randTheta = randn(params["numFeatures"], params["n"]) * 0.01
randTheta = randTheta / np.sqrt((randTheta**2).sum(axis=1, keepdims=True))
randTheta = randTheta.ravel(order="F")

opttheta, cost, exitflag = minFunc(
    lambda theta: softICACost(theta, x, params), randTheta, options, nargout=3
)
W = opttheta.reshape(params["numFeatures"], params["n"], order="F")

# The filters act on whitened patches. Correlating their responses with the pixels shows the ink.
panels = {"RICA filters": W.T, "The strokes that they respond to": patches @ (W @ whitened).T}
figure, axes = plt.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
for ax, (title, columns) in zip(axes, panels.items(), strict=True):
    ax.imshow(display_network(columns), cmap="gray", vmin=0, vmax=1)
    ax.set_title(title)
    ax.axis("off")
figure.savefig("course_rica.png")

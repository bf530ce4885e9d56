"""The UFLDL course's self-taught learning: features learned from the digits 5-9 classify 0-4.

It uses scikit-learn's digits, unless it is given the paths of MNIST's images and labels.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import log_softmax
from sklearn.datasets import load_digits

from numfeat.images import convolve_and_pool
from numfeat.matlab import (
    display_network,
    loadMNISTImages,
    loadMNISTLabels,
    minFunc,
    randn,
    rng,
    samplePatches,
    softICACost,
    zca2,
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("images", nargs="?", help="such as t10k-images-idx3-ubyte.gz")
parser.add_argument("labels", nargs="?", help="such as t10k-labels-idx1-ubyte.gz")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--small", action="store_true", help="only check that it runs")
arguments = parser.parse_args()

if arguments.labels:
    data, labels = loadMNISTImages(arguments.images), loadMNISTLabels(arguments.labels)
    side, width, pool_size, count = 28, 9, 4, 100_000  # 20 x 20 responses, pooled 5 x 5.
elif arguments.images:
    parser.error("give the labels too")
else:
    digits = load_digits()
    data, labels = digits.images.transpose(1, 2, 0).reshape(64, -1, order="F") / 16, digits.target
    side, width, pool_size, count = 8, 5, 2, 10_000
count, iterations = (1000, 30) if arguments.small else (count, 500)
params = {"numFeatures": 32, "n": width**2, "lambda": 5e-4, "epsilon": 1e-2}
train, test = np.array_split(np.flatnonzero(labels <= 4), 2)

# 1. RICA on whitened patches of the digits 5-9, whose labels are not used.
rng(arguments.seed)
whitened, V = zca2(samplePatches(data[:, labels >= 5], width, count), nargout=2)
x = whitened / np.sqrt((whitened**2).sum(axis=0) + 1e-8)
start = 0.01 * randn(params["numFeatures"] * params["n"], 1)
options = {"MaxIter": iterations, "MaxFunEvals": np.inf, "Display": "final"}
theta = minFunc(softICACost, start, options, x, params, nargout=1)
W = theta.reshape(params["numFeatures"], params["n"], order="F")
W /= np.linalg.norm(W, axis=1, keepdims=True)  # As the cost does.

# 2. Convolve and pool. W @ V whitens a patch and filters it at once.
filters = (W @ V).reshape(-1, width, width, order="F")


def extract_features(indices):
    """The pooled responses of these images, one image a column."""
    images = data[:, indices].T.reshape(-1, side, side, order="F")
    pooled = convolve_and_pool(
        images, filters, pool=pool_size, pooling="sqrt_squares", epsilon=params["epsilon"]
    )
    return pooled.reshape(len(images), -1).T


# 3. A softmax classifier of the digits 0-4, with one row of weights for each. The training
# digits can be separated, so without a penalty on the weights there would be no minimum.
def compute_softmax_cost(weights, inputs, y):
    log_p, indicators = log_softmax(weights @ inputs, axis=0), np.eye(len(weights))[:, y]
    cost = -(indicators * log_p).sum() + (weights**2).sum() / 2
    return cost, (np.exp(log_p) - indicators) @ inputs.T + weights


inputs = extract_features(train)
options = {"MaxIter": 300, "Display": "final"}
weights = minFunc(
    compute_softmax_cost, np.zeros((5, len(inputs))), options, inputs, labels[train]
).x
for name, indices in ("Training", train), ("Test", test):
    predicted = (weights @ extract_features(indices)).argmax(axis=0)
    print(f"{name} accuracy on {len(indices)} digits: {(predicted == labels[indices]).mean():.2%}")

figure, ax = plt.subplots(layout="constrained")
ax.imshow(display_network(W.T), cmap="gray", vmin=0, vmax=1)
ax.set_title("Filters learned from the digits 5-9")
ax.axis("off")
figure.savefig("self_taught.png")

"""Reduced-rank LDA on digits: the best two dimensions, and the error against the rank.

Needs scikit-learn; `--small` uses fewer digits.
"""

import sys

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from numfeat import LDA, plot

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(
    X, y, train_size=200 if "--small" in sys.argv else 900, stratify=y, random_state=0
)
ranks = range(1, 10)
models = [LDA(rank).fit(X_train, y_train) for rank in ranks]

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
plot.projection(models[1].transform(X_test), y_test, left).set_title("held-out digits at rank 2")
for name, (rows, labels) in {"training": (X_train, y_train), "held-out": (X_test, y_test)}.items():
    errors = [1 - model.score(rows, labels) for model in models]
    print(f"{name} error:", *(f"{error:.3f}" for error in errors))
    right.plot(ranks, errors, marker="o", label=name)
right.set(xlabel="rank", ylabel="error", ylim=(0, None))
right.legend()
figure.savefig("reduced_rank_lda.png")

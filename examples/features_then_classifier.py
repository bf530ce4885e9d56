"""Learn features of digits without their labels, then give them to a linear classifier.

Needs scikit-learn; `--small` uses fewer digits.
"""

import sys

import matplotlib.pyplot as plt
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from numfeat import PCA, ReconstructionICA, SparseFiltering, plot

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(
    X / 16, y, train_size=200 if "--small" in sys.argv else 1200, stratify=y, random_state=0
)
learners = [
    PCA(36),
    SparseFiltering(36, random_state=0),
    ReconstructionICA(36, random_state=0),
]

figure, axes = plt.subplots(1, 3, figsize=(11, 4.3), layout="constrained")
for ax, learner in zip(axes, learners, strict=True):
    pipeline = make_pipeline(learner, StandardScaler(), LogisticRegression(max_iter=1000))
    accuracy = pipeline.fit(X_train, y_train).score(X_test, y_test)
    title = f"{type(learner).__name__}: {accuracy:.1%} held out"
    print(title)
    # Each tile is the mean of the ten digits that give one feature its largest values.
    top_indices = learner.transform(X_train).argsort(axis=0)[-10:]
    plot.filters(X_train[top_indices].mean(axis=0), ax=ax).set_title(title)
figure.suptitle("The digits that each feature responds to most")
figure.savefig("features_then_classifier.png")

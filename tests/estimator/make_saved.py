"""``python -m tests.estimator.make_saved`` writes the files that later versions must still open."""

from pathlib import Path

import numpy as np

from numfeat import PCA, QDA, PatchFeatures, SparseFiltering
from tests.models import MODELS, labelled

SAVED = Path(__file__).parent / "saved" / "version1"
NEWEST = SAVED.with_name("version3")

if __name__ == "__main__":
    NEWEST.mkdir()  # The files of a released version are never regenerated.
    X, y = labelled()
    recorded = {"X": X[:6]}
    others = {"QDA": QDA, "PCA_em": lambda: PCA(2, scale=True, missing="em")}
    for name, make in (MODELS | others).items():
        model = make().fit(X, y)
        model.save(NEWEST / f"{name}.npz")
        for method in "transform", "predict_proba":
            if hasattr(model, method):
                recorded[f"{name}.{method}"] = getattr(model, method)(X[:6])
    recorded["incomplete"] = np.where(np.eye(6, 4), np.nan, X[:6])
    recorded["PCA_em.impute"] = model.impute(recorded["incomplete"])
    recorded["images"] = stack = np.random.default_rng(0).random((3, 14, 14))
    model = PatchFeatures(SparseFiltering(3), second_layer=4, n_patches=100, random_state=0).fit(
        stack
    )
    model.save(NEWEST / "PatchFeatures.npz")
    recorded["PatchFeatures.transform"] = model.transform(stack)
    np.savez(NEWEST / "recorded.npz", **recorded)

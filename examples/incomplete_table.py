"""From a DataFrame with missing values to a biplot and a saved model. Needs pandas and sklearn."""

import numpy as np
from sklearn.datasets import load_wine

import numfeat
from numfeat import PCA, plot

wine = load_wine(as_frame=True)
frame = wine.data.mask(np.random.default_rng(0).random(wine.data.shape) < 0.1)
print(f"{len(frame.dropna())} of {len(frame)} rows are complete.")

model = PCA("parallel", scale=True, missing="em", random_state=0).fit(frame)
retained = model.explained_variance_ratio_.sum()
print(f"Parallel analysis keeps {model.n_components_} components: {retained:.0%} of the variance.")
for index, loadings in enumerate(model.loadings_.T):
    largest = abs(loadings).argsort()[::-1][:3]
    print(f"PC{index + 1}:", ", ".join(f"{frame.columns[j]} {loadings[j]:+.2f}" for j in largest))

errors = ((model.impute(frame) - wine.data) / wine.data.std())[frame.isna()]
print(f"The imputation error is {errors.stack().std():.2f} of a column's deviation.")
print("Outliers:", frame.index[model.detect_outliers(frame).is_outlier].tolist())

plot.biplot(model, frame, wine.target_names[wine.target]).figure.savefig("incomplete_table.png")

model.save("incomplete_table.npz")
assert np.allclose(numfeat.load("incomplete_table.npz").transform(frame), model.transform(frame))

"""The PCA and ZCA estimators and their solvers."""

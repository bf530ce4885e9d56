"""The discriminant estimators and their solvers."""

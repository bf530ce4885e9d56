"""The ICA estimator and its solver."""

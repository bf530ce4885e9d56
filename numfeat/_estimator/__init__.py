"""The estimators' base classes, scikit-learn's protocol and model files."""

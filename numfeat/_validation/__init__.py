"""Checks of data and parameters, and their error messages."""

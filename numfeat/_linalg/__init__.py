"""The eigen-solver, block Lanczos and the rank tolerance."""

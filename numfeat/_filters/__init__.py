"""RICA, sparse filtering and PatchFeatures."""

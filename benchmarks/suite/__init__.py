"""The asv suite: time, peak memory and quality."""

"""The linear booster: rounds of coordinate descent, on any backend's kernels."""

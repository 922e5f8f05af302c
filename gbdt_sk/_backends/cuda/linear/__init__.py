"""The linear booster's kernels on a GPU."""

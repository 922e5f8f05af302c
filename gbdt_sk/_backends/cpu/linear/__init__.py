"""The linear booster's kernels on the CPU."""

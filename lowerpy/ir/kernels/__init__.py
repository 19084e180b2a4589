"""NumPy kernels that several ops share."""

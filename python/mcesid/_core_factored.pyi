"""The kernels of factored models."""

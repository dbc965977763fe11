"""Functions of θ, evaluated by the kernels."""

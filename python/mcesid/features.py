"""Feature blocks, for the `features` argument of `fit` and `MaxEntProblem`."""

from mcesid.tabular.features.blocks import Block, bilinear, displacement, function, indicators

__all__ = ["Block", "bilinear", "displacement", "function", "indicators"]

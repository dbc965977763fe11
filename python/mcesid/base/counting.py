"""Grouping equal keys, in compiled code."""

from mcesid.base.arrays import Ints
from mcesid.base.kernels import core, make_team


def distinct(keys: Ints) -> tuple[Ints, Ints]:
    """The distinct keys, ascending, and each key's position among them. None may be negative."""
    return core.rank_keys(keys, make_team())

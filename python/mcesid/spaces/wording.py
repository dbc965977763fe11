"""Labels and counts in a few words, for a summary."""

from mcesid.base.errors import listing
from mcesid.base.wording import counted
from mcesid.spaces.space import Axis

_MOST_LISTED = 6


def describe_axis(axis: Axis) -> str:
    if axis.edges is not None:
        cuts = [f"{edge:.6g}" for edge in axis.edges[1:-1]]
        if len(cuts) > _MOST_LISTED:
            cuts = [*cuts[:3], "...", *cuts[-2:]]
        return f"{counted(len(axis), 'bin')}, cut at {', '.join(cuts) or 'nothing'}"
    if len(axis) <= _MOST_LISTED:
        return listing(axis.labels)
    return f"{axis.labels[0]!r} to {axis.labels[-1]!r}"

"""Where a row is, in words for a message."""

from collections.abc import Callable, Sequence

from mcesid.spaces.labels import Label, plain

# From a row's number to its place.
DescribeRow = Callable[[int], str]


def place_text(episode: Sequence[Label], step: Sequence[Label], line: str = "") -> str:
    """From the row's cells in the episode and step columns, and its line in the table."""
    parts = []
    for noun, cells in (("episode", episode), ("step", step)):
        if cells:
            label = plain(cells[0] if len(cells) == 1 else cells)
            parts.append(f"{noun} {label!r}")
    if not parts:
        return line
    place = ", ".join(parts)
    return f"{place} ({line})" if line else place

"""An action for each state, joined into ranges of states for people to read."""

from collections.abc import Sequence

import numpy as np

from mcesid.base.arrays import AnyArray, Floats, Ints, totals
from mcesid.base.counting import distinct
from mcesid.base.errors import listing
from mcesid.base.wording import counted
from mcesid.evaluation.rule_display import label_text, range_text
from mcesid.logs.columns import combinations
from mcesid.spaces.space import Axis, Space, Spaces

_MOST_LINES = 30
_MOST_LABELS = 8  # in one line


def named_columns(states: Space) -> list[tuple[str, Axis, Ints]]:
    """Each column's name, its labels, and which of them each state has."""
    if len(states.axes) < len(states.shape):
        levels = np.unravel_index(np.arange(len(states)), states.shape)
        axes = [Axis(range(size), is_ordered=True) for size in states.shape]
        return [(f"axis {place}", axes[place], levels[place]) for place in range(len(axes))]
    names = states.column_names
    return [(name, *states.levels(place)) for place, name in enumerate(names)]


def ordered_axes(states: Space) -> list[bool]:
    """For each axis of the states' shape."""
    if len(states.axes) < len(states.shape):
        return [True] * len(states.shape)
    return [axis.is_ordered for axis in states.axes]


def _boxes(columns: Sequence[tuple[Axis, Ints]], actions: Ints, order: Sequence[int]) -> Ints:
    """Each state's box. Along each column in turn, boxes that agree in all else are joined."""
    boxes = np.arange(len(actions))
    extents = [levels for _, levels in columns]  # for each box, a number for its levels there
    for place in order:
        levels = extents[place]
        alike = combinations([actions, *extents[:place], *extents[place + 1 :]])[1]
        ranked = np.lexsort((levels, alike))
        begins = np.diff(alike[ranked], prepend=-1) != 0
        if columns[place][0].is_ordered:
            begins |= np.diff(levels[ranked], prepend=0) != 1
        joined = np.empty_like(ranked)
        joined[ranked] = begins.cumsum() - 1
        firsts = np.flatnonzero(begins)
        # A sum of random numbers tells one set of levels from another.
        marks = np.random.default_rng(0).integers(2**40, size=len(columns[place][0]))
        level_sets = distinct(np.add.reduceat(marks[levels[ranked]], firsts))[1]
        extents = [extent[ranked[firsts]] for extent in extents]
        extents[place] = level_sets
        actions, boxes = actions[ranked[firsts]], joined[boxes]
    return boxes


def _condition(name: str, axis: Axis, levels: Ints) -> str:
    """Empty if it holds at every level."""
    if len(levels) == len(axis):
        return ""
    if axis.is_ordered:
        return f"{name} {range_text(axis, int(levels[0]), int(levels[-1]))}"
    others = np.setdiff1d(np.arange(len(axis)), levels)
    if len(others) < min(len(levels), _MOST_LABELS):
        return f"{name} other than {listing(axis.labels[level] for level in others)}"
    labels = listing((axis.labels[level] for level in levels), _MOST_LABELS)
    if len(levels) > _MOST_LABELS:
        labels += f" ({len(levels):,} in the table)"
    return f"{name} {labels}"


def ranges_text(spaces: Spaces, rule: AnyArray, visits: Floats) -> str:
    """Of many ranges, those that the logs show most. `visits` [S, A] are the logged steps."""
    live = np.flatnonzero(~spaces.terminal)
    if not len(live):
        return "Every state is terminal."
    columns = [(name, axis, levels[live]) for name, axis, levels in named_columns(spaces.states)]
    actions, places = rule[live].astype(np.int64), range(len(columns))
    orders = [[*places[first:], *places[:first]] for first in places]
    boxes = min(
        (_boxes([column[1:] for column in columns], actions, order) for order in orders),
        key=np.max,
    )
    logged = totals(boxes, visits[live].sum(axis=1), 0)
    agreeing = totals(boxes, visits[live, actions], 0)
    shown = np.lexsort((-np.bincount(boxes), -logged))[:_MOST_LINES]
    members = sorted((np.flatnonzero(boxes == box) for box in shown), key=lambda states: states[0])
    lines = []
    for states in members:
        conditions = [
            _condition(name, axis, np.unique(levels[states])) for name, axis, levels in columns
        ]
        where = " and ".join(filter(None, conditions)) or "always"
        box = boxes[states[0]]
        line = f"{where}: {label_text(spaces.actions, actions[states[0]])}"
        if logged[box]:
            steps = counted(logged[box], "logged step")
            line += f" (as in {agreeing[box] / logged[box]:.0%} of {steps})"
        elif logged.any():
            line += " (never logged)"
        lines.append(line)
    if len(logged) > len(shown):
        line = f"The table has {counted(len(logged) - len(shown), 'more range')}"
        if logged.any():
            line += f", with {1 - logged[shown].sum() / logged.sum():.0%} of the logged steps"
        lines.append(f"{line}.")
    return "\n".join(lines)

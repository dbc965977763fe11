"""Simulated logs as a table that reads back with the keywords of the model's own logs."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Ints
from mcesid.base.errors import InputError
from mcesid.logs.columns import ColumnGroup, TypedColumn
from mcesid.logs.logs import Logs, episodes_of
from mcesid.logs.read.keywords import as_list
from mcesid.logs.read.periods import length_of, months_in
from mcesid.logs.read.table import Column, as_position
from mcesid.logs.segments import SamplingPeriod
from mcesid.spaces.bins import midpoints
from mcesid.spaces.labels import fold_name

_FOUR_WEEKS = pd.Timedelta(weeks=4)
_FIRST_YEAR = 2000
_PERIODS = "s", "min", "h", "D", "MS", "YS"


def _series(values: Any, rows: Ints) -> "pd.Series[Any]":
    """Whole numbers stay whole beside an empty cell."""
    cells = pd.Series(values, rows)
    return cells if cells.dtype.kind == "f" else cells.convert_dtypes()


def _cells(column: TypedColumn) -> "pd.Series[Any]":
    """A bin is written as its midpoint."""
    rows = np.flatnonzero(column.is_present)
    if column.axis is not None and column.axis.edges is not None:
        return pd.Series(midpoints(column.axis.edges)[column.values[rows]], rows)
    return _series(column.take(rows).labels(), rows)


def _columns(role: str, group: ColumnGroup) -> Iterator[tuple[str, "pd.Series[Any]"]]:
    if group.declared is None or not group.columns:
        yield from ((column.name, _cells(column)) for column in group.columns)
        return
    space, positions = group.declared
    rows = np.flatnonzero(positions >= 0)
    values = space.values(positions[rows])
    unnamed = [role] if space.width == 1 else [f"{role} {index}" for index in range(space.width)]
    for index, name in enumerate(space.names or unnamed):
        cells = values[index] if space.width > 1 else values
        edges = space.axes[index].edges if len(space.axes) == space.width else None
        if edges is not None:
            cells = midpoints(edges)[group.columns[index].values[rows]]
        yield name, _series(cells, rows)


def _dates(steps: "pd.Series[Any]", step_format: str) -> Any:
    """At the shortest period that the format shows."""
    for period in _PERIODS:
        dates = pd.date_range(f"{_FIRST_YEAR}-01-01", periods=steps.max() + 3, freq=period)
        texts = dates.strftime(step_format)
        if texts.is_unique:
            return texts[steps]
    raise InputError(f"The format {step_format!r} cannot tell so many steps apart. Ask for fewer.")


class _Layout:
    """A table under construction. A column keeps the first cells that it is given."""

    def __init__(self, rows: "pd.Index[Any]", reading: Mapping[str, Any]) -> None:
        self.frame = pd.DataFrame(index=rows)
        self._reading = reading
        self._titles: dict[str, str] = {}  # by a source's folded name
        self._positions: dict[str, int] = {}  # by title

    def sources(self, role: str) -> list[Column]:
        return as_list(self._reading.get(role))

    def free_sources(self, role: str, default: str | None = None) -> list[Column]:
        sources = self.sources(role) or as_list(default)
        return [source for source in sources if fold_name(source) not in self._titles]

    def add(self, source: Column, cells: Any, title: str | None = None) -> None:
        """`source` is how the reading names the column, and `title` how the model does."""
        if fold_name(source) in self._titles:
            return
        position = None if title == source else as_position(source)
        title = title or (str(source) if position is None else f"column {source}")
        self._titles[fold_name(source)] = title
        self.frame[title] = cells
        if position is not None:
            self._positions[title] = position

    def add_named(self, role: str, columns: list[tuple[str, "pd.Series[Any]"]]) -> None:
        sources = self.sources(role)
        for index, (name, cells) in enumerate(columns):
            if len(sources) == len(columns):
                self.add(sources[index], cells, name)
            else:
                self.add(name if name not in self.frame else f"{role} {name}", cells)

    def add_each(
        self, role: str, first: Any, others: Any = None, default: str | None = None
    ) -> None:
        for index, source in enumerate(self.free_sources(role, default)):
            self.add(source, others if index else first)

    def cells(self, source: Column) -> "pd.Series[Any]":
        return self.frame[self._titles[fold_name(source)]]

    def arranged(self, first: list[Column]) -> pd.DataFrame:
        """With the columns that go by position in their places, and zeros in any between."""
        leading = [self._titles[fold_name(source)] for source in first]
        titles = dict.fromkeys([*leading, *self.frame.columns])
        loose = [title for title in titles if title not in self._positions]
        by_position = {position: title for title, position in self._positions.items()}
        front = range(max(by_position, default=-1) + 1)
        back = range(min([0, *by_position]), 0)
        order = [by_position.get(position, f"unused {position}") for position in front]
        order += loose + [by_position.get(position, f"unused {position}") for position in back]
        return self.frame.reindex(columns=order, fill_value=0)


def _as_stated(period: SamplingPeriod | None) -> float | str | None:
    """None for months and longer, whose lengths vary."""
    if period is None:
        return None
    if not period.is_in_seconds:
        return int(period.length) if period.length.is_integer() else period.length
    length = pd.Timedelta(seconds=period.length)
    return str(length) if length <= _FOUR_WEEKS else None


def _add_places(
    layout: _Layout, rows: pd.DataFrame, reading: Mapping[str, Any], sampling: SamplingPeriod | None
) -> list[Column]:
    """Adds the episodes and the steps, and gives their columns."""
    can_be_named = reading.get("episode") is None and reading.get("header") is not False
    is_marked = can_be_named or layout.sources("episode") or layout.sources("truncated")
    if not is_marked and rows["episode"].nunique() > 1:
        raise InputError(
            "The model's logs have no column for episodes, so several would be read back as one. "
            "Ask for --episodes 1."
        )
    episode_sources = layout.free_sources("episode", "episode")
    layout.add_each("episode", rows["episode"], 1, default="episode")
    step_sources = layout.free_sources("step", "step")
    steps: Any = rows["step"]
    period = reading.get("period") or _as_stated(sampling)
    if isinstance(period, str):
        length = pd.DateOffset(months=months_in(period)) if months_in(period) else length_of(period)
        dates = pd.date_range(f"{_FIRST_YEAR}-01-01", periods=steps.max() + 1, freq=length)
        exact = "%Y-%m-%d %H:%M:%S.%f" if dates.microsecond.any() else "%Y-%m-%d %H:%M:%S"
        steps = dates.strftime(reading.get("step_format", exact))[steps]
    elif period is not None:
        steps = steps * period
    elif "step_format" in reading:
        steps = _dates(steps, reading["step_format"])
    elif len(layout.sources("step")) > 1:  # such as a year and a month
        steps = _FIRST_YEAR + steps
    layout.add_each("step", steps, 1, default="step")
    layout.add_each("count", 1)
    layout.add_each("weights", 1)
    return episode_sources + step_sources


def _add_endings(layout: _Layout, rows: pd.DataFrame, by_action: bool) -> None:
    sources = layout.sources("terminated") or ["terminated"]
    for source in sources:
        ends = rows["terminated"]
        if len(sources) > 1 and "outcome" in rows:
            ends = rows["outcome"].map(fold_name).isin([fold_name(source), f"column {source}"])
        flags = ends.astype("Int64" if source in layout.sources("reward") else "boolean")
        # Where actions end episodes, a row with no action does not show that one went on.
        layout.add(source, flags.mask(rows["is_last"] & ~rows["terminated"] & by_action))
    if "outcome" in rows or layout.sources("outcome"):
        layout.add_each("outcome", rows.get("outcome"), default="outcome")
    layout.add_each("truncated", rows["is_cut_off"])


def _as_transitions(layout: _Layout, rows: pd.DataFrame, by_action: bool) -> pd.DataFrame:
    """Adds each row's next observation, and gives the rows that are steps."""
    pairs = zip(layout.sources("observation"), layout.sources("next_observation"), strict=True)
    for source, following in pairs:
        cells = layout.cells(source)
        layout.add(following, cells.shift(-1).mask(rows["is_last"], cells))
    is_step = ~rows["is_last"] | (rows["terminated"] & by_action)
    # What the last observation shows belongs to the step that reaches it.
    arrives = ~is_step.shift(-1, fill_value=True) & ~rows["is_last"]
    for name in rows.columns.intersection(["terminated", "outcome", "is_cut_off"]):
        rows[name] = rows[name].mask(arrives, rows[name].shift(-1, fill_value=rows[name].iloc[-1]))
    return rows[is_step]


def as_logged(logs: Logs, reading: Mapping[str, Any]) -> pd.DataFrame:
    episodes = episodes_of(logs)
    rows = Logs(replace(episodes, covariates=())).to_frame()
    rows["is_last"] = rows["episode"] != rows["episode"].shift(-1)
    rows["is_cut_off"] = rows["is_last"] & ~rows["terminated"]
    by_action = reading.get("ending") == "action"

    layout = _Layout(rows.index, reading)
    layout.add_named("observation", list(_columns("observation", episodes.observations)))
    layout.add_named("action", list(_columns("action", episodes.actions)))
    layout.add_named(
        "covariates", [(column.name, _cells(column)) for column in episodes.covariates]
    )
    places = _add_places(layout, rows, reading, episodes.period)
    if layout.sources("next_observation"):
        rows = _as_transitions(layout, rows, by_action)
    is_event_paid = not set(layout.sources("reward")).isdisjoint(layout.sources("terminated"))
    if "reward" in rows and not is_event_paid:
        layout.add_each("reward", rows["reward"], default="reward")
    _add_endings(layout, rows, by_action)
    layout.add_each("logged_by", "simulated")
    return layout.arranged(places).loc[rows.index]

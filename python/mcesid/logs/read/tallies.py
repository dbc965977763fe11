"""Counting a batch of rows' transitions, and setting aside the rows that other batches may join."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Bools, Floats
from mcesid.base.errors import InputError
from mcesid.logs.read.cells import read_flags, read_numbers
from mcesid.logs.read.table import Table
from mcesid.spaces.labels import plain

TOTALS = ["count", "paid", "rewarded"]


@dataclass(frozen=True)
class Roles:
    """The source's column for each working name, such as "observation 0" or "step"."""

    sources: dict[str, str]
    edges: dict[str, Floats]  # by working name
    missing: list[Any]

    def named(self, role: str) -> list[str]:
        return [name for name in self.sources if name.split()[0] == role]

    def prepare(self, frame: pd.DataFrame) -> pd.DataFrame:
        table = Table(frame.reset_index(drop=True))
        rows = pd.DataFrame(
            {name: table.frame[source] for name, source in self.sources.items()}, copy=False
        )
        for name, source in self.sources.items():
            role = name.split()[0]
            if role in ("episode", "step") and rows[name].isna().any():
                raise InputError(
                    f"Column {source!r} has an empty cell, so that row cannot be placed. Fill it "
                    "in, or use read_logs."
                )
            if name in self.edges:
                numbers, edges = read_numbers(table, source, self.missing), self.edges[name]
                rows[name] = np.where(
                    np.isnan(numbers),
                    np.nan,
                    np.nan_to_num(edges)[np.digitize(numbers, edges[1:-1])],
                )
            elif (
                role == "observation"
                and rows[name].dtype.kind == "f"
                and (rows[name] % 1 > 0).any()
            ):
                raise InputError(
                    f"Column {source!r} is real-valued, so its rows do not reduce to counts. Give "
                    "its edges in bins=."
                )
            elif role == "terminated":
                rows[name] = read_flags(table, source, self.missing)
            elif role in ("reward", "count"):
                rows[name] = read_numbers(table, source, self.missing)
            elif role == "step" and rows[name].dtype.kind not in "iufmM":
                raise InputError(
                    f"Column {source!r} must hold numbers or timestamps to order partitions. "
                    "Convert it."
                )
            elif isinstance(rows[name].dtype, pd.CategoricalDtype):
                rows[name] = np.asarray(rows[name])
        return rows.assign(terminated=rows.get("terminated", False))


def added(tallies: list[pd.DataFrame]) -> pd.DataFrame:
    table = pd.concat([tally for tally in tallies if len(tally)] or tallies[:1], ignore_index=True)
    keys = [name for name in table.columns if name not in TOTALS]
    return table.groupby(keys, sort=False, dropna=False, as_index=False)[TOTALS].sum()


def _sorted(rows: pd.DataFrame, roles: Roles) -> tuple[pd.DataFrame, Bools]:
    """By episode and step, and whether each row is the first of its episode here."""
    episodes = roles.named("episode")
    episode = (
        rows.groupby(episodes, sort=False).ngroup().to_numpy()
        if episodes
        else np.zeros(len(rows), int)
    )
    steps = rows["step"].to_numpy() if "step" in rows else np.arange(len(rows))
    if not ((np.diff(episode) > 0) | ((np.diff(episode) == 0) & (steps[1:] > steps[:-1]))).all():
        order = np.lexsort((steps, episode))
        rows, episode, steps = rows.take(order).reset_index(drop=True), episode[order], steps[order]
    opens = np.diff(episode, prepend=-1) != 0
    if (repeats := np.flatnonzero(~opens[1:] & (steps[1:] == steps[:-1]))).size:
        name = [plain(rows[column].iloc[repeats[0]]) for column in episodes]
        raise InputError(
            f"Step {plain(steps[repeats[0]])!r} is repeated in episode {name}. Remove one row, or "
            "name the column that tells their episodes apart."
        )
    if episodes:
        rows["terminated"] = np.logical_or.reduceat(
            rows["terminated"].to_numpy(), np.flatnonzero(opens)
        )[opens.cumsum() - 1]
    if "logged_by" in rows:
        rows["logged_by"] = rows["logged_by"].fillna(
            rows["logged_by"].groupby(episode).transform("first")
        )
    return rows, opens


def _transitions(rows: pd.DataFrame, roles: Roles, opens: Bools, is_wanted: Bools) -> pd.DataFrame:
    closes, flags = np.append(opens[1:], True), rows["terminated"].to_numpy()
    if not roles.named("episode"):
        opens, closes = opens | rows["follows_end"].to_numpy(), closes | flags
    is_whole = bool(roles.named("next_observation"))
    here = np.flatnonzero(is_wanted & (is_whole | ~closes))
    there = here if is_whole else here + 1
    kept = [
        name
        for role in ("observation", "action", "logged_by", "next_observation")
        for name in roles.named(role)
    ]
    table = pd.DataFrame({name: rows[name].array.take(here) for name in kept})
    for name in () if is_whole else roles.named("observation"):
        table[f"next_{name}"] = rows[name].array.take(there)
    table["opens"], table["terminated"], table["gap"] = opens[here], (closes & flags)[there], 0
    if "step" in rows and rows["step"].dtype.kind in "iuf" and not is_whole:
        steps = rows["step"].to_numpy()
        table["gap"] = np.where(
            (steps[here] % 1 == 0) & (steps[there] % 1 == 0), steps[there] - steps[here], -1
        ).astype(np.int64)
    rewards = rows["reward"].to_numpy() if "reward" in rows else np.full(len(rows), np.nan)
    # What a finished episode's last row pays is for the transition that reached it.
    final = np.where(table["terminated"] & (not is_whole), rewards[there], np.nan)
    paid = np.where(np.isnan(final), rewards[here], np.nan_to_num(rewards[here]) + final)
    count = rows["count"].to_numpy()[here] if "count" in rows else 1.0
    return added(
        [
            table.assign(
                count=count, paid=np.nan_to_num(paid) * count, rewarded=~np.isnan(paid) * count
            )
        ]
    )


def tally_batch(
    rows: pd.DataFrame, roles: Roles, is_shared: Bools
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The counts, and the two rows at each end of every episode that `is_shared` with others."""
    rows, opens = _sorted(rows.assign(shared=is_shared), roles)
    closes, is_shared = np.append(opens[1:], True), rows.pop("shared").to_numpy()
    waits = is_shared & (opens | closes | np.append(closes[1:], True))
    rows["counted"], rows["follows_end"] = ~waits, rows["terminated"].shift(fill_value=False)
    return _transitions(rows, roles, opens, ~waits), rows[waits | (is_shared & np.roll(opens, 1))]


def tally_ends(ends: list[pd.DataFrame], roles: Roles) -> pd.DataFrame:
    """The counts of the rows that the batches set aside, which are given in the batches' order."""
    rows = pd.concat(
        [own.assign(batch=index) for index, own in enumerate(ends) if len(own)], ignore_index=True
    )
    rows, opens = _sorted(rows, roles)
    counted = rows["counted"].to_numpy()
    if (counted[:-1] & (np.diff(rows["batch"]) != 0)).any():
        raise InputError(
            "An episode's steps are shuffled across partitions. Sort the data by step, or by "
            "episode and step."
        )
    rows["follows_end"] |= (rows["terminated"] & ~counted).shift(fill_value=False)
    return _transitions(rows, roles, opens, ~counted)

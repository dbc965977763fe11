"""The public Logs, and the three ways to make them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Bools, Ints, owners_of, spans
from mcesid.base.checks import number_in, whole_number
from mcesid.base.errors import InputError, listing
from mcesid.base.files import PathLike
from mcesid.logs import folds
from mcesid.logs.read.in_memory import to_record
from mcesid.logs.read.keywords import ColumnList, Columns, as_list
from mcesid.logs.read.sequences import to_table
from mcesid.logs.read.table import Column, FileOptions, Table, read_table
from mcesid.spaces.labels import Label, plain
from mcesid.spaces.space import Axis
from mcesid.tabular.record import Record


class Logs:
    """Episodes of a controlled system. Make them with read_logs, from_frame or from_arrays."""

    def __init__(self, record: Record) -> None:
        self._record = record

    @classmethod
    def from_frame(cls, frame: Any, **columns: Any) -> "Logs":
        """Logs from a pandas, Polars or Arrow table, or a mapping of columns.

        The keywords are those of `read_logs`, apart from the ones that describe a file.
        """
        return cls(to_record(Table.from_frame(frame), Columns(**columns)))

    @classmethod
    def from_arrays(
        cls,
        observations: Any,
        actions: Any = None,
        *,
        rewards: Any = None,
        logged_by: Any = None,
        terminated: Any = None,
        state_space: Any = None,
        action_space: Any = None,
    ) -> "Logs":
        """Logs from H + 1 observations, H actions and H rewards for each episode.

        `logged_by` and `terminated` have one value an episode.
        """
        table, named = to_table(observations, actions, rewards, logged_by, terminated)
        columns = Columns(**named, state_space=state_space, action_space=action_space)
        return cls(replace(to_record(table, columns), reading=None))

    @property
    def states(self) -> list[Label]:
        return self._record.states.labels()

    @property
    def actions(self) -> list[Label]:
        return self._record.actions.labels()

    @property
    def episodes(self) -> list[Label]:
        """The episodes' names."""
        record = self._record
        return [record.episode_names[code] for code in np.unique(record.episode)]

    @property
    def n_episodes(self) -> int:
        return self._record.episodes

    @property
    def n_transitions(self) -> int:
        return round(float(self._record.count.sum()))

    def __repr__(self) -> str:
        return (
            f"<Logs: {self.n_episodes:,} episodes, {self.n_transitions:,} transitions, "
            f"{len(self._record.states):,} states, {len(self._record.actions):,} actions>"
        )

    def split(self, test_share: float = 0.25, *, seed: int = 0) -> tuple["Logs", "Logs"]:
        """Training and test logs, by episode. One record is cut in time, the test part last."""
        if number_in(test_share, "The test share", 0, 1) in (0, 1):
            raise InputError("The test share must lie strictly between 0 and 1.")
        train, test = folds.split(self._record, test_share, whole_number(seed, "seed", 0))
        return Logs(train), Logs(test)

    def select(self, *, episodes: Any = None, logged_by: Any = None) -> "Logs":
        """The named episodes that the named policies logged, in the same spaces."""
        record = self._record
        is_kept = _is_among(record.episode, record.episode_names, episodes, "episode")
        is_kept &= _is_among(record.logger, record.logger_names, logged_by, "logging policy")
        if not is_kept.any():
            raise InputError("No episode matches the selection. Widen it.")
        return Logs(record.take(is_kept))

    def to_frame(self) -> pd.DataFrame:
        """A row an observation. The action and the reward are empty where no transition follows."""
        record = self._record
        run = owners_of(record.lengths + 1)
        states, departures = record.observation_rows()
        frame = pd.DataFrame(
            {
                "episode": Axis(record.episode_names).values[record.episode[run]],
                "step": spans(record.first_step, record.lengths + 1),
                "observation": record.states.column(states),
            }
        )
        actions = pd.Series(record.actions.column(record.action), index=departures)
        frame["action"] = actions.convert_dtypes()
        if record.reward is not None:
            frame["reward"] = pd.Series(record.reward, index=departures)
        if record.logger_names != [None]:
            frame["logged_by"] = Axis(record.logger_names).values[record.logger[run]]
        frame["terminated"] = record.terminated[run] & ~frame.index.isin(departures)
        if (record.weight != 1).any():
            frame["count"] = record.weight[run]
        return frame


def _is_among(codes: Ints, names: list[Label], wanted: Any, noun: str) -> Bools:
    if wanted is None:
        return np.ones(len(codes), dtype=bool)
    axis, present = Axis(names), set(codes.tolist())
    found = {plain(name): axis.find(plain(name)) for name in as_list(wanted)}
    if unknown := [name for name, code in found.items() if code not in present]:
        raise InputError(
            f"The logs have no {noun} {listing(unknown)}. "
            f"Choose from {listing(names[code] for code in sorted(present))}."
        )
    return np.isin(codes, list(found.values()))


def record_of(logs: Logs) -> Record:
    if not isinstance(logs, Logs):
        raise InputError(
            f"Expected Logs, not {type(logs).__name__}. Make them with mcesid.read_logs, "
            "Logs.from_frame or Logs.from_arrays."
        )
    return logs._record


def read_logs(
    path: PathLike,
    *,
    observation: ColumnList,
    action: ColumnList = None,
    episode: ColumnList = None,
    step: Column | None = None,
    reward: Column | None = None,
    logged_by: Column | None = None,
    terminated: Column | None = None,
    next_observation: ColumnList = None,
    count: Column | None = None,
    bins: Any = None,
    missing: Any = (),
    state_space: Any = None,
    action_space: Any = None,
    delimiter: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str = FileOptions.encoding,
) -> Logs:
    """Logs from a delimited text file or a Parquet file. Columns go by name or position.

    A row holds an observation and the action taken after seeing it, or one whole transition if
    `next_observation` is given. docs/logs.md describes every keyword.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal must be '.' or ',', not {decimal!r}.")
    columns = Columns(
        observation,
        action,
        episode,
        step,
        reward,
        logged_by,
        terminated,
        next_observation,
        count,
        bins,
        missing,
        state_space,
        action_space,
    )
    wanted = [column for named in columns.named().values() for column in named]
    options = FileOptions(delimiter, header, decimal, encoding)
    table = read_table(path, wanted, options, as_list(action) + as_list(reward))
    record = to_record(table, columns)
    given = {name: value for name, value in vars(options).items() if value is not None}
    return Logs(replace(record, reading=(record.reading or {}) | given))


def read_like(reading: dict[str, Any] | None, path: PathLike, changes: dict[str, Any]) -> Logs:
    """A file, read as the one that a model was fitted to was."""
    keywords = (reading or {}) | changes
    if "observation" not in keywords:
        raise InputError(
            "This model was not fitted to a table, so it remembers no columns. Name them: "
            "observation (--observation), and any others."
        )
    return read_logs(path, **keywords)

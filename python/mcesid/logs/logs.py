"""The public Logs, and the forms in which the families take them."""

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcesid.base.arrays import Bools, Ints, segment_ids, spans
from mcesid.base.checks import number_in, whole_number
from mcesid.base.errors import InputError, listing
from mcesid.base.wording import counted
from mcesid.logs import folds
from mcesid.logs.columns import SMALL_GRID, ColumnGroup, all_present
from mcesid.logs.episodes import Episodes
from mcesid.logs.imputation import completed
from mcesid.logs.read.in_memory import to_episodes
from mcesid.logs.read.keywords import Keywords, as_list
from mcesid.logs.read.sequences import to_table
from mcesid.logs.read.table import Column, Table
from mcesid.logs.transitions import Transitions
from mcesid.spaces.labels import Label, plain
from mcesid.spaces.space import Axis

SpaceLike: TypeAlias = int | Collection[Label]
"""All the states or all the actions: their number, their labels in order, or a grid's shape."""

BinsLike: TypeAlias = int | ArrayLike | Mapping[Column, int | ArrayLike]
"""A number of bins or their edges, for every observation column or as `{column: bins}`."""


class ArrowTable(Protocol):
    """A Polars or Arrow table."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class Logs:
    """Episodes of a controlled system. Make them with read_logs, from_frame or from_arrays."""

    def __init__(self, episodes: Episodes) -> None:
        self._episodes = episodes.with_effective_weights()

    @cached_property
    def _completed(self) -> Episodes:
        return completed(self._episodes)

    @cached_property
    def _transitions(self) -> Transitions:
        return Transitions.of(self._completed)

    @cached_property
    def _known(self) -> "Logs":
        return Logs(self._episodes.known_steps())

    def __reduce__(self) -> tuple[Any, ...]:
        return Logs, (self._episodes,)

    @classmethod
    def from_frame(
        cls, frame: "pd.DataFrame | Mapping[str, ArrayLike] | ArrowTable", **columns: Any
    ) -> "Logs":
        """Logs from a pandas, Polars or Arrow table, or a mapping of columns.

        Args:
            frame: The table, with a row an observation.
            **columns: The keywords of `read_logs`, apart from those that describe a file.
        """
        return cls(to_episodes(Table.from_frame(frame), Keywords(**columns)))

    @classmethod
    def from_arrays(
        cls,
        observations: ArrayLike,
        actions: ArrayLike | None = None,
        *,
        rewards: ArrayLike | None = None,
        logged_by: ArrayLike | None = None,
        terminated: ArrayLike | None = None,
        state_space: SpaceLike | None = None,
        action_space: SpaceLike | None = None,
    ) -> "Logs":
        """Logs from H + 1 observations, H actions and H rewards for each episode.

        Args:
            observations: A list of episodes, or an array whose last axis may hold channels.
            actions: What was done after each observation but the last.
            rewards: What each step paid.
            logged_by: For each episode, the name of the policy that ran it.
            terminated: For each episode, whether it really ended, and was not just cut off.
            state_space: A count of states, their labels in order, or a grid's shape.
            action_space: The same for the actions.
        """
        table, named = to_table(observations, actions, rewards, logged_by, terminated)
        columns = Keywords(**named, state_space=state_space, action_space=action_space)
        return cls(replace(to_episodes(table, columns), reading=None))

    @property
    def states(self) -> list[Label]:
        """Their labels: tuples, if there are several observation columns."""
        return _labels(self._episodes.observations)

    @property
    def actions(self) -> list[Label]:
        """Their labels: tuples, if there are several action columns."""
        return _labels(self._episodes.actions)

    @property
    def episodes(self) -> list[Label]:
        """The episodes' names."""
        episodes = self._episodes
        return [episodes.episode_names[code] for code in np.unique(episodes.episode)]

    @property
    def n_episodes(self) -> int:
        """How many episodes there are."""
        return _unweighted(self._episodes).episodes

    @property
    def n_transitions(self) -> int:
        """How many steps lead to an ending, or from a known observation and action to another."""
        episodes = _unweighted(self._episodes)
        if self._episodes.is_complete:
            return round(episodes.transitions)
        known = _unweighted(self._known._episodes)
        return round(known.transitions + episodes.ending_steps - known.ending_steps)

    def __repr__(self) -> str:
        episodes = self._episodes
        facts = [
            f"{self.n_episodes:,} episodes",
            f"{self.n_transitions:,} transitions",
            _describe_size(episodes.observations, "observation"),
            _describe_size(episodes.actions, "action"),
        ]
        if episodes.covariates:
            facts.append(counted(len(episodes.covariates), "covariate"))
        return f"<Logs: {', '.join(facts)}>"

    def split(self, test_share: float = 0.25, *, seed: int = 0) -> tuple["Logs", "Logs"]:
        """Training and test logs, by episode. One record is cut in time, the test part last.

        Args:
            test_share: The share of the episodes to hold out.
            seed: For choosing them.
        """
        if number_in(test_share, "The test share", 0, 1) in (0, 1):
            raise InputError("The test share must lie strictly between 0 and 1.")
        train, test = folds.split(self._episodes, test_share, whole_number(seed, "seed", 0))
        return Logs(train), Logs(test)

    def select(
        self, *, episodes: ArrayLike | None = None, logged_by: ArrayLike | None = None
    ) -> "Logs":
        """The named episodes that the named policies logged, in the same spaces.

        Args:
            episodes: One name or several; by default, all.
            logged_by: The names of logging policies; by default, all.
        """
        whole = self._episodes
        is_kept = _is_among(whole.episode, whole.episode_names, episodes, "episode")
        is_kept &= _is_among(whole.logged_by, whole.logged_by_names, logged_by, "logging policy")
        if not is_kept.any():
            raise InputError("No episode matches the selection. Widen it.")
        return Logs(whole.take(is_kept))

    def to_frame(self) -> pd.DataFrame:
        """A row an observation. A last row has no action or reward, but for a final outcome."""
        episodes = self._episodes
        segment = segment_ids(episodes.rows)
        steps = episodes.departures
        if episodes.final_step is not None:
            steps = episodes.with_paid_last_rows().departures
        frame = pd.DataFrame(
            {
                "episode": Axis(episodes.episode_names).values[episodes.episode[segment]],
                "step": spans(episodes.first_step, episodes.rows),
                "observation": episodes.observations.labels(),
            }
        )
        frame["action"] = pd.Series(episodes.actions.labels(steps), index=steps).convert_dtypes()
        if episodes.reward is not None:
            frame["reward"] = pd.Series(episodes.reward[steps], index=steps)
        if episodes.logged_by_names != [None]:
            frame["logged_by"] = Axis(episodes.logged_by_names).values[episodes.logged_by[segment]]
        ends = episodes.last_rows[episodes.terminated]
        frame["terminated"] = frame.index.isin(ends)
        if episodes.outcomes is not None:
            frame["outcome"] = pd.Series(
                Axis(episodes.outcomes).values[episodes.outcome[episodes.terminated]], ends
            )
        if (episodes.weight != 1).any():
            frame["weight" if episodes.is_weighted else "count"] = episodes.weight[segment]
        if episodes.elapsed is not None:
            frame["periods_to_next"] = episodes.elapsed
        for column in episodes.covariates:
            rows = np.flatnonzero(column.is_present)
            name = f"covariate {column.name}" if column.name in frame else column.name
            frame[name] = pd.Series(column.take(rows).labels(), rows)
        return frame


def _unweighted(episodes: Episodes) -> Episodes:
    if not episodes.is_weighted:
        return episodes
    return replace(episodes, weight=np.ones(len(episodes.weight)))


def _is_among(codes: Ints, names: Sequence[Label], wanted: Any, noun: str) -> Bools:
    if wanted is None:
        return np.ones(len(codes), dtype=bool)
    axis = Axis(names)
    present = set(codes.tolist())
    code_by_name = {name: axis.find(name) for name in map(plain, as_list(wanted))}
    unknown = [name for name, code in code_by_name.items() if code not in present]
    if unknown:
        raise InputError(
            f"The logs have no {noun} {listing(unknown)}. "
            f"Choose from {listing(names[code] for code in sorted(present))}."
        )
    return np.isin(codes, list(code_by_name.values()))


def _labels(group: ColumnGroup) -> list[Label]:
    if group.is_real:
        is_complete = all_present(group.columns, len(group.columns[0].values))
        return list(map(plain, group.labels(np.flatnonzero(is_complete))))
    return group.enumerated[0].labels()


def _describe_size(group: ColumnGroup, noun: str) -> str:
    """In states or actions if they make a grid that the logs could fill, and else in columns."""
    if group.declared is not None:
        return f"{len(group.declared[0]):,} {group.role}s"
    width = len(group.columns)
    cells = math.prod(len(column.axis or ()) for column in group.columns)
    if group.is_real:
        return counted(width, f"real-valued {noun} column")
    if width > 1 and cells > max(len(group.columns[0].values), SMALL_GRID):
        return counted(width, f"{noun} column")
    return f"{cells:,} {group.role}s"


def episodes_of(logs: Logs) -> Episodes:
    if not isinstance(logs, Logs):
        raise InputError(
            f"Expected Logs, not {type(logs).__name__}. Make them with mcesid.read_logs, "
            "Logs.from_frame or Logs.from_arrays."
        )
    return logs._episodes


def complete_cases(logs: Logs) -> Logs:
    """Without the steps that have an empty cell. Only those can be scored."""
    return logs if episodes_of(logs).is_complete else logs._known


def completed_episodes(logs: Logs) -> Episodes:
    """With their empty cells filled in."""
    episodes_of(logs).require_even_steps()
    return logs._completed


def transitions_of(logs: Logs, takes_visits: bool = False) -> Transitions:
    """With their empty cells filled in, and their states and actions enumerated."""
    episodes = episodes_of(logs)
    if not takes_visits:
        episodes.require_even_steps()
    return logs._transitions


def without_reward(logs: Logs) -> Logs:
    """The same logs, from which a discrete fit learns no reward."""
    # Logs made anew from the episodes would scale any survey weights a second time.
    duplicate = copy.copy(logs)
    duplicate._transitions = replace(transitions_of(logs), reward=None)
    return duplicate


def transitions_to_fit(
    logs: Logs, defines_spaces: bool = True, takes_visits: bool = False
) -> Transitions:
    """As `transitions_of`, but refuses logs that a discrete model cannot use whole.

    Unless the logs define the model's spaces, their readings may yet be labels of a base model.
    """
    episodes = episodes_of(logs)
    episodes.require_transitions()
    episodes.require_no_covariates()
    if defines_spaces:
        episodes.observations.require_discrete()
        episodes.actions.require_discrete()
    return transitions_of(logs, takes_visits)


def moves_to_fit(logs: Logs) -> Episodes:
    """For a Gaussian model, whose episodes have no endings."""
    episodes = episodes_of(logs)
    episodes.require_even_steps()
    episodes.require_no_covariates()
    return episodes.known_steps().moves()

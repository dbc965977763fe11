"""How episodes end: at terminal states, by chance on arrival, or by the action taken."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints, ratio, totals
from mcesid.base.counting import distinct
from mcesid.base.errors import InputError, listing, warn
from mcesid.base.pickling import Fields
from mcesid.logs.segments import ENDED
from mcesid.logs.transitions import Transitions
from mcesid.spaces.labels import Label
from mcesid.spaces.space import Axis
from mcesid.specs.terminal import declared_terminal

# Imagined observations that pull a thinly seen rate toward a broader one.
_PRIOR_ENDINGS = 0.5
_PRIOR_ARRIVALS = 2.0
_FALSE_ALARMS = 0.01


@dataclass(frozen=True, eq=False)
class ActionEndings(Fields):
    """The chance that a step ends the episode. The dynamics apply to the steps that do not."""

    chances: Floats  # [S, A, outcomes or 1]
    penalties: dict[str, float]  # of the feature blocks that they were fitted with

    @cached_property
    def going_on(self) -> Floats:
        """[S, A]."""
        return (1 - self.chances.sum(axis=2)).clip(min=0)

    def by_class(self, rows: Ints) -> Floats:
        """[rows, 1 + outcomes]: the chance of going on, and then of each ending."""
        ending = self.chances.reshape(self.going_on.size, -1)[rows]
        return np.column_stack([self.going_on.ravel()[rows], ending])


def step_classes(record: Transitions) -> Ints:
    """For each step, 0 if the episode went on, and else one more than its outcome."""
    classes, is_ended = np.zeros_like(record.source), record.ends_by_action
    classes[record.starts[1:][is_ended] - 1] = 1 + record.outcome[is_ended]
    return classes


def ending_log_probabilities(endings: ActionEndings | None, record: Transitions) -> Floats:
    """For each step, of going on or of ending as it did."""
    if endings is None:
        return np.zeros(len(record.source))
    rows, pairs = distinct(record.row)
    return np.log(endings.by_class(rows).clip(min=np.finfo(float).tiny))[
        pairs, step_classes(record)
    ]


def with_outcomes(record: Transitions, outcomes: list[Label] | None) -> Transitions:
    """With its endings numbered as a model's are."""
    if outcomes is None or not record.terminated.any():
        return replace(record, outcome=np.zeros_like(record.outcome), outcomes=outcomes)
    own = record.outcomes or [ENDED]
    codes = np.array(list(map(Axis(outcomes).find, own)))[record.outcome]
    if unknown := {own[code] for code in record.outcome[record.terminated & (codes < 0)]}:
        raise InputError(
            f"The logs have the outcome {listing(unknown)}, and the model knows only "
            f"{listing(outcomes)}. Read them with the same outcome column."
        )
    return replace(record, outcome=codes.clip(min=0), outcomes=outcomes)


def outcome_shares(record: Transitions) -> Floats | None:
    """[S, outcomes]: how an episode ends, given that it ends on arriving at a state."""
    is_ended = record.terminated & ~record.is_open
    if record.outcomes is None or not is_ended.any():
        return None
    shape = len(record.states), len(record.outcomes)
    keys = (record.last_state * shape[1] + record.outcome)[is_ended]
    seen = totals(keys, record.weight[is_ended], math.prod(shape)).reshape(shape)
    return ratio(seen, seen.sum(axis=1, keepdims=True)) + np.outer(
        ~seen.any(axis=1), seen.sum(axis=0) / seen.sum()
    )


def terminal_states(record: Transitions, terminal: Any) -> Bools:
    """As declared, or else the states that ended an episode and that no episode went on from."""
    if terminal is not None:
        return declared_terminal(record.states, terminal)
    mask = np.zeros(len(record.states), dtype=bool)
    mask[record.last_state[record.terminated & ~record.is_open]] = True
    mask[record.source] = False
    return mask


def survival(record: Transitions, terminal: Bools, by_action: bool) -> Floats:
    """[actions or 1, S]: the chance that an episode goes on after arriving at a state."""
    record = record.moves()
    states, actions = len(record.states), len(record.actions)
    could_go_on = ~terminal[record.next]
    ends = could_go_on & record.is_last_of(record.terminated)
    if not ends.any():
        return (~terminal)[None].astype(np.float64)
    keys = record.action * states + record.next
    arrivals, endings = (
        totals(keys, record.count * mask, actions * states).reshape(actions, states)
        for mask in (could_go_on, ends)
    )
    if not by_action:
        hazard = endings.sum(axis=0, keepdims=True) / (arrivals.sum(axis=0) + _PRIOR_ENDINGS)
    else:
        action_rate = ratio(endings.sum(axis=1), arrivals.sum(axis=1))
        state_risk = (endings.sum(axis=0) + _PRIOR_ENDINGS) / (
            action_rate @ arrivals + _PRIOR_ENDINGS
        )
        prior = np.minimum(np.outer(action_rate, state_risk), 1.0)
        hazard = (endings + _PRIOR_ARRIVALS * prior) / (arrivals + _PRIOR_ARRIVALS)
    chances: Floats = (1.0 - hazard) * ~terminal
    return chances


def warn_of_dead_ends(record: Transitions, terminal: Bools) -> None:
    """Of states that episodes stop in more often than cutting them off at random would explain."""
    moves, size = record.moves(), len(record.states)
    arrivals = totals(moves.next, moves.count, size)
    is_dead_end = (arrivals > 1) & (record.visits().sum(axis=1) == 0) & ~terminal
    if not is_dead_end.any() or not record.is_start_known:
        return
    stops = (
        arrivals - totals(record.source, record.count, size) + record.episodes * record.initial()
    ).clip(min=0)
    surprise = (
        arrivals * is_dead_end * -math.log(min(stops.sum() / (arrivals.sum() + record.episodes), 1))
    )
    is_odd = surprise > math.log(np.count_nonzero(arrivals) / _FALSE_ALARMS)
    if is_odd.any():
        run = int(is_odd[record.last_state].argmax())
        named = ", ".join(map(record.states.text, np.flatnonzero(is_odd)[:6]))
        warn(
            f"{arrivals[is_odd].sum():,.0f} episodes, such as "
            f"{record.episode_names[record.episode[run]]!r}, stop in a state that none leaves: "
            f"{named}. What follows it is made up. If it ends an episode, name it in terminal= "
            "(--terminal); if not, say terminal=[]."
        )

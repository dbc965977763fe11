"""How episodes end: at terminal states, at random on arrival, or by the action taken."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from mcesid.base.arrays import Bools, Floats, Ints, draw, ratio, totals
from mcesid.base.counting import distinct
from mcesid.base.errors import InputError, listing
from mcesid.base.pickling import Fields
from mcesid.logs.dead_ends import dead_ends
from mcesid.logs.segments import ENDED
from mcesid.logs.transitions import Transitions
from mcesid.spaces.labels import Label
from mcesid.spaces.space import Axis, Spaces
from mcesid.specs.terminal import declared_terminal

_NAMED_STATES = 6


@dataclass(frozen=True, eq=False)
class EndingModel(Fields):
    """Every way to end. The dynamics see only the steps whose action does not end the episode.

    A *code* is 0 for going on, and otherwise one more than the outcome.
    """

    # [S, A, outcomes]: that a step's action ends the episode. It has no outcomes if none can.
    by_action: Floats
    # [A or 1, S]: that the episode goes on after an arrival. It is 0 at a terminal state.
    survival: Floats
    # [S, outcomes]: how an episode ends on arrival, if the logs name the ways.
    outcome_shares: Floats | None = None
    penalties: dict[str, float] = field(default_factory=dict)  # of by_action's feature blocks
    # [S]: that an episode which begins in a state that is not terminal is over before any step.
    at_start: Floats | None = None
    stops: Bools | None = None  # [S]: the states that are terminal only for one question

    @classmethod
    def only_terminal(cls, spaces: Spaces) -> "EndingModel":
        by_action = np.zeros((len(spaces.states), len(spaces.actions), 0))
        return cls(by_action, np.where(spaces.terminal[None], 0.0, 1.0))

    @property
    def action_outcomes(self) -> int:
        """The ways in which an action can end an episode."""
        return self.by_action.shape[2]

    @property
    def by_row(self) -> Floats:
        """`by_action` as [rows, outcomes]."""
        states, actions, outcomes = self.by_action.shape
        return self.by_action.reshape(states * actions, outcomes)

    @cached_property
    def going_on(self) -> Floats:
        """[S, A]: that the action does not end the episode."""
        return (1 - self.by_action.sum(axis=2)).clip(min=0)

    def survival_after(self, rows: Ints, next_states: Ints) -> Floats:
        actions = rows % self.by_action.shape[1] if len(self.survival) > 1 else 0
        return self.survival[actions, next_states]

    def _code_probabilities(self, rows: Ints) -> Floats:
        return np.column_stack([self.going_on.ravel()[rows], self.by_row[rows]])

    def log_probabilities(self, transitions: Transitions) -> Floats:
        """For each step, of its action's going on or ending as it did."""
        if not self.action_outcomes:
            return np.zeros(len(transitions.source))
        rows, places = distinct(transitions.row)
        probabilities = self._code_probabilities(rows).clip(min=np.finfo(float).tiny)
        return np.log(probabilities)[places, ending_codes(transitions)]

    def draw_codes(self, rows: Ints, rng: np.random.Generator) -> Ints:
        """What each row's action does."""
        if not self.action_outcomes:
            return np.zeros_like(rows)
        return draw(self._code_probabilities(rows), rng)

    def draw_survival(self, rows: Ints, next_states: Ints, rng: np.random.Generator) -> Bools:
        return rng.random(len(rows)) < self.survival_after(rows, next_states)

    def draw_outcomes(self, last_states: Ints, rng: np.random.Generator) -> Ints:
        """Of episodes that ended on arriving at these states."""
        if self.outcome_shares is None:
            return np.zeros_like(last_states)
        return draw(self.outcome_shares[last_states], rng)

    def by_outcome(self, spaces: Spaces, visits: Floats, stopped: Floats) -> dict[Label, float]:
        """The probability of each way of ending.

        `visits` [S, A] are an episode's expected steps, and `stopped` [S] its endings on arrival.
        The ways are the logs' outcomes, or else the terminal states, and "ended" for all others.
        """
        names = spaces.outcomes or [ENDED]
        parts: list[tuple[Label, float]] = []
        if self.outcome_shares is not None:
            if self.stops is not None:
                stops = np.flatnonzero(self.stops)
                parts += zip(map(spaces.states.label, stops), stopped[stops], strict=True)
                stopped = stopped * ~self.stops
            parts += zip(names, stopped @ self.outcome_shares, strict=True)
        else:
            terminal = np.flatnonzero(spaces.terminal)
            parts += zip(map(spaces.states.label, terminal), stopped[terminal], strict=True)
            if self.at_start is not None or (self.survival[:, ~spaces.terminal] < 1).any():
                parts.append((ENDED, stopped[~spaces.terminal].sum()))
        parts += zip(names, visits.ravel() @ self.by_row, strict=False)
        probabilities: dict[Label, float] = {}
        for name, probability in parts:
            probabilities[name] = probabilities.get(name, 0.0) + probability
        return probabilities

    def indicator(self, spaces: Spaces, ending: Label) -> tuple[Floats, Floats]:
        """How much an action's outcome [outcomes] and a stop in a state [S] count as that way."""
        is_named = np.array([name == ending for name in spaces.outcomes or [ENDED]], np.float64)
        on_stopping = np.full(len(spaces.states), float(ending == ENDED))
        has_own_label = spaces.terminal
        if self.outcome_shares is not None:
            on_stopping = self.outcome_shares @ is_named
            has_own_label = np.zeros_like(spaces.terminal) if self.stops is None else self.stops
        on_stopping[has_own_label] = 0.0
        state = spaces.states.find(ending)
        if state >= 0 and has_own_label[state] and spaces.states.label(state) == ending:
            on_stopping[state] = 1.0
        return is_named[: self.action_outcomes], on_stopping


def ending_codes(transitions: Transitions) -> Ints:
    """For each step, 0 unless its action ended the episode, and then one more than its outcome."""
    codes = np.zeros_like(transitions.source)
    is_ended = transitions.ends_by_action
    codes[transitions.starts[1:][is_ended] - 1] = 1 + transitions.outcome[is_ended]
    return codes


def ending_at_start(transitions: Transitions, terminal: Bools) -> Floats:
    """[S]: the share of the episodes that began in each state and ended there with no step."""
    firsts = transitions.first_segments
    states, weights = transitions.first_state[firsts], transitions.weight[firsts]
    is_over = (transitions.terminated & (transitions.lengths == 0))[firsts] & ~terminal[states]
    size = len(terminal)
    return ratio(totals(states, weights * is_over, size), totals(states, weights, size))


def with_outcomes(transitions: Transitions, outcomes: list[Label] | None) -> Transitions:
    """With its endings numbered as a model's are."""
    if outcomes is None or not transitions.terminated.any():
        return replace(transitions, outcome=np.zeros_like(transitions.outcome), outcomes=outcomes)
    logged = transitions.outcomes or [ENDED]
    codes = np.array(list(map(Axis(outcomes).find, logged)))[transitions.outcome]
    unknown = {logged[code] for code in transitions.outcome[transitions.terminated & (codes < 0)]}
    if unknown:
        raise InputError(
            f"The logs have the outcome {listing(unknown)}, and the model knows only "
            f"{listing(outcomes)}. Read them with the same outcome column."
        )
    return replace(transitions, outcome=codes.clip(min=0), outcomes=outcomes)


def terminal_states(transitions: Transitions, terminal: Any) -> Bools:
    """As declared, or else the states that ended an episode and that no episode went on from."""
    if terminal is not None:
        return declared_terminal(transitions.states, terminal)
    mask = np.zeros(len(transitions.states), dtype=bool)
    mask[transitions.last_state[transitions.terminated & ~transitions.is_open]] = True
    mask[transitions.source] = False
    return mask


def require_no_dead_ends(transitions: Transitions, terminal: Bools) -> None:
    found = dead_ends(transitions, transitions.source, transitions.next, terminal)
    if len(found):
        named = ", ".join(map(transitions.states.text, found[:_NAMED_STATES]))
        raise InputError(
            f"Episodes stop in a state that none leaves: {named}. If it ends an episode, name it "
            "in terminal= (--terminal). If logging only stopped there, say terminal=[]."
        )

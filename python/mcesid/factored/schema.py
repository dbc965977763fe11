"""The variables of a factored model, and the order in which a step draws them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mcesid.base.errors import InputError, listing
from mcesid.factored.inputs import NEXT, Input
from mcesid.factored.variables import COLUMN_ROLES, Derivation, Variable
from mcesid.logs.columns import TypedColumn
from mcesid.logs.segments import Clock
from mcesid.spaces.labels import Label
from mcesid.spaces.space import Space


@dataclass(frozen=True, eq=False)
class Schema:
    """A variable is referred to by its index in `variables`.

    An ending's level 0 is going on, and the others are the outcomes.
    """

    variables: tuple[Variable, ...]
    outcomes: list[Label] | None  # None if the logs name none
    action_ending: int | None  # the variable for endings by the action
    arrival_ending: int | None  # the variable for endings on arrival
    reward: int | None
    clock: Clock | None = None
    final_step: int | None = None  # that pays the reward, if it is a final outcome
    reward_reads_next: bool = True  # unless the logs show rewards with no next observation

    @cached_property
    def _by_roles(self) -> dict[tuple[str, ...], list[int]]:
        """The cache of `with_role`, which a simulation calls at every step."""
        return {}

    def with_role(self, *roles: str) -> list[int]:
        if roles not in self._by_roles:
            places = enumerate(self.variables)
            self._by_roles[roles] = [index for index, variable in places if variable.role in roles]
        return self._by_roles[roles].copy()

    def _by_name(self, *roles: str) -> dict[str, int]:
        return {self.variables[index].name: index for index in self.with_role(*roles)}

    @cached_property
    def columns(self) -> dict[str, int]:
        """The variables that were columns of the logs, by name."""
        return self._by_name(*COLUMN_ROLES)

    def index_of(self, name: object, source: str, *roles: str) -> int:
        """The variable that a user named in `source`, which must have one of the roles."""
        allowed = self._by_name(*roles)
        if str(name) not in allowed:
            remedy = f"Choose from {listing(allowed, 40)}." if allowed else "This model has none."
            raise InputError(f"{source} names the column {name!r}, which it cannot use. {remedy}")
        return allowed[str(name)]

    def combinations(self, variables: Sequence[int]) -> int:
        """The number of combinations of their levels."""
        return math.prod(self.variables[index].levels for index in variables)

    @property
    def state_count(self) -> int:
        return self.combinations(self.with_role("observation"))

    @property
    def action_count(self) -> int:
        return self.combinations(self.with_role("action"))

    @cached_property
    def actions(self) -> Space:
        variables = [self.variables[index] for index in self.with_role("action")]
        if not variables:
            return Space.of_size("action", 1)
        axes = tuple(variable.display_axis for variable in variables)
        names = tuple(variable.name for variable in variables)
        return Space("action", axes, names=names)

    def target(self, variable: int) -> Input:
        """What a variable's factor draws."""
        return Input(variable, NEXT if self.variables[variable].has_next else 0)

    def may_be_empty(self, index: int) -> bool:
        """Whether it is a covariate that had no value in some logged rows."""
        rows = self.variables[self.with_role("observation")[0]].counts.sum()
        variable = self.variables[index]
        if variable.role != "covariate":
            return False
        return not np.isclose(variable.counts.sum(), rows, rtol=1e-12)

    def is_known_in_advance(self, index: int) -> bool:
        variable = self.variables[index]
        return variable.role == "covariate" or variable.drift is not None

    def has_readings(self, index: int) -> bool:
        """Whether a simulation carries its exact numbers beside its bins."""
        variable = self.variables[index]
        is_exact = variable.is_real or variable.role == "derived" or self.is_known_in_advance(index)
        return variable.is_binned_by_model and is_exact

    def may_identify_episodes(self, index: int) -> bool:
        """What the model draws afresh each step cannot single out an episode."""
        return self.is_known_in_advance(index) or self.variables[index].is_running

    def sources_of(self, index: int) -> tuple[int, ...]:
        """The columns that a variable is made from, or else itself."""
        derivation = self.variables[index].derivation
        return derivation.sources if derivation and derivation.sources else (index,)

    @cached_property
    def emptiness(self) -> dict[int, int]:
        """For a forecast covariate with empty cells, the variable for whether its next one is."""
        return {self.sources_of(index)[0]: index for index in self.with_role("emptiness")}

    @cached_property
    def order(self) -> list[int]:
        """The modelled variables, in the order of the chain rule."""
        actions = self.with_role("action")
        observations = self.with_role("observation")
        chain = [*actions, self.action_ending, *observations, self.arrival_ending, self.reward]
        for covariate in self.with_role("covariate"):
            chain += [self.emptiness.get(covariate), covariate]
        return [index for index in chain if index is not None and self.variables[index].is_modelled]

    @cached_property
    def changing_columns(self) -> list[int]:
        """Those whose past is worth keeping."""
        return [index for index in self.order if index in self.columns.values()]

    def inputs_of(self, variable: int, history: int) -> list[Input]:
        """All that the chain rule lets a variable's factor read."""
        inputs = [Input(index) for index in self.with_role("observation", "covariate", "derived")]
        for earlier in self.order[: self.order.index(variable)]:
            # Only the reward is still drawn once the episode has ended.
            role = self.variables[earlier].role
            is_hidden = role in ("ending", "reward", "emptiness")
            if variable == self.reward:
                is_hidden = role == "observation" and not self.reward_reads_next
            if not is_hidden:
                inputs.append(self.target(earlier))

        for lag in range(1, history + 1):
            inputs += [Input(index, lag) for index in self.changing_columns]

        # The change to the present value needs a step of history.
        change_lags = (NEXT, 0) if history > 0 else (NEXT,)
        inputs += [
            input_._replace(is_change=True)
            for input_ in inputs
            if input_.lag in change_lags and self.variables[input_.variable].moves_on_a_scale
        ]
        return [input_ for input_ in inputs if self._is_informative(input_.variable)]

    @cached_property
    def action_totals(self) -> list[int]:
        return [
            index
            for index, variable in enumerate(self.variables)
            if variable.derivation
            and variable.derivation.kind == "total"
            and self.variables[variable.derivation.sources[0]].role == "action"
        ]

    def is_past(self, input_: Input) -> bool:
        """Whether it needs an earlier step."""
        return input_.reach > 0 or self.variables[input_.variable].is_running

    def is_step(self, input_: Input) -> bool:
        return self.variables[input_.variable].derivation == Derivation("step")

    def is_across_columns(self, input_: Input) -> bool:
        """Whether it is the greatest or the sum of some columns."""
        variable = self.variables[input_.variable]
        return variable.role == "derived" and not variable.is_running

    def is_present_action(self, input_: Input) -> bool:
        return input_.lag == 0 and self.variables[input_.variable].role == "action"

    def is_central(self, input_: Input, variable: int) -> bool:
        """Whether it is a variable's present value, or an action."""
        return input_ == Input(variable) or self.is_present_action(input_)

    def _is_informative(self, index: int) -> bool:
        """With one level, a covariate may still tell by being empty."""
        variable = self.variables[index]
        return variable.levels > 1 or variable.role == "covariate"


def column_names(columns: tuple[TypedColumn, ...]) -> list[str]:
    """The parts of a column of tuples share its name, so they are numbered."""
    names = [str(column.name) for column in columns]
    return [
        f"{name} {index}" if names.count(name) > 1 else name for index, name in enumerate(names)
    ]

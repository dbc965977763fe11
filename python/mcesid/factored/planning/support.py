"""How well the logs support each action in a row, as the logging policy tells."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mcesid.base.arrays import Bools, Floats
from mcesid.base.errors import InputError
from mcesid.base.kernels import core
from mcesid.factored.batch import CodedBatch
from mcesid.factored.evaluation.evidence import least_probability
from mcesid.factored.factor import Draw, Factor, base_inputs
from mcesid.factored.inputs import Input
from mcesid.factored.model_data import inputs_of
from mcesid.factored.planning.permissions import Permissions
from mcesid.factored.schema import Schema
from mcesid.factored.simulation import action_codes

_LEAST_PROBABILITY = 1e-12
_USUAL = 0.5  # an action is usual at this share of the likeliest one's probability


@dataclass(frozen=True, eq=False)
class ActionSupport:
    schema: Schema
    practice: dict[int, Factor]  # of the action columns; with none, every logged action is as good
    # [A]: the logged steps at which each action was a usual one. Where practice favours other
    # actions the situation is of another kind, so the steps there say little about this one.
    like_steps: Floats
    permissions: Permissions | None

    @classmethod
    def of(
        cls,
        practice: dict[int, Factor],
        permissions: Permissions | None,
        states: CodedBatch,
        transitions: float,
        team: "core.Team",
    ) -> Self:
        """`states` are a sample of those that current practice reaches."""
        uncounted = cls(states.schema, practice, np.zeros(0), permissions)
        probabilities = uncounted.probabilities(states, team)
        shares = (probabilities >= _USUAL * probabilities.max(axis=1, keepdims=True)).mean(axis=0)
        return replace(uncounted, like_steps=1 + transitions * shares)

    @property
    def inputs(self) -> list[Input]:
        read = base_inputs(inputs_of(self.practice))
        read += [] if self.permissions is None else self.permissions.inputs
        return [input_ for input_ in read if not self.schema.is_present_action(input_)]

    @cached_property
    def _is_logged(self) -> Bools:
        """Whether each column's part of each action ever was."""
        schema = self.schema
        is_logged = np.ones(len(schema.actions), dtype=bool)
        for variable, levels in action_codes(schema, np.arange(len(is_logged))).items():
            is_logged &= schema.variables[variable].counts[levels] > 0
        return is_logged

    def probabilities(self, batch: CodedBatch, team: "core.Team") -> Floats:
        """[rows, A], by the chain rule over the action columns."""
        variables = self.schema.with_role("action")
        joint, branches = np.ones((len(batch), 1)), batch
        for variable in variables:
            order = self.schema.variables[variable].display_order
            of_column = np.full(len(order), 1 / len(order))
            if variable in self.practice:
                of_column = self.practice[variable].probabilities(branches, team)[:, order]
            joint = joint.reshape(-1, 1) * of_column
            if variable != variables[-1]:
                codes = np.tile(order.astype(np.uint16), len(branches))
                branches = branches.take(np.arange(len(branches)).repeat(len(order)))
                branches.put(Input(variable), Draw(codes))
        return joint.reshape(len(batch), len(self.schema.actions))

    def errors(self, batch: CodedBatch, team: "core.Team") -> Floats:
        """[rows, A]: each action's standard error beyond the usual one's, for a unit of noise.

        It is infinite for an action that is barred. One that is usual among the allowed never is.
        """
        probabilities = self.probabilities(batch, team).clip(min=_LEAST_PROBABILITY)
        is_open = self._is_logged
        if self.permissions is not None and len(batch):
            is_open = is_open & self.permissions(batch)
            if not is_open.any(axis=1).all():
                names = [input_.name(batch.variables) for input_ in self.permissions.inputs]
                place = batch.describe(int(is_open.any(axis=1).argmin()), names)
                raise InputError(
                    f"allowed leaves {place} no action that was ever logged. Allow one there."
                )
        usual = (probabilities * is_open).max(axis=1, keepdims=True)
        steps = self.like_steps[probabilities.argmax(axis=1), None]
        is_open = is_open & (probabilities >= np.minimum(_USUAL * usual, least_probability(steps)))
        errors = (probabilities**-0.5 - usual**-0.5) / np.sqrt(steps)
        return np.where(is_open, errors, np.inf)

"""What a factored plan reads, and the logging policy as it looks to one who reads only that."""

from dataclasses import replace

from mcesid.base.kernels import core
from mcesid.base.progress import ProgressCallback
from mcesid.factored.batch import input_named
from mcesid.factored.factor import Factor
from mcesid.factored.factor_specs import factor_specs
from mcesid.factored.inputs import NEXT, Input
from mcesid.factored.model_data import FactoredData, inputs_of
from mcesid.factored.panel import Panel
from mcesid.factored.planning.permissions import Permissions
from mcesid.factored.schema import Schema
from mcesid.factored.search import search_practice
from mcesid.specs.rewards import FunctionReward, Reward, TableReward


def needs_earlier_steps(schema: Schema, input_: Input) -> bool:
    return schema.is_past(input_) and not schema.is_step(input_)


def _read_by_reward(data: FactoredData, reward: Reward) -> list[Input]:
    """A function must have been called by now."""
    schema = data.schema
    if isinstance(reward, FunctionReward):
        named = (input_named(schema, name) for name in reward.function.columns_read)
        return [input_ for input_ in named if input_ is not None]
    if isinstance(reward, TableReward):
        return list(map(Input, getattr(reward.keys, "variables", [])))
    return [
        input_ for factor in data.factors_of("reward").values() for input_ in factor.found_inputs
    ]


def state_inputs(
    data: FactoredData, reward: Reward, permissions: Permissions | None
) -> list[Input]:
    """The observations, and all else that the reward and the dynamics were found to depend on."""
    schema = data.schema
    waiting = _read_by_reward(data, reward) + list(map(Input, schema.with_role("observation")))
    waiting += [input_ for factor in data.dynamics.values() for input_ in factor.found_inputs]
    waiting += filter(schema.is_across_columns, map(Input, schema.with_role("derived")))
    waiting += [] if permissions is None else permissions.inputs
    inputs: set[Input] = set()
    while waiting:
        input_ = waiting.pop()
        input_ = Input(input_.variable) if input_.lag == NEXT else input_
        column = schema.variables[input_.variable]
        is_known = column.role in ("observation", "covariate", "derived") or input_.lag > 0
        if input_ in inputs or not is_known:
            continue
        inputs.add(input_)
        if input_.lag > 0:  # what it will be at the next step
            waiting.append(Input(input_.variable, input_.lag - 1))
        if column.is_forecast:
            waiting += data.factors[input_.variable].found_inputs
    return sorted(inputs)


def present_practice(
    data: FactoredData, panel: Panel, team: "core.Team", on_progress: ProgressCallback
) -> dict[int, Factor]:
    """The logging policy given the present step alone. It is fitted if need be."""
    schema, practice = data.schema, data.factors_of("action")
    if not any(needs_earlier_steps(schema, input_) for input_ in inputs_of(practice)):
        return practice
    specs = {
        variable: replace(spec, parents=data.parents.get(variable), has_running_inputs=False)
        for variable, spec in factor_specs(schema, 0, "auto", None, None).items()
    }
    return search_practice(Panel(schema, panel.logs), specs, team, on_progress)

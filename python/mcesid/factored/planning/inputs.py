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


def _is_running(schema: Schema, input_: Input) -> bool:
    """Apart from the step, which whoever applies a plan can tell."""
    return schema.variables[input_.variable].is_running and not schema.is_step(input_)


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


def nested_input_sets(schema: Schema, inputs: list[Input]) -> list[list[Input]]:
    """The present step alone, then with earlier values, and then with the running inputs."""
    values = [input_ for input_ in inputs if not _is_running(schema, input_)]
    present = [input_ for input_ in values if not input_.lag]
    return list(map(list, dict.fromkeys(map(tuple, (present, values, inputs)))))


def practice_given(
    inputs: list[Input],
    data: FactoredData,
    panel: Panel,
    team: "core.Team",
    on_progress: ProgressCallback,
) -> dict[int, Factor]:
    """The logging policy with no more of the past than those inputs have, fitted if need be."""
    schema, practice = data.schema, data.factors_of("action")
    history = max(input_.lag for input_ in inputs)
    reads_more = any(
        input_.reach > history or _is_running(schema, input_) for input_ in inputs_of(practice)
    )
    if not reads_more or any(_is_running(schema, input_) for input_ in inputs):
        return practice
    specs = {
        variable: replace(spec, parents=data.parents.get(variable), has_running_inputs=False)
        for variable, spec in factor_specs(schema, history, "auto", None, None).items()
    }
    return search_practice(Panel(schema, panel.logs), specs, team, on_progress)

"""A factored model's summary."""

from mcesid.base.wording import counted, number
from mcesid.factored.model_data import FactoredData, history_of
from mcesid.factored.variables import Variable
from mcesid.reports.sections import Fact
from mcesid.spaces.wording import describe_axis
from mcesid.specs.final_outcomes import describe_final_outcome

_HEADINGS = {"observation": "Observations", "action": "Actions", "covariate": "Covariates"}
_MOST_SHOWN = 12


def _column_line(column: Variable) -> str:
    text = describe_axis(column.display_axis)
    if column.is_binned_by_model and column.axis.edges is not None:
        text = f"numbers from {number(column.axis.edges[0])} to {number(column.axis.edges[-1])}"
        if column.role != "covariate":
            text += f", on {counted(column.levels, 'bin')}"
    if column.drift is not None:
        text += f"; changes by {column.drift:g} each step" if column.drift else "; fixed"
    return f"{column.name}: {text}"


def _input_line(data: FactoredData, variable: int) -> str:
    variables, factor = data.schema.variables, data.factors[variable]
    name = variables[variable].name
    if variables[variable].role == "action":
        name += " (as logged)"
    inputs = ", ".join(input_.name(variables) for input_ in factor.found_inputs)
    line = f"{name}: {inputs or 'nothing'}"
    interactions = factor.interactions
    return f"{line}; {counted(len(interactions), 'interaction')}" if interactions else line


def _under(heading: str, lines: list[str]) -> list[Fact]:
    if len(lines) > _MOST_SHOWN + 1:
        lines = [*lines[:_MOST_SHOWN], f"and {len(lines) - _MOST_SHOWN:,} more"]
    return [("" if place else heading, line) for place, line in enumerate(lines)]


def facts_of(data: FactoredData) -> list[Fact]:
    variables = data.schema.variables
    episodes = counted(data.starts.weights.sum(), "episode")
    facts = [("Logs", f"{episodes}, {counted(data.transitions, 'transition')}")]
    for role, heading in _HEADINGS.items():
        facts += _under(
            heading, [_column_line(column) for column in variables if column.role == role]
        )
    facts += _under("Inputs", [_input_line(data, variable) for variable in data.actions_last])
    if data.schema.final_step is not None:
        facts.append(("Reward", describe_final_outcome(data.schema.final_step)))
    facts.append(("History", counted(history_of(data.dynamics), "earlier step")))
    return facts + data.report.estimation_lines() + data.report.outcome_lines()

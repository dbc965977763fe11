"""A factored model in a few lines of text."""

from mcesid.base.wording import aligned, counted, number
from mcesid.factored.model_data import FactoredData, history_of
from mcesid.spaces.wording import describe_axis

_HEADINGS = {"observation": "Observations", "action": "Actions", "covariate": "Covariates"}
_MOST_SHOWN = 12


def _column_lines(data: FactoredData, role: str) -> list[str]:
    lines = []
    for own in map(data.schema.variables.__getitem__, data.schema.with_role(role)):
        text = describe_axis(own.listing)
        if own.is_binned_by_model and own.axis.edges is not None:
            text = "numbers from {} to {}".format(*map(number, own.axis.edges[[0, -1]]))
            text += f", on {counted(own.levels, 'bin')}" * (role != "covariate")
        if own.drift is not None:
            text += f"; changes by {own.drift:g} each step" if own.drift else "; fixed"
        lines.append(f"{own.name}: {text}")
    return lines


def _input_lines(data: FactoredData) -> list[str]:
    variables, lines = data.schema.variables, []
    for variable in sorted(data.factors, key=lambda own: variables[own].role == "action"):
        design = data.factors[variable].design
        joined = len({term.inputs for term in design.terms if len(term.views) > 1})
        name = variables[variable].name + " (as logged)" * (variables[variable].role == "action")
        inputs = ", ".join(own.name(variables) for own in design.held) or "nothing"
        lines.append(f"{name}: {inputs}" + f"; {counted(joined, 'interaction')}" * (joined > 0))
    return lines


def _under(heading: str, lines: list[str]) -> list[tuple[str, str]]:
    if len(lines) > _MOST_SHOWN + 1:
        lines = [*lines[:_MOST_SHOWN], f"and {len(lines) - _MOST_SHOWN:,} more"]
    return [(heading * (place == 0), line) for place, line in enumerate(lines)]


def summarise(data: FactoredData) -> str:
    logged = counted(data.starts.weights.sum(), "episode"), counted(data.transitions, "transition")
    lines = [("Logs", ", ".join(logged))]
    for role, heading in _HEADINGS.items():
        lines += _under(heading, _column_lines(data, role))
    lines += _under("Inputs", _input_lines(data))
    lines.append(("History", counted(history_of(data.dynamics), "earlier step")))
    lines += data.report.estimation_lines() + data.report.outcome_lines()
    return "\n".join([f"Factored model: {data.report.method}", *aligned(lines)])

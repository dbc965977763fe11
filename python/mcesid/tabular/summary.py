"""A discrete model's summary."""

import numpy as np
import pandas as pd

from mcesid.base.errors import listing
from mcesid.base.wording import counted
from mcesid.reports.sections import Fact, Section, TableBlock
from mcesid.spaces.space import Space
from mcesid.spaces.wording import describe_axis
from mcesid.specs.final_outcomes import describe_final_outcome
from mcesid.tabular.features.classes import ClassAffinity
from mcesid.tabular.model_data import DiscreteData, LogSummary
from mcesid.tabular.probabilities import transition_matrix

_MOST_TERMINAL = 6
_MOST_ACTIONS = 8
# The largest matrix that is shown.
_MOST_COLUMNS = 8
_MOST_ROWS = 32
_INSTRUCTIONS = {"baseline": "baseline SIMD", "v3": "x86-64-v3 (AVX2)", "v4": "x86-64-v4 (AVX-512)"}


def describe(data: DiscreteData) -> Section:
    facts = _system_facts(data)
    if data.logged is not None:
        facts += _log_facts(data, data.logged)
    return Section(facts=facts + _fit_facts(data), blocks=_matrix(data) + _feature_blocks(data))


def _space_facts(heading: str, space: Space) -> list[Fact]:
    grids = [f"a {' x '.join(map(str, space.shape))} grid"] if len(space.shape) > 1 else []
    if space.is_plain:
        return [(heading, f"{len(space):,}: {', '.join([describe_axis(space.axes[0]), *grids])}")]
    kind = grids[0] if grids else "as logged, of" if space.width > 1 else "the bins of"
    columns = [
        ("", f"{name}: {describe_axis(space.levels(index)[0])}")
        for index, name in enumerate(space.column_names)
    ]
    return [(heading, f"{len(space):,}: {kind}"), *columns]


def _system_facts(data: DiscreteData) -> list[Fact]:
    facts = _space_facts("States", data.states) + _space_facts("Actions", data.actions)
    terminal = np.flatnonzero(data.terminal)
    if len(terminal):
        names = list(map(data.states.text, terminal[:_MOST_TERMINAL]))
        if len(terminal) > len(names):
            names.append(f"and {len(terminal) - len(names):,} more")
        facts.append(("Terminal", ", ".join(names)))
    if (data.endings.survival[:, ~data.terminal] < 1).any():
        facts.append(("Endings", "episodes also end by chance, at states that others pass through"))
    if data.endings.action_outcomes:
        facts.append(("Endings", "a step's action can end the episode"))
    if data.outcomes is not None:
        facts.append(("Outcomes", listing(data.outcomes)))
    if data.dynamics.horizon is not None:
        facts.append(("Horizon", counted(data.dynamics.horizon, "step")))
    return facts


def _log_facts(data: DiscreteData, logged: LogSummary) -> list[Fact]:
    visits = logged.visits[~data.terminal]
    steps = counted(visits.sum(), "step" if data.endings.action_outcomes else "transition")
    uses = [
        f"{data.actions.text(action)}: {count:,.0f}"
        for action, count in enumerate(visits.sum(axis=0)[:_MOST_ACTIONS])
    ]
    if len(data.actions) > len(uses):
        uses.append("...")
    facts = [
        ("Logs", f"{steps} in {counted(logged.episodes, 'episode')}"),
        ("Unvisited", f"{int((visits == 0).sum()):,} of {visits.size:,} state-action pairs"),
        ("Action uses", ", ".join(uses)),
    ]
    reading = logged.reading or {}
    if "period" in reading:
        period = f"{reading['period']} in {reading.get('step', 'step')!r}"
        facts.insert(0, ("One step", f"{period}, so the counts below are of periods, not of rows"))
    if "weights" in reading:
        facts.insert(1, ("Weights", f"{reading['weights']!r}, so those are effective numbers"))
    if logged.final_step is not None:
        facts.append(("Reward", describe_final_outcome(logged.final_step)))
    if logged.policies:
        facts.append(("Logged by", listing(logged.policies)))
    return facts


def _fit_facts(data: DiscreteData) -> list[Fact]:
    report, guarantee = data.report, data.guarantee
    facts = report.estimation_lines()
    if data.settings is not None and data.settings.similarity is not None:
        attributes = data.settings.similarity.attributes.shape[1]
        source = f"the logs and {counted(attributes, 'attribute')}" if attributes else "the logs"
        facts.append(("Similar states", f"share evidence, as judged from {source}"))
    if data.logged is not None and data.logged.is_pooled:
        facts.append(("Pooled", "it is the fit to all the groups, with a correction of its own"))
    affinity = data.dynamics.layout.affinity
    if isinstance(affinity, ClassAffinity):
        facts.append(("Similar states", f"share evidence, in {affinity.classes.count} classes"))
    if guarantee is not None:
        bound = "none holds for this recursion"
        if guarantee.certificate is not None:
            bound = f"{guarantee.certificate:.4f} bits an episode"
        residuals = ", ".join(f"{residual:.1e}" for residual in report.residuals)
        facts += [
            ("Entropy", f"{guarantee.entropy:.4f} bits an episode"),
            ("Certificate", f"{bound}; guessing has {guarantee.guessing:.4f}"),
            ("Residuals", f"{residuals} beyond each constraint's slack"),
        ]
    if report.rays is not None:
        facts.append(("Rays", f"{report.rays:,}"))
    if report.ratio_cap is not None:
        facts.append(("Ratio cap", f"{report.ratio_cap:g}"))
    if report.kernels:
        kernels = f"{report.operator} operator, {_INSTRUCTIONS[report.kernels]}"
        facts += report.outcome_lines()
        facts.append(("Kernels", f"{kernels}, {counted(report.threads, 'thread')}"))
    return facts


def _matrix(data: DiscreteData) -> list[TableBlock]:
    """A small stationary model's probabilities, with any probability of ending beside them."""
    states, actions = data.states, data.actions
    is_small = len(states) <= _MOST_COLUMNS and len(states) * len(actions) <= _MOST_ROWS
    if data.dynamics.horizon is not None or not is_small:
        return []
    titles = names = list(map(states.text, range(len(states))))
    if not states.is_plain:
        titles = [f"#{index + 1}" for index in range(len(states))]
        names = [f"{title} {name}" for title, name in zip(titles, names, strict=True)]
    if len(actions) > 1:
        names = [
            f"{name}, {actions.text(action)}" for name in names for action in range(len(actions))
        ]
    going_on = data.endings.going_on.reshape(-1, 1)
    matrix = transition_matrix(data, False, 0).reshape(-1, len(states))
    table = pd.DataFrame(matrix * going_on, columns=titles)
    if data.endings.action_outcomes:
        table["ends"] = 1 - going_on
    table.insert(0, "", names)
    source = "state and action" if len(actions) > 1 else "state"
    caption = f"From each {source} to the next state"
    return [TableBlock(caption, table[data.is_live_row], "{:.3f}".format)]


def _feature_blocks(data: DiscreteData) -> list[TableBlock]:
    report = data.report
    if not report.blocks or report.penalty is None:
        return []
    table = pd.DataFrame(report.blocks, columns=["Feature block", "Features"])
    table["Penalty"] = np.broadcast_to(report.penalty, len(table))
    return [TableBlock("", table, "{:.3g}".format)]

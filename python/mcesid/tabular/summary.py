"""A model in a few lines of text."""

import numpy as np
import pandas as pd

from mcesid.base.errors import listing
from mcesid.base.wording import aligned
from mcesid.spaces.space import Axis, Space
from mcesid.tabular.model_data import ModelData
from mcesid.tabular.probabilities import transition_matrix

_MOST_LISTED = 6
_MOST_IN_MATRIX, _MOST_ROWS = 8, 32


def _counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def _describe_axis(axis: Axis) -> str:
    if axis.edges is not None:
        inner = [f"{edge:.6g}" for edge in axis.edges[1:-1]]
        shown = inner if len(inner) <= _MOST_LISTED else [*inner[:3], "...", *inner[-2:]]
        return f"{_counted(len(axis), 'bin')}, cut at {', '.join(shown) or 'nothing'}"
    if len(axis) <= _MOST_LISTED:
        return listing(axis.labels)
    return f"{axis.labels[0]!r} to {axis.labels[-1]!r}"


def _space_lines(heading: str, space: Space) -> list[tuple[str, str]]:
    grid = f"a {' x '.join(map(str, space.shape))} grid" * (len(space.shape) > 1)
    if space.is_plain:
        return [
            (heading, f"{len(space):,}: {_describe_axis(space.axes[0])}{', ' * bool(grid)}{grid}")
        ]
    names = space.columns(np.zeros(0, dtype=np.int64))
    return [
        (
            heading,
            f"{len(space):,}: {grid or ('as logged, of' if space.width > 1 else 'the bins of')}",
        ),
        *(("", f"{name}: {_describe_axis(space.levels(i)[0])}") for i, name in enumerate(names)),
    ]


def _matrix_lines(data: ModelData) -> list[str]:
    """A small stationary model's probabilities, with any chance of ending beside them."""
    states, actions = data.states, data.actions
    if (
        data.dynamics.horizon is not None
        or len(states) > _MOST_IN_MATRIX
        or len(states) * len(actions) > _MOST_ROWS
    ):
        return []
    names = [states.text(index) for index in range(len(states))]
    table = pd.DataFrame(transition_matrix(data, False, 0).reshape(-1, len(states)))
    table.columns = pd.Index(names if states.is_plain else [f"#{i + 1}" for i in range(len(names))])
    if data.endings is not None:
        table = table.mul(data.endings.going_on.ravel(), axis=0)
        table["ends"] = 1 - data.endings.going_on.ravel()
    table.index = pd.Index(
        f"#{i + 1} " * (not states.is_plain)
        + name
        + f", {actions.text(action)}" * (len(actions) > 1)
        for i, name in enumerate(names)
        for action in range(len(actions))
    )
    shown = table[np.repeat(~data.terminal, len(actions))].to_string(float_format="{:.3f}".format)
    heading = f"  From each state{' and action' * (len(actions) > 1)} to the next state"
    return ["", heading, *(f"  {line}" for line in shown.splitlines())]


def _system_lines(data: ModelData) -> list[tuple[str, str]]:
    lines = _space_lines("States", data.states) + _space_lines("Actions", data.actions)
    if data.terminal.any():
        terminal = np.flatnonzero(data.terminal)
        more = f", and {len(terminal) - _MOST_LISTED:,} more" * (len(terminal) > _MOST_LISTED)
        lines.append(("Terminal", ", ".join(map(data.states.text, terminal[:_MOST_LISTED])) + more))
    if (data.survival[:, ~data.terminal] < 1).any():
        lines.append(("Endings", "episodes also end by chance, at states that others pass through"))
    if data.endings is not None:
        lines.append(("Endings", "a step's action can end the episode"))
    if data.outcomes is not None:
        lines.append(("Outcomes", listing(data.outcomes)))
    if data.dynamics.horizon is not None:
        lines.append(("Horizon", _counted(data.dynamics.horizon, "step")))
    if logged := data.logged:
        noun = "transition" if data.endings is None else "step"
        visits = logged.visits[~data.terminal]
        lines += [
            (
                "Logs",
                f"{_counted(visits.sum(), noun)} in {_counted(logged.episodes, 'episode')}",
            ),
            ("Unvisited", f"{int((visits == 0).sum()):,} of {visits.size:,} state-action pairs"),
            (
                "Action uses",
                ", ".join(
                    f"{data.actions.text(action)}: {visits[:, action].sum():,.0f}"
                    for action in range(min(len(data.actions), 8))
                )
                + (", ..." if len(data.actions) > 8 else ""),
            ),
        ]
        if logged.policies:
            lines.append(("Logged by", listing(logged.policies)))
    return lines


def _fit_lines(data: ModelData) -> list[tuple[str, str]]:
    report = data.report
    lines = report.estimation_lines()
    if similarity := data.settings and data.settings.similarity:
        width = similarity.attributes.shape[1]
        source = f" and {_counted(width, 'attribute')}" * (width > 0)
        lines.append(("Similar states", f"share evidence, as judged from the logs{source}"))
    if guarantee := data.guarantee:
        bound = (
            "none holds for this recursion"
            if guarantee.certificate is None
            else f"{guarantee.certificate:.4f} bits an episode"
        )
        lines += [
            ("Entropy", f"{guarantee.entropy:.4f} bits an episode"),
            ("Certificate", f"{bound}; guessing has {guarantee.guessing:.4f}"),
            (
                "Residuals",
                ", ".join(f"{residual:.1e}" for residual in report.residuals)
                + " beyond each constraint's slack",
            ),
        ]
    if report.rays is not None:
        lines.append(("Rays", f"{report.rays:,}"))
    if report.ratio_cap is not None:
        lines.append(("Ratio cap", f"{report.ratio_cap:g}"))
    if report.kernels:
        lines += [
            *report.outcome_lines(),
            (
                "Kernels",
                f"{report.operator} operator, {_INSTRUCTIONS[report.kernels]}, "
                f"{_counted(report.threads, 'thread')}",
            ),
        ]
    return lines


_INSTRUCTIONS = {"baseline": "baseline SIMD", "v3": "x86-64-v3 (AVX2)", "v4": "x86-64-v4 (AVX-512)"}


def _block_lines(data: ModelData) -> list[str]:
    report = data.report
    if not report.blocks or report.penalty is None:
        return []
    width = max(len(name) for name, _ in (*report.blocks, ("Feature block", 0)))
    penalties = np.broadcast_to(report.penalty, len(report.blocks))
    return ["", f"  {'Feature block':<{width}}  Features   Penalty"] + [
        f"  {name:<{width}}  {size:>8,}  {penalty:>8.3g}"
        for (name, size), penalty in zip(report.blocks, penalties, strict=True)
    ]


def summarise(data: ModelData) -> str:
    facts = aligned(_system_lines(data) + _fit_lines(data))
    return "\n".join(
        [f"Discrete model: {data.report.method}", *facts, *_matrix_lines(data), *_block_lines(data)]
    )

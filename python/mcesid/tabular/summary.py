"""A model in a few lines of text."""

import numpy as np

from mcesid.base.errors import listing
from mcesid.optimise.report import aligned
from mcesid.spaces.space import Space
from mcesid.tabular.model_data import ModelData


def _counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def _describe(space: Space) -> str:
    if len(space) <= 6:
        return listing(space.labels())
    grid = f", a {' x '.join(map(str, space.shape))} grid" if len(space.shape) > 1 else ""
    return f"{space.label(0)!r} to {space.label(len(space) - 1)!r}{grid}"


def _system_lines(data: ModelData) -> list[tuple[str, str]]:
    lines = [
        ("States", f"{len(data.states):,}: {_describe(data.states)}"),
        ("Actions", f"{len(data.actions):,}: {_describe(data.actions)}"),
    ]
    if data.terminal.any():
        lines.append(("Terminal", listing(map(data.states.label, np.flatnonzero(data.terminal)))))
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
                    f"{data.actions.label(action)!r}: {visits[:, action].sum():,.0f}"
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
    return "\n".join([f"Discrete model: {data.report.method}", *facts, *_block_lines(data)])

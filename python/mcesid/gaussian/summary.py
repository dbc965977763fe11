"""A Gaussian model in a few lines of text."""

import numpy as np

from mcesid.base.arrays import AnyArray
from mcesid.base.errors import listing
from mcesid.gaussian.model_data import GaussianParts
from mcesid.optimise.report import aligned

_SHOWN_POLES = 6
_SHOWN_COEFFICIENTS = 40


def poles(parts: GaussianParts) -> AnyArray:
    """The roots of the autoregression, largest first. A delay's poles at 0 are left out."""
    size = parts.system.lags.na * parts.system.lags.outputs
    roots = np.linalg.eigvals(parts.system.state_space().transition[:size, :size])
    return roots[np.argsort(-np.abs(roots), kind="stable")]


def _facts(parts: GaussianParts) -> list[tuple[str, str]]:
    lags, report, roots = parts.system.lags, parts.report, poles(parts)
    shown = [
        f"{r.real:.4f}" + (f" +/- {r.imag:.4f}j" if r.imag else "") for r in roots if r.imag >= 0
    ]
    stability = "stable" if np.abs(roots).max(initial=0) < 1 else "UNSTABLE"
    lines = [
        ("Outputs", listing(parts.channels.outputs)),
        ("Inputs", listing(parts.channels.inputs) or "none"),
    ]
    if parts.entropy is not None:
        lines += [
            ("Horizon", f"{parts.system.horizon:,} steps"),
            ("Entropy", f"{parts.entropy:.4f} bits an episode"),
        ]
    else:
        lines += [
            (
                "Lags",
                f"{lags.na} of the outputs"
                + (f", {lags.nb} of the inputs, delay {lags.delay}" if lags.inputs else ""),
            ),
            (
                "Poles",
                f"{stability}: "
                f"{', '.join(shown[:_SHOWN_POLES])}{', ...' * (len(shown) > _SHOWN_POLES)}",
            ),
        ]
    return lines + report.estimation_lines() + report.outcome_lines()


def _cell(value: float, style: str, width: int) -> str:
    return ("-" if np.isnan(value) else format(value, style if abs(value) < 1e6 else ".2g")).rjust(
        width
    )


def _fit_lines(parts: GaussianParts) -> list[str]:
    if parts.diagnostics is None:
        return []
    width = max(map(len, (*parts.channels.outputs, "Output")))
    rows = zip(
        parts.channels.outputs, parts.diagnostics.fits.T, parts.diagnostics.p_values.T, strict=True
    )
    return [
        "",
        f"  On {parts.diagnostics.transitions:,} training transitions. A p below 0.05 suggests "
        "more lags, or another model.",
        f"  {'Output':<{width}}  One-step fit  Free-run fit  No-change fit  Whiteness p  Input "
        "correlation p",
        *(
            f"  {name:<{width}}{_cell(fit[0], '.2f', 13)}%{_cell(fit[1], '.2f', 13)}%"
            f"{_cell(fit[2], '.2f', 14)}%{_cell(p[0], '.3f', 13)}{_cell(p[1], '.3f', 21)}"
            for name, fit, p in rows
        ),
    ]


def _coefficient_lines(parts: GaussianParts) -> list[str]:
    errors, lags, names = parts.standard_errors, parts.system.lags, parts.channels.names
    if errors is None or errors.size > _SHOWN_COEFFICIENTS:
        return []
    regressors = zip(lags.channel[: lags.regressors], lags.age, strict=False)
    terms = [f"{names[channel]}[t{f'-{age}' if age else ''}]" for channel, age in regressors] + [
        "offset"
    ]
    width, lines = max(map(len, terms)), []
    for name, values, spreads in zip(
        parts.channels.outputs, parts.system.coefficients[0], errors, strict=True
    ):
        lines += ["", f"  {name}[t+1], with standard errors"]
        lines += [
            f"    {term:<{width}}  {value:>12.6g}  +/- {spread:.2g}"
            for term, value, spread in zip(terms, values, spreads, strict=True)
            if value or spread
        ]
    return lines


def summarise(parts: GaussianParts) -> str:
    facts = aligned(_facts(parts))
    return "\n".join(
        [
            f"Gaussian model: {parts.report.method}",
            *facts,
            *_fit_lines(parts),
            *_coefficient_lines(parts),
        ]
    )

"""A Gaussian model in a few lines of text."""

from itertools import product

import numpy as np

from mcesid.base.errors import listing
from mcesid.base.wording import aligned
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.responses import dc_gain
from mcesid.gaussian.system import grows

_SHOWN_POLES = 6
_SHOWN_COEFFICIENTS = 40


def _gain_lines(data: GaussianData) -> list[tuple[str, str]]:
    pairs = list(product(data.channels.outputs, data.channels.drivers))
    if data.uncertainty is None or len(pairs) > _SHOWN_COEFFICIENTS or grows(data.system.poles):
        return []
    gain = dc_gain(data)
    lines = [
        ("Gain", f"{source} to {output}: {value:.4g}, 95% band {low:.4g} to {high:.4g}")
        for (output, source), value, low, high in zip(
            pairs, gain.value.flat, *(end.flat for end in gain._ends), strict=True
        )
    ]
    return lines + ([("Note", data.band_caution)] if lines and data.band_caution else [])


def _facts(data: GaussianData) -> list[tuple[str, str]]:
    lags, report, roots = data.system.lags, data.report, data.system.poles
    shown = [
        f"{r.real:.4f}" + (f" +/- {r.imag:.4f}j" if r.imag else "") for r in roots if r.imag >= 0
    ]
    stability = "stable" if np.abs(roots).max(initial=0) < 1 else "UNSTABLE"
    lines = [
        ("Outputs", listing(data.channels.outputs)),
        ("Inputs", listing(data.channels.inputs) or "none"),
    ]
    if data.channels.disturbances:
        lines.append(("Disturbances", listing(data.channels.disturbances)))
    if data.entropy is not None:
        lines += [
            ("Horizon", f"{data.system.horizon:,} steps"),
            ("Entropy", f"{data.entropy:.4f} bits an episode"),
        ]
    else:
        lines += [
            (
                "Lags",
                f"{lags.na} of the outputs"
                + (f", {lags.nb} of the inputs, delay {lags.delay}" if lags.inputs else "")
                + ", with feedthrough" * lags.feedthrough,
            ),
            (
                "Poles",
                f"{stability}: "
                f"{', '.join(shown[:_SHOWN_POLES])}{', ...' * (len(shown) > _SHOWN_POLES)}",
            ),
        ]
    return lines + _gain_lines(data) + report.estimation_lines() + report.outcome_lines()


def _cell(value: float, style: str, width: int) -> str:
    return ("-" if np.isnan(value) else format(value, style if abs(value) < 1e6 else ".2g")).rjust(
        width
    )


def _fit_lines(data: GaussianData) -> list[str]:
    if data.diagnostics is None:
        return []
    width = max(map(len, (*data.channels.outputs, "Output")))
    rows = zip(
        data.channels.outputs, data.diagnostics.fits.T, data.diagnostics.p_values.T, strict=True
    )
    return [
        "",
        f"  On {data.diagnostics.transitions:,} training transitions. A p below 0.05 suggests "
        "more lags, or another model.",
        f"  {'Output':<{width}}  One-step fit  Free-run fit  No-change fit  Whiteness p  Input "
        "correlation p",
        *(
            f"  {name:<{width}}{_cell(fit[0], '.2f', 13)}%{_cell(fit[1], '.2f', 13)}%"
            f"{_cell(fit[2], '.2f', 14)}%{_cell(p[0], '.3f', 13)}{_cell(p[1], '.3f', 21)}"
            for name, fit, p in rows
        ),
    ]


def _coefficient_lines(data: GaussianData) -> list[str]:
    errors, lags, names = data.standard_errors, data.system.lags, data.channels.names
    if errors is None or errors.size > _SHOWN_COEFFICIENTS:
        return []
    regressors = zip(lags.channel[: lags.regressors], lags.age, strict=False)
    terms = [f"{names[channel]}[t{f'{-age:+}' if age else ''}]" for channel, age in regressors] + [
        "offset"
    ]
    width, lines = max(map(len, terms)), []
    for name, values, spreads in zip(
        data.channels.outputs, data.system.coefficients[0], errors, strict=True
    ):
        lines += ["", f"  {name}[t+1], with standard errors"]
        lines += [
            f"    {term:<{width}}  {value:>12.6g}  +/- {spread:.2g}"
            for term, value, spread in zip(terms, values, spreads, strict=True)
            if value or spread
        ]
    return lines


def summarise(data: GaussianData) -> str:
    facts = aligned(_facts(data))
    return "\n".join(
        [
            f"Gaussian model: {data.report.method}",
            *facts,
            *_fit_lines(data),
            *_coefficient_lines(data),
        ]
    )

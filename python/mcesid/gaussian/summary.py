"""A Gaussian model's summary, its diagnosis, and its responses as tables."""

from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from mcesid.base.arrays import Floats
from mcesid.base.errors import listing
from mcesid.evaluation.diagnosis import Diagnosis
from mcesid.gaussian.diagnostics import SIGNIFICANT_P
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.responses import Band, dc_gain
from mcesid.gaussian.system import POLE_ROUNDING, is_unstable
from mcesid.reports.sections import Fact, TableBlock

_SHOWN_POLES = 6
_SHOWN_COEFFICIENTS = 40
_FINDINGS = {
    "whiteness_p": "seem to follow their own past, which suggests more lags",
    "input_correlation_p": (
        "seem to follow the inputs, which suggests more lags or feedthrough, unless a controller "
        "was running"
    ),
}


def residual_diagnosis(table: pd.DataFrame) -> Diagnosis:
    """From a table with a row for each output."""
    warnings = [
        f"The residuals of {listing(table.index[table[column] < SIGNIFICANT_P])} {finding}."
        for column, finding in _FINDINGS.items()
        if (table[column] < SIGNIFICANT_P).any()
    ]
    return Diagnosis(table, "Fits in percent, and tests of the residuals", warnings)


def gain_table(data: GaussianData, band: Band) -> pd.DataFrame:
    return _band_table(data, band, {}, {"value": band.value})


def step_table(data: GaussianData, band: Band) -> pd.DataFrame:
    table = _band_table(data, band, {"step": range(len(band.value))}, {"value": band.value})
    if data.period is not None:
        table["time"] = table.step * data.period.length
    return table


def frequency_table(data: GaussianData, band: Band, frequencies: Any) -> pd.DataFrame:
    columns = {"phase_degrees": np.angle(band.value, deg=True), "magnitude": np.abs(band.value)}
    return _band_table(data, band, {"frequency": frequencies}, columns)


def _band_table(
    data: GaussianData, band: Band, leading_axes: dict[str, Any], columns: dict[str, Floats]
) -> pd.DataFrame:
    """With a row for each entry of the band."""
    axes = leading_axes | {"output": data.channels.outputs, "input": data.channels.exogenous}
    index = pd.MultiIndex.from_product(list(axes.values()), names=list(axes))
    columns = columns | {"lower": band.lower, "upper": band.upper}
    table = pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)
    return table.reset_index()


def _pole_fact(data: GaussianData) -> Fact:
    poles = data.system.poles
    texts = [
        f"{pole.real:.4f} +/- {pole.imag:.4f}j" if pole.imag else f"{pole.real:.4f}"
        for pole in poles[poles.imag >= 0]
    ]
    if len(texts) > _SHOWN_POLES:
        texts[_SHOWN_POLES:] = ["..."]
    stability = "stable" if np.abs(poles).max(initial=0) < 1 - POLE_ROUNDING else "integrating"
    if is_unstable(poles):
        stability = "UNSTABLE"
    return "Poles", f"{stability}: {', '.join(texts)}"


def _lag_fact(data: GaussianData) -> Fact:
    lags = data.system.lags
    parts = [f"{lags.na} of the outputs"]
    if lags.inputs:
        parts += f"{lags.nb} of the inputs", f"delay {lags.delay}"
    if lags.feedthrough:
        parts.append("with feedthrough")
    return "Lags", ", ".join(parts)


def _noise_facts(data: GaussianData) -> list[Fact]:
    if data.system.noise_filter is None:
        return []
    return [("Noise", "added to each output, with dynamics of its own")]


def _gain_facts(data: GaussianData) -> list[Fact]:
    pairs = list(product(data.channels.outputs, data.channels.exogenous))
    if (
        data.uncertainty is None
        or len(pairs) > _SHOWN_COEFFICIENTS
        or is_unstable(data.system.poles)
    ):
        return []
    gain = dc_gain(data)
    figures = np.column_stack([gain.value.ravel(), *gain._ends.reshape(2, -1)])
    facts = [
        ("Gain", f"{source} to {output}: {value:.4g}, 95% band {lower:.4g} to {upper:.4g}")
        for (output, source), (value, lower, upper) in zip(pairs, figures, strict=True)
    ]
    if facts and data.band_warning:
        facts.append(("Note", data.band_warning))
    return facts


def facts_of(data: GaussianData) -> list[Fact]:
    channels, report = data.channels, data.report
    facts = [("Outputs", listing(channels.outputs)), ("Inputs", listing(channels.inputs) or "none")]
    if channels.disturbances:
        facts.append(("Disturbances", listing(channels.disturbances)))
    if data.period is not None:
        facts.append(("Period", str(data.period)))
    if data.entropy is None:
        facts += _lag_fact(data), _pole_fact(data), *_noise_facts(data)
    else:
        facts.append(("Horizon", f"{data.system.horizon:,} steps"))
        facts.append(("Entropy", f"{data.entropy:.4f} bits an episode"))
    return facts + _gain_facts(data) + report.estimation_lines() + report.outcome_lines()


def tables_of(data: GaussianData) -> list[TableBlock]:
    tables = []
    if data.diagnostics is not None:
        caption = (
            f"Fits in percent, on {data.diagnostics.transitions:,} training transitions. A p below "
            "0.05 suggests more lags, or another model."
        )
        fits = data.diagnostics.table(data.channels.outputs).reset_index().round(3)
        tables.append(TableBlock(caption, fits, "{:.4g}".format))
    errors, lags, names = data.standard_errors, data.system.lags, data.channels.names
    if errors is None or errors.size > _SHOWN_COEFFICIENTS:
        return tables
    terms = [
        f"{names[channel]}[t{-age:+}]" if age else f"{names[channel]}[t]"
        for channel, age in lags.terms
    ]
    for index, output in enumerate(data.channels.outputs):
        coefficients = data.system.coefficients[0][index]
        table = pd.DataFrame({"term": [*terms, "offset"], "coefficient": coefficients})
        table["standard_error"] = [f"{error:.2g}" for error in errors[index]]
        is_free = (coefficients != 0) | (errors[index] != 0)
        tables.append(TableBlock(f"{output}[t+1]", table[is_free], "{:.6g}".format))
    return tables

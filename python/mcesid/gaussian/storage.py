"""The schema of a Gaussian model."""

from typing import Any

import numpy as np

from mcesid.base.checks import LONGEST_HORIZON, number_in, whole_number
from mcesid.formats.common import (
    Document,
    array_if_in,
    array_in,
    optional,
    read_horizon,
    read_reading,
    read_report,
    write_reading,
    write_report,
)
from mcesid.gaussian.design import Lags
from mcesid.gaussian.diagnostics import Diagnostics
from mcesid.gaussian.high_order import HighOrderArx
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.policy import LinearPolicy
from mcesid.gaussian.signals import Channels
from mcesid.gaussian.system import System
from mcesid.gaussian.uncertainty import Uncertainty


def _write_diagnostics(diagnostics: Diagnostics) -> Document:
    return {
        "transitions": diagnostics.transitions,
        "fits": diagnostics.fits,
        "autocorrelation": diagnostics.autocorrelation,
        "input_correlation": diagnostics.input_correlation,
        "p_values": diagnostics.p_values,
        "same_row_correlation": diagnostics.same_row_correlation,
    }


def _read_diagnostics(document: Document) -> Diagnostics:
    return Diagnostics(
        transitions=document["transitions"],
        fits=document["fits"],
        autocorrelation=document["autocorrelation"],
        input_correlation=document["input_correlation"],
        p_values=document["p_values"],
        same_row_correlation=document.get("same_row_correlation"),
    )


def _write_policy(policy: LinearPolicy) -> Document:
    return {"gain": policy.gain, "offset": policy.offset, "covariance": policy.covariance}


def _read_policy(document: Document) -> LinearPolicy:
    return LinearPolicy(document["gain"], document["offset"], document["covariance"])


def _write_uncertainty(uncertainty: Uncertainty) -> Document:
    return {
        "changes": uncertainty.changes,
        "mixing": uncertainty.mixing,
        "samples": uncertainty.samples,
    }


def _read_uncertainty(document: Document, lags: Lags) -> Uncertainty:
    mixing = array_if_in(document, "mixing", (lags.outputs, lags.outputs))
    rows = lags.outputs if mixing is None else 1
    changes = array_in(document, "changes", (None, rows, lags.regressors + 1))
    return Uncertainty(changes, mixing, number_in(document["samples"], "samples", 0))


def _write_system(system: System) -> Document:
    return {
        "na": system.lags.na,
        "nb": system.lags.nb,
        "delay": system.lags.delay,
        "feedthrough": system.lags.feedthrough,
        "horizon": system.horizon,
        "coefficients": system.coefficients,
        "covariances": system.covariances,
    }


def _read_lag(value: Any) -> int:
    return whole_number(value, "A lag or delay", 0, LONGEST_HORIZON)


def _read_lags(document: Document, channels: Channels) -> Lags:
    inputs = len(channels.exogenous)
    undelayed = Lags(
        outputs=len(channels.outputs),
        inputs=inputs,
        na=_read_lag(document["na"]),
        nb=_read_lag(document["nb"]),
        delay=0,
        feedthrough=bool(document.get("feedthrough")),
    )
    delays = np.broadcast_to(document["delay"], inputs)  # a single delay serves every input
    return undelayed.with_delays([_read_lag(delay) for delay in delays])


def _read_system(document: Document, channels: Channels) -> System:
    horizon = read_horizon(document)
    lags = _read_lags(document, channels)
    steps = horizon or 1
    coefficients = array_in(document, "coefficients", (steps, lags.outputs, lags.regressors + 1))
    covariances = array_in(document, "covariances", (steps, lags.outputs, lags.outputs))
    return System(lags, coefficients, covariances, horizon)


def _state_size(lags: Lags) -> int:
    return max(lags.na, 1) * lags.outputs + max(lags.past_actions - 1, 0) * lags.inputs


def _write_high_order(high_order: HighOrderArx) -> Document:
    return {
        **_write_system(high_order.system),
        "uncertainty": _write_uncertainty(high_order.uncertainty),
        "history": high_order.history,
        "is_white": high_order.is_white,
    }


def _read_high_order(document: Document, channels: Channels, model_lags: Lags) -> HighOrderArx:
    system = _read_system(document, channels)
    if system.horizon is not None or not set(model_lags.terms) <= set(system.lags.terms):
        raise ValueError("the high-order model does not contain the model")
    uncertainty = _read_uncertainty(document["uncertainty"], system.lags)
    history = array_in(document, "history", (_state_size(system.lags), _state_size(model_lags) + 1))
    return HighOrderArx(system, uncertainty, history, bool(document["is_white"]))


def write_gaussian(data: GaussianData) -> Document:
    return {
        "outputs": data.channels.outputs,
        "inputs": data.channels.inputs,
        "disturbances": data.channels.disturbances,
        **_write_system(data.system),
        "initial_mean": data.initial_mean,
        "initial_covariance": data.initial_covariance,
        "policy": _write_policy(data.policy),
        "report": write_report(data.report),
        "standard_errors": data.standard_errors,
        "uncertainty": optional(_write_uncertainty, data.uncertainty),
        "longer": optional(_write_high_order, data.high_order),
        "levels": data.levels,
        "diagnostics": optional(_write_diagnostics, data.diagnostics),
        "entropy": data.entropy,
        "reading": optional(write_reading, data.reading),
    }


def read_gaussian(document: Document) -> GaussianData:
    channels = Channels(
        tuple(document["outputs"]),
        tuple(document["inputs"]),
        tuple(document.get("disturbances", ())),
    )
    system = _read_system(document, channels)
    lags = system.lags
    state_size = _state_size(lags)
    return GaussianData(
        channels=channels,
        system=system,
        initial_mean=array_in(document, "initial_mean", (state_size,)),
        initial_covariance=array_in(document, "initial_covariance", (state_size, state_size)),
        report=read_report(document["report"]),
        policy=_read_policy(document["policy"]),
        standard_errors=document.get("standard_errors"),
        uncertainty=optional(_read_uncertainty, document.get("uncertainty"), lags),
        high_order=optional(_read_high_order, document.get("longer"), channels, lags),
        levels=array_if_in(document, "levels", (3, len(channels.names))),
        diagnostics=optional(_read_diagnostics, document.get("diagnostics")),
        entropy=document.get("entropy"),
        reading=optional(read_reading, document.get("reading")),
    )

"""The schema of a Gaussian model."""

from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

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
from mcesid.gaussian.history import History
from mcesid.gaussian.logged_controller import LoggedController
from mcesid.gaussian.model_data import GaussianData
from mcesid.gaussian.policy import LinearPolicy
from mcesid.gaussian.signals import Channels
from mcesid.gaussian.spikes import spike_table
from mcesid.gaussian.system import NoiseFilter, System
from mcesid.gaussian.uncertainty import UncertainSystem, Uncertainty
from mcesid.logs.segments import SamplingPeriod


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
        "filter_changes": uncertainty.filter_changes,
        "degrees": uncertainty.degrees,
    }


def _read_uncertainty(document: Document, system: System) -> Uncertainty:
    lags = system.lags
    mixing = array_if_in(document, "mixing", (lags.outputs, lags.outputs))
    rows = lags.outputs if mixing is None else 1
    changes = array_in(document, "changes", (None, rows, lags.regressors + 1))
    filter_changes = None
    if system.noise_filter is not None:
        shape = len(changes), *system.noise_filter.polynomials.shape[1:]
        filter_changes = array_in(document, "filter_changes", shape)
    samples = number_in(document["samples"], "samples", 0)
    degrees = optional(number_in, document.get("degrees"), "degrees", 1)
    return Uncertainty(changes, mixing, samples, filter_changes, degrees)


def _read_noise_filter(document: Document, lags: Lags) -> NoiseFilter:
    polynomials = array_in(document, "polynomials", (1, 2, lags.outputs, None))
    size = lags.outputs * (max(lags.na, 1) + polynomials.shape[-1])
    return NoiseFilter(
        polynomials,
        array_in(document, "prior_mean", (size,)),
        array_in(document, "prior_covariance", (size, size)),
    )


def _write_system(system: System) -> Document:
    return {
        "na": system.lags.na,
        "nb": system.lags.nb,
        "delay": system.lags.delay,
        "feedthrough": system.lags.feedthrough,
        "horizon": system.horizon,
        "coefficients": system.coefficients,
        "covariances": system.covariances,
        "noise_filter": optional(asdict, system.noise_filter),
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
    noise_filter = optional(_read_noise_filter, document.get("noise_filter"), lags)
    return System(lags, coefficients, covariances, horizon, noise_filter)


def _write_rival(rival: UncertainSystem, is_white: bool) -> Document:
    return {
        **_write_system(rival.system),
        "uncertainty": _write_uncertainty(rival.uncertainty),
        "is_white": is_white,
    }


def _read_rival(document: Document, channels: Channels, model_lags: Lags) -> UncertainSystem:
    system = _read_system(document, channels)
    if system.horizon is not None or not set(model_lags.terms) <= set(system.lags.terms):
        raise ValueError("the rival does not have the model's lags")
    return UncertainSystem(system, _read_uncertainty(document["uncertainty"], system))


def _read_start(document: Document, lags: Lags) -> History:
    if document.get("start") is None:  # older files hold the distribution of the lag state
        size = lags.state.regressors
        mean = array_in(document, "initial_mean", (size,))
        return History.of_state(lags, mean, array_in(document, "initial_covariance", (size, size)))
    shape = lags.memory, lags.outputs + lags.inputs
    start = document["start"]
    return History(array_in(start, "mean", shape), array_in(start, "deviations", (None, *shape)))


def _read_logged_controller(document: Document, channels: Channels) -> LoggedController:
    inputs = len(channels.inputs)
    return LoggedController(
        array_in(document, "weights", (None, inputs, len(channels.names))),
        array_in(document, "offset", (inputs,)),
        array_in(document, "covariance", (inputs, inputs)),
    )


def _read_period(document: Document) -> SamplingPeriod:
    length = number_in(document["length"], "The period", np.finfo(float).tiny)
    return SamplingPeriod(length, bool(document["is_in_seconds"]))


def _write_spikes(spikes: pd.DataFrame) -> Document:
    return {name: spikes[name].tolist() for name in ("row", "channel", "reading")}


def _read_spikes(document: Document) -> pd.DataFrame:
    return spike_table(document["row"], document["channel"], document["reading"])


def write_gaussian(data: GaussianData) -> Document:
    return {
        "outputs": data.channels.outputs,
        "inputs": data.channels.inputs,
        "disturbances": data.channels.disturbances,
        **_write_system(data.system),
        "start": asdict(data.start),
        "logged_controller": optional(asdict, data.logged_controller),
        "period": optional(asdict, data.period),
        "spikes": optional(_write_spikes, data.spikes),
        "policy": _write_policy(data.policy),
        "report": write_report(data.report),
        "standard_errors": data.standard_errors,
        "uncertainty": optional(_write_uncertainty, data.uncertainty),
        # Saved files fix this name for the rival.
        "longer": optional(_write_rival, data.rival, data.is_rival_white),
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
    rival = document.get("longer")
    return GaussianData(
        channels=channels,
        system=system,
        start=_read_start(document, lags),
        logged_controller=optional(
            _read_logged_controller, document.get("logged_controller"), channels
        ),
        period=optional(_read_period, document.get("period")),
        spikes=optional(_read_spikes, document.get("spikes")),
        report=read_report(document["report"]),
        policy=_read_policy(document["policy"]),
        standard_errors=document.get("standard_errors"),
        uncertainty=optional(_read_uncertainty, document.get("uncertainty"), system),
        rival=optional(_read_rival, rival, channels, lags),
        is_rival_white=rival is not None and bool(rival["is_white"]),
        levels=array_if_in(document, "levels", (3, len(channels.names))),
        diagnostics=optional(_read_diagnostics, document.get("diagnostics")),
        entropy=document.get("entropy"),
        reading=optional(read_reading, document.get("reading")),
    )

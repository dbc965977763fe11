"""The schema of a Gaussian model."""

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

_DIAGNOSTICS = "transitions", "fits", "autocorrelation", "input_correlation", "p_values"
_POLICY = "gain", "offset", "covariance"


def _write_diagnostics(diagnostics: Diagnostics) -> Document:
    return {name: getattr(diagnostics, name) for name in (*_DIAGNOSTICS, "same_row_correlation")}


def _read_diagnostics(document: Document) -> Diagnostics:
    return Diagnostics(
        **{name: document[name] for name in _DIAGNOSTICS},
        same_row_correlation=document.get("same_row_correlation"),
    )


def _write_uncertainty(own: Uncertainty) -> Document:
    return {"changes": own.changes, "mixing": own.mixing, "samples": own.samples}


def _read_uncertainty(document: Document, lags: Lags) -> Uncertainty:
    mixing = array_if_in(document, "mixing", (lags.outputs, lags.outputs))
    shape = None, lags.outputs if mixing is None else 1, lags.regressors + 1
    return Uncertainty(
        array_in(document, "changes", shape), mixing, number_in(document["samples"], "samples", 0)
    )


def _write_system(system: System) -> Document:
    lags = {name: getattr(system.lags, name) for name in ("na", "nb", "delay", "feedthrough")}
    return lags | {
        name: getattr(system, name) for name in ("horizon", "coefficients", "covariances")
    }


def _read_system(document: Document, channels: Channels) -> System:
    outputs, inputs, horizon = len(channels.outputs), len(channels.drivers), read_horizon(document)
    na, nb, *delays = (
        whole_number(count, "A lag or delay", 0, LONGEST_HORIZON)
        for count in (document["na"], document["nb"], *np.broadcast_to(document["delay"], inputs))
    )
    lags = Lags(outputs, inputs, na, nb, 0, bool(document.get("feedthrough"))).with_delays(delays)
    return System(
        lags,
        array_in(document, "coefficients", (horizon or 1, outputs, lags.regressors + 1)),
        array_in(document, "covariances", (horizon or 1, outputs, outputs)),
        horizon,
    )


def _state_size(lags: Lags) -> int:
    return max(lags.na, 1) * lags.outputs + max(lags.past_actions - 1, 0) * lags.inputs


def _write_longer(own: HighOrderArx) -> Document:
    doubt = _write_uncertainty(own.uncertainty)
    return _write_system(own.system) | {
        "uncertainty": doubt,
        "history": own.history,
        "is_white": own.is_white,
    }


def _read_longer(document: Document, channels: Channels, shorter: Lags) -> HighOrderArx:
    system = _read_system(document, channels)
    if system.horizon is not None or not set(shorter.terms) <= set(system.lags.terms):
        raise ValueError("the longer model does not contain the model")
    doubt = _read_uncertainty(document["uncertainty"], system.lags)
    shape = _state_size(system.lags), _state_size(shorter) + 1
    return HighOrderArx(
        system, doubt, array_in(document, "history", shape), bool(document["is_white"])
    )


def write_gaussian(data: GaussianData) -> Document:
    return {
        "outputs": data.channels.outputs,
        "inputs": data.channels.inputs,
        "disturbances": data.channels.disturbances,
        **_write_system(data.system),
        "initial_mean": data.initial_mean,
        "initial_covariance": data.initial_covariance,
        "policy": {name: getattr(data.policy, name) for name in _POLICY},
        "report": write_report(data.report),
        "standard_errors": data.standard_errors,
        "uncertainty": optional(_write_uncertainty, data.uncertainty),
        "longer": optional(_write_longer, data.high_order),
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
    lags, size = system.lags, _state_size(system.lags)
    return GaussianData(
        channels=channels,
        system=system,
        initial_mean=array_in(document, "initial_mean", (size,)),
        initial_covariance=array_in(document, "initial_covariance", (size, size)),
        report=read_report(document["report"]),
        policy=LinearPolicy(*(document["policy"][name] for name in _POLICY)),
        standard_errors=document.get("standard_errors"),
        uncertainty=optional(_read_uncertainty, document.get("uncertainty"), lags),
        high_order=optional(_read_longer, document.get("longer"), channels, lags),
        levels=array_if_in(document, "levels", (3, len(channels.names))),
        diagnostics=optional(_read_diagnostics, document.get("diagnostics")),
        entropy=document.get("entropy"),
        reading=optional(read_reading, document.get("reading")),
    )

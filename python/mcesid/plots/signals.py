"""How a Gaussian model follows its logs."""

from typing import Any

import numpy as np

from mcesid.api.gaussian.model import GaussianModel
from mcesid.api.logs import Logs
from mcesid.base.errors import InputError
from mcesid.gaussian.diagnostics import diagnose
from mcesid.plots.canvas import BLUE, GREY, MOST_PANELS, ORANGE, label_ticks, panels, text

_MOST_SAMPLES = 30_000
_NORMAL_99 = 2.58


def _require_gaussian(model: Any) -> None:
    if not isinstance(model, GaussianModel):
        raise InputError(
            f"This figure is for a Gaussian model, not {type(model).__name__}. Use "
            "plots.calibration."
        )


def free_run(model: GaussianModel, logs: Logs) -> Any:
    """The first outputs, beside the model's response to the logged inputs alone.

    Args:
        model: A fitted model.
        logs: The logs to simulate.
    """
    _require_gaussian(model)
    signals, system = model._signals(logs).head(_MOST_SAMPLES), model._data.system
    fits, simulated = diagnose(system, signals).fits, system.free_run(signals)
    figure, axes = panels(min(len(model.outputs), MOST_PANELS), height=2.6, sharex=True)
    for index, own in enumerate(axes.flat):
        measured = signals.observations[:, index]
        own.plot(measured, color=GREY, lw=1, label="measured")
        margin = np.ptp(measured) or 1.0
        own.plot(
            simulated[:, index].clip(measured.min() - margin, measured.max() + margin),
            color=BLUE,
            lw=1,
            label="free run",
        )
        own.set_ylabel(text(model.outputs[index]))
        own.set_title(
            "Fit: free run {1:.4g}%, one step {0:.4g}%, no change {2:.4g}%".format(*fits[:, index]),
            loc="left",
            fontsize="medium",
        )
    own.set_xlabel("sample")
    figure.legend(
        *own.get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False
    )
    return figure


def residuals(model: GaussianModel, logs: Logs | None = None) -> Any:
    """The residuals' correlation with their own past and with the inputs, in a 99% band.

    Args:
        model: A fitted model.
        logs: The logs to test on; by default the training logs.
    """
    _require_gaussian(model)
    found = model._diagnostics(logs)
    drivers, crossed = model.inputs + model.disturbances, found.input_correlation
    if found.same_row_correlation is not None:
        crossed = np.concatenate([found.same_row_correlation[None], crossed])
    figure, axes = panels(min(len(model.outputs), MOST_PANELS), 1 + bool(drivers), 2.4, sharex=True)
    lags, band = np.arange(len(found.autocorrelation)), _NORMAL_99 / np.sqrt(found.transitions)
    for index, row in enumerate(axes):
        row[0].bar(lags + 1, found.autocorrelation[:, index], 0.5, color=BLUE)
        row[0].set_ylabel(text(model.outputs[index]))
        for column, name in enumerate(drivers[:MOST_PANELS]):
            shown = np.arange(len(lags) + 1)[-len(crossed) :]
            row[1].plot(shown, crossed[:, index, column], ".-", lw=1, label=text(name))
        for own in row:
            own.axhspan(-band, band, color=ORANGE, alpha=0.15, lw=0)
    for top, bottom, title in zip(
        axes[0],
        axes[-1],
        ("Correlation with earlier residuals", "Correlation with the inputs"),
        strict=False,
    ):
        top.set_title(title, fontsize="medium")
        bottom.set_xlabel("lag")
        label_ticks(bottom.xaxis, int, len(lags) + 1)
    if drivers:
        axes[0, 1].legend(frameon=False)
    return figure

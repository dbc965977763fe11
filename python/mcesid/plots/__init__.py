"""Figures of models and forecasts. Each function returns a matplotlib Figure."""

from mcesid.plots.columns import effects
from mcesid.plots.fits import calibration, convergence, evidence, transitions
from mcesid.plots.forecasts import forecast
from mcesid.plots.page import report
from mcesid.plots.signals import free_run, residuals

__all__ = [
    "calibration",
    "convergence",
    "effects",
    "evidence",
    "forecast",
    "free_run",
    "report",
    "residuals",
    "transitions",
]

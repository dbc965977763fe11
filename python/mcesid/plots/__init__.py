"""Figures of models and forecasts. Each function returns a matplotlib Figure."""

from mcesid.plots.figures import (
    calibration,
    convergence,
    curves,
    effects,
    evidence,
    forecast,
    free_run,
    residuals,
    sensitivity,
    transitions,
)
from mcesid.plots.page import report

__all__ = [
    "calibration",
    "convergence",
    "curves",
    "effects",
    "evidence",
    "forecast",
    "free_run",
    "report",
    "residuals",
    "sensitivity",
    "transitions",
]

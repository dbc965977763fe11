"""Forecasts, their intervals and evidence, and exports to planners."""

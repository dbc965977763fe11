"""Exact forecasts, their check against the logs, diagnosis and planning."""

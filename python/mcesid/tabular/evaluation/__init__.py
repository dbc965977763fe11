"""Exact forecasts, their check against the logs, and diagnosis."""

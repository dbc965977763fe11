"""Dynamics, the model that wraps them, and forecasts."""

"""The contract that every family keeps: models, forecasts, plans and diagnoses."""

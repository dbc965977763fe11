"""Solvers that see only vectors, the tuning of penalties, and the report."""

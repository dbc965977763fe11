"""Optimisation loops that see only vectors, and their report."""

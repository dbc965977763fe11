"""Errors, limits, arrays, the extension, progress and tasks."""

"""The public factored model, and its entry points."""

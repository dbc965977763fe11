"""Plans on a factored model."""

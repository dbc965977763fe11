"""Plans on a discrete model."""

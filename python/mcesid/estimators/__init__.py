"""From logs or statistics to a model."""

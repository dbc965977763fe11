"""Labels, axes, bins and supports."""

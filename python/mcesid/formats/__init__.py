"""Model files: the archive, what the families' schemas share, and migrations (docs/format.md)."""

"""Model files: the archive, a schema for each family, and migrations. See docs/format.md."""

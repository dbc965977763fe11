"""The public classes and entry points of mcesid.gaussian."""

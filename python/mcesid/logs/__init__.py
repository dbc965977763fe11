"""Episodes as typed columns, and their folds."""

"""The maximum causal entropy program."""

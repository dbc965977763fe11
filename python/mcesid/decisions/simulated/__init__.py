"""What a factored model says of a policy, found by simulation."""

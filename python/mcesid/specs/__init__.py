"""What a user states: policies, rewards and starts."""

"""Systems whose states and actions are enumerated."""

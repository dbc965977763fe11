"""Tables, logs, spaces, policies and supports: what is known before any model."""

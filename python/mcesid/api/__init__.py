"""The public classes and entry points, which put the layers below together."""

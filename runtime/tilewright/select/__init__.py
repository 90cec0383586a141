"""The choice of a target and an instance for a problem."""

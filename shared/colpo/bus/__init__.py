"""The Redis streams."""

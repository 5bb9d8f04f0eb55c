"""Colpo's programs."""

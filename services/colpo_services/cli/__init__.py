"""The colpo command."""

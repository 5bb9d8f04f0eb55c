"""Training, comparing and evaluating models."""

"""What Colpo writes back to a lab's systems."""

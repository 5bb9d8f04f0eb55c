"""What several programs do alike, across the store, the bus and the model."""

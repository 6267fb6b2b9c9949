"""Training, refinement, repair and experiments."""

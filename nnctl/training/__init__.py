"""Training, evaluating and checking a model."""

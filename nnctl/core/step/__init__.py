"""A network at work on a batch: the training step, and inference."""

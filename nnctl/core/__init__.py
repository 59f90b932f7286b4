"""Networks and their training step: arrays in, arrays out."""

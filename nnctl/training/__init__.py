"""Training a model: setting it up, pretraining its layers, and the loop."""

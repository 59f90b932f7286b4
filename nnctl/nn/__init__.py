"""Layers, losses and optimizers as plain NumPy, with hand-derived gradients. Nothing here knows how it is run."""

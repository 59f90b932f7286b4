"""Greedy pretraining: each layer that asks for it is fitted alone, on the outputs of the layers before it."""

"""Models as ONNX. Layers and activations describe themselves; the rest is here."""

"""Windows that slide over images and signals, and the two ways to convolve."""

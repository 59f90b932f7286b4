"""Runs the arithmetic of `nn` on batches: compiled where that pays, in NumPy otherwise, and across MPI ranks."""

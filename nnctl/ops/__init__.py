"""Arrays, and the few operations on them that NumPy lacks. Layers call these, and the compiler knows them."""

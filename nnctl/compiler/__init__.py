"""Turns a NumPy function into native code: trace, fuse, schedule, place buffers, emit."""

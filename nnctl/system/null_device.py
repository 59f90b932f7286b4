"""Silencing a file descriptor."""

import os


def redirect_to_null(descriptor: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    os.dup2(null, descriptor)
    if null != descriptor:  # as it is where that had been closed
        os.close(null)

"""The nnctl command, but with even the smallest work compiled and divided among the threads."""

import runpy

from helpers import compile_everything

if __name__ == "__main__":
    compile_everything()
    runpy.run_module("nnctl", run_name="__main__")

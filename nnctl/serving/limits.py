"""What one request may ask for. A small body can stand for a great deal of work, so its size alone is no limit."""

from nnctl.errors import InputError

MOST_ROWS = 100_000
MOST_STEPS = 500_000  # of all its series, once their gaps are filled and they are padded to one length
MOST_CELLS = 10_000_000  # rows times columns, of the request and of its answer
MOST_FURTHER_COLUMNS = 10_000  # beyond the number of values that the model takes
MOST_PIXELS = 64_000_000  # of all its images


class TooLargeError(InputError):
    """Past one of a request's limits."""


def check_limit(count: int, most: int, what: str) -> None:
    if count > most:
        raise TooLargeError(f"a request may have at most {most:,} {what}; send less at a time")


def check_table_size(rows: int, columns: int, model_inputs: int) -> None:
    check_limit(rows, MOST_ROWS, "rows")
    check_limit(columns, model_inputs + MOST_FURTHER_COLUMNS, "columns")
    check_limit(rows * columns, MOST_CELLS, "cells")

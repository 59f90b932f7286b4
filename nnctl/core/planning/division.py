"""How a batch is divided among cores."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Division:
    workers: int = 1
    blas_threads: int = 1  # for each product
    slice_rows: int = 1 << 30  # the most rows that a worker takes at a time
    # The rows for which a convolution chooses its algorithm, or 0 for the one that rounds least.
    usual_rows: int = 0
    is_checked: bool = False  # by finite differences

    @property
    def round_rows(self) -> int:
        return self.workers * self.slice_rows

from pathlib import Path
from typing import Any

from nnctl.config.scores import is_minimised
from nnctl.errors import InputError
from nnctl.runs.history import History, find_runs
from nnctl.wording import suggest


def list_runs(folder: Path, sort: str | None = None, *, reverse: bool = False) -> dict[str, Any]:
    """`sort` puts the best of a score first, and the runs that lack it last."""
    if not folder.is_dir():
        raise InputError(f"there is no folder {folder}; name one that holds runs")
    runs = []
    for run in find_runs(folder):
        try:
            runs.append(History.read(run).summary())
        except InputError:
            runs.append({"run": str(run), "status": "damaged"})
    if sort and runs:
        if sort not in (keys := dict.fromkeys(key for run in runs for key in run)):
            raise InputError(f"no run has a {sort}; {suggest(sort, keys)}")
        descending = sort.startswith("val_") and not is_minimised(sort)
        having = sorted(
            (run for run in runs if run.get(sort) is not None), key=lambda run: run[sort], reverse=descending != reverse
        )
        return {"runs": having + [run for run in runs if run.get(sort) is None]}
    return {"runs": runs[::-1] if reverse else runs}

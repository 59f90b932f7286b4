from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nnctl.api.evaluate import own_rows, scores_and_baseline
from nnctl.api.opening import open_model
from nnctl.errors import InputError
from nnctl.events import Listener, Notice, ignore
from nnctl.reports.mistakes import Reviewer
from nnctl.reports.page import render, run_section
from nnctl.runs.history import History
from nnctl.system.files import write_text
from nnctl.wording import require_suffix


def report(runs: Sequence[Path], output: Path, listener: Listener = ignore) -> dict[str, Any]:
    require_suffix(output, ".html", also=[".htm"])
    histories, sections = [History.read(run) for run in runs], []
    for history in histories:
        try:
            _, checkpoint, model = open_model(history.folder, ignore)
            selected = own_rows(model, checkpoint, None, listener)
            reviewer = Reviewer(model, selected.rows)
            scores = scores_and_baseline(model, checkpoint, selected, listener, reviewer.add)
            sections.append(run_section(model, *selected, scores, reviewer.review()))
        except InputError as error:  # its curves can still be drawn
            listener(Notice(f"{history.folder}: only the curves are shown; {error}"))
            sections.append({"problem": "it has no checkpoint yet, or its data has moved or changed."})
    write_text(output, render(histories, sections))
    return {"output": str(output), "runs": [str(history.folder) for history in histories]}

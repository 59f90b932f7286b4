from pathlib import Path
from typing import Any

from nnctl.api.opening import open_model
from nnctl.errors import require_extra
from nnctl.events import Listener, Notice, ignore
from nnctl.system.files import atomically
from nnctl.wording import require_suffix


def export(path: Path, output: Path, listener: Listener = ignore) -> dict[str, Any]:
    require_extra("onnx", "onnx")
    from nnctl.export.model import as_onnx
    from nnctl.export.tables import tokens_note

    require_suffix(output, ".onnx")
    model = open_model(path, listener).model
    exported = as_onnx(model)
    if note := tokens_note(model.encoder.encoding):
        exported.doc_string = note
        listener(Notice(note))
    with atomically(output) as partial:
        partial.write_bytes(exported.SerializeToString())
    inputs, outputs = ([value.name for value in values] for values in (exported.graph.input, exported.graph.output))
    return {"output": str(output), "inputs": inputs, "outputs": outputs}

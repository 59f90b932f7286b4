"""A first config for some data, with its choices explained."""

import textwrap
from typing import Any

from nnctl.config.document import to_yaml
from nnctl.config.recipes import is_an_ensemble, recipe
from nnctl.config.recipes.base import LARGE_SET, SMALL_SET, DataSummary


def _block(comment: str, values: dict[str, Any]) -> str:
    remarks = ("".join(filter(str.isprintable, line)) for line in comment.split("\n"))
    lines = (part for line in remarks for part in textwrap.wrap(line, 100, initial_indent="# ", subsequent_indent="# "))
    return "".join(line + "\n" for line in lines) + to_yaml(values)


def starter_config(found: DataSummary) -> str:
    data, remarks = found.data, found.remarks
    sections = recipe(found)
    for section in (each for each in sections if "data" in each.keys):
        data, remarks = data | section.keys["data"], [*remarks, section.why]
    has_folds = is_an_ensemble(found)
    if has_folds:
        data = {**data, "normalize": data.get("normalize", "robust")}
    if has_folds and data.get("split") != "tail":
        remarks = [
            *remarks,
            "Scores come from rows that each network left out; add `test: 0.2` to score their average.",
        ]
    elif not found.has_validation and "validation" not in data:
        share = 0.15 if found.rows < SMALL_SET else 0.1 if found.rows < LARGE_SET else 0.02
        data = data | {"validation": share}
        remarks = [*remarks, "Validation rows are scored after each epoch; add `test: 0.2` for an unbiased score."]
    blocks = [_block(found.why_task, {"task": found.head.task}), _block("\n".join(remarks), {"data": data})]
    return "\n".join([*blocks, *(_block(*section) for section in sections if "data" not in section.keys)])

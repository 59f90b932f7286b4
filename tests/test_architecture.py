"""The rules that keep the package easy to extend."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import numpy as np
import pytest
from helpers import ROOT, blobs, fit, write_h5

from nnctl.cli import init
from nnctl.heads import HEADS
from nnctl.model.trained import Model
from nnctl.runs.checkpoint import load_checkpoint


def lines_that_test_a_task(source):
    """The lines on which a task's name is compared, matched or used as a key."""
    tested = []
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Compare() | ast.MatchValue():
                tested.append(node)
            case ast.Dict(keys=keys):
                tested += filter(None, keys)
    constants = (each for node in tested for each in ast.walk(node) if isinstance(each, ast.Constant))
    return sorted({constant.lineno for constant in constants if constant.value in HEADS})


def test_only_heads_test_a_tasks_name():
    sample = 'task == "regression"\ntask not in ("multilabel", "x")\n{"autoencoder": 1}[task]\nprint("regression")'
    assert lines_that_test_a_task(sample) == [1, 2, 3]
    files = [path for path in (ROOT / "nnctl").rglob("*.py") if path.parent.name != "heads"]
    # `autoencoder` is also a method of pretraining.
    files = [path for path in files if path.name != "pretraining.py"]
    assert not {path: lines for path in files if (lines := lines_that_test_a_task(path.read_text()))}


def test_init_offers_every_task():
    """Its list is written out, so that --help need not import NumPy."""
    option = next(each for each in init.command.params if each.name == "task")
    assert list(option.type.choices) == list(HEADS)


def test_no_module_imports_itself_through_others():
    graph = grimp.build_graph("nnctl", cache_dir=None)
    modules = graph.modules - {"nnctl"}  # which imports the Python interface for type checkers only
    imports = {module: graph.find_modules_directly_imported_by(module) & modules for module in modules}
    assert set(TopologicalSorter(imports).static_order()) == modules


X, Y = blobs()
TARGETS = {"classification": Y > 0, "multilabel": X[:, :2] > 0, "regression": 100 * X[:, :2], "autoencoder": Y}


@pytest.mark.parametrize("task", TARGETS)
def test_an_encoder_and_a_head_are_restored_whole(task):
    write_h5(x=X, y=TARGETS[task])
    checkpoint = load_checkpoint(Path(fit(task=task)["checkpoint"]))
    model = Model.restore(checkpoint)
    assert model.stored_preprocessing() == checkpoint.preprocessing
    assert model.head.task == task
    assert np.allclose(model.encoder.scaling.offset, X.mean(axis=0), atol=0.5)

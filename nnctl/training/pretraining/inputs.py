"""What a stage learns from: the layer's inputs on training rows, as whole rows or as random patches."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nnctl.data.batches import Batches
from nnctl.data.dataset import Dataset
from nnctl.data.duplicates import RowCounts
from nnctl.data.rows import Rows
from nnctl.data.scanning import Scan
from nnctl.data.sources import TRAINING_FIRST, open_files, read_source
from nnctl.errors import InputError
from nnctl.events import Listener, Progressed, Status
from nnctl.execution.inference import Inference
from nnctl.file_settings import Selection
from nnctl.model.trained import Model
from nnctl.nn.layers import Node
from nnctl.nn.network import Network
from nnctl.ops.arrays import Array, Shape
from nnctl.system.interruption import interruption
from nnctl.system.ranks import World


def unlabelled_rows(model: Model, dataset: Dataset, selection: Selection, emit: Listener, world: World) -> Rows:
    """Rows from elsewhere, or from the main files, less any whose inputs are those of a held-out row."""
    main = model.experiment.data
    memory = model.experiment.train.memory_bytes
    if not (selection.path or selection.name):
        selection = selection.replace(path=main.path, name=main.name, x=selection.x or main.x, y=selection.y or main.y)
    options = replace(model, csv=main.csv).read_options(emit)
    options = replace(options, data=options.data.replace(weight=None))
    files = open_files(selection, options)
    selection = selection if selection.classes else selection.replace(y=None)
    samples = read_source(files, selection, TRAINING_FIRST, options, with_targets=bool(selection.classes))
    samples = model.prepared(samples.only(selection.classes, with_targets=False, all_present=True), emit)
    x = samples.x[:] if samples.nbytes <= memory // 2 else samples.x

    def mark_rows() -> Array:
        scan = Scan(samples, x, None, memory, finite=True)
        scan.check_fill_values()
        keep = dataset.not_held_out(scan)
        dataset.seen.add(RowCounts.of(scan.hashes.among(keep)), with_targets=False)
        if held_out := scan.count() - scan.count(keep):
            emit(Status(f"pretraining leaves out {held_out:,} validation or test rows of {samples.x}"))
        return keep

    rows = Rows(x, None, world.on_rank_zero(mark_rows), memory)
    if not rows.count:
        raise InputError(f"every row of {samples.x} is a validation or test row, which pretraining may not see")
    return rows


def layer_inputs(model: Model, node: Node, rows: Rows, emit: Listener) -> Iterator[Array]:
    """Blocks of (rows, values) that reach `node`, in the order of the file."""
    network = model.network
    before = [each.layer for each in model.network.stack[: model.network.stack.index(node)]]
    prefix = Network(before, model.encoder.shape, network.dtype) if before else network
    prefix.load(network.named(network.values))
    done = 0
    with model.executor() as executor:
        inference = Inference(prefix, executor)
        inference.expect(rows.count)
        for x, *_ in Batches(rows, model.encoder, model.head, inference.batch_size, network.dtype).epoch():
            interruption.check()
            done += len(x)
            emit(Progressed(f"inputs of {node.name}", done, rows.count))
            yield inference.run(x).predictions if before else x


def random_patches(
    blocks: Iterator[Array], rows: int, shape: Shape, window: Shape, count: int, random: np.random.Generator
) -> Iterator[Array]:
    """`count` different windows of the rows, each flat. `shape` and `window` end with the channels."""
    positions = [length - size + 1 for length, size in zip(shape, window, strict=True)]
    chosen = np.sort(random.choice(rows * math.prod(positions), count, replace=False, shuffle=False))
    row, *corner = np.unravel_index(chosen, (rows, *positions))
    first = 0
    for block in blocks:
        here = slice(*np.searchsorted(row, [first, first + len(block)]))
        windows = sliding_window_view(block.reshape(-1, *shape), window, tuple(range(1, len(shape) + 1)))
        yield windows[row[here] - first, *(axis[here] for axis in corner)].reshape(-1, math.prod(window))
        first += len(block)


def contrast_normalised(patches: Array, eps: float) -> Array:
    return np.asarray((patches - patches.mean(1, keepdims=True)) / np.sqrt(patches.var(1, keepdims=True) + eps))

"""Choices that follow from a network's sizes alone, never from a timing, so that runs repeat."""

import math

from nnctl.nn.network import Network

MICRO_BATCH_VALUES = 1 << 21  # of activations, where rows may be taken in any number
WHOLE_BATCH_VALUES = 1 << 25  # beyond which a training batch is cut into micro-batches, to bound its memory
FEWEST_ROWS, MOST_ROWS = 16, 2048
FLOPS_A_CALL = 2e10  # a native call does about so much, and signals are seen between calls
GPU_CALL = 20  # times as much for a GPU, for which the host waits after each call

# Rough seconds of a forward pass: in NumPy, and to compile it. Training takes about three times as long in both.
NUMPY_LAYER, NUMPY_FLOP, NUMPY_VALUE = 2e-5, 5e-12, 3e-9
COMPILE_START, COMPILE_LAYER, COMPILE_FEATURE_MAPS = 0.05, 0.01, 0.03


def row_values(network: Network) -> int:
    outputs = sum(math.prod(node.output_shape) + node.layer.hidden_values(node) for node in network.nodes)
    return math.prod(network.input_shape) + outputs


def micro_batch_size(network: Network) -> int:
    fitting = 1 << (MICRO_BATCH_VALUES // row_values(network) // 2).bit_length()
    return min(max(fitting, FEWEST_ROWS), MOST_ROWS, largest_whole_batch(network))


def even_size(rows: int, most: int) -> int:
    """Of the fewest nearly equal micro-batches that hold the rows."""
    return math.ceil(rows / math.ceil(rows / most)) if rows else 1


def largest_whole_batch(network: Network) -> int:
    return max(2, WHOLE_BATCH_VALUES // row_values(network))


def steps_in_a_call(network: Network, batch_size: int, *, on_gpu: bool = False) -> int:
    a_step = 3 * batch_size * (network.flops + 50 * row_values(network))
    return max(1, int(FLOPS_A_CALL / (a_step / (GPU_CALL if on_gpu else 1) + 5e6)))


def numpy_seconds_a_row(network: Network) -> float:
    patch_values = sum(node.layer.patch_values(node) for node in network.nodes)  # compiled code never copies them
    return NUMPY_FLOP * network.flops + NUMPY_VALUE * (row_values(network) + patch_values)


def repays_compiling(network: Network, rows: int, calls: float, *, training: bool) -> bool:
    """Whether so many calls would take NumPy longer than compiling takes."""
    layers = len(network.nodes) + 1
    a_row = numpy_seconds_a_row(network)
    passes = 1 + sum(node.layer.passes(node) for node in network.nodes)
    a_call = NUMPY_LAYER * passes + rows * a_row + training * NUMPY_VALUE * network.trainable_size
    feature_maps = sum(len(node.output_shape) > 1 for node in network.nodes)
    compiling = COMPILE_LAYER * layers + COMPILE_FEATURE_MAPS * feature_maps
    return calls * a_call > compiling + COMPILE_START / (3 if training else 1)

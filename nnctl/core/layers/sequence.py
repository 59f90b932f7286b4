"""Layers in a row."""

from collections.abc import Sequence

from nnctl.core.arrays import Array
from nnctl.core.graph import Graph
from nnctl.core.layers.base import Learning, Node, Stage
from nnctl.core.planning.plan import Backward, Plan, in_reverse


def _watch(plan: Plan, a: Array, node: Node) -> tuple[Array, Backward]:
    plan.outputs[node.name] = a
    return a, lambda da: da


def _stages(plan: Plan, node: Node) -> list[Stage]:
    return node.layer.stages(node) + ([Stage(node, _watch)] if node.name in plan.watched else [])


def forward_through(plan: Plan, x: Array, nodes: Sequence[Node]) -> tuple[Array, Backward]:
    """Plan the pass through layers in a row."""
    stages: list[Stage] = []
    for stage in (stage for node in nodes for stage in _stages(plan, node)):
        # max(f(x)) = f(max(x)) for such an f, which then has a fraction of the values to work on.
        place = len(stages)
        while stage.takes_maximum and place and stages[place - 1].keeps_order:
            place -= 1
        stages.insert(place, stage)
    backwards = []
    for stage in stages:
        with plan.owned_by(stage.node.name):
            x, backward = stage.forward(plan, x, stage.node)
        if stage.node.propagates or stage.node.learns:
            backwards.append(plan.owned_by(stage.node.name)(backward))
    return x, in_reverse(backwards)


def export_through(graph: Graph, x: str, nodes: Sequence[Node]) -> str:
    for node in nodes:
        x = node.layer.export(graph, x, node)
        if isinstance(layer := node.layer, Learning):
            x = layer.activation.export(graph, x, layer.activation_tensors(node), len(node.output_shape))
    return x

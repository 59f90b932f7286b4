"""What every layer is: typed settings, an output shape, parameters, and a forward pass that returns its backward."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, Tag, model_validator

from nnctl.errors import InputError, KeyPath
from nnctl.file_settings import PretrainedWeights
from nnctl.nn.activations import AnyActivation, Linear
from nnctl.nn.context import Backward, Context, Mask, Params
from nnctl.nn.masks import export_filled
from nnctl.nn.onnx_graph import Graph
from nnctl.nn.parameters import Initializer, Parameter
from nnctl.nn.penalties import Activity, Regularization, Sparsity
from nnctl.nn.pretraining import Pretrain
from nnctl.ops.arrays import Array, Shape
from nnctl.settings import BY_FORM, MAPPING, PLAIN, Component, Registry, Switch, Text


@dataclass(eq=False)
class Node:
    """A layer in its place in a network. Shapes are one row's, as the user sees them."""

    layer: "Layer"
    name: str
    at: KeyPath  # in the config
    input_shape: Shape
    output_shape: Shape
    branches: dict[str, list["Node"]]
    parameters: list[Parameter] = field(default_factory=list)
    is_output: bool = False
    frozen: bool = False
    needs_input_gradient: bool = True  # because an earlier layer learns

    @property
    def gives_sequences(self) -> bool:
        return len(self.output_shape) == 2

    @property
    def children(self) -> list["Node"]:
        return [child for branch in self.branches.values() for child in branch]

    @property
    def learns(self) -> bool:
        return any(parameter.trainable for parameter in self.parameters) or any(child.learns for child in self.children)


class Layer(Component):
    name: Text | None = None

    # True if the layer tells channels apart, False if it flattens its input, None if either will do.
    reads_feature_maps: ClassVar[bool | None] = None
    reads_sequences: ClassVar[bool | None] = None  # rather than images, where a row of numbers could be either
    rearranges: ClassVar[bool] = False  # whether it only moves or repeats values
    takes_indices: ClassVar[bool] = False  # as the first layer, for a table's categories
    # For the gradient check: an input shape, and settings that suit it. None for a large stack of other layers.
    test_case: ClassVar[tuple[Shape, dict[str, Any]] | None] = (5,), {}

    @property
    def branches(self) -> dict[str, list["Layer"]]:
        """The lists of layers inside this one, by their keys in a config. Each takes this layer's input."""
        return {}

    @property
    def inner(self) -> list["Layer"]:
        return [layer for branch in self.branches.values() for layer in branch]

    @property
    def relative_lr(self) -> float:
        """The share of the learning rate that this layer gets, with those inside it."""
        return 1.0

    @property
    def is_random(self) -> bool:
        return False

    @property
    def pretrained_weights(self) -> PretrainedWeights | None:
        init = getattr(self, "init", None)
        return init if isinstance(init, PretrainedWeights) else None

    def inner_shape(self, shape: Shape) -> Shape:
        """Of what the `inner` layers are given."""
        return shape

    def output_shape(self, shape: Shape) -> Shape:
        """Raises ValueError, with the sizes, if the layer cannot take this input."""
        return shape

    def parameters(self, node: Node) -> list[Parameter]:
        return []

    def flops(self, node: Node) -> int:
        """Of the matrix products in one row's forward pass."""
        return 0

    def training_flops(self, node: Node) -> int:
        """Its products are done again for the weights' gradient, and again for the input's."""
        return self.flops(node) * (1 + node.learns + node.needs_input_gradient)

    def patch_values(self, node: Node) -> int:
        """In the patches that one row's forward pass unfolds."""
        return 0

    def hidden_values(self, node: Node) -> int:
        """What one row's forward pass keeps beside its output, where that is much."""
        return 0

    def passes(self, node: Node) -> int:
        """How often its code runs for one batch: once, or for each step of a loop over time."""
        return 1

    def with_indices(self, categories: list[int]) -> Self:
        """For a layer that `takes_indices`: told how many values each of them has."""
        return self

    def sized(self, outputs: Shape) -> Self:
        """This layer as the last of a network, with what was left out taken from the targets' shape."""
        return self

    @abstractmethod
    def forward(self, params: Params, x: Array, context: Context) -> tuple[Array, Backward]:
        """The output before any activation, and the backward pass. Neither changes the array that it is given."""

    def output_mask(self, x: Array, mask: Mask) -> Mask:
        """The real steps of the output, if that is a sequence. `mask` is the input's, or the last branch's."""
        return mask

    def export_mask(self, graph: Graph, x: str, node: Node, mask: str | None) -> str | None:
        """As `output_mask`."""
        return mask

    def export(self, graph: Graph, x: str, node: Node) -> str:
        """The layer in use, without its activation, as ONNX operators. A plug-in may go without."""
        raise InputError(f"layer {node.name} has no ONNX form, since the plug-in {self.type!r} defines no `export`")


class ParametricLayer(Layer):
    """A layer with parameters of its own, followed by an activation and the penalties on it."""

    activation: AnyActivation = Linear.model_construct()
    sparsity: Sparsity | None = None
    activity: Activity | None = None
    frozen: Switch = Field(default=False, description="Keep this layer's weights as they are.")

    @model_validator(mode="after")
    def _sparsity_needs_probabilities(self) -> Self:
        if self.sparsity and self.activation.bounds != (0, 1):
            raise ValueError(
                f"sparsity needs activations inside (0, 1), which {self.activation.type} does not give; "
                "use `activation: sigmoid`, or `activity: {l1: ...}` in place of sparsity"
            )
        return self

    @property
    def sparsity_target(self) -> float | None:
        return self.sparsity.target if self.sparsity else None

    @abstractmethod
    def own_parameters(self, node: Node) -> list[Parameter]: ...

    def parameters(self, node: Node) -> list[Parameter]:
        return self.own_parameters(node) + self.activation.parameters(node.output_shape[-1])

    def activation_parameters(self, node: Node) -> list[Parameter]:
        return node.parameters[len(self.own_parameters(node)) :]


class WeightedLayer(ParametricLayer):
    """A layer that multiplies by weights."""

    init: Annotated[Annotated[Initializer, Tag(PLAIN)] | Annotated[PretrainedWeights, Tag(MAPPING)], BY_FORM] = (
        "glorot_uniform"
    )
    pretrain: Pretrain | None = None
    regularization: Regularization | None = Field(default=None, description="Replaces the config's, for this layer.")

    @property
    def sparsity_target(self) -> float | None:
        sparsity = self.sparsity or (self.pretrain and self.pretrain.sparsity)
        return sparsity.target if sparsity else None

    def weight(self, *shape: int, prefix: str = "") -> Parameter:
        return Parameter(f"{prefix}weight", shape, self.init if isinstance(self.init, str) else 0.0, "weight")

    def weight_and_bias(self, *shape: int, prefix: str = "") -> list[Parameter]:
        return [self.weight(*shape, prefix=prefix), Parameter(f"{prefix}bias", shape[-1:])]


def flattened(layers: Sequence[Layer]) -> Iterator[Layer]:
    for layer in layers:
        yield layer
        yield from flattened(layer.inner)


def export_through(graph: Graph, x: str, nodes: Sequence[Node]) -> str:
    """`graph.mask` must be that of `x`, and becomes that of the result."""
    for node in nodes:
        layer = node.layer
        y = layer.export(graph, x, node)
        mask = layer.export_mask(graph, x, node, graph.mask) if node.gives_sequences else None
        if isinstance(layer, ParametricLayer):
            y = layer.activation.export(graph, y, layer.activation_parameters(node), len(node.output_shape))
        x, graph.mask = export_filled(graph, y, mask), mask
    return x


LAYERS: Registry[Layer] = Registry("layer")
AnyLayer = Annotated[Layer, LAYERS]

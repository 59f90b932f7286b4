"""What every layer is: typed settings, an output shape, tensors, and a forward pass that returns its backward."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, Tag, model_validator

from nnctl.core.activations import AnyActivation, Linear
from nnctl.core.arrays import Array, Shape
from nnctl.core.graph import Graph
from nnctl.core.parameters import Initializer, Tensor
from nnctl.core.penalties import Activity, Regularization, Sparsity
from nnctl.core.planning.plan import Backward, Plan, in_reverse
from nnctl.core.pretraining import Pretrain
from nnctl.errors import KeyPath
from nnctl.file_settings import PretrainedWeights
from nnctl.settings import BY_FORM, MAPPING, PLAIN, Part, Registry, Switch, Text


@dataclass(eq=False)
class Node:
    """A layer in its place in a network. Shapes are one row's, as the user sees them."""

    layer: "Layer"
    name: str
    at: KeyPath  # in the config
    input_shape: Shape
    output_shape: Shape
    children: list["Node"]
    tensors: list[Tensor] = field(default_factory=list)
    propagates: bool = True  # whether an earlier layer learns, and so needs this one's input gradient
    is_output: bool = False

    @property
    def learns(self) -> bool:
        return any(tensor.trainable for tensor in self.tensors) or any(child.learns for child in self.children)


@dataclass(frozen=True)
class Stage:
    """One part of a layer's pass, such as its product or its activation."""

    node: Node
    forward: Callable[[Plan, Array, Node], tuple[Array, Backward]]
    keeps_order: bool = False  # of each channel's values, which it maps one by one
    takes_maximum: bool = False


class Layer(Part):
    name: Text | None = None

    # True if the layer tells a map's channels apart, False if it flattens its input, None if either will do.
    reads_maps: ClassVar[bool | None] = None
    rearranges: ClassVar[bool] = False  # whether it only moves or repeats values
    # For the gradient check: an input shape, and settings that suit it.
    specimen: ClassVar[tuple[Shape, dict[str, Any]]] = (5,), {}

    @property
    def inner(self) -> list["Layer"]:
        return []

    @property
    def is_random(self) -> bool:
        return False

    @property
    def pretrained_weights(self) -> PretrainedWeights | None:
        init = getattr(self, "init", None)
        return init if isinstance(init, PretrainedWeights) else None

    def output_shape(self, shape: Shape) -> Shape:
        """Raises ValueError, with the sizes, if the layer cannot take this input."""
        return shape

    def tensors(self, node: Node) -> list[Tensor]:
        return []

    def flops(self, node: Node) -> int:
        """Of the matrix products in one row's forward pass."""
        return 0

    def sized(self, outputs: Shape) -> Self:
        """This layer as the last of a network, with what was left out taken from the targets' shape."""
        return self

    def stages(self, node: Node) -> list[Stage]:
        return [Stage(node, self.forward)]

    @abstractmethod
    def forward(self, plan: Plan, x: Array, node: Node) -> tuple[Array, Backward]:
        """Leave `x` as it is. The backward pass may overwrite the gradient that it is given."""

    @abstractmethod
    def export(self, graph: Graph, x: str, node: Node) -> str:
        """The layer in use, without its activation, as ONNX operators."""


class Learning(Layer):
    """A layer with tensors of its own, followed by an activation and the penalties on it."""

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
    def own_tensors(self, node: Node) -> list[Tensor]: ...

    def tensors(self, node: Node) -> list[Tensor]:
        return self.own_tensors(node) + self.activation.tensors(node.output_shape[-1])

    def activation_tensors(self, node: Node) -> list[Tensor]:
        return node.tensors[len(self.own_tensors(node)) :]

    def stages(self, node: Node) -> list[Stage]:
        stages = [*super().stages(node), Stage(node, self._activate, keeps_order=self.activation.non_decreasing)]
        return [*stages, Stage(node, self._penalise)] if self.sparsity or self.activity else stages

    def _activate(self, plan: Plan, z: Array, node: Node) -> tuple[Array, Backward]:
        return z, self.activation.forward(plan, z, self.activation_tensors(node))

    def _penalise(self, plan: Plan, a: Array, node: Node) -> tuple[Array, Backward]:
        penalties = [penalty for penalty in (self.sparsity, self.activity) if penalty and plan.training]
        return a, in_reverse([penalty.forward(plan, a) for penalty in penalties])


class Weighted(Learning):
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

    def weight_and_bias(self, *shape: int) -> list[Tensor]:
        initial = self.init if isinstance(self.init, str) else 0.0
        return [Tensor("weight", shape, initial, "weight"), Tensor("bias", shape[-1:])]


def flattened(layers: Sequence[Layer]) -> Iterator[Layer]:
    for layer in layers:
        yield layer
        yield from flattened(layer.inner)


LAYERS: Registry[Layer] = Registry("layer")
AnyLayer = Annotated[Layer, LAYERS]

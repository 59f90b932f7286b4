"""What every layer is: typed settings, an output shape, tensors, and a forward pass that returns its backward."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from nnctl.core.activations import AnyActivation, Linear
from nnctl.core.arrays import Array, Shape
from nnctl.core.parameters import Initializer, Tensor
from nnctl.core.penalties import Activity, Regularization, Sparsity
from nnctl.core.plan import Backward, Plan
from nnctl.settings import Part, Registry, Switch, Text

Forward = Callable[[Plan, Array], tuple[Array, Backward]]


@dataclass
class Node:
    """A layer in its place in a network. Shapes are one row's, as the user sees them."""

    layer: "Layer"
    name: str
    input_shape: Shape
    output_shape: Shape
    tensors: list[Tensor] = field(default_factory=list)
    propagates: bool = True  # whether an earlier layer learns, and so needs this one's input gradient
    is_output: bool = False


class Layer(Part):
    name: Text | None = None

    # True if the layer needs its input as maps, False if it flattens it, None if it takes either.
    reads_maps: ClassVar[bool | None] = None
    # For the gradient check: an input shape, a layer to put before this one, and settings for this one.
    specimen: ClassVar[tuple[Shape, dict[str, Any], dict[str, Any]]] = (5,), {"type": "dense", "units": 4}, {}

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

    def stages(self, node: Node) -> list[Forward]:
        return [lambda plan, x: self.forward(plan, x, node)]

    @abstractmethod
    def forward(self, plan: Plan, x: Array, node: Node) -> tuple[Array, Backward]:
        """Leave `x` as it is. The backward pass may overwrite the gradient that it is given."""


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

    @abstractmethod
    def own_tensors(self, node: Node) -> list[Tensor]: ...

    def tensors(self, node: Node) -> list[Tensor]:
        return self.own_tensors(node) + self.activation.tensors(node.output_shape[-1])

    def stages(self, node: Node) -> list[Forward]:
        def activate(plan: Plan, z: Array) -> tuple[Array, Backward]:
            return z, self.activation.forward(plan, z, node.tensors[len(self.own_tensors(node)) :])

        def penalise(penalty: Sparsity | Activity) -> Forward:
            return lambda plan, a: penalty.forward(plan, a) if plan.training else (a, lambda da: da)

        penalties = [penalise(penalty) for penalty in (self.sparsity, self.activity) if penalty]
        return [*super().stages(node), activate, *penalties]


class Weighted(Learning):
    """A layer that multiplies by weights."""

    init: Initializer = "glorot_uniform"
    regularization: Regularization | None = Field(default=None, description="Replaces the config's, for this layer.")


LAYERS: Registry[Layer] = Registry("layer")
AnyLayer = Annotated[Layer, LAYERS]

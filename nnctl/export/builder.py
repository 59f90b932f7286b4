"""An ONNX graph in the making."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from nnctl import __version__
from nnctl.errors import InputError
from nnctl.nn.parameters import Parameter
from nnctl.ops.arrays import Array

# Fixed, and old enough for the runtimes that people have installed.
OPSETS, IR_VERSION = {"": 17, "ai.onnx.ml": 2}, 8
MOST_BYTES = 2_000_000_000


def onnx_type(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Builder:
    def __init__(self, values: Array) -> None:
        if 4 * values.size > MOST_BYTES:
            raise InputError(f"the weights are larger than ONNX's limit of {MOST_BYTES:,} bytes")
        self.values = values
        self.mask: str | None = None
        self._graph = helper.make_graph([], "nnctl", [], [])

    def value(self, parameter: Parameter) -> Array:
        return parameter.of(self.values).astype(np.float32)

    def _named(self, operand: str | float | list[int] | Array | Parameter) -> str:
        if isinstance(operand, str):
            return operand
        if isinstance(operand, Parameter):
            operand = self.value(operand)
        array = (
            operand
            if isinstance(operand, np.ndarray)
            else np.array(operand, np.int64 if isinstance(operand, list) else np.float32)
        )
        self._graph.initializer.append(numpy_helper.from_array(array, f"nnctl/constant/{len(self._graph.initializer)}"))
        return str(self._graph.initializer[-1].name)

    def __call__(
        self, operator: str, *inputs: str | float | list[int] | Array | Parameter, **attributes: object
    ) -> str:
        operator, _, output = operator.partition(":")
        domain, _, name = operator.rpartition(".")
        outputs = [*[""] * int(output or 0), f"nnctl/{name}/{len(self._graph.node)}"]
        self._graph.node.append(
            helper.make_node(name, list(map(self._named, inputs)), outputs, None, None, domain, None, **attributes)
        )
        return outputs[-1]

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self("Cast", value, to=onnx_type(dtype))

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[int]) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, onnx_type(dtype), ["rows", *shape]))
        return name

    def output(self, name: str, value: str, dtype: DTypeLike, shape: Sequence[int] = ()) -> None:
        if any(name == each.name for each in self._graph.input):
            raise InputError(f"the model has an input column {name!r}, which is also the name of an output; rename it")
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, onnx_type(dtype), ["rows", *shape]))

    def finish(self, metadata: Mapping[str, str]) -> onnx.ModelProto:
        used = {node.domain for node in self._graph.node}
        opsets = [helper.make_opsetid(domain, version) for domain, version in OPSETS.items() if domain in used]
        model = helper.make_model(
            self._graph,
            opset_imports=opsets,
            ir_version=IR_VERSION,
            producer_name="nnctl",
            producer_version=__version__,
        )
        helper.set_model_props(model, dict(metadata))
        return model

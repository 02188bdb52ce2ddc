"""Build an ONNX model in memory, for OpenCV's `dnn` module, which runs it without importing PyTorch."""

from collections.abc import Sequence

import numpy as np
lazy import onnx

_IR_VERSION = 8
_OPSET_VERSION = 13


class OnnxGraph:
    """A graph of float32 tensors with one input, `input_name`. Tensors are identified by their names."""

    input_name = "input"

    def __init__(self) -> None:
        # The graph is built in place, as each of the helpers that assemble a model would copy its weights.
        opset = onnx.helper.make_opsetid("", _OPSET_VERSION)
        self._model = onnx.ModelProto(ir_version=_IR_VERSION, opset_import=[opset])
        self._graph = self._model.graph

    def add_constant(self, values: np.ndarray) -> str:
        """Add `values` as float32. The model holds them in their own type, so float16 weights load faster."""
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(onnx.numpy_helper.from_array(values, name))
        return self.add_node("Cast", name, to=onnx.TensorProto.FLOAT)

    def add_node(self, operator: str, *inputs: str, **attributes: int | str | Sequence[int]) -> str:
        """Add a node with one output, and return that output."""
        name = f"node_{len(self._graph.node)}"
        node = onnx.helper.make_node(operator, inputs, [name])
        node.attribute.extend(onnx.helper.make_attribute(*item) for item in attributes.items())
        self._graph.node.append(node)
        return name

    def encode_model(self, input_channels: int, output_name: str, output_channels: int) -> bytes:
        """Return the serialized model of a network from one image of any size to another."""
        for values, name, count in (
            (self._graph.input, self.input_name, input_channels),
            (self._graph.output, output_name, output_channels),
        ):
            shape = 1, count, f"{name}_h", f"{name}_w"
            values.append(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        return self._model.SerializeToString()

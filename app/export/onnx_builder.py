"""Collects the nodes and constants of an ONNX graph, and names their tensors."""

from collections.abc import Container
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import NodeProto, TensorProto, helper, numpy_helper


class NodeBuilder:
    def __init__(self, inputs: Container[str]) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._names = (name for i in count() if (name := f"t{i}") not in inputs)

    def node(self, op: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        output = output or next(self._names)
        self.nodes.append(helper.make_node(op, inputs, [output], **attributes))
        return output

    def constant(self, values: ArrayLike, dtype: Any = np.float64) -> str:
        self.constants.append(numpy_helper.from_array(np.array(values, dtype), next(self._names)))
        return str(self.constants[-1].name)

    def where(self, test: str, a: str, b: str, then: str, otherwise: str) -> str:
        return self.node("Where", self.node(test, a, b), then, otherwise)

    def coalesce(self, x: str, otherwise: str) -> str:
        return self.node("Where", self.node("IsNaN", x), otherwise, x)

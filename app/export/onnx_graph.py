"""Print a `Scoring` as an ONNX model. Every tensor is rows by values, in double precision."""

import json
from functools import reduce
from itertools import count, groupby
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from app.arithmetic import (
    LEAST_EXPONENT,
    CategoryInput,
    Elementwise,
    Interpolation,
    Lookup,
    Reduction,
    ScalarInput,
    Step,
    WeightedSum,
)
from app.export.builder import not_supported
from app.export.request import Export
from app.values import quoted

# Old enough for the runtimes of 2022.
OPSETS = {"": 17, "ai.onnx.ml": 3}
IR_VERSION = 8
_ARITHMETIC = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div"}


def print_onnx(export: Export) -> bytes:
    scoring, graph = export.scoring, _Graph(export)
    inputs = [graph.read(each) for each in export.inputs]
    for step in scoring.steps:
        graph.define(step.results, graph.compute(step))
    name = "probabilities" if scoring.probabilities else "scores"
    outputs = [graph.label(), graph.output(name, scoring.probabilities or scoring.scores)]
    for each in inputs:
        if each.name in ("", "label", name):
            raise not_supported(f"An ONNX input cannot be named {quoted(each.name)}. Rename it.")
    model = helper.make_model(
        helper.make_graph(graph.nodes, export.model, inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
        ir_version=IR_VERSION,
        producer_name="classifyd",
        model_version=export.version,
        doc_string=" ".join(export.notes),
    )
    helper.set_model_props(model, {"classes": json.dumps(scoring.classes)})
    return bytes(model.SerializeToString())


class _Graph:
    def __init__(self, export: Export) -> None:
        self.scoring = export.scoring
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        features = {each.feature for each in self.scoring.inputs}
        self._names = (name for i in count() if (name := f"t{i}") not in features)
        self._places: dict[str, tuple[str, int]] = {}
        """Each value's tensor and column."""
        self._widths: dict[str, int] = {}

    def _node(self, op: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        output = output or next(self._names)
        self.nodes.append(helper.make_node(op, inputs, [output], **attributes))
        return output

    def _constant(self, values: ArrayLike, dtype: Any = np.float64) -> str:
        self.constants.append(numpy_helper.from_array(np.array(values, dtype), next(self._names)))
        return str(self.constants[-1].name)

    def _where(self, test: str, a: str, b: str, then: str, otherwise: str) -> str:
        return self._node("Where", self._node(test, a, b), then, otherwise)

    def _coalesce(self, x: str, otherwise: str) -> str:
        return self._node("Where", self._node("IsNaN", x), otherwise, x)

    def _take_rows(self, table: ArrayLike, indices: str) -> str:
        """Return the row of `table` for each index in a column of them."""
        whole = self._node("Cast", indices, to=TensorProto.INT64)
        flat = self._node("Squeeze", whole, self._constant([1], np.int64))
        return self._node("Gather", self._constant(table), flat)

    def define(self, names: list[str], tensor: str) -> None:
        self._places |= {name: (tensor, column) for column, name in enumerate(names)}
        self._widths[tensor] = len(names)

    def _gather(self, names: list[str]) -> str:
        pieces = []
        for tensor, places in groupby((self._places[name] for name in names), lambda p: p[0]):
            columns = [column for _, column in places]
            if columns == list(range(self._widths[tensor])):
                pieces.append(tensor)
            else:
                indices = self._constant(columns, np.int64)
                pieces.append(self._node("Gather", tensor, indices, axis=1))
        return self._node("Concat", *pieces, axis=1) if len(pieces) > 1 else pieces[0]

    def read(self, read: ScalarInput) -> ValueInfoProto:
        if isinstance(read, CategoryInput):
            kind, markers = TensorProto.STRING, [-1.0]
            codes = dict.fromkeys(self.scoring.missing_values, -1) | read.codes
            x = self._node(
                "LabelEncoder",
                read.feature,
                domain="ai.onnx.ml",
                keys_strings=list(codes),
                values_int64s=list(codes.values()),
                default_int64=read.if_unseen,
            )
            x = self._node("Cast", x, to=TensorProto.DOUBLE)
        else:
            kind, markers, x = TensorProto.DOUBLE, read.markers, read.feature
        for marker in markers:
            x = self._where("Equal", x, self._constant(marker), self._constant(np.nan), x)
        if read.if_missing is not None:
            x = self._coalesce(x, self._constant(read.if_missing))
        self.define([read.name], x)
        return helper.make_tensor_value_info(read.feature, kind, ["N", 1])

    def compute(self, step: Step) -> str:
        match step:
            case Elementwise():
                return self._elementwise(step)
            case Reduction():
                return self._reduce(step.op, self._gather(step.of))
            case WeightedSum():
                return self._weighted_sum(step)
            case Lookup():
                return self._take_rows(np.transpose(step.table), self._gather([step.of]))
            case Interpolation():
                return self._interpolate(step)

    def _elementwise(self, step: Elementwise) -> str:
        operands = [
            self._gather(list(map(str, items)))
            if isinstance(items[0], str)
            else self._constant(items)
            for items in step.arguments
        ]
        match step.op, operands:
            case "square", [a]:
                return self._node("Mul", a, a)
            case "exp", [a]:
                least = self._constant(LEAST_EXPONENT)
                return self._where("Less", a, least, self._constant(0), self._node("Exp", a))
            case "standardise", [a, b, c]:
                return self._node("Mul", self._node("Sub", a, b), c)
            case "coalesce", [a, b]:
                return self._coalesce(a, b)
            case "if_less" | "if_equal", [a, b, c, d]:
                return self._where("Less" if step.op == "if_less" else "Equal", a, b, c, d)
        return reduce(lambda a, b: self._node(_ARITHMETIC[step.op], a, b), operands)

    def _reduce(self, op: str, x: str) -> str:
        if op == "sum":
            return self._node("ReduceSum", x, self._constant([1], np.int64))
        if op == "max":
            return self._node("ReduceMax", x, axes=[1])
        return self._node("Cast", self._node("ArgMax", x, axis=1), to=TensorProto.DOUBLE)

    def _weighted_sum(self, step: WeightedSum) -> str:
        intercepts = self._constant(step.intercepts)
        if not step.of:
            rows = self._node("Shape", self.scoring.inputs[0].feature)
            return self._node("Expand", intercepts, rows)
        x = self._gather(step.of)
        if any(step.centres):
            x = self._node("Sub", x, self._constant(step.centres))
        return self._node("Gemm", x, self._constant(step.weights), intercepts, transB=1)

    def _interpolate(self, step: Interpolation) -> str:
        """A value's piece is the number of knots at or below it. The outer two are flat."""
        x, knots, table = self._gather([step.of]), np.array(step.knots), np.transpose(step.table)
        widths = np.diff(knots)[:, None]
        slopes = np.pad(np.diff(table, axis=0) / np.where(widths, widths, 1), [(1, 1), (0, 0)])
        passed = self._node("GreaterOrEqual", x, self._constant(knots))
        piece = self._reduce("sum", self._node("Cast", passed, to=TensorProto.DOUBLE))
        starts = np.append(0, np.arange(len(knots)))
        along = self._node("Sub", x, self._take_rows(knots[starts, None], piece))
        rise = self._node("Mul", along, self._take_rows(slopes, piece))
        heights = self._node("Add", self._take_rows(table[starts], piece), rise)
        if step.if_missing is None:
            return heights
        return self._node("Where", self._node("IsNaN", x), self._constant(step.if_missing), heights)

    def label(self) -> ValueInfoProto:
        """A row that the service would refuse gets an index past the classes, so the run fails."""
        classes, required = self.scoring.classes, self._gather(self.scoring.required)
        if any(isinstance(label, int) and abs(label) >= 2**63 for label in classes):
            raise not_supported("ONNX cannot hold a label of more than 64 bits.")
        zero_or_nan = self._reduce("sum", self._node("Sub", required, required))
        choice = self._node("Add", self._gather([self.scoring.choice]), zero_or_nan)
        choice = self._coalesce(choice, self._constant(len(classes)))
        indices = self._node("Cast", choice, to=TensorProto.INT64)
        flat = self._node("Squeeze", indices, self._constant([1], np.int64))
        dtype = {str: object, int: np.int64, bool: np.bool_}[type(classes[0])]
        labels = self._constant(classes, dtype)
        self._node("Gather", labels, flat, output="label", name="a row cannot be scored")
        return helper.make_tensor_value_info("label", self.constants[-1].data_type, ["N"])

    def output(self, name: str, values: list[str]) -> ValueInfoProto:
        self._node("Identity", self._gather(values), output=name)
        return helper.make_tensor_value_info(name, TensorProto.DOUBLE, ["N", len(values)])

"""Print a `Scoring` as an ONNX model. Every tensor is rows by values, in double precision."""

import json
from functools import reduce
from itertools import groupby

import numpy as np
from numpy.typing import ArrayLike
from onnx import TensorProto, ValueInfoProto, helper

from app.compute.arithmetic import (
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
from app.core.values import quoted
from app.export.onnx_builder import NodeBuilder
from app.export.onnx_categories import MISSING, read_category
from app.export.request import Export
from app.pipeline.steps import not_supported

# The oldest that have regular expressions, and lookups by a double.
OPSETS = {"": 20, "ai.onnx.ml": 4}
IR_VERSION = 9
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


class _Graph(NodeBuilder):
    def __init__(self, export: Export) -> None:
        super().__init__({each.feature for each in export.scoring.inputs})
        self.scoring = export.scoring
        self._places: dict[str, tuple[str, int]] = {}
        """Each value's tensor and column."""
        self._widths: dict[str, int] = {}

    def _take_rows(self, table: ArrayLike, indices: str) -> str:
        """Return the row of `table` for each index in a column of them."""
        whole = self.node("Cast", indices, to=TensorProto.INT64)
        flat = self.node("Squeeze", whole, self.constant([1], np.int64))
        return self.node("Gather", self.constant(table), flat)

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
                indices = self.constant(columns, np.int64)
                pieces.append(self.node("Gather", tensor, indices, axis=1))
        return self.node("Concat", *pieces, axis=1) if len(pieces) > 1 else pieces[0]

    def read(self, read: ScalarInput) -> ValueInfoProto:
        if isinstance(read, CategoryInput):
            kind, markers = (
                TensorProto.STRING,
                [float(MISSING)] * (None in (read.if_missing, read.if_unseen)),
            )
            x = read_category(self, read, self.scoring.missing_values)
        else:
            kind, markers, x = TensorProto.DOUBLE, read.markers, read.feature
        for marker in markers:
            x = self.where("Equal", x, self.constant(marker), self.constant(np.nan), x)
        if not isinstance(read, CategoryInput) and read.if_missing is not None:
            x = self.coalesce(x, self.constant(read.if_missing))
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
                return self._take_rows(np.transpose(step.table), self._find_code(step))
            case Interpolation():
                return self._interpolate(step)

    def _find_code(self, step: Lookup) -> str:
        value = self._gather([step.of])
        if not step.keys:
            return value if step.keys is None else self.node("Sub", value, value)
        return self.node(
            "LabelEncoder",
            self.node("Cast", value, to=TensorProto.INT64),
            domain="ai.onnx.ml",
            keys_int64s=step.keys,
            values_int64s=range(len(step.keys)),
            default_int64=len(step.keys),
        )

    def _elementwise(self, step: Elementwise) -> str:
        operands = [
            self._gather(list(map(str, items)))
            if isinstance(items[0], str)
            else self.constant(items)
            for items in step.arguments
        ]
        match step.op, operands:
            case "square", [a]:
                return self.node("Mul", a, a)
            case "floor", [a]:
                return self.node("Floor", a)
            case "exp", [a]:
                least = self.constant(LEAST_EXPONENT)
                return self.where("Less", a, least, self.constant(0), self.node("Exp", a))
            case "standardise", [a, b, c]:
                return self.node("Mul", self.node("Sub", a, b), c)
            case "coalesce", [a, b]:
                return self.coalesce(a, b)
            case "if_less" | "if_equal", [a, b, c, d]:
                return self.where("Less" if step.op == "if_less" else "Equal", a, b, c, d)
        return reduce(lambda a, b: self.node(_ARITHMETIC[step.op], a, b), operands)

    def _reduce(self, op: str, x: str) -> str:
        if op == "sum":
            return self.node("ReduceSum", x, self.constant([1], np.int64))
        if op == "max":
            return self.node("ReduceMax", x, self.constant([1], np.int64))
        return self.node("Cast", self.node("ArgMax", x, axis=1), to=TensorProto.DOUBLE)

    def _weighted_sum(self, step: WeightedSum) -> str:
        intercepts = self.constant(step.intercepts)
        if not step.of:
            rows = self.node("Shape", self.scoring.inputs[0].feature)
            return self.node("Expand", intercepts, rows)
        x = self._gather(step.of)
        if any(step.centres):
            x = self.node("Sub", x, self.constant(step.centres))
        return self.node("Gemm", x, self.constant(step.weights), intercepts, transB=1)

    def _interpolate(self, step: Interpolation) -> str:
        """A value's piece is the number of knots at or below it. The outer two are flat."""
        x, knots, table = self._gather([step.of]), np.array(step.knots), np.transpose(step.table)
        widths = np.diff(knots)[:, None]
        slopes = np.pad(np.diff(table, axis=0) / np.where(widths, widths, 1), [(1, 1), (0, 0)])
        slopes *= step.op == "interpolate"
        passed = self.node("GreaterOrEqual", x, self.constant(knots))
        piece = self._reduce("sum", self.node("Cast", passed, to=TensorProto.DOUBLE))
        starts = np.append(0, np.arange(len(knots)))
        along = self.node("Sub", x, self._take_rows(knots[starts, None], piece))
        rise = self.node("Mul", along, self._take_rows(slopes, piece))
        heights = self.node("Add", self._take_rows(table[starts], piece), rise)
        if step.if_missing is None:
            return heights
        return self.node("Where", self.node("IsNaN", x), self.constant(step.if_missing), heights)

    def label(self) -> ValueInfoProto:
        """A row that the service would refuse gets an index past the classes, so the run fails."""
        classes, required = self.scoring.classes, self._gather(self.scoring.required)
        if any(isinstance(label, int) and abs(label) >= 2**63 for label in classes):
            raise not_supported("ONNX cannot hold a label of more than 64 bits.")
        zero_or_nan = self._reduce("sum", self.node("Sub", required, required))
        choice = self.node("Add", self._gather([self.scoring.choice]), zero_or_nan)
        choice = self.coalesce(choice, self.constant(len(classes)))
        indices = self.node("Cast", choice, to=TensorProto.INT64)
        flat = self.node("Squeeze", indices, self.constant([1], np.int64))
        dtype = {str: object, int: np.int64, bool: np.bool_}[type(classes[0])]
        labels = self.constant(classes, dtype)
        self.node("Gather", labels, flat, output="label", name="a row cannot be scored")
        return helper.make_tensor_value_info("label", self.constants[-1].data_type, ["N"])

    def output(self, name: str, values: list[str]) -> ValueInfoProto:
        self.node("Identity", self._gather(values), output=name)
        return helper.make_tensor_value_info(name, TensorProto.DOUBLE, ["N", len(values)])

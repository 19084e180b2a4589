"""Subgraphs as graphs, each read when something first calls it."""

import itertools
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from lowerpy.errors import LowerpyError, Unsupported, within
from lowerpy.formats.extras import MEMORY_PLAN_HEADER, form_of
from lowerpy.formats.rows import KERNEL_OPTIONS, Operator, refers_to_subgraphs
from lowerpy.formats.schema import Table
from lowerpy.importers.tflite import nodes
from lowerpy.importers.tflite.order import execution_order
from lowerpy.importers.tflite.source import Source, item
from lowerpy.importers.tflite.tensors import Tensors
from lowerpy.ir import DType, Graph, Node, Origin, TensorType, Value, ops
from lowerpy.ir.graph import MAX_NESTING, StoredGraph
from lowerpy.ir.op import require
from lowerpy.ir.value import StoredOperator

# Custom options are copied out of the file up to this size. Larger ones are compiled programs.
MAX_COPIED_OPTIONS = 2**24
# How many of an operator's first inputs are not arguments of its subgraphs.
_ARGUMENTS_FROM = {"IF": 1, "WHILE": 0, "STABLEHLO_COMPOSITE": 0}


class GraphReader:
    def __init__(self, source: Source, plan: memoryview | None) -> None:
        self.source = source
        self.graphs: dict[int, Graph] = {}
        self.open: list[int] = []
        self.depths: dict[Graph, int] = {}
        require(
            plan is None or len(plan) % 4 == 0,
            "the offline memory plan is not a whole number of words",
        )
        self.plan = np.frombuffer(plan or b"", np.int32)[MEMORY_PLAN_HEADER:].tolist()
        counts = (len(subgraph.get("tensors", ())) for subgraph in source.subgraphs)
        self.first_tensors = [0, *itertools.accumulate(counts)]

    def graph(self, index: int, arguments: Sequence[Value | None] = ()) -> Graph:
        if index not in self.graphs:
            table = item(self.source.subgraphs, index, "subgraph")
            require(index not in self.open, f"subgraph {index} calls itself")
            self.check_depth(len(self.open))
            self.open.append(index)
            with within(f"subgraph {index}") if index else nullcontext():
                graph = self.subgraph(index, table, arguments)
            self.open.pop()
            self.graphs[index] = graph
            inner = (self.depths[inner] + 1 for node in graph.nodes for inner in node.op.graphs)
            self.depths[graph] = self.check_depth(max(inner, default=0))
        return self.graphs[index]

    @staticmethod
    def check_depth(depth: int) -> int:
        if depth > MAX_NESTING:
            raise Unsupported(f"subgraphs nest deeper than the limit of {MAX_NESTING}")
        return depth

    def subgraph(self, index: int, table: Table, arguments: Sequence[Value | None]) -> Graph:
        if table.get("data_format") == "CHANNELS_FIRST":
            raise Unsupported(
                "the file declares itself channels-first, which circle has since retired"
            )
        plan = self.plan[self.first_tensors[index] : self.first_tensors[index + 1]]
        tensors = Tensors(self.source, table.get("tensors", []), plan)
        given = itertools.chain(arguments, itertools.repeat(None))
        inputs = list(map(tensors.parameter, table.get("inputs", ()), given))
        require(len(set(inputs)) == len(inputs), "a tensor is listed twice as an input")

        operators, made = table.get("operators", []), []
        for position in execution_order(table):
            try:
                made += self.operator(operators[position], position, tensors)
            except LowerpyError as error:
                error.within(f"operator {position}")
                raise
        outputs = [tensors.operand(at) for at in table.get("outputs", ())]
        for y in outputs:
            require("unwritten" not in y.extra, f"nothing writes the output {y.name!r}")
        graph = Graph(inputs, outputs, table.get("name", ""), nodes=made)
        graph.stored = StoredGraph(index, len(operators), _handed_on(table))
        return graph

    def operator(self, table: Table, position: int, tensors: Tensors) -> list[Node]:
        builtin, code = item(self.source.codes, table["opcode_index"], "operator code")
        inputs = [None if at == -1 else tensors.operand(at) for at in table.get("inputs", ())]
        indices = table.get("outputs", ())
        declared = [tensors.declared(at) for at in indices]
        types = [y.type for y in declared]
        name, options = table.get("builtin_options") or table.get("builtin_options_2") or ("", {})
        arguments = inputs[_ARGUMENTS_FROM.get(builtin, len(inputs)) :]
        options = {field: self.option(field, value, arguments) for field, value in options.items()}
        operator = Operator(builtin, inputs, name, options)

        made: list[Node]
        if is_custom := builtin == "CUSTOM":
            builtin = code.get("custom_code", "")
            op = ops.Opaque(builtin, tuple(types), self.custom_options(table), True)
            # Converters do not know the shapes of a custom operator's results.
            types = [y.type for y in op.expand(*inputs) or declared]
            made = [Node(op.replace(types=tuple(types)), inputs, types)]
        elif not (made := nodes.modelled(operator, declared, self.source.schema)):
            made = [nodes.opaque(operator, types)]
        elif not all(map(_agree, made[-1].outputs, types)):
            # The runtime infers too, so neither shape can be trusted where the two differ.
            made = [
                nodes.opaque(
                    operator, [type.joined(y.type) for type, y in zip(types, made[-1].outputs)]
                )
            ]

        node = made[-1]
        for at, value, stated in zip(indices, node.outputs, declared):
            value.name, value.extra = stated.name, stated.extra
            if value.type.shape != stated.type.shape and not isinstance(node.op, ops.Opaque):
                value.type = _refined(value.type, stated.type, tensors.is_sure(at))
            tensors.settle(at, value)
        # Options of the other kind mean nothing to a standard runtime, but may to a vendor's.
        others = ("builtin_options", "builtin_options_2") if is_custom else ("custom_options",)
        stored = StoredOperator(
            version=code["version"],
            form=form_of(made[0]),
            position=position,
            options={field: options[field] for field in KERNEL_OPTIONS if field in options},
            fields=_handed_on(table, "mutating_variable_inputs", *others),
            intermediates=tuple(filter(None, map(tensors.input, table.get("intermediates", ())))),
        )
        node.origin = made[0].origin = Origin(
            declared[0].name if declared else f"#{position}", builtin, stored
        )
        return made

    def option(self, field: str, value: Any, arguments: Sequence[Value | None]) -> Any:
        """An option as something that compares by value, or as the graphs that it refers to."""
        if isinstance(value, np.ndarray):
            return value.tobytes() if value.dtype == np.uint8 else tuple(value.tolist())
        if not refers_to_subgraphs(field):
            return value
        return (
            tuple(map(self.graph, value))
            if isinstance(value, tuple)
            else self.graph(value, arguments)
        )

    def custom_options(self, table: Table) -> bytes | memoryview:
        place = table["large_custom_options_offset"], table["large_custom_options_size"]
        raw = self.source.bytes_at(*place, table.get("custom_options"))
        return raw.tobytes() if raw.size <= MAX_COPIED_OPTIONS else raw.data


def _handed_on(table: Table, *vectors: str) -> Table:
    """Those fields of an operator or subgraph that mean nothing to us, as far as they are set."""
    fields = {field: table[field] for field in vectors if len(table.get(field, ()))}
    for field, default in ("debug_metadata_index", -1), ("custom_options_format", 0):
        if table.get(field, default) != default:
            fields[field] = table[field]
    return fields


def _agree(inferred: Value, declared: TensorType) -> bool:
    return inferred.dtype is DType.RESOURCE or declared.shape_may_equal(inferred.type.shape)


def _refined(inferred: TensorType, declared: TensorType, is_sure: bool) -> TensorType:
    """The inferred type, with the sizes that only the file knows."""
    if inferred.shape is not None and declared.shape is not None and not is_sure:
        declared = declared.with_shape(
            a if b == 1 else b for a, b in zip(inferred.shape, declared.shape)
        )
    return inferred if inferred.dtype is DType.RESOURCE else inferred.refined(declared)

"""Turn ONNX nodes into IR values: by a handler, or by expanding a function's body."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from lowerpy.errors import LowerpyError, Unsupported, within
from lowerpy.importers.onnx import flow, functions, handlers
from lowerpy.importers.onnx.external import ExternalData
from lowerpy.importers.onnx.order import Planner, describe, name_of, nested
from lowerpy.importers.onnx.proto import (
    ATTRIBUTE_FIELDS,
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    SparseTensorProto,
    TensorProto,
)
from lowerpy.importers.onnx.registry import Malformed, Pile, UseFunctionBody
from lowerpy.importers.onnx.tensors import check_sizes, read_tensor
from lowerpy.ir import Origin, Value, ops
from lowerpy.ir.graph import MAX_NESTING
from lowerpy.ir.op import as_list

NEWEST_OPSET = 29
# Functions and unrolled loops multiply a file's nodes. This much growth is far above real models'.
GROWTH, SPARE_NODES = 200, 200_000

Names = dict[str, Any]


class TooLarge(Unsupported):
    """The file expands past a limit, so there is no use in reading on."""


class Frame(NamedTuple):
    """What holds for all nodes of one graph or function body."""

    opsets: Mapping[str, int]
    attributes: Mapping[str, Any] = {}  # Of the function's call.
    depth: int = 0
    origin: Origin | None = None  # The node of the file, inside a body that is ONNX's.

    def deeper(self) -> "Frame":
        if self.depth >= MAX_NESTING:
            raise TooLarge(f"subgraphs and functions nest deeper than the limit of {MAX_NESTING}")
        return self._replace(depth=self.depth + 1)


def domain_of(message: NodeProto | FunctionProto | OperatorSetIdProto) -> str:
    return "" if message.domain == "ai.onnx" else message.domain


def opsets_of(message: ModelProto | FunctionProto) -> dict[str, int]:
    return {domain_of(opset): opset.version for opset in message.opset_import}


class Translator:
    def __init__(self, model: ModelProto, node_count: int, external: ExternalData) -> None:
        self.planner, self.external = Planner(), external
        self.functions = {(domain_of(f), f.name, f.overload): f for f in model.functions}
        self.notes: list[str] = []
        self._budget = SPARE_NODES + GROWTH * node_count

    def add_weights(self, graph: GraphProto, names: Names) -> None:
        """Give `names` the initializers that `graph` reads."""
        tensors: dict[str, TensorProto | SparseTensorProto] = {t.name: t for t in graph.initializer}
        tensors |= {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        for name in self.planner.plan(graph).free:
            if name in tensors and name not in names:
                with within(f"the initializer {name!r}"):
                    names[name] = self._constant(tensors[name])
                names[name].name = name

    def _constant(self, tensor: TensorProto | SparseTensorProto) -> Value:
        try:
            return read_tensor(tensor, self.external)
        except Unsupported:
            raise
        except LowerpyError as error:
            raise Malformed(str(error)) from None

    def run(
        self, nodes: Sequence[NodeProto], outputs: Sequence[str], names: Names, frame: Frame
    ) -> list[Any]:
        """Translate sorted nodes, and give the values of `outputs`."""
        for position, node in enumerate(nodes):
            try:
                self.translate(node, names, frame)
                rest = nodes[position + 1 :] if self._loses_rank(node, names) else None
            except LowerpyError as error:
                self.failed(node, error, names, frame)
                continue
            if rest:
                return self._fork(node, rest, outputs, names, frame)
        return [self.lookup(name, names) for name in outputs]

    def failed(self, node: NodeProto, error: LowerpyError, names: Names, frame: Frame) -> None:
        """Deal with a node that could not be translated."""
        error.within(describe(node))
        raise error

    def lookup(self, name: str, names: Names) -> Any:
        if name and name not in names:
            raise Malformed(f"nothing makes the tensor {name!r}")
        return names.get(name)

    def translate(self, node: NodeProto, names: Names, frame: Frame) -> None:
        self._budget -= 1
        if self._budget < 0:
            raise TooLarge(
                f"functions, loops and branches expand the model over {GROWTH} times, past the "
                "limit"
            )
        inputs = [self.lookup(name, names) for name in node.input]
        while inputs and not node.input[len(inputs) - 1]:
            inputs.pop()
        count = max((index + 1 for index, name in enumerate(node.output) if name), default=0)
        origin = frame.origin or Origin(name_of(node), node.op_type)
        try:
            results = self._results(
                node, inputs, self.attributes(node, names, frame), count, frame, origin
            )
        except (TypeError, ValueError, LookupError, ArithmeticError, AttributeError) as error:
            raise Malformed(f"its inputs and attributes do not fit together ({error})") from error
        if len(results) < count:
            raise Unsupported(f"only {len(results)} of its {count} outputs are supported")
        self._budget -= _sign(results, origin)
        for name, result in zip(node.output, results):
            if name:
                names[name] = result
                if isinstance(result, Value) and not result.name and not frame.origin:
                    result.name = name
                    _name_quantized_twin(result)

    def _results(
        self,
        node: NodeProto,
        inputs: list[Any],
        attributes: Names,
        count: int,
        frame: Frame,
        origin: Origin,
    ) -> list[Any]:
        domain = domain_of(node)
        opset = frame.opsets.get(domain, 1)
        if handler := handlers.find(domain, node.op_type):
            with suppress(UseFunctionBody):
                return as_list(
                    handler(inputs, attributes, opset=opset, outputs=count, notes=self.notes)
                )
        function = self.functions.get((domain, node.op_type, node.overload))
        if function is None:
            padded = inputs + [None] * (len(node.input) - len(inputs))
            function = functions.standard_function(node, domain, opset, padded, attributes)
            frame = frame._replace(origin=origin)
        if function is None:
            raise Unsupported(no_handler(node))

        defaults = {a.name: self._attribute(a, {}, frame) for a in function.attribute_proto}
        opsets = {**frame.opsets, **opsets_of(function)}
        frame = frame.deeper()._replace(opsets=opsets, attributes=defaults | attributes)
        if len(inputs) > len(function.input):
            raise Malformed(
                f"it has {len(inputs)} inputs, but its function takes {len(function.input)}"
            )
        names = dict.fromkeys(function.input) | dict(zip(function.input, inputs))
        outputs = [inner if outer else "" for inner, outer in zip(function.output, node.output)]
        return self.run(
            self.planner.sort(function.node, filter(None, outputs)).nodes, outputs, names, frame
        )

    def attributes(self, node: NodeProto, names: Names, frame: Frame) -> Names:
        decoded = (
            (attribute.name, self._attribute(attribute, names, frame))
            for attribute in node.attribute
        )
        return {name: value for name, value in decoded if value is not None}

    def _attribute(self, attribute: AttributeProto, names: Names, frame: Frame) -> Any:
        if attribute.ref_attr_name:
            return frame.attributes.get(attribute.ref_attr_name)
        # The earliest files do not say which field is meant.
        present = (field for field in ATTRIBUTE_FIELDS.values() if field in vars(attribute))
        field = ATTRIBUTE_FIELDS.get(attribute.type) if attribute.type else next(present, None)
        value = getattr(attribute, field) if field else attribute
        if isinstance(value, GraphProto):
            return self._subgraph(value, names, frame)
        if isinstance(value, TensorProto | SparseTensorProto):
            return self._constant(value)
        return tuple(value) if isinstance(value, list) else value

    def _subgraph(self, graph: GraphProto, outer: Names, frame: Frame) -> flow.Subgraph:
        def build(carry: flow.Carry, *arguments: Any) -> list[Any]:
            weights = {tensor.name for tensor in graph.initializer}
            inputs = [
                x.name
                for at, x in enumerate(graph.input)
                if at < len(arguments) or x.name not in weights
            ]
            if len(arguments) != len(inputs):
                raise Malformed(f"its subgraph takes {len(inputs)} inputs, not {len(arguments)}")
            names = {name: carry(self.lookup(name, outer)) for name in self.planner.captures(graph)}
            names.update(zip(inputs, arguments))
            self.add_weights(graph, names)
            return self.run(
                self.planner.plan(graph).nodes,
                [y.name for y in graph.output],
                names,
                frame.deeper(),
            )

        shapes = (x.type.tensor_type and x.type.tensor_type.shape for x in graph.input)
        ranks = [len(shape.dim) if shape else 0 for shape in shapes]
        return flow.Subgraph(graph.name, build, ranks, len(nested(graph.node)) or 1)

    def _loses_rank(self, node: NodeProto, names: Names) -> bool:
        if node.op_type != "If" or domain_of(node):
            return False
        return any(
            isinstance(y, Value) and y.type.shape is None for y in map(names.get, node.output)
        )

    def _fork(
        self,
        node: NodeProto,
        rest: Sequence[NodeProto],
        outputs: Sequence[str],
        names: Names,
        frame: Frame,
    ) -> list[Any]:
        """Move the nodes after an If into both its branches, which give results of different ranks.

        PyTorch exports the squeeze of a dynamic axis so. Each copy has known ranks, and the one
        that the model was not meant for can usually not be typed, and drops out.
        """
        plan = self.planner.sort(rest, outputs)
        needed = [name for name in plan.free if name not in node.output]

        def continued(subgraph: flow.Subgraph) -> flow.Subgraph:
            def build(carry: flow.Carry) -> list[Any]:
                inner = {name: carry(self.lookup(name, names)) for name in needed}
                inner.update(zip(node.output, subgraph.build(carry)))
                return self.run(plan.nodes, outputs, inner, frame.deeper())

            return subgraph._replace(build=build)

        attributes = self.attributes(node, names, frame)
        first, second = (continued(attributes[name]) for name in ("then_branch", "else_branch"))
        results = flow.branch(names[node.input[0]], first, second, self.notes)
        _sign(results, frame.origin or Origin(name_of(node), node.op_type))
        return results


def no_handler(node: NodeProto) -> str:
    return f"lowerpy has no handler for this operator{node.domain and ' of ' + node.domain}"


def _name_quantized_twin(stored: Value) -> None:
    """Passes keep the quantized form of ONNX's plain integers, so that form needs a name."""
    if (
        stored.node
        and isinstance(stored.op, ops.TensorReinterpret)
        and (typed := stored.node.inputs[0]).node
    ):
        typed.name = typed.name or f"{stored.name}_scaled"


def _sign(results: Sequence[Any], origin: Origin) -> int:
    """Give `origin` to the new nodes behind `results` and in their subgraphs, and count them."""
    pending, count = list(results), 0
    while pending:
        item = pending.pop()
        if isinstance(item, tuple | Pile):
            pending += item.parts if isinstance(item, Pile) else item
        elif item and item.node and not item.node.origin:
            check_sizes(item.type.shape or ())
            item.node.origin, count = origin, count + 1
            pending += item.node.inputs
            for graph in item.node.op.graphs:
                pending += graph.outputs
    return count

"""Read a whole model: its interface, its graph, and the list of what cannot be imported."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from lowerpy.errors import (
    InvalidModel,
    LowerpyError,
    NotKnown,
    Unsupported,
    listing,
    printable,
    within,
)
from lowerpy.importers.onnx import functions, handlers, order
from lowerpy.importers.onnx.external import ExternalData
from lowerpy.importers.onnx.proto import (
    ATTRIBUTE_FIELDS,
    GraphProto,
    ModelProto,
    NodeProto,
    ValueInfoProto,
)
from lowerpy.importers.onnx.tensors import element_type, tensor_type
from lowerpy.importers.onnx.translate import (
    NEWEST_OPSET,
    Frame,
    Names,
    TooLarge,
    Translator,
    domain_of,
    no_handler,
    opsets_of,
)
from lowerpy.importers.onnx.wire import Content
from lowerpy.ir import DType, Graph, Model, Origin, TensorType, Value, ops
from lowerpy.ir.graph import default_signature
from lowerpy.passes.shapes import pinned_types

_NAMES_SHOWN = 3


class _Reader(Translator):
    """Reads on past a refused node of the main graph, so that every refusal is found at once."""

    def __init__(
        self, model: ModelProto, graph: GraphProto, path: Path, lenient: bool, dynamic: bool
    ) -> None:
        self.nodes = order.nested(
            [*graph.node, *(node for f in model.functions for node in f.node)]
        )
        super().__init__(model, len(self.nodes), ExternalData(path))
        self.lenient, self.dynamic = lenient, dynamic
        self.refusals: dict[NodeProto, str] = {}
        self._declared = {value.name: value.type for value in (*graph.value_info, *graph.output)}
        self._guessed: set[str] = set()  # The names that depend on a refused node.
        self._scanned: set[NodeProto] = set()
        # The tensors that are to be fed, and the inputs that have taken their place.
        self.starts: Collection[str] = ()
        self.fed: list[Value] = []

    def translate(self, node: NodeProto, names: Names, frame: Frame) -> None:
        if (
            self._guessed
            and not frame.depth
            and not self._guessed.isdisjoint(self.planner.reads(node))
        ):
            self._guessed.update(node.output)
        if not domain_of(node):
            _check_opset(frame.opsets)
        super().translate(node, names, frame)
        for name in node.output if self.starts and not frame.depth else ():
            if name in self.starts and isinstance(names[name], Value):
                names[name] = Value(names[name].type, name)
                self.fed.append(names[name])

    def failed(self, node: NodeProto, error: LowerpyError, names: Names, frame: Frame) -> None:
        follows = not self._guessed.isdisjoint(node.output)
        readable = follows or self.lenient or isinstance(error, Unsupported)
        if frame.depth or isinstance(error, TooLarge) or not readable:
            return super().failed(node, error, names, frame)
        unknown = self._unknown_in(node)
        self.refusals |= {inner: no_handler(inner) for inner in unknown}
        if not (follows or unknown):
            hint = (
                self.dynamic and isinstance(error, NotKnown) and "--input-shape" not in str(error)
            )
            self.refusals[node] = (
                f"{error}; pinning the inputs with --input-shape may help" if hint else str(error)
            )

        captured = [
            name for graph in order.subgraphs(node) for name in self.planner.captures(graph)
        ]
        inputs = [
            x if isinstance(x, Value) else None for x in map(names.get, [*node.input, *captured])
        ]
        guess = TensorType(next((x.dtype for x in inputs if x), DType.FLOAT32), None)
        types = tuple(self._declared_type(name, guess) for name in node.output)
        options = {
            a.name: self._attribute(a, names, frame) for a in node.attribute if _is_plain(a.type)
        }
        reason = "" if follows and not unknown else str(error)
        refused = ops.Refused(node.op_type, types, reason, options).node(*inputs)
        refused.origin = Origin(order.name_of(node), node.op_type)
        for name, value in zip(node.output, refused.outputs):
            if name:
                names[name], value.name = value, name
                self._guessed.add(name)

    def _declared_type(self, name: str, guess: TensorType) -> TensorType:
        with suppress(KeyError, LowerpyError):
            return tensor_type(self._declared[name])
        return guess

    def _unknown_in(self, node: NodeProto) -> list[NodeProto]:
        """The nodes with no handler or body, in `node`, its subgraphs and its functions."""
        unknown, pending = [], order.nested([node])
        for inner in pending:
            key = (domain_of(inner), inner.op_type)
            if inner in self._scanned or handlers.find(*key):
                continue
            self._scanned.add(inner)
            if function := self.functions.get((*key, inner.overload)):
                pending += order.nested(function.node)
            elif key not in functions.defined_by_function():
                unknown.append(inner)
        return unknown

    def complaint(self) -> str:
        """Every refusal, with nodes of one type and reason on one line."""
        groups: dict[tuple[str, str], list[str]] = {}
        for node, reason in self.refusals.items():
            groups.setdefault((node.op_type, reason), []).append(repr(order.name_of(node)))
        lines = []
        for (operator, reason), names in groups.items():
            lines.append(printable(f"  {operator} {listing(names, _NAMES_SHOWN)}: {reason}"))
        return "\n".join(["these operators cannot be imported:", *lines])


def _check_opset(opsets: Mapping[str, int]) -> None:
    """A newer opset may give any operator another meaning."""
    if opsets.get("", 0) > NEWEST_OPSET:
        raise Unsupported(
            f"its opset is {opsets['']}, and lowerpy knows those up to {NEWEST_OPSET}"
        )


def _is_plain(attribute_type: int) -> bool:
    return ATTRIBUTE_FIELDS.get(attribute_type) in ("f", "i", "s", "floats", "ints", "strings")


def _inputs(graph: GraphProto, shapes: Mapping[str, Sequence[int]]) -> list[Value]:
    """Old files list their weights among the inputs; those are constants all the same."""
    weights = {tensor.name for tensor in graph.initializer} | {
        t.values.name for t in graph.sparse_initializer
    }
    inputs = {}
    for declared in graph.input:
        if not declared.name or declared.name in inputs:
            raise InvalidModel(f"the input name {declared.name!r} is empty or used twice")
        if declared.name not in weights:
            with within(f"the input {declared.name!r}"):
                inputs[declared.name] = Value(tensor_type(declared.type), declared.name)
    values = list(inputs.values())
    for value, type in zip(values, pinned_types(values, shapes)):
        value.type = type
    return values


def _check_output(declared: ValueInfoProto, value: object, typed: bool) -> None:
    """Declared shapes are often stale, so only the element type is held against the result."""
    if not isinstance(value, Value):
        raise Unsupported("it is not a tensor; sequences, maps and optionals are not supported")
    tensor = declared.type.tensor_type
    if (
        typed
        and tensor
        and tensor.elem_type
        and (dtype := element_type(tensor.elem_type)) is not value.dtype
    ):
        raise InvalidModel(f"it is declared as {dtype.label}, but computed as {value.dtype.label}")


def _expose(graph: GraphProto, names: Sequence[str]) -> None:
    """Make outputs of the nodes' results among `names`. The IR has no value for some otherwise."""
    inner = {name for node in graph.node for name in node.output} - {y.name for y in graph.output}
    for name in dict.fromkeys(names):
        if name and name in inner:
            end = ValueInfoProto()
            end.name = name
            graph.output = [*graph.output, end]


def read(
    content: Content,
    path: Path,
    input_shapes: Mapping[str, Sequence[int]],
    lenient: bool = False,
    starts: Sequence[str] = (),
    ends: Sequence[str] = (),
) -> Model:
    """Import the ONNX file at `path`, whose bytes are `content`.

    With `lenient`, an operator that cannot be imported becomes a `Refused` node instead of an
    error. The tensors `starts` and `ends` become further inputs and outputs, for a cut.
    """
    proto = ModelProto.decode(content)
    graph, opsets = proto.graph, opsets_of(proto)
    if graph is None or not graph.output or not opsets:
        raise InvalidModel("this is no whole ONNX model: it lacks a graph, outputs or an opset")
    if not lenient:
        _check_opset(opsets)
    if ends:
        _expose(graph, ends)

    inputs, output_names = _inputs(graph, input_shapes), [y.name for y in graph.output]
    reader = _Reader(proto, graph, path, lenient, dynamic=not all(x.type.is_static for x in inputs))
    reader.starts = frozenset(starts)
    names: Names = {x.name: x for x in inputs}
    reader.add_weights(graph, names)
    nodes = reader.planner.plan(graph).nodes
    if clash := next((name for node in nodes for name in node.output if name in names), None):
        raise InvalidModel(f"the tensor {clash!r} is both an input and a node's output")
    outputs = reader.run(nodes, output_names, names, Frame(opsets))
    if reader.refusals and not lenient:
        raise Unsupported(reader.complaint())
    for declared, value in zip(graph.output, outputs):
        with within(f"the output {declared.name!r}"):
            _check_output(declared, value, not reader.refusals)

    inputs += reader.fed
    model = Model(Graph(inputs, outputs, graph.name, output_names=output_names), format="onnx")
    model.signatures = [default_signature(model.main)]
    model.metadata = [(entry.key, entry.value.encode()) for entry in proto.metadata_props]
    model.notes = list(dict.fromkeys(reader.notes))
    model.extra = {
        "files": reader.external.paths,
        "operators": Counter(node.op_type for node in reader.nodes),
    }
    return model

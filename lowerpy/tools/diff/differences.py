"""What differs between two models, in any formats."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from lowerpy.errors import Unsupported
from lowerpy.files import PathLike
from lowerpy.importers import load
from lowerpy.ir import Graph, Model, Node, TensorType, Value, ops
from lowerpy.ir.networkx_view import plain
from lowerpy.tools.convert import Shapes, convert, young_collections_only
from lowerpy.tools.diff.interface import Ends, inputs_of, interface_changes, outputs_of, paired
from lowerpy.tools.diff.matching import Matching, is_leaf
from lowerpy.tools.diff.tensors import data_change, type_change
from lowerpy.tools.script import Stage, model_at

KINDS = ("interface", "operators", "weights")


class Difference(NamedTuple):
    """`kind` is "interface", "operators" or "weights"."""

    kind: str
    message: str


def diff(
    first: Model | PathLike,
    second: Model | PathLike,
    *,
    stage: Stage | None = None,
    target: str | None = None,
    input_shapes: Shapes | None = None,
    tolerance: float = 0.0,
) -> list[Difference]:
    """The differences between two files or models; none if they are the same graph with the same
    weights.

    The names of inner tensors, the order of independent nodes and metadata do not count.
    stage: how far to convert both first. By default they are compared as imported, but an ONNX
        model is converted to the other's format, for `target`, since the formats spell the same
        layers differently.
    tolerance: how far an element of a float weight may differ.
    """
    with young_collections_only(), ExitStack() as stack:
        a, b = (
            model_at(source, stage or "imported", target, input_shapes)
            for source in (first, second)
        )
        if stage is None:
            a, b = _in_format_of(b, a, target, stack), _in_format_of(a, b, target, stack)
        found = [Difference("interface", message) for message in interface_changes(a, b)]
        _Comparison(tolerance, found).run(a, b)
    return sorted(found, key=lambda difference: KINDS.index(difference.kind))


def _in_format_of(other: Model, model: Model, target: str | None, stack: ExitStack) -> Model:
    """An ONNX model that cannot be converted is compared as it is."""
    if model.format == "onnx" and other.is_flatbuffer:
        import tempfile

        folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        with suppress(Unsupported):
            return load(convert(model, f"{folder}/model.{other.format}", target=target).destination)
    return model


class _Comparison:
    """Compares graphs pair by pair. Paired nodes with subgraphs bring more pairs."""

    def __init__(self, tolerance: float, found: list[Difference]) -> None:
        self.tolerance, self.found = tolerance, found
        self.pairs: list[tuple[Graph, Graph]] = []
        self.seen: set[tuple[Any, Any]] = set()
        self.place = ""

    def report(self, kind: str, message: str) -> None:
        self.found.append(Difference(kind, self.place + message))

    def is_new(self, a: object, b: object) -> bool:
        is_new = (a, b) not in self.seen
        self.seen.add((a, b))
        return is_new

    def run(self, a: Model, b: Model) -> None:
        keys = {signature.key: b.graphs[signature.graph] for signature in b.signatures}
        signed = {a.graphs[s.graph]: keys[s.key] for s in a.signatures if s.key in keys}
        left = [graph for graph in a.graphs[1:] if graph not in signed]
        right = [graph for graph in b.graphs[1:] if graph not in signed.values()]
        if len(left) != len(right):
            self.report("operators", f"{len(a.graphs)} entry points -> {len(b.graphs)}")
        self.pairs += [(a.main, b.main), *signed.items(), *zip(left, right)]
        for first, second in self.pairs:
            if self.is_new(first, second):
                self.place = "" if first is a.main else f"in graph {first.name!r}: "
                self.graphs(first, second, by_name=first is a.main)

    def graphs(self, first: Graph, second: Graph, by_name: bool) -> None:
        def ends(word: str, side: Callable[[Graph], Ends]) -> list[tuple[Value, Value]]:
            ours, theirs = side(first), side(second)
            if not by_name and len(ours) != len(theirs):
                self.report("operators", f"{len(ours)} {word} -> {len(theirs)}")
            positions = (
                paired(ours, theirs) if by_name else enumerate(range(min(len(ours), len(theirs))))
            )
            return [(ours[i][1], theirs[j][1]) for i, j in positions]

        matching = Matching(first, second, ends("inputs", inputs_of))
        matching.match(outputs := ends("outputs", outputs_of))
        for which, node in matching.unmatched():
            self.report("operators", f"only in the {which}: {_described(node)}")
        for node in first.nodes:
            if node in matching.nodes:
                self.nodes(node, matching.nodes[node], matching)
        for x, y in outputs:
            self.operands(f"output {x.name!r}", x, y, matching)
        order = [
            matching.nodes[node]
            for node in first.nodes
            if node in matching.nodes and _is_stateful(node)
        ]
        if order != [
            node for node in second.nodes if node in matching.taken and _is_stateful(node)
        ]:
            self.report("operators", "the operators that share state run in another order")

    def nodes(self, a: Node, b: Node, matching: Matching) -> None:
        self.pairs += zip(a.op.graphs, b.op.graphs)
        ours, theirs = _attributes(a), _attributes(b)
        if (stored := _stored_options(a)) and (other := _stored_options(b)):
            ours, theirs = ours | stored, theirs | other
        for name in ours | theirs if ours != theirs else ():
            if (old := ours.get(name)) != (new := theirs.get(name)):
                self.report("operators", f"{a}: {name} {plain(old)} -> {plain(new)}")
        if len(a.outputs) != len(b.outputs):
            self.report("operators", f"{a}: {len(a.outputs)} results -> {len(b.outputs)}")
        for x, y in zip(a.outputs, b.outputs):
            if change := type_change(x.type, y.type):
                self.report("operators", f"{a}: result {change}")
        for at, (x, y) in enumerate(zip_longest(a.inputs, b.inputs)):
            if x is not y and (x is None or y is None or matching.values.get(x) is not y):
                self.operands(f"{a}: operand {at}", x, y, matching)

    def operands(self, where: str, x: Value | None, y: Value | None, matching: Matching) -> None:
        if x and y and x.is_constant and y.is_constant:
            if self.is_new(x, y) and (
                change := type_change(x.type, y.type) or data_change(x, y, self.tolerance)
            ):
                self.report("weights", f"{where}{f' ({x.name!r})' if x.name else ''}: {change}")
        elif (
            x
            and y
            and is_leaf(x)
            and is_leaf(y)
            and x.is_variable == y.is_variable
            and x not in matching.values
        ):
            matching.values[x] = y
            if change := type_change(x.type, y.type):
                self.report("operators", f"{where}: {change}")
            elif not np.array_equal(x.extra.get("data", ()), y.extra.get("data", ())):
                self.report("weights", f"{where}: the variable starts with other data")
        elif x is None or y is None or matching.values.get(x) is not y:
            # A node that only one side has is reported already, and so explains the new wiring.
            gone = x and x.node and x.node not in matching.nodes
            if not gone and not (y and y.node and y.node not in matching.taken):
                self.report("operators", f"{where}: {x or 'absent'} -> {y or 'absent'}")


def _is_stateful(node: Node) -> bool:
    return isinstance(node.op, ops.ReadVariable | ops.AssignVariable)


def _described(node: Node) -> str:
    return (
        f"{node} giving {', '.join(str(y.type) for y in node.outputs)}"
        if node.outputs
        else str(node)
    )


def _stored_options(node: Node) -> dict[str, Any]:
    """What a TFLite or circle file says of an operator's kernel, and the IR only carries."""
    if (stored := node.stored) is None:
        return {}
    intermediates = {f"intermediate {at}": x.quant for at, x in enumerate(stored.intermediates)}
    return {**stored.options, **intermediates}


def _attributes(node: Node) -> dict[str, Any]:
    """Subgraphs and result types are compared on their own."""
    attributes = {
        name: value
        for name, value in node.op.attributes.items()
        if not isinstance(value, Graph | TensorType)
        and name not in ("types", "subgraphs", "reason")
    }
    if isinstance(options := attributes.get("options"), Mapping):
        del attributes["options"]
        attributes |= {
            key: repr(item.tolist()) if isinstance(item, np.ndarray) else item
            for key, item in options.items()
        }
    return attributes

"""Find a model's float weights, and which of them have to be quantized together."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

import numpy as np

from lowerpy.ir import Array, DType, Model, Node, Value, ops
from lowerpy.passes.manager import Context

KeepFloat = Callable[[Node], bool]
# Fewer weights, or shorter rows, save less than their scales and operators cost.
LEAST_WEIGHTS, LEAST_WIDTH = 1024, 16
# Other constants that stay in float are worth a note from this size on.
_NOTABLE = 2**16
_LARGEST_HALF = float(np.finfo(np.float16).max)


def identity(w: Value) -> Hashable:
    """Equal for constants that view the same memory in the same way, as tied weights do."""
    return w.data.ctypes.data, w.data.shape, w.data.strides


def is_lookup(node: Node) -> bool:
    return node.op in (ops.TensorGather(), ops.EmbeddingLookup())


def weights_of(node: Node) -> Value:
    w: Value = node.inputs[0 if isinstance(node.op, ops.TensorGather) else 1]
    return w


def is_float_constant(w: Value) -> bool:
    return w.is_constant and w.dtype is DType.FLOAT32


def is_table_of_integers(node: Node) -> bool:
    rows = weights_of(node).data
    return is_lookup(node) and all(np.array_equal(row, np.rint(row)) for row in rows)


def _objection(node: Node, w: Array) -> str:
    if not -_LARGEST_HALF <= w.min() <= w.max() <= _LARGEST_HALF:
        return "its weights are huge or not finite, as a mask's are"
    if is_table_of_integers(node):
        return "its table holds whole numbers, which have to stay exact"
    return ""


def weighted_layers(model: Model, context: Context, keep_float: KeepFloat) -> list[Node]:
    """The layers whose weights are to be quantized. Those that are passed over get a note."""
    chosen = []
    for node in model.all_nodes():
        has_weights = is_lookup(node) or isinstance(node.op, ops.Linear | ops.MatMul)
        if node.is_quantized:
            continue
        if not (has_weights and is_float_constant(w := weights_of(node))):
            if any(is_float_constant(x) and x.data.size >= _NOTABLE for x in node.operands):
                context.note(node, "stays in float: it is not a dense layer, convolution or lookup")
            continue
        if w.data.size < LEAST_WEIGHTS or w.data.size // channels(node) < LEAST_WIDTH:
            continue
        if reason := "it matches --keep-float" if keep_float(node) else _objection(node, w.data):
            context.note(node, f"stays in float: {reason}")
        else:
            chosen.append(node)
    if not chosen:
        context.notes.append("no weights were quantized: none are both in float and large enough")
    return chosen


def channel_axis(node: Node) -> int:
    """The axis of the weights along which each has a scale of its own."""
    if isinstance(node.op, ops.MatMul):
        return weights_of(node).rank - 1 - node.op.transpose_b
    return node.op.output_axis if isinstance(node.op, ops.Linear) else 0


def channels(node: Node) -> int:
    return weights_of(node).static_shape[channel_axis(node)]


@dataclass(eq=False)
class Family:
    """Dense layers and lookups that are linked by shared weights or shared data.

    Each matrix is stored once and each input smoothed once, so they all scale their columns alike.
    """

    nodes: list[Node] = field(default_factory=list)

    @property
    def matrices(self) -> dict[Hashable, Value]:
        return {identity(w): w for w in map(weights_of, self.nodes)}

    @property
    def size(self) -> int:
        return sum(w.data.size for w in self.matrices.values())

    @property
    def dense(self) -> list[Node]:
        return [node for node in self.nodes if not is_lookup(node)]

    @property
    def has_table(self) -> bool:
        return any(map(is_lookup, self.nodes))

    @property
    def width(self) -> int:
        return weights_of(self.nodes[0]).static_shape[1]


def families(nodes: list[Node]) -> list[Family]:
    """The families of these dense layers and lookups, in the order of their first nodes."""
    links: dict[Node, list[Hashable]] = {}
    linked: dict[Hashable, list[Node]] = {}
    for node in nodes:
        w = weights_of(node)
        links[node] = [identity(w)] + [(node.inputs[0], w.shape[1])] * (not is_lookup(node))
        for link in links[node]:
            linked.setdefault(link, []).append(node)
    found = []
    for first in nodes:
        family, pending = Family(), [first]
        while pending:
            if (node := pending.pop()) in links:
                family.nodes.append(node)
                pending += [other for link in links.pop(node) for other in linked.pop(link, ())]
        found += [family] if family.nodes else []
    return found

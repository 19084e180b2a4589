"""Which channels of which tensors have to be scaled together for the model to stay the same."""

from collections import Counter
from collections.abc import Hashable, Iterable

import numpy as np

from lowerpy.ir import Activation, Array, DType, Model, Node, Value, ops
from lowerpy.passes.operands import data_operands
from lowerpy.tools.quantize.form import Form
from lowerpy.tools.quantize.layers import reads_channels
from lowerpy.tools.quantize.observe import width
from lowerpy.tools.quantize.placement import activations
from lowerpy.tools.quantize.prepare import GATED

# f(x * k) = f(x) * k for any k > 0. A ReLU6 is one while its top is not reached.
_HOMOGENEOUS = (ops.ReLU, ops.ReLU6, ops.LeakyReLU, ops.PReLU, ops.Pool2D, ops.Resize)
_SCALABLE = (None, Activation.RELU, Activation.RELU6)


def buffer_of(w: Value) -> Hashable:
    """What tied weights have in common."""
    return w.data.ctypes.data, w.data.shape, w.data.strides


def carried(node: Node, integer: set[Node]) -> list[Value]:
    """The operands whose factors pass through the node, on to its results."""
    op = node.op
    if op.has_effects or op.graphs or getattr(op, "activation", None) not in _SCALABLE:
        return []
    data = data_operands(node)
    if any(x.dtype is not DType.FLOAT32 or not x.type.shape for x in node.outputs) or not data:
        return []
    x, y = data[0], node.outputs[0]
    if isinstance(op, _HOMOGENEOUS):
        return [x] if width(x) == width(y) and not x.is_constant else []
    if node not in integer or isinstance(op, ops.Linear) or x.type.shape is None:
        return []
    full = [x for x in activations(node) if width(x) == width(y)]
    if isinstance(op, ops.EltwiseAdd | ops.EltwiseSub):
        return full if full == activations(node) else []
    if isinstance(op, ops.EltwiseMul):
        # The other operand is a gate, and keeps its own scale.
        plain = [x for x in full if not isinstance(x.op, ops.Sigmoid | ops.ReLU0To1 | ops.Tanh)]
        plain.sort(key=lambda x: x.type.shape != y.type.shape)
        return plain[:1] if data[0] is not data[1] else []
    if isinstance(op, ops.TensorConcat | ops.TensorSplit):
        is_plain = all(width(x) > 1 and not x.is_constant for x in (*data, *node.outputs))
        return data if is_plain else []
    if isinstance(op, ops.TensorConstantPad) and node.inputs[1].is_known and width(x) > 1:
        return data if len(data) == 1 and min(node.inputs[1].ints()) >= 0 else []
    if isinstance(op, ops.TensorReduce):
        keeps = op.func is not ops.ReduceFunc.PROD
    elif isinstance(op, ops.TensorTranspose):
        keeps = op.perm[-1] == x.rank - 1
    elif isinstance(op, ops.TensorConstantPad | ops.TensorMirrorPad):
        keeps = len(data) == 1
    else:
        keeps = isinstance(op, (*GATED, ops.Reshaping, ops.TensorSlice)) or _is_plain_cut(node)
    return [x] if keeps and full == [x] else []


def _is_plain_cut(node: Node) -> bool:
    """Whether a strided slice goes forward, so that channels which all stay keep their order."""
    if not isinstance(node.op, ops.TensorStridedSlice) or node.inputs[0].rank != node.output.rank:
        return False
    steps = node.inputs[3]
    return not node.op.new_axis_mask and steps.is_known and min(steps.ints(), default=1) > 0


class Channels:
    """`ids[x]` numbers the channels of `x`. Those with one number share a factor.

    `fixed` marks the numbers whose factor has to be 1. `borders` are the tensors that a float
    node makes or reads as they are, so that a factor there costs a multiplication.
    """

    def __init__(self, model: Model, form: Form, integer: set[Node]) -> None:
        self.carried = {node: carried(node, integer) for node in model.all_nodes()}
        self.ids: dict[Value, Array] = {}
        self.borders: dict[Value, None] = {}
        self._count = 0
        layers = [node for node in integer if isinstance(node.op, ops.Linear)]
        readers = Counter(buffer_of(layer.inputs[1]) for layer in layers)
        fixed, pairs = list(form.ends), []
        for graph in model.all_graphs():
            fixed += graph.inputs
            self.borders |= dict.fromkeys(graph.outputs)
            for node in graph.nodes:
                ends = [*node.operands, *node.outputs]
                if node in integer and isinstance(node.op, ops.Linear):
                    # Tied weights would have to be copied.
                    is_tied = readers[buffer_of(node.inputs[1])] > 1
                    fixed += ends if is_tied else ends[: not reads_channels(node)]
                    fixed += node.outputs if node.op.activation not in _SCALABLE else ()
                    self._number(node.inputs[0], node.output)
                    continue
                if passed := self.carried[node]:
                    pairs += self._pairs(node, passed)
                    ends = [x for x in node.operands if x not in passed]
                if node in integer:
                    fixed += ends
                else:
                    self.borders |= dict.fromkeys(ends)
        self._join(pairs)
        self.fixed = self.mask(fixed)

    def _number(self, *values: Value) -> None:
        for x in values:
            if x not in self.ids:
                self.ids[x] = np.arange(self._count, self._count + width(x))
                self._count += width(x)

    def _pairs(self, node: Node, passed: list[Value]) -> list[Array]:
        self._number(*passed, *node.outputs)
        before, after = ([self.ids[x] for x in side] for side in (passed, node.outputs))
        op = node.op
        if isinstance(op, ops.TensorConcat | ops.TensorSplit) and op.axis == passed[0].rank - 1:
            return [np.stack([np.concatenate(before), np.concatenate(after)])]
        if isinstance(op, ops.TensorConstantPad) and len(before[0]) < len(after[0]):
            after = [after[0][node.inputs[1].ints()[-2] :][: len(before[0])]]
        return [np.stack([a, b]) for a in before for b in after]

    def _join(self, pairs: list[Array]) -> None:
        roots = np.arange(self._count)
        a, b = np.concatenate([np.empty((2, 0), int), *pairs], 1)
        while (roots[a] != roots[b]).any():
            np.minimum.at(roots, np.maximum(roots[a], roots[b]), np.minimum(roots[a], roots[b]))
            while (roots[roots] != roots).any():
                roots = roots[roots]
        self.ids = {x: roots[ids] for x, ids in self.ids.items()}

    def mask(self, values: Iterable[Value]) -> Array:
        """Marks the numbers that these tensors have."""
        marked = np.zeros(self._count, bool)
        for x in values:
            marked[self.ids.get(x, [])] = True
        return marked

    def by_tensor(self, factors: Array) -> dict[Value, Array]:
        """From a factor for each number, those of each tensor that has any but 1."""
        free = np.where(self.fixed, 1, factors).astype(np.float32)
        return {x: free[ids] for x, ids in self.ids.items() if (free[ids] != 1).any()}

    def by_number(self, factors: dict[Value, Array]) -> Array:
        found = np.ones(self._count)
        for x in filter(self.ids.__contains__, factors):
            found[self.ids[x]] = factors[x]
        return found

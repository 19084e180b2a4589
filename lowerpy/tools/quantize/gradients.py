"""How much the outputs feel a change in each tensor.

A random direction at the outputs is carried back through the graph. The square of its product with
a tensor's error is then, on average, the noise which that error puts on the outputs.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from lowerpy.errors import LowerpyError
from lowerpy.ir import Activated, Array, DType, Graph, Model, Node, Value, constant, ops
from lowerpy.ir.interpreter import Interpreter, Watch
from lowerpy.ir.op import as_list
from lowerpy.tools.data import Sample
from lowerpy.tools.quantize.observe import Statistics
from lowerpy.tools.quantize.scoring import measured, without_offset

Arrays = dict[Value, Array]
# Sees one run of a graph: its tensors, and their gradients.
Visit = Callable[[Graph, Arrays, Arrays], None]

# Of a loop's body, this many rounds are traced for each sample.
_MOST_ROUNDS = 4


def trace(
    model: Model, samples: Iterable[Sample], seen: dict[Value, Statistics], visit: Visit
) -> None:
    """Gradients are scaled so that noise counts as a share of each output's mean power.

    A subgraph's results count as outputs of their own.
    """
    tracer = _Tracer(seen, visit)
    for sample in samples:
        tracer.rounds.clear()
        with np.errstate(all="ignore"):
            tracer.run(model.graphs[sample.entry], sample.arrays)


class _Tracer(Interpreter):
    def __init__(self, seen: dict[Value, Statistics], visit: Visit) -> None:
        super().__init__()
        self.seen, self.visit, self.random = seen, visit, np.random.default_rng(0)
        self.rounds: dict[Graph, int] = {}

    def run(self, graph: Graph, inputs: Sequence[Array], watch: Watch | None = None) -> list[Array]:
        arrays = dict(zip(graph.inputs, inputs))
        outputs = super().run(graph, inputs, arrays.setdefault)
        self.rounds[graph] = self.rounds.get(graph, 0) + 1
        if self.rounds[graph] <= _MOST_ROUNDS:
            ends = [y for y in measured(graph).values() if y in self.seen and arrays[y].size]
            probes = {y: self.probe(arrays[y], self.seen[y]) for y in ends}
            self.visit(graph, arrays, self.backward(graph, arrays, probes))
        return outputs

    def probe(self, array: Array, statistics: Statistics) -> Array:
        direction = self.random.integers(0, 2, array.shape, np.int8) * np.float32(2) - 1
        power, signal = statistics.squares.sum() / statistics.runs, without_offset(array)
        if signal is not array and (centred := _power(signal)):
            # An offset common to all classes counts only against the power that includes it.
            offset = direction.mean(-1, keepdims=True)
            direction = (direction - offset) * math.sqrt(_power(array) / centred) + offset
        return np.asarray(direction * (1 / math.sqrt(power) if 0 < power < math.inf else 0))

    def backward(self, graph: Graph, arrays: Arrays, gradients: Arrays) -> Arrays:
        for node in reversed(graph.nodes):
            wanted = [
                at for at, x in enumerate(node.inputs) if x in arrays and x.dtype is DType.FLOAT32
            ]
            if not wanted or not any(y in gradients for y in node.outputs):
                continue
            operands: list[Any] = [
                x and (x.data if x.is_constant else arrays.get(x)) for x in node.inputs
            ]
            results = [arrays[y] for y in node.outputs]
            given = [
                gradients[y] if y in gradients else np.zeros_like(arrays[y]) for y in node.outputs
            ]
            if not all(np.size(array) for array in (*results, *map(operands.__getitem__, wanted))):
                continue
            for at, gradient in zip(wanted, self.through(node, operands, results, given, wanted)):
                x = node.inputs[at]
                gradient = _summed_to(gradient, operands[at].shape)
                gradients[x] = gradients[x] + gradient if x in gradients else gradient
        return gradients

    def through(
        self,
        node: Node,
        operands: list[Any],
        results: list[Array],
        given: list[Array],
        wanted: list[int],
    ) -> Iterable[Array]:
        """The gradients of the wanted operands, from those `given` for the results."""
        op, g, y = node.op, given[0], results[0]
        if not node.is_quantized:
            if isinstance(op, Activated) and op.activation:
                low, high = op.activation.value or (0, 0)
                g = g * ((low < y) & (y < high) if op.activation.value else 1 - y * y)
            if node.inputs[op.moves]:
                return _through_move(node, operands, given, wanted)
            found = [_through_op(op, operands, y, g, at) for at in wanted]
            if all(gradient is not None for gradient in found):
                return found
            if inner := _expansion(node, operands, wanted):
                arrays = dict(zip(inner.inputs, map(operands.__getitem__, wanted)))
                Interpreter().run(inner, list(arrays.values()), arrays.setdefault)
                gradients = self.backward(inner, arrays, dict(zip(inner.outputs, given)))
                return [gradients.get(x, np.zeros_like(arrays[x])) for x in inner.inputs]
        # An op that is not known here is taken to keep the ratio of signal to noise.
        felt = sum(
            _power(a) * _power(b) / b.size
            for a, b in zip(given, results)
            if b.size and b.dtype.kind == "f"
        )
        return [
            self.random.standard_normal(x.shape, np.float32) * math.sqrt(felt / (_power(x) or 1))
            for x in map(operands.__getitem__, wanted)
        ]


def _power(array: Array) -> float:
    return float(np.vdot(array, array))


def _summed_to(gradient: Array, shape: tuple[int, ...]) -> Array:
    """The reverse of broadcasting. Masks leave NaN behind, which stands for no effect."""
    gradient = np.asarray(gradient, np.float32)
    if not math.isfinite(_power(gradient)):
        gradient = np.nan_to_num(gradient, posinf=0, neginf=0)
    if gradient.shape == shape:
        return gradient
    whole = np.broadcast_shapes(gradient.shape, shape)
    padded = (1,) * (len(whole) - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
    return np.asarray(np.broadcast_to(gradient, whole).sum(axes)).reshape(shape)


def _expansion(node: Node, operands: list[Any], wanted: list[int]) -> Graph | None:
    if node.op.has_effects or node.op.graphs:
        return None
    inputs = [None if array is None else constant(array) for array in operands]
    for at in wanted:
        inputs[at] = Value(constant(operands[at]).type)
    try:
        outputs = as_list(node.op.expand(*inputs))
    except LowerpyError:
        return None
    return Graph(filter(None, map(inputs.__getitem__, wanted)), outputs) if outputs else None


def _through_move(
    node: Node, operands: list[Any], given: list[Array], wanted: list[int]
) -> Iterator[Array]:
    """Numbering the elements, and moving the numbers, tells where each one goes."""
    if isinstance(node.op, ops.Reshaping):
        yield given[0].reshape(operands[0].shape)
        return
    numbered, starts, count = list(operands), {}, 1
    for at in range(len(operands))[node.op.moves]:
        if operands[at] is not None:
            starts[at], count = count, count + operands[at].size
            numbered[at] = np.arange(starts[at], count).reshape(operands[at].shape)
    moved = zip(as_list(node.op.evaluate(*numbered)), given)
    sums: Any = sum(np.bincount(np.ravel(places), np.ravel(g), count) for places, g in moved)
    for at in wanted:
        yield sums[starts[at] :][: operands[at].size].reshape(operands[at].shape)


def _through_op(op: Any, operands: list[Any], y: Array, g: Array, at: int) -> Any:
    x = operands[at]
    if isinstance(op, ops.EltwiseAdd | ops.EltwiseSub):
        return -g if at and isinstance(op, ops.EltwiseSub) else g
    if isinstance(op, ops.EltwiseMul):
        return g * operands[1 - at]
    if isinstance(op, ops.Eltwise):
        step = (abs(x) + abs(x).mean() / 10) / 256 + 1e-30
        return g * (op.evaluate(*operands[:at], x + step, *operands[at + 1 :]) - y) / step
    if isinstance(op, ops.MatMul):
        a, b = (m.mT if flag else m for m, flag in zip(operands, (op.transpose_a, op.transpose_b)))
        found = a.mT @ g if at else g @ b.mT
        return found.mT if (op.transpose_a, op.transpose_b)[at] else found
    if at:
        return None
    if isinstance(op, ops.FullyConnected):
        return (g.reshape(-1, g.shape[-1]) @ operands[1]).reshape(x.shape)
    if isinstance(op, ops.Convolution | ops.Pool2D):
        return _through_windows(op, operands, y, g)
    if isinstance(op, ops.TensorReduce):
        if op.func is ops.ReduceFunc.MEAN:
            return g * (y.size / x.size)
        return g if op.func is ops.ReduceFunc.SUM else g * (x == y)
    if isinstance(op, ops.ResizeBilinear):
        for axis in (1, 2):
            units = np.eye(x.shape[axis], dtype=np.float32)[None, :, None]
            shares = op.evaluate(units, np.array([y.shape[axis], 1]))[0, :, 0]
            g = np.moveaxis(np.tensordot(shares, g, (0, axis)), 0, axis)
        return g
    return None


def _through_windows(op: Any, operands: list[Any], y: Array, g: Array) -> Array:
    """Each tap of the window joins the narrow side to a strided part of the padded, wide one."""
    x, is_pool = operands[0], isinstance(op, ops.Pool2D)
    is_transposed = isinstance(op, ops.TransposedConvolution)
    w: Any = None if is_pool else op.as_grouped(operands[1])
    window = op.window if is_pool else w.shape[1:-1]
    wide, narrow = (g, x) if is_transposed else (x, g)
    sizes, steps = wide.shape[1:-1], narrow.shape[1:-1]
    starts = [max(before, 0) for before, _ in op.pads(sizes, window)]
    spans = [(count - 1) * stride + 1 for count, stride in zip(steps, op.stride)]
    room = [max(a + n, b + k - 1) for a, n, b, k in zip(starts, sizes, spans, op.extents(window))]
    canvas = np.zeros((len(x), *room, wide.shape[-1]), np.float32)
    inner = (slice(None), *(slice(a, a + n) for a, n in zip(starts, sizes)))
    canvas[inner] = wide if is_transposed or is_pool else 0
    found = np.zeros_like(x if is_transposed else canvas) if is_transposed or is_pool else canvas
    for tap in np.ndindex(window):
        firsts = (k * gap for k, gap in zip(tap, op.dilation))
        part = (slice(None), *(slice(a, a + b, c) for a, b, c in zip(firsts, spans, op.stride)))
        if is_transposed:
            found += canvas[part] @ w[:, *tap]
        elif is_pool:
            found[part] += g * (
                canvas[part] == y if isinstance(op, ops.MaxPool2D) else 1 / math.prod(window)
            )
        elif w.shape[-1] == 1 and len(w) == x.shape[-1]:
            found[part] += g * w[:, *tap, 0]
        else:
            groups = x.shape[-1] // w.shape[-1]
            rows = g.reshape(-1, groups, len(w) // groups).swapaxes(0, 1)
            products = rows @ np.ascontiguousarray(w[:, *tap]).reshape(groups, -1, w.shape[-1])
            found[part] += products.swapaxes(0, 1).reshape(*g.shape[:-1], -1)
    return found if is_transposed else found[inner]


def sensitivities(
    model: Model, samples: Iterable[Sample], seen: dict[Value, Statistics]
) -> tuple[Arrays, Arrays]:
    """For each channel of each tensor, the output noise that independent errors of variance 1 in
    it cause, and that which an error of 1 all over it causes.
    """
    sums = {x: np.zeros((2, len(statistics.sum))) for x, statistics in seen.items()}
    runs = dict.fromkeys(seen, 0)

    def add(graph: Graph, arrays: Arrays, gradients: Arrays) -> None:
        for x in filter(seen.__contains__, gradients):
            rows = gradients[x].reshape(-1, sums[x].shape[1])
            sums[x][1] += (np.ones(len(rows), np.float32) @ rows) ** 2
            # Zero is always exact, and what a ReLU has cut off feels no error before it.
            rows = rows * (arrays[x] != 0).reshape(rows.shape)
            sums[x][0] += np.einsum("ij,ij->j", rows, rows)
            runs[x] += 1

    trace(model, samples, seen, add)
    found = {x: np.nan_to_num(sums[x] / max(runs[x], 1), posinf=0) for x in seen}
    # A channel that these few samples did not use may matter for others.
    felt = {x: own[0] + own[0].mean() / 100 + 1e-30 for x, own in found.items()}
    return felt, {x: own[1] for x, own in found.items()}

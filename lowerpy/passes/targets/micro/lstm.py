"""Put an LSTM that is spelled out, step by step or as a loop, together as one operator."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowerpy.ir import DType, Graph, Node, Op, Value, build, constant, ops
from lowerpy.passes import fold
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.rules import rewrite, rule

_ADD, _MUL = ops.EltwiseAdd(), ops.EltwiseMul()


class Step(NamedTuple):
    """c = f * c_before + i * g and h = o * tanh(c), for gates cut from row + h_before @ R.T."""

    h: Value
    c: Value
    row: Value
    h_before: Value | None
    c_before: Value
    recurrent: Value | None
    gates: tuple[int, ...]  # Which quarters i, f, g and o are.


def _both_ways(x: Value, op: Op) -> list[Sequence[Value]]:
    return [x.node.inputs, x.node.inputs[::-1]] if x.node and x.op == op else []


def _argument(x: Value, function: Op) -> Value | None:
    return x.node.inputs[0] if x.node and x.op == function else None


def _gated(x: Value) -> list[tuple[Value, Value]]:
    """The ways to read `x` as sigmoid(gate) * other."""
    pairs = ((_argument(a, ops.Sigmoid()), b) for a, b in _both_ways(x, _MUL))
    return [(gate, other) for gate, other in pairs if gate]


def _is_zero(x: Value) -> bool:
    return x.is_constant and not x.data.any()


def _summands(total: Value) -> tuple[Value, Value | None, Value | None]:
    """The row, h_before and R. In a first step, the product with zeros has been folded."""
    for row, echo in _both_ways(total, _ADD):
        match echo.node:
            case Node(ops.FullyConnected(activation=None), (h, weights, None)):
                return row, h, weights
        if _is_zero(echo):
            return row, None, None
    return total, None, None


def _step(h: Value) -> Step | None:
    for emit, squashed in _gated(h) if h.dtype is DType.FLOAT32 else ():
        c, split = _argument(squashed, ops.Tanh()), emit.node
        if not (c and split and split.op == ops.TensorSplit(1, 4) and not split.inputs[1]):
            continue
        for kept, added in _both_ways(c, _ADD):
            for (forget, c_before), (admit, new) in zip(_gated(kept), _gated(added)):
                gates = (admit, forget, _argument(new, ops.Tanh()), emit)
                if set(gates) == set(split.outputs) and c.shape == emit.shape:
                    row, h_before, weights = _summands(split.inputs[0])
                    order = tuple(map(split.outputs.index, gates))
                    return Step(h, c, row, h_before, c_before, weights, order)
    return None


def _cleared(shape: Sequence[int]) -> Value:
    """State for the kernel, which wants a variable: one that every call first fills with zeros."""
    state = ops.TensorReshape()(constant(np.zeros(shape, np.float32)), build.ints(shape))
    state.extra = {"fields": {"is_variable": True}}
    return state


def _fused(rows: Value, step: Step) -> Value | None:
    """Every h, for `rows` that are a dense layer's results for every step."""
    flip = ops.TensorReverse((0,))
    layer = (_argument(rows, flip) or rows).node
    if not (layer and layer.op == ops.FullyConnected(keep_dims=True) and step.recurrent):
        return None
    x, weights, bias = layer.inputs
    if x.rank != 3 or not build.all_constant(weights, bias, step.recurrent):
        return None
    biases = bias.data if bias else np.zeros(len(weights.data), np.float32)
    own, recurrent, offsets = (
        [constant(np.split(data, 4)[at]) for at in step.gates]
        for data in (weights.data, step.recurrent.data, biases)
    )
    state = [_cleared(step.h.static_shape) for _ in range(2)]
    operands = [*own, *recurrent, *[None] * 3, *offsets, None, None, *state, *[None] * 4]
    return ops.SequenceLSTM(time_major=True)(flip(x) if rows.op == flip else x, *operands)


def _row(y: Value, at: int) -> Value:
    return build.squeeze(build.slice_axis(y, 0, at, at + 1), [0])


def _counts_to(op: ops.While, start: Value, steps: int) -> bool:
    """Whether the loop's first variable goes 0, 1, 2 and so on, for that many steps."""
    counter, after = op.body.inputs[0], op.body.outputs[0]
    adds_one = any(a is counter and build.scalar(b) == 1 for a, b in _both_ways(after, _ADD))
    tests = _both_ways(op.condition.outputs[0], ops.EltwiseLess())[:1]
    ends = any(a is op.condition.inputs[0] and build.scalar(b) == steps for a, b in tests)
    return build.scalar(start) == 0 and adds_one and ends


def _stores(after: Value, before: Value, h: Value, counter: Value) -> bool:
    """Whether after = before, with h in the row that the counter gives."""
    match after.node:
        case Node(ops.TensorUpdateSlice(), (x, row, Value(node=Node(ops.TensorConcat(), start)))):
            pairs = ((row, h), (start[0], counter))
            are_views = all(
                isinstance(a.op, ops.Reshaping) and b in a.node.inputs for a, b in pairs
            )
            return x is before and are_views
    return False


@rule(ops.While)
def fuse_loop(op: ops.While, *values: Value, node: Node) -> list[Value] | None:
    """A loop over (counter, h, c, every h, rows)  ->  SequenceLSTM."""
    if len(values) != 5 or node.outputs[2].uses or not (step := _step(op.body.outputs[1])):
        return None
    counter, h, c, stored, rows = op.body.inputs
    if not step.row.node or step.row.op != ops.TensorGather():
        return None
    found = (step.h_before, step.c_before, step.c, *step.row.node.inputs, op.body.outputs[4])
    if found != (h, c, op.body.outputs[2], rows, counter, rows):
        return None
    steps = build.static_size(rows, 0)
    is_plain = _counts_to(op, values[0], steps) and all(map(_is_zero, values[1:3]))
    if not (is_plain and _stores(op.body.outputs[3], stored, step.h, counter)):
        return None
    y = _fused(values[4], step) if stored.shape[0] == steps else None
    return [build.ints(steps), _row(y, steps - 1), values[2], y, values[4]] if y else None


def _is_chain(steps: Sequence[Step]) -> bool:
    first, last = steps[0], steps[-1]
    return (
        _is_zero(first.c_before)
        and (not first.h_before or _is_zero(first.h_before))
        and last.c.uses == 1
        and all(step.gates == last.gates for step in steps)
        and all(
            (step.h_before, step.c_before, step.recurrent) == (old.h, old.c, last.recurrent)
            for old, step in itertools.pairwise(steps)
        )
    )


def fuse(graph: Graph, context: Context) -> Counter[str]:
    graph.count_uses()
    steps = {step.row: step for node in graph.nodes for y in node.outputs if (step := _step(y))}
    chains: dict[Value, tuple[Node, int]] = {}
    for node in graph.nodes if steps else ():
        is_unstacked = isinstance(node.op, ops.TensorUnstack) and node.op.axis == 0
        if is_unstacked and set(node.outputs) <= steps.keys():
            chain = [steps[row] for row in node.outputs]
            if _is_chain(chain):
                chains |= {step.h: (node, at) for at, step in enumerate(chain)}
    fused: dict[Node, Value | None] = {}
    taken: dict[Value, tuple[Value, int]] = {}

    @rule(ops.EltwiseMul)
    def fuse_steps(op: Op, a: Value, b: Value, *, node: Node) -> Value | None:
        """The h of one of a chain of steps  ->  that row of a SequenceLSTM."""
        if node.output not in chains:
            return None
        rows, at = chains[node.output]
        if rows not in fused:
            fused[rows] = _fused(rows.inputs[0], steps[rows.outputs[-1]])
        if (y := fused[rows]) is None:
            return None
        taken[row := _row(y, at)] = y, at
        return row

    @rule(ops.TensorStack)
    def skip_restacking(op: ops.TensorStack, *rows: Value) -> Value | None:
        """stack(y[0], y[1], ...)  ->  y."""
        y, _ = taken.get(rows[0], (None, 0))
        is_whole = y and [taken.get(x) for x in rows] == [
            (y, at) for at in range(y.static_shape[0])
        ]
        return y if is_whole and op.axis == 0 else None

    fired = rewrite(graph, [fuse_loop, fuse_steps, skip_restacking], context)
    return fired + fold.remove_dead_code(graph, context) if fired else fired


PASS = Pass.per_graph("fuse-lstm", "for micro, fuse an unrolled LSTM into one operator", fuse)

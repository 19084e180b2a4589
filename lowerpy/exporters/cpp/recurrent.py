"""Recurrent layers: one step is spelled in other ops, and its results become the state."""

from collections.abc import Callable, Sequence
from typing import Any

from lowerpy.exporters.cpp.generator import Generator, Lowering
from lowerpy.exporters.native import loops
from lowerpy.exporters.native.memory import View
from lowerpy.ir import Activation, Graph, Node, TensorType, Value, build, ops
from lowerpy.passes.targets.native.state import StoreState


def _inline(
    generator: Generator, step: Callable[..., list[Value]], views: Sequence[View | None]
) -> list[View]:
    values = [view and Value(TensorType(view.dtype, view.shape)) for view in views]
    graph = Graph(filter(None, values), step(*values))
    return generator.lower(graph, [view for view in views if view])


def _activate(x: Value, activation: Activation | None) -> Value:
    if activation is Activation.TANH:
        return ops.Tanh()(x)
    return build.clip(x, *activation.value) if activation else x


def _clip(x: Value, limit: float) -> Value:
    return build.clip(x, -limit, limit) if limit > 0 else x


def _lstm_step(op: ops.SequenceLSTM, x: Value, *rest: Any) -> list[Value]:
    weights, recurrent, biases, projection, (h, c) = (
        rest[0:4],
        rest[4:8],
        rest[11:15],
        rest[15:17],
        rest[17:19],
    )
    peepholes: Any = (*rest[8:10], None, rest[10])
    scales: Any = rest[19:] or [None] * 4
    product = ops.FullyConnected()

    def gate(index: int, cell: Value) -> Value:
        y = product(x, weights[index]) + product(h, recurrent[index])
        y = y + peepholes[index] * cell if peepholes[index] else y
        y = ops.Standardize((1,), 1e-8)(y) * scales[index] if scales[index] else y
        return y + biases[index] if biases[index] else y

    forget = ops.Sigmoid()(gate(1, c))
    admit = ops.Sigmoid()(gate(0, c)) if weights[0] else 1 - forget
    c = _clip(forget * c + admit * _activate(gate(2, c), op.activation), op.cell_clip)
    y = ops.Sigmoid()(gate(3, c)) * _activate(c, op.activation)
    return [_clip(product(y, *projection), op.projection_clip) if projection[0] else y, c]


def over_time(
    generator: Generator,
    node: Node[ops.SequenceLSTM],
    x: View,
    states: Sequence[View],
    step: Callable[[View, View, View], None],
) -> View:
    """`step` takes one time step's input, and updates the hidden and cell states."""
    y = generator.like(node.output)
    steps, results = (
        view if node.op.time_major else view.viewing(view.cells.swapaxes(0, 1)) for view in (x, y)
    )
    h, c = (state.reshaped(steps.shape[1], -1) for state in states)
    with generator.repeat(steps.shape[0], y) as time:
        step(steps.at([time]), h, c)
        loops.assign(generator, results.at([time]), h)
    return y


def lstm(generator: Generator, node: Node[ops.SequenceLSTM], x: View, *rest: Any) -> View:
    def step(x: View, *states: View) -> None:
        operands = [x, *rest[:17], *states, *rest[19:]]
        results = _inline(generator, lambda *values: _lstm_step(node.op, *values), operands)
        for state, result in zip(states, results):
            loops.assign(generator, state, result)

    return over_time(generator, node, x, rest[17:19], step)


def svdf(generator: Generator, node: Node[ops.SVDF], *operands: Any) -> View:
    def step(
        x: Value, feature: Value, time: Value, bias: Value | None, state: Value
    ) -> list[Value]:
        past = build.slice_axis(build.reshape(state, [x.shape[0], *time.shape]), 2, 1)
        memory = build.concat([past, build.unsqueeze(ops.FullyConnected()(x, feature), [2])], 2)
        terms = build.reshape(memory * time, [*node.output.shape, -1])
        y = build.squeeze(build.reduce(ops.ReduceFunc.SUM, terms, [2]), [2])
        return [_activate(y + bias if bias else y, node.op.activation), memory]

    y, memory = _inline(generator, step, operands)
    loops.assign(generator, loops.reshape(generator, operands[4], memory.shape), memory)
    return y


def store_state(generator: Generator, node: Node[StoreState], *operands: View) -> list[View]:
    results, pairs = operands[: node.op.count], operands[node.op.count :]
    for variable, value in zip(pairs[::2], pairs[1::2]):
        loops.assign(generator, variable, value)
    return list(results)


LOWERINGS: list[Lowering] = [(ops.SequenceLSTM, lstm), (ops.SVDF, svdf), (StoreState, store_state)]

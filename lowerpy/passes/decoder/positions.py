"""What a decoder computes around its attention: each token alone, and tables by position."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lowerpy.errors import Unsupported
from lowerpy.ir import Array, Node, Value, constant, ops
from lowerpy.ir.op import AlongAxes, AlongAxis
from lowerpy.passes.decoder.attention import Layer
from lowerpy.passes.decoder.source import Call, Decoder


class Table(NamedTuple):
    """A value that depends on positions alone, such as a rotary angle, at every one of them."""

    rows: Value
    axis: int


def nodes_around(
    decoder: Decoder, ends: Iterable[Value], layers: Sequence[Layer], rows: Mapping[Value, Value]
) -> list[Node]:
    """The nodes that compute the content behind `ends`, short of the attention itself."""
    results = {layer.result: layer for layer in layers}
    needed, nodes = set(ends), []
    for node in reversed(decoder.graph.nodes):
        wanted = needed.intersection(node.outputs)
        if layer := next((results[y] for y in wanted if y in results), None):
            needed |= {layer.query, rows[layer.keys], rows[layer.values]}
        elif wanted:
            nodes.append(node)
            needed.update(decoder.reads(node))
    for past in decoder.presents:
        if past in needed:
            raise Unsupported(f"something other than softmax attention reads {past.name!r}")
    return nodes[::-1]


def require_tokenwise(decoder: Decoder, nodes: Sequence[Node], one: Call, many: Call) -> None:
    """Refuse nodes that mix tokens, since padding and chunks would change their results."""

    def step_axes(x: Value) -> list[int]:
        return [axis for axis, size in enumerate(one[x].shape) if size != many[x].shape[axis]]

    for node in nodes:
        op, axes = node.op, {axis for x in decoder.reads(node) for axis in step_axes(x)}
        # A range that is measured over all tokens moves only the rounding.
        if not axes or isinstance(op, ops.DynamicQuantize):
            continue
        along = op.axes if isinstance(op, AlongAxes) else ()
        if isinstance(op, AlongAxis):
            along = (op.axis,)
        mixes = op.graphs or isinstance(op, ops.Windowed) or axes.intersection(along)
        if isinstance(op, ops.TensorGather) and op.axis in step_axes(node.inputs[0]):
            mixes = True
        if mixes or any(many[y].size != one[y].size * many.steps for y in node.outputs):
            raise Unsupported(f"{node} mixes tokens outside the attention over the cache")


def find_tables(
    decoder: Decoder, nodes: Sequence[Node], calls: Sequence[Call], length: int
) -> dict[Value, Table]:
    """The operands of `nodes` that change with the position and with nothing else."""
    varying = {*decoder.graph.inputs}
    for node in decoder.graph.nodes:
        if not varying.isdisjoint(node.operands):
            varying.update(node.outputs)
    read = dict.fromkeys(x for node in nodes for x in node.operands if x in varying)
    whole = Call(decoder, 0, length)
    tables: dict[Value, Table] = {}
    distinct: dict[object, Table] = {}
    for x in (x for x in read if x not in decoder.content):
        parts = [call.evaluate(x) for call in calls]
        alike = [part for part, call in zip(parts, calls) if call.steps == calls[0].steps]
        if all(np.array_equal(part, parts[0]) for part in alike):
            continue
        data = whole.evaluate(x)
        axes = [axis for axis, size in enumerate(data.shape) if size != parts[-1].shape[axis]]
        for call, part in zip(calls, parts):
            rows = range(call.past, call.past + call.steps)
            fits = len(axes) == 1 and data.shape[axes[0]] == length
            if not fits or not _close(data.take(rows, axes[0]), part):
                raise Unsupported(f"{x.name or x.node} depends on the length of the sequence")
        table = Table(constant(data, x.dtype, x.quant), axes[0])
        tables[x] = distinct.setdefault((data.shape, data.tobytes()), table)
    return tables


def _close(a: Array, b: Array) -> bool:
    return a.shape == b.shape and np.allclose(a, b, 1e-5, 1e-6)

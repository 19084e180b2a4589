"""Estimate the arena that TFLite Micro allocates with its reference kernels and 64-bit pointers."""

from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from lowerpy.ir import DType, Graph, Model, Node, Op, Value, ops
from lowerpy.passes.schedule import Life, byte_size, lives, lowest_gap

ALIGNMENT = 16
# Measured: the allocator's own bytes, and those of each tensor, operator and input or output.
_BASE, _TENSOR, _OPERATOR, _END, _QUANTIZED_END = 496, 24, 64, 72, 32
# Measured: the options and the prepared data of an operator. The first row that fits counts.
_PREPARED: tuple[tuple[Any, int], ...] = (
    (ops.SequenceLSTM, 800),
    (ops.ELU | ops.Opaque, 272),
    (ops.Linear | ops.MatMul | ops.TensorStridedSlice | ops.EltwiseSquaredDifference, 120),
    (ops.TensorSoftmax | ops.TensorReduce | ops.Reduce | ops.TensorConcat | ops.Pool2D, 88),
    (ops.EltwiseAdd | ops.EltwiseSub | ops.Padded | ops.SVDF, 72),
    (ops.EltwiseMax | ops.EltwiseMin | ops.TensorSlice | ops.TensorUnstack | ops.TensorStack, 8),
    (Op, 40),
)
_SOFTMAX_TABLES = 2080


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def _lasts(x: Value) -> bool:
    return x.is_variable or bool(x.extra.get("fields", {}).get("is_variable"))


def _scratch(node: Node) -> list[int]:
    """The buffers that a kernel needs while it runs."""
    op, y = node.op, node.outputs[:1]
    if isinstance(op, ops.SequenceLSTM):
        return [byte_size(node.inputs[19])] * 4
    if isinstance(op, ops.SVDF):
        batch, filters = node.inputs[0].static_shape[0], node.inputs[1].static_shape[0]
        return [4 * batch * filters, 4 * batch * filters // op.rank]
    if isinstance(op, ops.Opaque) and "Detection" in op.operator:
        _, boxes, classes = node.inputs[1].static_shape
        most = flexbuffers.Loads(bytes(op.options))["max_detections"]
        return [boxes * size for size in (1, 16, 4 * classes, 4 * most, 4, 4, 4, 4, 4)] + [16, 16]
    if isinstance(op, ops.TransposedConv2D) and y[0].quant:
        return [4 * byte_size(y[0])]  # The sums, in int32 for int8 and in int64 for int16.
    if isinstance(op, ops.TensorReduce | ops.Reduce):
        return [16, 16, 32 * byte_size(y[0]) // y[0].dtype.bits * bool(y[0].quant)]
    return []


def _prepared(node: Node) -> int:
    """The bytes that a kernel keeps."""
    op = node.op
    size = next(size for kinds, size in _PREPARED if isinstance(op, kinds))
    if isinstance(op, ops.Linear):
        # A multiplier and a shift for each channel, which convolutions reserve even for floats.
        w = node.inputs[1]
        if isinstance(op, ops.Convolution) or (w.quant and not w.quant.per_tensor):
            size += 2 * aligned(4 * w.static_shape[op.output_axis])
    elif isinstance(op, ops.MatMul):
        copied = [x for x, flag in zip(node.inputs, (op.transpose_a, not op.transpose_b)) if flag]
        size += sum(aligned(byte_size(x)) for x in copied)
    elif isinstance(op, ops.TensorSoftmax) and node.inputs[0].dtype is DType.INT16:
        size += _SOFTMAX_TABLES
    elif isinstance(op, ops.ReadVariable):
        size += aligned(byte_size(node.output))
    return size


def _planned(blocks: list[tuple[int, Life]]) -> int:
    """Micro's planner: largest first, each in the lowest gap among those alive with it."""
    ordered = sorted(blocks, key=lambda block: block[0])[::-1]
    sizes, first, last = np.array([(size, *life) for size, life in ordered], int).reshape(-1, 3).T
    offsets = np.zeros_like(sizes)
    for at, size in enumerate(sizes.tolist()):
        rivals = np.flatnonzero((first[:at] <= last[at]) & (last[:at] >= first[at]))
        offsets[at] = lowest_gap(offsets[rivals], sizes[rivals], size)
    return int((offsets + sizes).max(initial=0))


def _blocks(graph: Graph, start: int, blocks: list[tuple[int, Life]]) -> int:
    """Add the graph's buffers, and those of its subgraphs within. The result is its last step."""
    steps, step = [], start
    for node in graph.nodes:
        step += 1
        first = step
        blocks += [(aligned(size), Life(step, step)) for size in _scratch(node)]
        for inner in node.op.graphs:
            step = _blocks(inner, step, blocks)
        steps.append(Life(first, step))
    steps += [Life(step, step), Life(start, start)]  # For the places past the end, and -1.
    for x, life in lives(graph, graph.nodes).items():
        if not _lasts(x):
            blocks.append(
                (aligned(byte_size(x)), Life(steps[life.first].first, steps[life.last].last))
            )
    return step


def estimate(model: Model) -> int:
    blocks: list[tuple[int, Life]] = []
    step = 0
    for graph in model.graphs:
        step = _blocks(graph, step, blocks) + 1
    values = [x for graph in model.all_graphs() for x in graph.values()]
    ends = (*model.main.inputs, *model.main.outputs)
    return (
        _planned(blocks)
        + _BASE
        + sum(_TENSOR + aligned(byte_size(x)) * _lasts(x) for x in values)
        + sum(_END + _QUANTIZED_END * bool(x.quant) for x in ends)
        + sum(_OPERATOR + _prepared(node) for node in model.all_nodes())
    )

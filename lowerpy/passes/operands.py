"""The data among a node's operands, and how the targets' tables spell ops and types."""

from functools import cache
from typing import Any

from lowerpy.ir import Composite, Node, Op, Value, ops

CONVERSIONS = (ops.Cast, ops.Quantize, ops.Dequantize)
# The operands that decide which kernel runs, where they are not those that the op moves, or its
# first.
_DATA_OPERANDS: tuple[tuple[Any, slice], ...] = (
    (ops.EltwiseSelect | ops.TensorOneHot, slice(-2, None)),
    (ops.TensorScatterND | ops.EmbeddingLookup, slice(1, 2)),
    (ops.Binary | ops.Linear | ops.MatMul | ops.SVDF | ops.TensorUpdateSlice, slice(2)),
    (ops.SequenceLSTM, slice(0, 3, 2)),
    (ops.TensorRange | Composite, slice(None)),
)


@cache
def _data_slice(kind: Any) -> slice:
    for kinds, part in _DATA_OPERANDS:
        if issubclass(kind, kinds):
            return part
    return slice(1) if kind.moves == slice(0) else kind.moves


def data_positions(node: Node) -> range:
    """Where the node's data is among its operands.

    The others are sizes, indices, biases and the like.
    """
    kind: Any = type(node.op)
    return range(len(node.inputs))[_data_slice(kind)]


def data_operands(node: Node) -> list[Value]:
    return [node.inputs[at] for at in data_positions(node) if node.inputs[at]]


def label(value: Value) -> str:
    """An element type as the tables spell it: `i8` is plain and `qi8` quantized."""
    return "q" + value.dtype.label if value.quant and not value.dtype.is_ggml else value.dtype.label


def elements(node: Node) -> set[str]:
    """The types that a kernel has to list.

    A conversion needs two; `f32*qi8` is data times weights.
    """
    if isinstance(node.op, CONVERSIONS):
        return {label(node.inputs[0]), label(node.output)}
    return {"*".join(dict.fromkeys(map(label, data_operands(node))))}


def rank_of(node: Node) -> int:
    """The highest known rank among the node's data and results."""
    return max((len(x.type.shape or ()) for x in (*data_operands(node), *node.outputs)), default=0)


def row_name(op: Op) -> str:
    """The name under which the tables list an op."""
    if isinstance(op, ops.TensorReduce):
        return f"{op.name}.{op.func.name}"
    return f"custom:{op.name}" if isinstance(op, ops.Opaque) and op.custom else op.name

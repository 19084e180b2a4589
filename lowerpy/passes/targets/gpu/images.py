"""Bring every operator to rank 4.

The accelerator holds each tensor as batch, height, width and channels. Its operators disagree on
where the axes of a lower rank go, and many then compute along the wrong one.
"""

from typing import Any

from lowerpy.ir import Node, Op, Value, build, ops
from lowerpy.ir.build import ints
from lowerpy.ir.op import AlongAxes, AlongAxis
from lowerpy.passes.operands import data_operands
from lowerpy.passes.rules import rule

RANK = 4
# Their other operands have ranks of their own.
_BY_FIRST = (ops.Linear, ops.TensorConstantPad, ops.EltwiseSelect)
_AT_ANY_RANK = (ops.Reshaping, ops.Recode, ops.Cast)


def is_fixed(x: Value) -> bool:
    """Whether the accelerator sees a constant. It widens float16 ones as it loads them."""
    if x.node and isinstance(x.op, ops.Dequantize):
        return bool(x.node.inputs[0].is_constant)
    return x.is_constant


def is_raised(node: Node) -> bool:
    if isinstance(node.op, _AT_ANY_RANK):
        return True
    if isinstance(node.op, ops.FullyConnected) and not node.op.keep_dims:
        return False
    values = node.inputs[:1] if isinstance(node.op, _BY_FIRST) else data_operands(node)
    return all(x.rank >= RANK for x in values)


def raised(x: Value) -> Value:
    return build.reshape(x, (1,) * (RANK - x.rank) + x.shape)


def _prefixed(vector: Value, entry: Any, count: int) -> Value:
    return ints([entry] * count + vector.data.tolist())


@rule(Op, quantized=True)
def raise_to_rank_four(op: Op, *inputs: Any, node: Node) -> list[Value] | None:
    """op(x)  ->  reshape(op(x with leading axes of length 1))."""
    x, *rest = inputs
    added = RANK - x.rank
    if getattr(op, "batch_dims", 0) or node.outputs[0].rank > RANK:
        return None
    if isinstance(op, ops.Eltwise | ops.MatMul | ops.TensorConcat):
        rest = list(map(raised, rest))
    elif isinstance(op, ops.Padded):
        rest[0] = _prefixed(rest[0], [0, 0], added)
    elif isinstance(op, ops.TensorSlice):
        rest = [_prefixed(rest[0], 0, added), _prefixed(rest[1], 1, added)]
    elif isinstance(op, ops.TensorTile):
        rest = [_prefixed(rest[0], 1, added)]
    elif isinstance(op, ops.TensorUpdateSlice):
        rest = [raised(rest[0]), build.concat([ints([0] * added), build.as_index(rest[1])], 0)]
    elif isinstance(op, ops.TensorTranspose):
        op = op.replace(perm=(*range(added), *(axis + added for axis in op.perm)))
    elif isinstance(op, ops.FullyConnected):
        x = build.reshape(x, [*node.output.shape[:-1], rest[0].shape[1]])
        op = op.replace(keep_dims=True)
    elif isinstance(op, AlongAxes):
        op = op.replace(axes=tuple(axis + added for axis in op.axes))
    elif not isinstance(op, AlongAxis | ops.TensorArgReduce | ops.TensorGather):
        return None
    if isinstance(op, AlongAxis | ops.TensorArgReduce | ops.TensorGather):
        op = op.replace(axis=op.axis + added)
    results = node.rebuilt(raised(x), *rest, op=op)
    return [build.reshape(y, old.shape) for y, old in zip(results, node.outputs)]

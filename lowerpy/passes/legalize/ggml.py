"""What kernels on GGML weights demand, and the rewrites that meet it."""

import numpy as np

from lowerpy.formats import ggml
from lowerpy.ir import Activation, DType, Node, Value, build, constant, ops
from lowerpy.passes.legalize import ranks
from lowerpy.passes.rules import rule
from lowerpy.passes.target import Limit


def finished(y: Value, bias: Value | None, activation: Activation | None) -> Value:
    if bias:
        return ops.EltwiseAdd(activation=activation)(y, build.reshape(bias, [-1]))
    return build.activate(y, activation)


@rule(ops.FullyConnected, quantized=True)
def finish_afterwards(op: ops.FullyConnected, x: Value, w: Value, bias: Value | None) -> Value:
    """activation(x @ w.T + bias)  ->  the bare product, and a sum with the activation fused."""
    return finished(op.replace(activation=None)(x, w), bias, op.activation)


def rows_from_bytes(table: Value, indices: Value) -> Value:
    """Rows of a Q8_0 table, decoded from a view of the buffer that a tied dense layer reads."""
    assert table.encoded
    rows, width = table.static_shape
    gather, size = ops.TensorGather(), ggml.block_bytes(table.dtype)
    found = gather(constant(table.encoded.raw.reshape(rows, -1)), build.reshape(indices, [-1]))
    blocks = build.reshape(build.cast(found, DType.FLOAT32), [-1, size])
    low, high, unsigned = (
        build.slice_axis(blocks, 1, start, stop) for start, stop in ((0, 1), (1, 2), (2, size))
    )
    # A float16 is linear in its low byte, with a start and a step that its high byte gives.
    with np.errstate(invalid="ignore"):
        halves = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
        starts, steps = halves[::256], halves[1::256] - halves[::256]
    high = build.cast(high, DType.INT32)
    scales = gather(constant(starts), high) + gather(constant(steps), high) * low
    signed = unsigned - ops.EltwiseFloor()(unsigned / 128) * 256
    return build.reshape(signed * scales, [-1, width])


BARE_PRODUCT = Limit(
    "no bias or activation",
    lambda node: not (node.inputs[2] or node.op.activation),
    (finish_afterwards,),
)


def _multiplies_matrices(node: Node) -> bool:
    x, w = node.inputs[:2]
    is_matrix = len(x.type.shape or ()) == 2 and x.shape[1] == w.shape[1]
    return is_matrix and node.output.dtype is DType.FLOAT32


def _looks_up_matrix_rows(node: Node) -> bool:
    indices, table = node.inputs
    is_short = indices.type.shape is not None and 0 < indices.rank < 4
    return is_short and table.rank == 2 and node.output.dtype is DType.FLOAT32


MATRICES = Limit("a matrix as wide as the weights", _multiplies_matrices, (ranks.flatten_rows,))
MATRIX_ROWS = Limit("a matrix, and indices of rank 1 to 3 (as GATHER)", _looks_up_matrix_rows)

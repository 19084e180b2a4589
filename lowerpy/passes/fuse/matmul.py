"""Turn matrix products into dense layers and look-ups, and take transposes into their flags."""

from collections import Counter

import numpy as np

from lowerpy.ir import DType, Graph, Node, Op, Value, build, constant, ops
from lowerpy.passes.fuse.algebra import Affine
from lowerpy.passes.fuse.functions import in_place_of
from lowerpy.passes.fuse.matching import Trail, again, as_view, operands, stored
from lowerpy.passes.manager import Context
from lowerpy.passes.rules import rewrite, rule

# A constant of up to this many elements may be stored twice.
SMALL = 1024


def _swaps_last_axes(y: Value) -> bool:
    return y.op == ops.TensorTranspose((*range(y.rank - 2), y.rank - 1, y.rank - 2))


@rule(ops.TensorTranspose)
def swap_factors(op: Op, y: Value, *, node: Node, context: Context) -> Value | None:
    """transpose(a @ transpose(b))  ->  b @ transpose(a)."""
    match operands(y, ops.MatMul), y.op:
        case (a, b), ops.MatMul(transpose_a, True) if (
            _swaps_last_axes(node.output) and stored(b) is None
        ):
            return in_place_of(node, ops.MatMul(transpose_b=not transpose_a)(b, a), context)
    return None


@rule(ops.MatMul)
def merge_matmul_scales(op: Op, a: Value, b: Value, *, node: Node) -> Value | None:
    """(a * s) @ (b * t)  ->  (a * (s * t)) @ b."""
    trail = Trail.behind(b)
    left, right = Affine.behind(a), Affine.behind(trail.source)
    if all(side.steps and side.axis is None and not side.shifts for side in (left, right)):
        return again(
            node, left._replace(scale=left.scale * right.scale).built(), trail.replay(right.x)
        )
    return None


@rule(ops.MatMul)
def fold_transpose_into_matmul(
    op: ops.MatMul, a: Value, b: Value, *, node: Node, context: Context
) -> Value | None:
    """a @ transpose(b)  ->  a flag on the product, where only the last two axes swap."""
    for side, flag in enumerate(("transpose_a", "transpose_b")):
        x = node.inputs[side]
        if x.node and _swaps_last_axes(x):
            inputs = (x.node.inputs[0], b) if side == 0 else (a, x.node.inputs[0])
            y = again(node, *inputs, op=op.replace(**{flag: not getattr(op, flag)}))
            if y.node and context.target.supports(y.node):
                return y
    return None


@rule(ops.MatMul)
def share_repeated_matrices(op: ops.MatMul, a: Value, b: Value, *, node: Node) -> Value | None:
    """a @ repeat(b)  ->  a, with the rows that meet one matrix stacked, @ b.

    Grouped attention repeats so.
    """
    trail = Trail.behind(b)
    repeated = operands(trail.source, ops.TensorBroadcast)
    if (
        op.transpose_a
        or not repeated
        or not all(isinstance(step.op, ops.Reshaping) for step in trail.steps)
    ):
        return None
    once, wide = repeated[0], trail.source
    if (
        wide.rank < 3
        or once.shape != (*wide.shape[:-3], 1, *b.shape[-2:])
        or wide.shape[-2:] != b.shape[-2:]
    ):
        return None
    if a.shape[:-2] != b.shape[:-2]:
        return None
    groups, (rows, inner) = wide.shape[:-3], a.shape[-2:]
    stacked = build.reshape(a, (*groups, wide.shape[-3] * rows, inner))
    return build.reshape(op(stacked, build.squeeze(once, [-3])), node.output.shape, a, once)


@rule(ops.MatMul)
def look_up_one_hot(op: ops.MatMul, hot: Value, table: Value) -> Value | None:
    """(i == [0, 1, ..., n - 1]) @ table  ->  table[i], with a row of zeros for any other i."""
    if op != ops.MatMul() or table.rank != 2 or table.uses > 1 or not build.all_constant(table):
        return None
    for test in operands(hot, ops.Cast):
        compared = operands(test, ops.EltwiseEqual)
        for index, steps in (compared, compared[::-1]) if compared else ():
            counts = build.per_channel(steps, test)
            if counts is None or not index.dtype.is_integer or index.shape != (*test.shape[:-1], 1):
                continue
            if (
                index.dtype.bounds[0] < 0
                and np.array_equal(counts, range(len(table.data)))
                and index.dtype.bits > 16
                and np.isfinite(table.data).all()
            ):
                # Clamping first keeps the sum from overflowing.
                rows = build.clip(build.squeeze(index, [-1]), -1, len(counts)) + 1
                return ops.TensorGather()(constant(np.pad(table.data, [(1, 1), (0, 0)])), rows)
    return None


def _matrix(op: Op, b: Value) -> Value | None:
    """The constant behind a product's second operand, if it is one matrix."""
    w = stored(b)
    fits = (
        w and isinstance(op, ops.MatMul) and b.dtype is DType.FLOAT32 and set(b.shape[:-2]) <= {1}
    )
    return w if fits else None


def fuse_matmul(graph: Graph, context: Context) -> Counter[str]:
    fired = rewrite(
        graph,
        [
            swap_factors,
            merge_matmul_scales,
            fold_transpose_into_matmul,
            share_repeated_matrices,
            look_up_one_hot,
        ],
        context=context,
    )
    # A dense layer stores its weights transposed, so any other reader would need a copy of its own.
    read_as_stored = {stored(y) for y in graph.outputs}
    for node in graph.nodes:
        turns = isinstance(node.op, ops.MatMul) and not node.op.transpose_b
        if not isinstance(node.op, ops.Dequantize):
            read_as_stored.update(map(stored, node.inputs[:1] if turns else node.operands))
    turned: dict[tuple[Value, bool], Value] = {}

    @rule(ops.MatMul)
    def make_dense(op: ops.MatMul, a: Value, b: Value) -> Value | None:
        """a @ constant  ->  FullyConnected."""
        w = _matrix(op, b)
        if (
            w is None
            or a.rank < b.rank
            or (not op.transpose_b and w in read_as_stored and w.data.size > SMALL)
        ):
            return None
        if (key := (w, op.transpose_b)) not in turned:
            matrix = build.squeeze(w, range(w.rank - 2))
            turned[key] = as_view(matrix if op.transpose_b else build.transpose(matrix, (1, 0)))
        rows = build.move_axis(a, -1, -2) if op.transpose_a else a
        weights = turned[key] if w is b else ops.Dequantize()(turned[key])
        return ops.FullyConnected(keep_dims=rows.rank > 2)(rows, weights)

    return fired + rewrite(graph, [make_dense])

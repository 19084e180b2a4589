"""Fuse attention's parts while they are as exporters spell them, before axis orders change."""

from collections import Counter
from collections.abc import Hashable

from lowerpy.ir import Graph, Node, Op, Value, build, dims, ops
from lowerpy.passes.fuse import matmul, norms
from lowerpy.passes.fuse.matching import number, operands
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.rules import rewrite, rule


def _before_repeat(b: Value, a: Value) -> Value | None:
    """x, if `b` is x[batch, groups, 1, rows, columns] repeated along axis 2 and merged to heads."""
    wide = operands(b, ops.TensorReshape, shared=True)[:1]
    once = operands(wide[0], ops.TensorBroadcast, shared=True)[:1] if wide else ()
    if not once or b.rank != 4 or once[0].rank != 5:
        return None
    batch, (groups, copies, *matrix) = b.shape[0], wide[0].shape[1:]
    # A product with `a` repeats along a batch that `a` has anyway.
    has_batch = dims.broadcast_members(batch) <= dims.broadcast_members(a.shape[0])
    is_plain = once[0].shape == (once[0].shape[0] if has_batch else batch, groups, 1, *matrix)
    return once[0] if is_plain and b.shape == (batch, groups * copies, *matrix) else None


@rule(ops.MatMul)
def group_queries(op: ops.MatMul, a: Value, b: Value, *, node: Node) -> Value | None:
    """a @ (transpose(repeat(x)) * s)  ->  (a * s), with each group's heads stacked, @ transpose(x).

    The scale and the transpose may be absent, and any size but the heads dynamic.
    """
    scale = None
    match operands(b, ops.EltwiseMul):
        case (scaled, factor) if number(factor) is not None and scaled.rank == b.rank:
            b, scale = scaled, factor
    if b.node and b.op == ops.TensorTranspose((0, 1, 3, 2)):
        b, op = b.node.inputs[0], op.replace(transpose_b=not op.transpose_b)
    once = _before_repeat(b, a)
    if not once or op.transpose_a or a.rank != 4 or a.shape[1] != b.shape[1]:
        return None
    batch, heads, rows, inner = a.shape
    groups = build.static_size(once, 1)
    stacked = build.reshape(
        a * scale if scale else a, (batch, groups, heads // groups * rows, inner)
    )
    (before,) = operands(once, ops.Reshaping, shared=True)[:1] or (once,)
    shared = before if before.shape == once.shape[:2] + once.shape[3:] else build.squeeze(once, [2])
    y = op(stacked, shared)
    return build.reshape(y, (y.shape[0], heads, rows, y.shape[3]), a)


def fuse_attention(graph: Graph, context: Context) -> Counter[str]:
    if not any(isinstance(node.op, ops.TensorSoftmax) for node in graph.nodes):
        return Counter()
    sizes: dict[Hashable, Value] = {}

    @rule(Op)
    def reuse_equal_sizes(op: Op, *inputs: Value | None, node: Node) -> Value | None:
        """A size that an earlier tensor holds  ->  that tensor, so that layers share masks."""
        y = node.outputs[0] if len(node.outputs) == 1 else None
        if not y or y.contents is None or y.is_known or None in y.entries():
            return None
        return sizes.setdefault((y.dtype, y.shape, y.entries()), y)

    rules = [matmul.merge_matmul_scales, group_queries, norms.recognize_rope]
    return rewrite(graph, rules, context) + rewrite(graph, [reuse_equal_sizes])


ATTENTION = Pass.per_graph(
    "fuse-attention",
    "fuse grouped-query attention and rotary embeddings",
    fuse_attention,
    exchanges=True,
)

"""What luci, the importer of ONE's compilers, reads. This is from its source: it was not run."""

from collections.abc import Sequence
from typing import Any

from lowerpy.ir import DType, Graph, Node, Op, Value, build, ops
from lowerpy.passes.legalize import limits, moving
from lowerpy.passes.operands import label
from lowerpy.passes.rules import rule
from lowerpy.passes.target import Fault, Limit

TYPES = "f32 f16 i64 i32 i16 i8 u8 i4 u4 bool string qi64 qi32 qi16 qi8 qu8 qi4 qu4"
# Ops that luci has no builder for. Only some of its revisions have SIGN.
LACKING = frozenset(
    """
    AssignVariable BidirectionalRNN BroadcastArgs Bucketize CachedAttention Call CallOnce ComplexAbs
    ComplexImag ComplexReal Conv3D EltwiseAtan2 EltwiseBitXor EltwiseRightShift EltwiseSign
    EmbeddingLookup LSTM Multinomial RFFT2D RNN RandomNormal RandomUniform ReadVariable SequenceRNN
    TensorReduce.ALL TensorUpdateSlice TransposedConv3D UnsortedSegmentMax UnsortedSegmentMin
    UnsortedSegmentProd UnsortedSegmentSum VariableHandle
    """.split()  # noqa: SIM905
)
# The builtin operators that it reads and that the IR may carry as opaque ones, in any form.
OPAQUE = frozenset({"BCQ_FULLY_CONNECTED", "BCQ_GATHER"})
NO_INT8 = ("EltwiseMax", "EltwiseMin", "EltwiseSquaredDifference")
# The operands that its shape inference reads, and so wants constant.
_CONSTANT: dict[type[Op], tuple[int, ...]] = {
    **dict.fromkeys((ops.TensorTile, ops.TensorMirrorPad, ops.TensorTopK, ops.TensorOneHot), (1,)),
    **dict.fromkeys((ops.ResizeBilinear, ops.ResizeNearest), (1,)),
    **dict.fromkeys((ops.SpaceToBatch, ops.BatchToSpace), (1,)),
    ops.TensorSlice: (1, 2),
    ops.TensorScatterND: (2,),
    ops.TransposedConv2D: (3,),
}


@rule(ops.TensorNonZero)
def find_in_booleans(op: Op, x: Value) -> Value:
    """nonzero(x)  ->  nonzero(bool(x))."""
    return op(build.cast(x, DType.BOOL))


@rule(ops.TensorSqueeze, quantized=True)
def squeeze_by_reshaping(op: ops.TensorSqueeze, x: Value) -> Value:
    """Squeeze  ->  Reshape."""
    return build.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in op.axes])


@rule(ops.ResizeBilinear)
def blend_neighbours(op: ops.ResizeBilinear, x: Value, size: Value) -> Value:
    """Bilinear resize  ->  along each axis, a weighted sum of two gathers."""
    for axis in (2, 1):
        old, new = build.length(x, axis), build.index_at(size, axis - 1)
        corners = build.cast(build.greater(new, 1), DType.INT32) * int(op.align_corners)
        before, after, steps = (
            build.cast(n, DType.FLOAT32) for n in (old - corners, new - corners, build.iota(new))
        )
        shift = 0.5 * op.half_pixel_centers
        at = build.maximum((steps + shift) * (before / after) - shift, 0)
        floor = ops.EltwiseFloor()(at)
        first, second = (
            ops.TensorGather(axis)(x, build.minimum(build.as_index(floor) + step, old - 1))
            for step in (0, 1)
        )
        share = build.along(at - floor, axis, 4)
        x = first * (1 - share) + second * share
    return x


@rule(ops.If, quantized=True)
def pass_condition_on(op: ops.If, condition: Value, *, node: Node) -> Sequence[Value]:
    """If(c)  ->  If(c, c), with branches that ignore their operand."""
    branches = [Graph([Value(condition.type)], g.outputs, g.name, nodes=g.nodes) for g in op.graphs]
    return node.rebuilt(condition, condition, op=op.with_graphs(branches))


def _has_constant_sizes(node: Node) -> bool:
    sizes = (node.inputs[at] for at in _CONSTANT.get(type(node.op), ()))
    return all(x is None or x.is_constant for x in sizes)


def _drops_fixed_axes(node: Node[Any]) -> bool:
    op, shape = node.op, node.inputs[0].type.shape
    axes = op.axes if isinstance(op, ops.TensorSqueeze) else [op.axis]
    return shape is not None and all(isinstance(shape[axis], int) for axis in axes)


def _has_fixed_rows(node: Node) -> bool:
    return node.inputs[1].type.is_static and node.output.type.is_static


def _has_agreeing_subgraphs(node: Node) -> bool:
    first, second = node.op.graphs
    pairs = zip(first.outputs if isinstance(node.op, ops.If) else second.inputs, second.outputs)
    return all(
        (a.type.shape is None) == (b.type.shape is None) and a.type.shape_may_equal(b.type.shape)
        for a, b in pairs
    )


_TYPES = frozenset(TYPES.split())
KNOWN_TYPES = Limit(
    "no float64, complex or wide unsigned type",
    lambda node: _TYPES.issuperset(map(label, (*node.operands, *node.outputs))),
)
# Without its blocks a source's own layer would be eight times as large, and round otherwise.
IGNORED_BLOCKS = Fault(
    "luci ignores scales in blocks",
    "float arithmetic, or for a TFLite or circle source's own operator a warning",
    affects=lambda node: not limits.NO_BLOCKS.holds(node),
)
_CONSTANT_SIZES = Limit(
    "constant sizes", _has_constant_sizes, (moving.slice_with_strides, blend_neighbours)
)
_FIXED_AXES = Limit(
    "a fixed size on the axis that it drops",
    _drops_fixed_axes,
    (squeeze_by_reshaping, moving.unstack_by_splitting),
)
_AGREEING = Limit("subgraphs that agree on shapes", _has_agreeing_subgraphs)
BY_OP: dict[str, tuple[Limit, ...]] = {
    **{kind.__name__: (_CONSTANT_SIZES,) for kind in _CONSTANT},
    **dict.fromkeys(("TensorSqueeze", "TensorUnstack"), (_FIXED_AXES,)),
    "Conv2D": (limits.UNGROUPED,),
    "TensorGather": (limits.UNBATCHED,),
    "TensorGatherND": (Limit("fixed shapes", _has_fixed_rows),),
    "TensorNonZero": (
        Limit("booleans", lambda node: node.inputs[0].dtype is DType.BOOL, (find_in_booleans,)),
    ),
    "If": (Limit("an operand", lambda node: len(node.inputs) > 1, (pass_condition_on,)), _AGREEING),
    "While": (_AGREEING,),
}

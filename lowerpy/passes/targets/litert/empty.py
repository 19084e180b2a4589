"""Ways around LiteRT's faults on tensors that turn out empty."""

from collections.abc import Sequence

from lowerpy.ir import Dim, Node, Op, Size, Value, build, dims, ops
from lowerpy.passes.decoder.notes import note_empty_outputs
from lowerpy.passes.legalize.empty import compute_on_a_stand_in
from lowerpy.passes.rules import WithIdleNodes, rule
from lowerpy.passes.target import Fault
from lowerpy.passes.targets.litert.batches import ON_IMAGES


def _matrix_sizes(node: Node) -> Sequence[Size]:
    return [size for x in node.inputs for size in (x.type.shape or ())[-2:]]


@rule(ops.MatMul, quantized=True)
def multiply_larger_matrices(op: ops.MatMul, a: Value, b: Value, *, node: Node) -> Value:
    """a @ b  ->  the same with one more zero along each dynamic side, which is cut off again."""
    inner = a.shape[-2 if op.transpose_a else -1], b.shape[-1 if op.transpose_b else -2]

    def padded(x: Value, inner_axis: int) -> Value:
        grows = [isinstance(size, Dim) for size in x.shape[-2:]]
        grows[inner_axis] = all(isinstance(size, Dim) for size in inner)
        return build.pad(x, [(0, 0)] * (x.rank - 2) + [(0, int(side)) for side in grows])

    like = node.output.type.with_shape(None)
    y = op(padded(a, not op.transpose_a), padded(b, op.transpose_b), like=like)
    cuts = [0] * (y.rank - 2) + [-isinstance(size, Dim) for size in y.shape[-2:]]
    whole = sum(1 << axis for axis, cut in enumerate(cuts) if not cut)
    bounds = map(build.ints, ([0] * y.rank, cuts, [1] * y.rank))
    return ops.TensorStridedSlice(0, whole)(y, *bounds) if any(cuts) else y


@rule(ops.TensorSoftmax)
def spell_out_softmax(op: ops.TensorSoftmax, x: Value) -> Value:
    """softmax(x)  ->  e / sum(e), for e = exp(x - max(x))."""
    scaled = x if op.beta == 1 else x * op.beta
    powers = ops.EltwiseExp()(scaled - build.reduce(ops.ReduceFunc.MAX, scaled, [op.axis]))
    return powers / build.reduce(ops.ReduceFunc.SUM, powers, [op.axis])


def _sizes_after_the_axes(node: Node[ops.TensorReverse]) -> Sequence[Size]:
    return (node.output.type.shape or ())[min(node.op.axes, default=0) + 1 :]


def _averaged_sizes(node: Node[ops.TensorReduce]) -> Sequence[Size]:
    shape = node.inputs[0].type.shape
    return [shape[axis] for axis in node.op.axes] if shape else []


@rule(ops.TensorReduce)
def average_nothing_to_zero(op: ops.TensorReduce, x: Value, *, node: Node) -> Value | None:
    """mean(x)  ->  sum(x) / max(count, 1). A source's own MEAN keeps its NaN."""
    if op.func is not ops.ReduceFunc.MEAN or node.stored or not x.dtype.is_float:
        return None
    count = build.number(dims.product(x.shape[axis] for axis in op.axes), x)
    return op.replace(func=ops.ReduceFunc.SUM)(x) / build.cast(build.maximum(count, 1), x.dtype)


@rule(*ON_IMAGES, ops.TensorReduce, ops.TensorTranspose, quantized=True)
def fill_empty_axes(op: Op, x: Value, *rest: Value, node: Node) -> Value | None:
    """`compute_on_a_stand_in`, where an axis that matters is dynamic."""
    axes: Sequence[int] = range(1 if isinstance(op, ops.Windowed) else x.rank)
    if isinstance(op, ops.TensorReduce):
        axes = op.axes
    elif isinstance(op, ops.TensorTranspose):
        axes = [0] if op.perm[:1] == (0,) else []  # 2.14 divides by a first axis that stays.
    if all(isinstance(x.shape[axis], int) for axis in axes):
        return None
    y: Value | None = compute_on_a_stand_in.function(op, x, *rest, node=node)
    return y


def _cut_batch(node: Node) -> Sequence[Size]:
    """The batch, if a slice has cut it: `fill-empty-batches` leaves those."""
    batch = (node.output.type.shape or (1,))[0]
    return [batch] if isinstance(batch, Dim) and len(batch.terms) > 1 else []


def _sides_within_padding(node: Node[ops.Convolution]) -> Sequence[Size]:
    """An image's sides before its `PAD`, where the padding alone has room for a window."""
    x, w = node.inputs[:2]
    if node.stored or not (x.node and isinstance(x.op, ops.TensorConstantPad) and x.type.shape):
        return []
    windows = [0, 0] if node.op.padding == "same" else node.op.extents(w.shape[1:3])
    sides = zip((x.node.inputs[0].type.shape or ())[1:3], x.shape[1:3], windows)
    return [
        side
        for side, padded, window in sides
        if padded != side and not dims.is_positive(window - (padded - side), {})
    ]


@rule(ops.Conv2D, ops.DepthwiseConv2D, quantized=True)
def keep_padding_apart(op: Op, x: Value, *rest: Value | None, node: Node) -> WithIdleNodes:
    """conv(pad(x))  ->  the same, after a second reader of the padded image."""
    return WithIdleNodes(node.rebuilt(x, *rest), [ops.TensorShape().node(x)])


FAULTS = (
    Fault("The Python binding cannot read an empty output", "a note", amend=note_empty_outputs),
    Fault(
        "`MEAN` of nothing is NaN, where onnxruntime gives 0",
        "a sum, divided by at least 1",
        (average_nothing_to_zero,),
        if_zero=_averaged_sizes,
    ),
    Fault(
        "XNNPACK's `BATCH_MATMUL` fails on matrices with an empty side",
        "one more row or column of zeros, wherever a side is not provably positive",
        (multiply_larger_matrices,),
        if_zero=_matrix_sizes,
    ),
    Fault(
        "XNNPACK's `SOFTMAX` fails on an empty axis",
        "its definition, wherever the axis is not provably positive",
        (spell_out_softmax,),
        if_zero=lambda node: (node.output.type.shape or ())[-1:],
    ),
    Fault(
        "`REVERSE_V2` crashes where a later axis is empty",
        "one more element that is cut off again",
        (compute_on_a_stand_in.on(ops.TensorReverse),),
        if_zero=_sizes_after_the_axes,
    ),
    Fault(
        "XNNPACK fails on a batch of 0 images; 1.3 cannot reduce nothing, nor 2.14 transpose it",
        "one more element that is cut off again, after a slice or search that may give nothing; "
        "for an input's batch, the pass `fill-empty-batches`",
        (fill_empty_axes,),
        if_empty=True,
    ),
    Fault(
        "The same holds for a slice of an input's empty batch",
        "one more image that is cut off again",
        (fill_empty_axes.on(*ON_IMAGES),),
        if_zero=_cut_batch,
    ),
    Fault(
        "XNNPACK merges a `PAD` into its convolution, which then fails on an empty image",
        "an extra `SHAPE` as a second reader, where a window fits in the padding alone",
        (keep_padding_apart,),
        if_zero=_sides_within_padding,
    ),
)

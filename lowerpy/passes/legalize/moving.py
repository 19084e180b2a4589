"""Rewrites of the ops that cut, join, repeat and rearrange tensors."""

import itertools

from lowerpy.ir import DType, Node, Op, Value, build, constant, ops
from lowerpy.ir.build import cast, index_at, ints, iota, length
from lowerpy.ir.dims import product
from lowerpy.passes.operands import label
from lowerpy.passes.rules import rule
from lowerpy.passes.target import Target

# Along a longer axis, a constant index for each place would be as large as some data.
LONG_AXIS = 1024


@rule(ops.TensorStack, quantized=True)
def stack_by_concatenating(op: ops.TensorStack, *parts: Value, node: Node) -> Value:
    """stack  ->  unsqueeze each, and concatenate."""
    return ops.TensorConcat(op.axis)(
        *(build.unsqueeze(x, [op.axis]) for x in parts), like=node.output
    )


@rule(ops.TensorUnstack, quantized=True)
def unstack_by_splitting(op: ops.TensorUnstack, x: Value) -> list[Value]:
    """unstack  ->  split, and squeeze each."""
    return [
        build.squeeze(part, [op.axis]) for part in ops.TensorSplit(op.axis, op.count).results(x)
    ]


@rule(ops.TensorSplit, quantized=True)
def split_by_slicing(op: ops.TensorSplit, x: Value, sizes: Value | None) -> list[Value]:
    """split  ->  a slice for each part."""
    total = length(x, op.axis)
    lengths = [index_at(sizes, at) if sizes else total // op.count for at in range(op.count)]
    if sizes:
        rest = total - sum(lengths[1:], lengths[0])
        lengths = [
            size + cast(ops.EltwiseLess()(size, ints(0)), DType.INT32) * rest for size in lengths
        ]
    starts = itertools.accumulate(lengths, initial=ints(0))

    def vector(own: Value, others: int) -> Value:
        return build.concat(
            [build.unsqueeze(own, [0]) if a == op.axis else ints([others]) for a in range(x.rank)],
            0,
        )

    return [
        ops.TensorSlice()(x, vector(start, 0), vector(size, -1))
        for start, size in zip(starts, lengths)
    ]


@rule(ops.TensorSlice, quantized=True)
def slice_with_strides(
    op: Op, x: Value, begin: Value, size: Value, *, target: Target
) -> Value | None:
    """Slice  ->  StridedSlice."""
    if not target.has(ops.TensorStridedSlice(), label(x)):
        return None
    begin, size = cast(begin, DType.INT32), cast(size, DType.INT32)
    end = build.select(ops.EltwiseLess()(size, ints(0)), ints(2**31 - 1), begin + size)
    return ops.TensorStridedSlice()(x, begin, end, ints([1] * x.rank))


@rule(ops.TensorStridedSlice, quantized=True)
def spell_out_slice(op: ops.TensorStridedSlice, x: Value, *bounds: Value) -> Value | None:
    """A slice with `...`, new axes or too few entries  ->  a full one, and an unsqueeze."""
    count = build.static_size(bounds[0], 0)
    entries: list[int] = list(range(count))
    new = {at for at in entries if op.new_axis_mask >> at & 1 and not op.ellipsis_mask >> at & 1}
    gap = (op.ellipsis_mask or 1 << count).bit_length() - 1
    named = count - len(new) - (gap < count)
    entries[gap : gap + 1] = [count] * (
        x.rank - named
    )  # The entry after the last takes a whole axis.
    sliced = [at for at in entries if at not in new]
    if entries == sliced == list(range(count)):
        return None

    def mask(bits: int) -> int:
        return sum((bits >> at & 1) << axis for axis, at in enumerate(sliced))

    whole, given = 1 << count, (1 << count) - 1
    shrunk = op.shrink_axis_mask & given
    plain = ops.TensorStridedSlice(
        mask(op.begin_mask | whole), mask(op.end_mask | whole), shrink_axis_mask=mask(shrunk)
    )
    vectors = (build.concat([cast(vector, DType.INT32), ints([1])], 0) for vector in bounds)
    y = plain(x, *(ops.TensorGather()(vector, ints(sliced)) for vector in vectors)) if sliced else x
    kept = [at for at in entries if at in new or not shrunk >> at & 1]
    return build.unsqueeze(y, [axis for axis, at in enumerate(kept) if at in new])


@rule(ops.TensorStridedSlice, quantized=True)
def slice_without_strides(
    op: ops.TensorStridedSlice, x: Value, *bounds: Value, node: Node, target: Target
) -> Value | None:
    """A StridedSlice of a fixed box  ->  Slice, and a reshape."""
    index = op.index(*(vector.ints() for vector in bounds))
    is_plain = len(index) == x.rank and not (op.ellipsis_mask or op.new_axis_mask)
    if (
        not is_plain
        or target.has(op, label(x))
        or not (x.quant and target.has(ops.TensorSlice(), "qu8"))
    ):
        return None
    spans = [range(size)[at] for size, at in zip(x.static_shape, index)]
    spans = [span if isinstance(span, range) else range(span, span + 1) for span in spans]
    if any(span.step != 1 for span in spans):
        return None
    y = ops.TensorSlice()(x, ints([span.start for span in spans]), ints(list(map(len, spans))))
    return build.reshape(y, node.output.shape)


@rule(ops.TensorReverse)
def reverse_by_slicing(op: ops.TensorReverse, x: Value) -> Value:
    """reverse  ->  a slice with steps of -1."""
    every, zeros = 2**x.rank - 1, ints([0] * x.rank)
    steps = ints([-1 if axis in op.axes else 1 for axis in range(x.rank)])
    return ops.TensorStridedSlice(every, every)(x, zeros, zeros, steps)


@rule(ops.TensorConstantPad)
def pad_by_concatenating(op: Op, x: Value, amounts: Value, value: Value | None) -> Value:
    """pad  ->  concatenate filled blocks, axis by axis."""
    value = build.reshape(value, []) if value else constant(0, x.dtype)
    for axis, pair in enumerate(amounts.data.reshape(-1, 2).tolist()):
        shapes = [(*x.shape[:axis], size, *x.shape[axis + 1 :]) for size in pair]
        before, after = (
            [ops.TensorFill()(build.sizes(shape, x), value)] if shape[axis] else []
            for shape in shapes
        )
        x = build.concat([*before, x, *after], axis)
    return x


@rule(ops.TensorMirrorPad, quantized=True)
def mirror_by_slicing(op: ops.TensorMirrorPad, x: Value, amounts: Value) -> Value | None:
    """A mirror pad of one long axis  ->  the reversed edges around it, which takes no indices."""
    skipped, pairs = int(op.mode != "symmetric"), amounts.data.reshape(-1, 2).tolist()
    for axis, (before, after) in enumerate(pairs):
        size = x.shape[axis]
        if isinstance(size, int) and size > LONG_AXIS and 0 < max(before, after) <= size - skipped:
            edges = (skipped, skipped + before), (size - skipped - after, size - skipped)
            head, tail = (
                [ops.TensorReverse((axis,))(build.slice_axis(x, axis, a, b))] if a < b else []
                for a, b in edges
            )
            y, pairs[axis] = build.concat([*head, x, *tail], axis), [0, 0]
            return op(y, ints(pairs)) if any(map(any, pairs)) else y
    return None


@rule(ops.TensorMirrorPad, quantized=True)
def mirror_by_gathering(op: ops.TensorMirrorPad, x: Value, amounts: Value) -> Value:
    """A mirror pad  ->  a gather along each padded axis."""
    repeats = int(op.mode == "symmetric")
    for axis in range(x.rank):
        before, after = index_at(amounts, 2 * axis), index_at(amounts, 2 * axis + 1)
        if (build.scalar(before), build.scalar(after)) != (0, 0):
            size = length(x, axis)
            period = build.maximum((size - 1 + repeats) * 2, 1)
            phase = (iota(before + size + after) - before) % period
            x = ops.TensorGather(axis)(x, build.minimum(phase, period - repeats - phase))
    return x


@rule(ops.TensorTile, quantized=True)
def tile_by_gathering(op: Op, x: Value, multiples: Value) -> Value:
    """tile  ->  a gather along each repeated axis."""
    for axis in range(x.rank):
        if build.scalar(count := index_at(multiples, axis)) != 1:
            size = length(x, axis)
            x = ops.TensorGather(axis)(x, iota(size * count) % size)
    return x


@rule(ops.TensorBroadcast)
def broadcast_by_multiplying(op: Op, x: Value, shape: Value, *, node: Node) -> Value | None:
    """broadcast(x)  ->  x * ones, up to the rank at which a product needs a broadcast itself."""
    if x.dtype is DType.BOOL or node.output.rank > 4:
        return None
    return x * ops.TensorFill()(shape, constant(1, x.dtype))


@rule(ops.ResizeNearest, quantized=True)
def resize_by_gathering(op: ops.ResizeNearest, x: Value, size: Value) -> Value:
    """Nearest resize  ->  a gather of columns, then one of whole rows."""
    for axis in (2, 1):
        old, new = length(x, axis), index_at(size, axis - 1)
        corners = cast(ops.EltwiseGreater()(new, ints(1)), DType.INT32) * int(op.align_corners)
        scale = cast(old - corners, DType.FLOAT32) / cast(new - corners, DType.FLOAT32)
        at = (
            cast(iota(new), DType.FLOAT32) + 0.5 * op.half_pixel_centers
        ) * scale + 0.5 * op.align_corners
        x = ops.TensorGather(axis)(x, build.minimum(cast(at, DType.INT32), old - 1))
    return x


def interleave(x: Value, block: tuple[int, ...]) -> Value:
    """Channels that are (*block, channel), spread over the spatial axes."""
    (batch, *sizes, channels), y = x.shape, x
    for axis, step in enumerate(block):
        channels //= step
        if step > 1 and (inner := product(sizes[axis + 1 :])) != 1:
            y = build.transpose(build.reshape(y, [-1, inner, step, channels], x), (0, 2, 1, 3))
    return build.reshape(
        y, [batch, *(size * step for size, step in zip(sizes, block)), channels], x
    )


@rule(ops.DepthToSpace, ops.SpaceToDepth, quantized=True)
def rearrange_depth(op: ops.DepthToSpace | ops.SpaceToDepth, x: Value) -> Value:
    """Between depth and space  ->  one transpose of rank 4."""
    (batch, height, width, channels), block = x.shape, op.block
    if isinstance(op, ops.DepthToSpace):
        return interleave(x, (block, block))
    y = build.transpose(
        build.reshape(x, [-1, block, width // block, channels * block]), (0, 2, 1, 3)
    )
    return build.reshape(y, [batch, height // block, width // block, channels * block**2], x)


@rule(ops.SpaceToBatch, quantized=True)
def move_space_to_batch(op: ops.SpaceToBatch, x: Value, paddings: Value) -> Value:
    """SpaceToBatch  ->  a pad and a transpose."""
    count = len(op.block)
    padded = ops.TensorConstantPad()(
        x, build.pad(cast(paddings, DType.INT32), [(1, x.rank - 1 - count), (0, 0)])
    )
    sizes, rest = (
        [size // step for size, step in zip(padded.shape[1:], op.block)],
        x.shape[count + 1 :],
    )
    parts = build.reshape(
        padded, [x.shape[0], *itertools.chain(*zip(sizes, op.block)), product(rest)], x
    )
    y = build.transpose(parts, [*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)])
    return build.reshape(y, [x.shape[0] * product(op.block), *sizes, *rest], x)


@rule(ops.BatchToSpace, quantized=True)
def move_batch_to_space(op: ops.BatchToSpace, x: Value, crops: Value) -> Value:
    """BatchToSpace  ->  a transpose and a slice."""
    count, blocks = len(op.block), product(op.block)
    outer, rest = (x.shape[0] // blocks, *x.shape[1 : count + 1]), x.shape[count + 1 :]
    y = build.move_axis(build.reshape(x, [blocks, *outer, product(rest)]), 0, -2)
    y = interleave(build.reshape(y, [*outer, blocks * product(rest)], x), op.block)
    y = build.reshape(y, y.shape[:-1] + rest, x)
    cuts = build.pad(cast(crops, DType.INT32), [(1, len(rest)), (0, 0)])
    before, after = ops.TensorUnstack(1, 2).results(cuts)
    return ops.TensorSlice()(y, before, ops.TensorShape()(y) - before - after)

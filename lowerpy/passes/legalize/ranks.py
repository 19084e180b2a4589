"""Rewrites that view tensors at a lower rank, by merging the axes that an op treats alike."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from lowerpy.ir import Node, Op, Shape, Value, build, ops
from lowerpy.ir.build import index_at, ints
from lowerpy.ir.dims import broadcast_shapes, may_equal, product
from lowerpy.ir.op import AlongAxis
from lowerpy.passes.rules import rule
from lowerpy.passes.target import Target

# The entries of the operands in `per_axis` that leave an axis as it is.
_NEUTRAL: tuple[tuple[type[Op], tuple[Any, ...]], ...] = (
    (ops.Padded, ([0, 0],)),
    (ops.TensorSlice, (0, -1)),
    (ops.TensorStridedSlice, (0, 0, 1)),
    (ops.TensorTile, (1,)),
)


def _viewed(x: Value, start: int, stop: int) -> Value:
    """`x` at rank 3, with the axes from `start` to `stop` in the middle."""
    return build.reshape(x, map(product, (x.shape[:start], x.shape[start:stop], x.shape[stop:])))


def _restored(y: Value, x: Value, start: int, stop: int) -> Value:
    """`y` with the outer axes that `_viewed` merged in `x`."""
    return build.reshape(y, x.shape[:start] + y.shape[1:-1] + x.shape[stop:], x)


def _on_axis(x: Value, axis: int, function: Callable[[Value], Value]) -> Value:
    return _restored(function(_viewed(x, axis, axis + 1)), x, axis, axis + 1)


def _merged(shapes: Sequence[Shape]) -> list[Shape]:
    """Shapes that broadcast as these do, with the fewest axes."""
    result = broadcast_shapes(*shapes)
    padded = [(1,) * (len(result) - len(shape)) + shape for shape in shapes]

    def pattern(axis: int) -> object:
        # A dynamic size that is not provably the result's may be 1 or not, so its axis stays apart.
        return [
            shape[axis] == 1 if shape[axis] in (1, result[axis]) else (axis,) for shape in padded
        ]

    wide = [axis for axis, size in enumerate(result) if size != 1]
    groups = [list(group) for _, group in itertools.groupby(wide, pattern)]
    return [tuple(product(shape[axis] for axis in group) for group in groups) for shape in padded]


def merged_rank(node: Node) -> int:
    """The rank that `merge_eltwise_axes` leaves."""
    return len(_merged([x.shape for x in node.inputs])[0])


@rule(ops.Eltwise, ops.Recode, ops.TensorReinterpret, quantized=True)
def merge_eltwise_axes(op: Op, *inputs: Value, node: Node) -> Value | None:
    """Merge neighbouring axes along which the same operands broadcast."""
    shapes = _merged([x.shape for x in inputs])
    if len(shapes[0]) == node.output.rank or any(
        x.quant and not x.quant.per_tensor for x in (*inputs, node.output)
    ):
        return None
    (y,) = node.rebuilt(
        *(build.reshape(x, shape or [1]) if x.rank else x for x, shape in zip(inputs, shapes))
    )
    return build.reshape(y, node.output.shape, *inputs)


@rule(ops.Eltwise, quantized=True)
def broadcast_operands(op: Op, *inputs: Value, node: Node) -> tuple[Value, ...] | None:
    """op(a, b)  ->  op(broadcast(a), broadcast(b))."""
    shape = broadcast_shapes(*(x.shape for x in inputs))
    if all(x.shape == shape for x in inputs):
        return None
    return node.rebuilt(*(build.broadcast(x, shape, *inputs) for x in inputs))


@rule(ops.MatMul, quantized=True)
def merge_batch_axes(op: Op, a: Value, b: Value, *, node: Node) -> Value | None:
    """Merge a product's batch axes, after broadcasting them if none merge as they are."""
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shapes = _merged([a.shape[:-2], b.shape[:-2]])
    if len(shapes[0]) < len(batch):
        (y,) = node.rebuilt(
            *(build.reshape(x, shape + x.shape[-2:]) for x, shape in zip((a, b), shapes))
        )
        return build.reshape(y, batch + y.shape[-2:], a, b)
    wide = [build.broadcast(x, batch + x.shape[-2:], a, b) for x in (a, b)]
    return None if wide == [a, b] else node.rebuilt(*wide)[0]


@rule(ops.FullyConnected, quantized=True)
def flatten_rows(
    op: ops.FullyConnected, x: Value, w: Value, bias: Value | None, *, node: Node
) -> Value | None:
    """FullyConnected at any rank  ->  on a matrix, and a reshape."""
    if x.rank == 2 and may_equal(x.shape[1], w.shape[1]):
        return None
    (y,) = node.rebuilt(build.reshape(x, [-1, w.shape[1]]), w, bias, op=op.replace(keep_dims=False))
    return build.reshape(y, x.shape[:-1] + y.shape[-1:], x) if op.keep_dims else y


@rule(ops.TensorReduce, quantized=True)
def reduce_run_by_run(op: ops.TensorReduce, x: Value, *, node: Node) -> Value | None:
    """Reduce each run of neighbouring axes on a view of rank 3."""
    runs = [
        list(run)
        for reduced, run in itertools.groupby(range(x.rank), op.axes.__contains__)
        if reduced
    ]
    is_rounded = x.quant or not x.dtype.is_float
    if is_rounded and len(runs) > 1 and op.func is not ops.ReduceFunc.MAX:
        # Partial results would be rounded, so the axes are brought together instead.
        y = build.transpose(x, sorted(range(x.rank), key=op.axes.__contains__))
        y = op.replace(axes=(1,))(_viewed(y, x.rank - len(op.axes), x.rank), like=node.output)
    else:
        y, shape = x, list(x.shape)
        for run in runs:
            parts = (shape[: run[0]], shape[run[0] : run[-1] + 1], shape[run[-1] + 1 :])
            y = op.replace(axes=(1,))(build.reshape(y, map(product, parts), x), like=node.output)
            shape[run[0] : run[-1] + 1] = [1] * len(run)
    return build.reshape(
        y, (1 if axis in op.axes else size for axis, size in enumerate(x.shape)), x
    )


@rule(
    ops.Scan,
    ops.TensorArgReduce,
    ops.TensorSplit,
    ops.TensorUnstack,
    ops.TensorConcat,
    quantized=True,
)
def view_around_axis(
    op: AlongAxis | ops.TensorArgReduce | ops.TensorUnstack, *inputs: Any, node: Node
) -> list[Value]:
    """An op along one axis  ->  the same on views of rank 3."""
    x, axis = inputs[0], op.axis
    count = len(inputs) if isinstance(op, ops.TensorConcat) else 1
    views = (_viewed(part, axis, axis + 1) for part in inputs[:count])
    return [
        _restored(y, x, axis, axis + 1)
        for y in node.rebuilt(*views, *inputs[count:], op=op.replace(axis=1))
    ]


@rule(ops.TensorGather, quantized=True)
def gather_from_view(op: ops.TensorGather, x: Value, indices: Value) -> Value | None:
    """Gather  ->  from a view of rank 3, by a vector."""
    if op.batch_dims:
        return None
    y = ops.TensorGather(1)(_viewed(x, op.axis, op.axis + 1), build.reshape(indices, [-1]))
    return build.reshape(y, x.shape[: op.axis] + indices.shape + x.shape[op.axis + 1 :], x, indices)


@rule(ops.Padded, ops.TensorSlice, ops.TensorStridedSlice, ops.TensorTile, quantized=True)
def move_axis_by_axis(op: Op, x: Value, *rest: Any) -> Value | None:
    """Pad, slice or tile one axis at a time, each on a view of rank 3."""
    neutral = next(entries for kind, entries in _NEUTRAL if isinstance(op, kind))
    strided = op if isinstance(op, ops.TensorStridedSlice) else None
    if strided and (strided.ellipsis_mask or strided.new_axis_mask or rest[0].size != x.rank):
        return None
    for axis in reversed(range(x.rank)):
        own = [build.slice_axis(vector, 0, axis, axis + 1) for vector in rest[: len(neutral)]]
        is_whole = all(
            part.is_known and part.data.tolist() == [entry] for part, entry in zip(own, neutral)
        )
        single = op
        if strided:
            masks = (strided.begin_mask, strided.end_mask, strided.shrink_axis_mask)
            begin, end, shrink = (mask >> axis & 1 for mask in masks)
            single = ops.TensorStridedSlice(
                5 | begin << 1, 5 | end << 1, shrink_axis_mask=shrink << 1
            )
            is_whole = bool(begin and end and not shrink) and build.scalar(own[2]) == 1
        if not is_whole:
            vectors = (
                build.concat([ints([entry]), part, ints([entry])], 0)
                for part, entry in zip(own, neutral)
            )
            x = _restored(
                single(_viewed(x, axis, axis + 1), *vectors, *rest[len(neutral) :]),
                x,
                axis,
                axis + 1,
            )
    return x


@rule(ops.TensorBroadcast, quantized=True)
def broadcast_axis_by_axis(op: Op, x: Value, shape: Value, *, node: Node) -> Value:
    """Broadcast one axis at a time, each on a view of rank 3."""
    x = build.with_rank(x, node.output.rank)
    for axis, size in enumerate(node.output.shape):
        if size != x.shape[axis]:
            view = _viewed(x, axis, axis + 1)
            before, after = (build.sizes([size], view) for size in view.shape[::2])
            wide = op(
                view, build.concat([before, build.unsqueeze(index_at(shape, axis), [0]), after], 0)
            )
            x = _restored(wide, x, axis, axis + 1)
    return x


@rule(ops.TensorFill, quantized=True)
def fill_flat(op: Op, shape: Value, value: Value) -> Value:
    """fill(shape)  ->  fill a vector, and reshape it."""
    return ops.TensorReshape()(op(build.reduce(ops.ReduceFunc.PROD, shape, [0]), value), shape)


@rule(ops.TensorReverse, quantized=True)
def reverse_axis_by_axis(op: ops.TensorReverse, x: Value) -> Value:
    """Reverse one axis at a time, on a view of rank 3 if that is lower."""
    for axis in op.axes:
        x = (
            _on_axis(x, axis, ops.TensorReverse((1,)))
            if x.rank > 3
            else ops.TensorReverse((axis,))(x)
        )
    return x


@rule(ops.TensorTranspose, quantized=True)
def transpose_in_steps(
    op: ops.TensorTranspose, x: Value, *, node: Node, target: Target
) -> Value | None:
    """Merge the axes that stay neighbours. If too many are left, move one at a time, at rank 4."""
    wide = [axis for axis, size in enumerate(x.shape) if size != 1]
    perm = [wide.index(axis) for axis in op.perm if axis in wide]
    runs = [
        [axis for _, axis in run]
        for _, run in itertools.groupby(enumerate(perm), lambda at: at[1] - at[0])
    ]
    order = sorted(runs)
    sizes = [product(x.shape[wide[axis]] for axis in run) for run in order]
    most = max((kernel.rank for kernel in target.kernels(node)), default=4)
    if len(runs) <= most:
        y = build.transpose(build.reshape(x, sizes), map(order.index, runs)) if len(runs) > 1 else x
    else:
        y = x
        for place, run in enumerate(runs):
            if (at := order.index(run)) != place:
                parts = (sizes[:place], sizes[place:at], sizes[at : at + 1], sizes[at + 1 :])
                y = build.transpose(build.reshape(y, map(product, parts), x), (0, 2, 1, 3))
                order.insert(place, order.pop(at))
                sizes.insert(place, sizes.pop(at))
    return build.reshape(y, (x.shape[axis] for axis in op.perm), x)


@rule(ops.TensorSoftmax, ops.TensorLogSoftmax, quantized=True)
def move_axis_last(op: ops.Scan, x: Value, *, node: Node) -> Value:
    """A softmax along any axis  ->  along the last, between transposes."""
    last = op.replace(axis=x.rank - 1)
    if product(x.shape[op.axis + 1 :]) == 1:
        return build.reshape(
            op(build.reshape(x, x.shape[: op.axis + 1]), like=node.output), x.shape, x
        )
    return build.move_axis(last(build.move_axis(x, op.axis, -1), like=node.output), -1, op.axis)

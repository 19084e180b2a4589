"""Give a graph that was made for one batch size another, with the samples kept apart.

Every tensor that depends on a sample becomes the samples' own tensors, one after the other along
axis 0. Most ops then work as they are. One that mixes along that axis gets an axis for the samples
in front, or else runs once for each.
"""

from collections.abc import Sequence
from typing import Any

from lowerpy.errors import LowerpyError, NotKnown, Unsupported, within
from lowerpy.ir import Graph, Node, Op, Size, TensorType, Value, build, constant, ops
from lowerpy.ir.graph import nodes_behind

Results = Sequence[Value] | None

# A node is not repeated for more samples than this.
MAX_COPIES = 256
_BROADCASTING = (ops.Binary, ops.EltwiseSelect, ops.Elementwise, ops.MatMul, ops.Attention)
# Ops that treat the rows of their first operand alike and apart, from this rank on.
_ROW_BY_ROW: tuple[tuple[Any, int], ...] = (
    (ops.Eltwise | ops.Recode | ops.TensorReinterpret | ops.FullyConnected, 0),
    (ops.L2Normalize | ops.RMSNorm | ops.TensorTopK | ops.LocalResponseNorm, 2),
    (ops.Windowed | ops.Pool | ops.FeatureEncode | ops.FeatureDecode | ops.RFFT2D, 3),
    (ops.ResizeBilinear | ops.ResizeNearest | ops.DepthToSpace | ops.SpaceToDepth, 4),
    (ops.InstanceNorm, 3),
)


class Batcher:
    """Changes a graph in place from `old` samples to `new` ones."""

    def __init__(self, graph: Graph, inputs: Sequence[Value], old: int, new: Size) -> None:
        self.graph, self.old, self.new = graph, old, new
        self.batched = {x: Value(self.type_for(x), x.name) for x in inputs}
        self.first = self.batched[inputs[0]]
        self.others: dict[Value, Value] = {}

    def run(self) -> None:
        graph = self.graph
        ordered: dict[Node, None] = {}
        for node in graph.nodes:
            node.inputs = tuple(self.others.get(x, x) for x in node.inputs)
            if self.batched.keys().isdisjoint(node.inputs):
                ordered[node] = None
                continue
            with within(node):
                results = self.results_of(node)
            for new in nodes_behind(results, ordered):
                new.origin = new.origin or node.origin
                ordered[new] = None
            for old, value in zip(node.outputs, results):
                value.name = value.name or old.name
                value.extra = value.extra or old.extra
                (self.others if isinstance(node.op, ops.TensorShape) else self.batched)[old] = value
        graph.nodes = list(ordered)
        successors = self.others | self.batched
        graph.inputs = [successors.get(x, x) for x in graph.inputs]
        graph.outputs = [successors.get(y, y) for y in graph.outputs]

    def rows(self, x: Value) -> int:
        """How many rows of `x` belong to one sample."""
        size = x.shape[0] if x.shape else 1
        if not isinstance(size, int) or size % self.old:
            raise Unsupported(f"the batch cannot be followed into {x}")
        return size // self.old

    def type_for(self, x: Value) -> TensorType:
        return x.type.with_shape([self.rows(x) * self.new, *x.shape[1:]])

    def results_of(self, node: Node) -> Sequence[Value]:
        if isinstance(node.op, ops.TensorShape):
            return [self.own_shape(node.op, node.inputs[0])]
        if isinstance(node.op, ops.Recurrent):
            return self.with_more_state(node)
        if node.op.has_effects and not (isinstance(node.op, ops.Opaque) and node.op.is_defined):
            raise Unsupported("it may keep state, so the batch cannot change; see --state")
        wanted = list(map(self.type_for, node.outputs))
        for attempt in (self.as_it_is, self.with_sample_axis) if self.old == 1 else [self.as_it_is]:
            try:
                results = attempt(node, [self.batched.get(x, x) for x in node.inputs])
            except LowerpyError:
                continue
            if results and all(y.type.may_equal(type) for y, type in zip(results, wanted)):
                return [build.shaped(y, type.shape or ()) for y, type in zip(results, wanted)]
        return self.one_by_one(node)

    def own_shape(self, op: ops.TensorShape, x: Value) -> Value:
        """Sizes stay those of the old batch, since whatever reads them was written for it."""
        if x.type.is_static:
            return constant(x.static_shape, op.dtype)
        first = constant([build.static_size(x, 0)], op.dtype)
        return build.concat([first, build.slice_axis(op(self.batched[x]), 0, 1)], 0)

    def shape_for(self, y: Value, shape: Value) -> Value:
        """The operand `shape`, which gave `y`, for the new batch."""
        first = build.sizes([self.rows(y) * self.new], self.first)
        if y.rank < 2:
            return first
        if y.type.is_static:
            return build.sizes(self.type_for(y).shape or (), self.first)
        return build.concat([first, build.slice_axis(build.as_index(shape), 0, 1)], 0)

    def reshaped(self, x: Value, old: Value, shape: Sequence[Size]) -> Value:
        """`x`, which stands for `old`, in a shape that is spelled with the sizes of `old`."""
        now = dict(zip(old.shape[1:], x.shape[1:]))
        return build.reshape(
            x, [n if isinstance(n, int) else now.get(n, n) for n in shape], self.first
        )

    def spread(self, x: Value) -> Value:
        """`x` for every sample, whether or not it differs among them."""
        if x in self.batched:
            return self.batched[x]
        if self.old != 1:
            raise NotKnown(f"{x} was made for a batch of {self.old}")
        x = build.with_rank(x, max(x.rank, 1))
        return ops.TensorTile()(x, build.sizes([self.new, *[1] * (x.rank - 1)], self.first))

    def as_it_is(self, node: Node[Any], inputs: list[Any]) -> Results:
        """The op on the merged tensors, if it does not look along axis 0."""
        op, x, y = node.op, node.inputs[0], node.outputs[0]
        own = [at for at, value in enumerate(node.inputs) if value in self.batched]
        if isinstance(op, ops.Reshaping) and own == [0]:
            if isinstance(op, ops.TensorReshape) and not y.type.is_static:
                return node.rebuilt(inputs[0], self.shape_for(y, inputs[1]))
            return [self.reshaped(inputs[0], x, self.type_for(y).shape or ())]
        if not all(value.rank for value in (*node.outputs, *(node.inputs[at] for at in own))):
            return None
        if isinstance(op, _BROADCASTING):
            return node.rebuilt(*inputs) if self.broadcasts_apart(node) else None
        if isinstance(op, ops.TensorConcat | ops.TensorStack):
            return node.rebuilt(*map(self.spread, node.inputs)) if op.axis else None
        if isinstance(op, ops.EmbeddingLookup):
            return node.rebuilt(*inputs) if own == [0] else None
        if isinstance(op, ops.TensorGather):
            if op.batch_dims:
                return node.rebuilt(*map(self.spread, node.inputs))
            return node.rebuilt(*inputs) if own == [int(not op.axis)] else None
        if own != [0]:
            return None
        if isinstance(op, ops.TransposedConvolution) and inputs[3]:
            return node.rebuilt(*inputs[:3], self.shape_for(y, inputs[3]))
        if isinstance(op, ops.Gemm):
            return None if op.transpose_a else node.rebuilt(*inputs)
        if isinstance(op, ops.TensorTranspose):
            return None if op.perm[0] else node.rebuilt(*inputs)
        if isinstance(op, ops.Padded | ops.TensorTile):
            is_idle = y.shape[0] == x.shape[0] and inputs[1].is_known
            return node.rebuilt(*inputs) if is_idle else None
        if y.rank == x.rank and y.shape[0] == x.shape[0]:
            if isinstance(op, ops.TensorBroadcast):
                return node.rebuilt(inputs[0], self.shape_for(y, inputs[1]))
            if isinstance(op, ops.TensorSlice):
                begin, sizes = map(build.as_index, inputs[1:])
                sizes = build.concat([build.ints([-1]), build.slice_axis(sizes, 0, 1)], 0)
                return node.rebuilt(inputs[0], begin, build.as_index(sizes))
        if isinstance(op, ops.TensorStridedSlice):
            is_plain = not (op.shrink_axis_mask | op.new_axis_mask) & 1 and inputs[3].ints()[0] == 1
            # An ellipsis in front may stand for no axis at all.
            is_covered = not op.ellipsis_mask & 1 or inputs[3].data.size <= x.rank
            if not (is_plain and is_covered) or y.shape[0] != x.shape[0]:
                return None
            whole = op.replace(begin_mask=op.begin_mask | 1, end_mask=op.end_mask | 1)
            return node.rebuilt(*inputs, op=whole)
        if (axes := _axes_of(op)) is not None:
            return None if 0 in axes else node.rebuilt(*inputs)
        is_apart = any(isinstance(op, kinds) and x.rank >= least for kinds, least in _ROW_BY_ROW)
        return node.rebuilt(*inputs) if is_apart else None

    def broadcasts_apart(self, node: Node[Any]) -> bool:
        y = node.output
        if isinstance(node.op, ops.MatMul) and y.rank == 2:
            return node.inputs[1] not in self.batched and not node.op.transpose_a
        return all(
            (x.rank == y.rank and x.shape[0] == y.shape[0])
            if x in self.batched
            else (x.rank < y.rank or x.shape[0] == 1)
            for x in node.operands
        )

    def with_sample_axis(self, node: Node[Any], inputs: list[Any]) -> Results:
        """The op on tensors that have an axis for the samples in front."""
        op = node.op

        def apart(x: Value, rank: int = 0) -> Value:
            return self.reshaped(self.spread(x), x, [self.new, *[1] * (rank - x.rank), *x.shape])

        if isinstance(op, _BROADCASTING):
            rank = node.output.rank
            lifted = [apart(x, rank) if x in self.batched else x for x in node.inputs]
        elif isinstance(op, ops.TensorConcat | ops.TensorStack):
            op, lifted = op.replace(axis=op.axis + 1), list(map(apart, node.inputs))
        elif not self.batched.keys().isdisjoint(node.inputs[1:]):
            return None
        else:
            lifted = [apart(node.inputs[0]), *inputs[1:]]
            if isinstance(op, ops.TensorTranspose):
                op = ops.TensorTranspose((0, *(axis + 1 for axis in op.perm)))
            elif isinstance(op, ops.TensorStridedSlice):
                masks = {name: mask << 1 for name, mask in op.attributes.items()}
                masks |= {name: masks[name] | 1 for name in ("begin_mask", "end_mask")}
                op = op.replace(**masks)
                fronts = (build.ints([first]) for first in (0, 0, 1))
                pairs = zip(fronts, map(build.as_index, inputs[1:]))
                lifted[1:] = [build.as_index(build.concat(pair, 0)) for pair in pairs]
            elif (axes := _axes_of(op)) is not None and not getattr(op, "batch_dims", 0):
                later = tuple(axis + 1 for axis in axes)
                op = op.replace(**{"axes": later} if hasattr(op, "axes") else {"axis": later[0]})
            else:
                return None
        results = node.rebuilt(*lifted, op=op)
        return [build.flattened(y, *range(2, y.rank)) if y.rank > 1 else y for y in results]

    def one_by_one(self, node: Node) -> list[Value]:
        if self.old != 1:
            raise Unsupported(f"it mixes the {self.old} samples, so their number cannot change")
        if not isinstance(self.new, int) or self.new > MAX_COPIES:
            raise Unsupported(
                f"it takes one sample, so the batch must be fixed, up to {MAX_COPIES}"
            )
        parts = {
            x: ops.TensorSplit(0, self.new).results(self.batched[x])
            for x in node.operands
            if x in self.batched
        }

        def operand(x: Any, sample: int) -> Any:
            if x not in parts:
                return x
            return parts[x][sample] if x.rank else build.as_scalar(parts[x][sample])

        copies = [node.rebuilt(*(operand(x, at) for x in node.inputs)) for at in range(self.new)]
        return [
            build.concat([build.with_rank(y, max(y.rank, 1)) for y in results], 0)
            for results in zip(*copies)
        ]

    def with_more_state(self, node: Node[Any]) -> Sequence[Value]:
        op, inputs = node.op, [self.batched.get(x, x) for x in node.inputs]
        if getattr(op, "time_major", False) or not isinstance(self.new, int):
            raise Unsupported("its state cannot follow this batch; see --state")
        for at in op.state_at:
            inputs[at] = (
                inputs[at].copy() if inputs[at].is_variable else self.spread(node.inputs[at])
            )
            inputs[at].type = self.type_for(node.inputs[at])
        return node.rebuilt(*inputs)


def _axes_of(op: Op) -> tuple[int, ...] | None:
    """The axes of the first operand or the result that the op works along, if it names them."""
    attributes = op.attributes
    return (attributes["axis"],) if "axis" in attributes else attributes.get("axes")


def swallows_batch(graph: Graph) -> bool:
    """Whether a constant shape such as [1, -1, 16] takes in the rows of several samples."""
    sizes = {x.shape[0] for x in graph.inputs if len(x.type.shape or ()) > 1} - {1}
    for node in graph.nodes:
        if isinstance(node.op, ops.TensorReshape) and node.inputs[1].is_known:
            x, shape = node.inputs[0], node.inputs[1].ints()
            first = (x.type.shape or (1,))[0]
            if first in sizes and not x.is_known and shape[:1] == (1,) and shape[1:2] != (first,):
                return True
    return False

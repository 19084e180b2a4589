"""Index arithmetic in int32, which every runtime takes, where it provably equals int64's."""

from collections import Counter

from lowerpy.ir import DType, Graph, Node, Op, Size, Value, build, constant, ops
from lowerpy.passes.manager import Context
from lowerpy.passes.ranges import is_lossless
from lowerpy.passes.rules import rewrite, rule
from lowerpy.passes.simplify.reshapes import plain_reshape

# No result of these lies outside the range of their operands.
_STAY_IN_RANGE = (
    ops.Comparison,
    ops.EltwiseMax,
    ops.EltwiseMin,
    ops.EltwiseSelect,
    ops.TensorRange,
)
_INDEXED = (ops.TensorGather, ops.TensorGatherND)


def _narrowed(x: Value) -> Value | None:
    """The same numbers in int32, if they are known to fit."""
    if build.all_constant(x):
        low, high = DType.INT32.bounds
        fits = low <= x.data.min(initial=0) and x.data.max(initial=0) <= high
        return constant(x.data.astype(DType.INT32.numpy)) if fits else None
    if x.node and isinstance(x.op, ops.Cast):
        source = x.node.inputs[0]
        fits = not source.quant and (
            source.dtype is DType.INT32 or is_lossless(source.dtype, DType.INT32)
        )
        return build.cast(source, DType.INT32) if fits else None
    if x.node and (
        isinstance(x.op, ops.TensorShape) or (isinstance(x.op, ops.TensorArgReduce) and x.uses == 1)
    ):
        return x.op.replace(dtype=DType.INT32)(*x.node.inputs)
    return None


@rule(Op)
def narrow_to_int32(op: Op, *inputs: Value | None, node: Node) -> list[Value] | None:
    """f(int64(a), int64(b))  ->  int64(f(a, b)), for an f that only picks, compares or moves."""
    wide = [at for at, x in enumerate(inputs) if x and x.dtype is DType.INT64]
    if not wide:
        return None
    data = range(len(inputs))[slice(None) if isinstance(op, _STAY_IN_RANGE) else op.moves]
    groups = [[at for at in wide if at in data]]
    if isinstance(op, _INDEXED) and 1 in wide:
        groups.append([1])
    if isinstance(op, ops.Cast) and op.dtype is not DType.INT64:
        groups = [wide]
    for group in filter(None, groups):
        narrow = {at: _narrowed(node.inputs[at]) for at in group}
        if all(narrow.values()) and (
            group == [1] or not build.all_constant(*(inputs[at] for at in group))
        ):
            results = op.results(*(narrow.get(at, x) for at, x in enumerate(inputs)))
            return [build.cast(new, old.dtype) for new, old in zip(results, node.outputs)]
    return None


def recompute_sizes(graph: Graph, context: Context) -> Counter[str]:
    """Compute dynamic sizes from the graph inputs' shapes, in int32 and once for each vector."""
    if all(x.type.is_static for x in graph.inputs):
        return Counter()
    vectors: dict[tuple[Size, ...], Value] = {}

    @rule(ops.TensorReshape, ops.TensorBroadcast, ops.TensorTile, ops.Resize, quantized=True)
    def take_sizes_from_inputs(op: Op, x: Value, vector: Value, *, node: Node) -> Value | None:
        sizes = tuple(size for size in vector.entries() if size is not None)
        if vector.is_known or len(sizes) != vector.size or vectors.get(sizes) is vector:
            return None
        if (
            isinstance(op, ops.TensorReshape)
            and sum(not isinstance(n, int) for n in node.output.shape) == 1
        ):
            return plain_reshape(x, node.output.shape)
        if sizes not in vectors:
            vectors[sizes] = build.sizes(sizes, *graph.inputs, x)
        return node.rebuilt(x, vectors[sizes])[0]

    return rewrite(graph, [take_sizes_from_inputs])

"""Keep a source's 4- and 8-bit matrices narrow, on the kernels that read them at speed.

Those kernels round the data to 8 bits. Where one range serves a whole row that is too coarse, so
a second term makes up for it.
"""

from collections import Counter
from collections.abc import Hashable
from functools import cache, reduce
from operator import add

from lowerpy.ir import DType, Model, Node, Value, build, ops
from lowerpy.passes.fuse.matching import operands
from lowerpy.passes.legalize.ggml import finished
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.quantization import narrow
from lowerpy.passes.rules import Note, rewrite, rule
from lowerpy.passes.simplify.integers import recompute_sizes
from lowerpy.passes.target import Target

# A tensor of zeros has no range to divide by.
_LEAST_STEP = 1e-30
_GGML_ROUNDS = "runs on GGML weights, whose kernel rounds its data to 8 bits with float16 scales"
_DENSE = ops.FullyConnected(keep_dims=True)


def lowest_and_step(x: Value, axes: range) -> tuple[Value, Value]:
    """The start and the step of 255 steps that span zero and the elements along `axes`."""
    lowest = build.minimum(build.reduce(ops.ReduceFunc.MIN, x, axes), 0)
    highest = build.maximum(build.reduce(ops.ReduceFunc.MAX, x, axes), 0)
    return lowest, build.maximum((highest - lowest) / 255, _LEAST_STEP)


def _in_two_terms(x: Value) -> Value:
    """Each row of `x` on the kernel's grid of 255 steps, stacked on what that leaves out."""
    lowest, step = lowest_and_step(x, range(x.rank - 1, x.rank))
    # Rounded apart, so that a row spans exactly 255 steps even where both its ends are ties.
    coarse = (ops.EltwiseRound()((x - lowest) / step) + ops.EltwiseRound()(lowest / step)) * step
    return build.concat([coarse, x - coarse], 0)


def _block_sums(x: Value, blocks: int) -> Value:
    split = build.reshape(x, (*x.shape[:-1], blocks, x.shape[-1] // blocks), x)
    return build.squeeze(build.reduce(ops.ReduceFunc.SUM, split, [-1]), [-1])


class _Kernels:
    """Builds layers on recoded weights. Tied weights are recoded once, and so are shared inputs."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.known: dict[Hashable, tuple[Value, narrow.Recoded | None]] = {}
        self.form = cache(lambda bits: narrow.dense_form(target, bits))
        self.in_two_terms, self.block_sums = cache(_in_two_terms), cache(_block_sums)
        self.as_matrix = cache(lambda x, width: build.reshape(x, [-1, width]))

    def recoded(self, w: Value) -> narrow.Recoded | None:
        is_narrow = w.is_constant and w.quant and w.dtype.bits in (4, 8) and w.rank == 2
        if not (is_narrow and w.quant) or "sparsity" in w.extra:
            return None
        form = self.form(w.dtype.bits)
        if form is narrow.BYTES_BY_ROW:
            # The target widens such bytes itself, and takes others as two halves.
            form = self.form(4) if w.quant.block else None
        if form is None or w.static_shape[0] * w.static_shape[1] < narrow.LEAST_WEIGHTS:
            return None
        array = w.encoded.raw if w.encoded else w.data
        key = array.ctypes.data, array.strides, w.type
        if key not in self.known:
            self.known[key] = w, narrow.recoded(w, form)
        return self.known[key][1]

    def product(self, x: Value, w: narrow.Recoded, two_terms: bool) -> Value:
        x = narrow.widened(x, w.parts[0].static_shape[1] - build.static_size(x, -1))
        data = self.in_two_terms(x) if two_terms else x
        y: Value = reduce(add, [_DENSE(data, part) for part in w.parts])
        if two_terms:
            coarse, fine = ops.TensorSplit(0, 2).results(y)
            y = build.shaped(coarse + fine, (*x.shape[:-1], y.shape[-1]))
        if w.offsets:
            # The kernels take no zero points, and x . (w - z) = x . w - z * sum(x) in each block.
            y = y + _DENSE(self.block_sums(x, w.offsets.static_shape[1]), w.offset_weights)
        return y if w.factor == 1 else y * w.factor

    def rows(self, w: Value, indices: Value, like: Value) -> Value | None:
        found = self.recoded(w)
        if not (found and narrow.can_look_up(self.target, found.parts[0])):
            return None
        y: Value = reduce(add, [narrow.looked_up(part, indices) for part in found.parts])
        if found.offsets:
            width, blocks = y.shape[1], found.offsets.static_shape[1]
            offsets = ops.TensorGather()(found.offsets, build.reshape(indices, [-1]))
            y = build.reshape(y, [-1, blocks, width // blocks])
            offsets = ops.Dequantize()(offsets) if offsets.dtype is DType.FLOAT16 else offsets
            y = build.reshape(y + build.reshape(offsets, [-1, blocks, 1]), [-1, width])
        return narrow.as_rows_of(y if found.factor == 1 else y * found.factor, indices, like)


def keep_narrow(model: Model, context: Context) -> Counter[str]:
    kernels, target = _Kernels(context.target), context.target

    def behind(weights: Value) -> Value | None:
        """What a Dequantize reads, unless the source's operators are to stay."""
        sources = operands(weights, ops.Dequantize, shared=True)
        return sources[0] if sources and not context.keep_operators else None

    @rule(ops.FullyConnected, quantized=True)
    def multiply_by_narrow_weights(
        op: ops.FullyConnected, x: Value, w: Value, bias: Value | None, *, node: Node, note: Note
    ) -> Value | None:
        """dense(x, w or dequantize(w))  ->  dense(x, w in the form of the target's kernel)."""
        stored = w if w.quant else behind(w)
        if not stored or x.dtype is not DType.FLOAT32 or node.output.quant or (bias and bias.quant):
            return None
        form = kernels.form(stored.dtype.bits) if stored.dtype.bits in (4, 8) else None
        if not form or (stored is w and w.dtype.is_ggml == form.dtype.is_ggml):
            return None
        if (found := kernels.recoded(stored)) is None:
            return None
        if form.dtype.is_ggml and stored is not w:
            note(node, _GGML_ROUNDS)
        # XNNPACK declines a reshape to computed sizes, so rows keep their axes where they can.
        width = w.static_shape[1]
        is_kept = op.keep_dims and not form.dtype.is_ggml and x.rank > 1 and x.shape[-1] == width
        rows = x if is_kept else kernels.as_matrix(x, width)
        y = kernels.product(rows, found, two_terms=not form.dtype.is_ggml)
        return build.reshape(finished(y, bias, op.activation), node.output.shape, x)

    @rule(ops.TensorGather)
    def gather_narrow_rows(
        op: ops.TensorGather, table: Value, indices: Value, *, node: Node
    ) -> Value | None:
        """dequantize(table)[i]  ->  a lookup that widens only those rows."""
        stored = behind(table) if op == ops.TensorGather() else None
        return stored and kernels.rows(stored, indices, node.output)

    @rule(ops.EmbeddingLookup, quantized=True)
    def look_up_narrow_rows(
        op: ops.EmbeddingLookup, indices: Value, table: Value, *, node: Node
    ) -> Value | None:
        """A lookup in blocks that the target cannot read  ->  one in blocks that it can."""
        is_blocked = table.quant and (table.quant.block or table.dtype.bits == 4)
        if not is_blocked or node.output.dtype is not DType.FLOAT32 or target.supports(node):
            return None
        return kernels.rows(table, indices, node.output)

    rules = [multiply_by_narrow_weights, gather_narrow_rows, look_up_narrow_rows]
    fired: Counter[str] = Counter()
    for graph in model.all_graphs():
        if changes := rewrite(graph, rules, context):
            # Each layer would otherwise work out the shape of its result anew.
            fired += changes + recompute_sizes(graph, context)
    return fired


PASS = Pass("keep-four-bits", "keep 4- and 8-bit matrices and embeddings quantized", keep_narrow)

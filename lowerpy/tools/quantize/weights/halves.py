"""Store weights in float16. The runtime widens them once, and computes in float32."""

from collections.abc import Hashable

import numpy as np

from lowerpy.errors import Unsupported
from lowerpy.ir import Array, DType, Model, Node, Op, Value, constant, ops
from lowerpy.ir.constants import BLOCK, computed
from lowerpy.passes.manager import Context
from lowerpy.passes.rules import rewrite, rule
from lowerpy.tools.quantize.weights import families
from lowerpy.tools.quantize.weights.families import KeepFloat, identity, is_float_constant

# Rounding to float16 moves a number by at most this share, unless it overflows or underflows.
_PRECISION = 2.0**-11
# A smaller constant saves less than its Dequantize takes.
_LEAST_ELEMENTS = 128


def _halved(data: Array) -> Array | None:
    """`data` in float16, if that holds its largest numbers at its full precision."""
    with np.errstate(over="ignore"):
        halves = computed(lambda part: part.astype(np.float16), data)
    step = max(BLOCK * len(data) // data.size, 1)
    for start in range(0, len(data), step):
        part, rounded = data[start : start + step], halves[start : start + step]
        finite = np.isfinite(part)
        error = np.abs(part[finite] - rounded[finite]).max(initial=0)
        if error > _PRECISION * np.abs(part[finite]).max(initial=0):
            return None
    return halves


def store_in_halves(model: Model, context: Context, keep_float: KeepFloat) -> None:
    target = context.target
    if not target.has(ops.Dequantize(), "f16", "f32"):
        raise Unsupported(f"{target.name} has no float16 weights; w8 makes a model smaller there")
    known: dict[Hashable, Array | None] = {}
    widened: dict[Value, Value] = {}

    def stored(w: Value, node: Node) -> Value | None:
        if identity(w) not in known:
            known[identity(w)] = _halved(w.data)
        if (halves := known[identity(w)]) is None:
            context.note(node, "stays in float32: its weights are outside float16's range")
            return None
        return constant(halves, DType.FLOAT16, name=w.name)

    @rule(ops.Linear, ops.MatMul, ops.EltwiseAdd, ops.TensorGather, ops.EmbeddingLookup)
    def halve_weights(op: Op, *inputs: Value, node: Node) -> Value | None:
        """op(w)  ->  op(dequantize(float16(w))); a lookup widens only the rows that it takes."""
        is_layer = isinstance(op, ops.Linear | ops.MatMul) or families.is_lookup(node)
        w = families.weights_of(node) if is_layer else None
        if isinstance(op, ops.EltwiseAdd):
            w = next(filter(is_float_constant, inputs), None)
        if not (w and is_float_constant(w)) or w.data.size < _LEAST_ELEMENTS:
            return None
        if keep_float(node):
            context.note(node, "stays in float32: it matches --keep-float")
            return None
        if families.is_lookup(node) and families.is_table_of_integers(node):
            context.note(node, "stays in float32: its table holds whole numbers")
            return None
        if (half := stored(w, node)) is None:
            return None
        if families.is_lookup(node):
            (indices,) = (x for x in inputs if x is not w)
            return ops.Dequantize()(ops.TensorGather()(half, indices))
        wide = widened.setdefault(w, ops.Dequantize()(half))
        return node.rebuilt(*(wide if x is w else x for x in inputs))[0]

    for graph in model.all_graphs():
        widened.clear()
        rewrite(graph, [halve_weights])

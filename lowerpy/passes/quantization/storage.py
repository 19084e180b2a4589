"""Move data while it is narrow: Dequantize sinks below data movement, and Quantize rises."""

from collections import Counter

import numpy as np

from lowerpy.errors import Unsupported
from lowerpy.ir import DType, Graph, Node, Op, Quantization, Value, constant, ops
from lowerpy.ir.constants import computed
from lowerpy.ir.quantization import BYTES, is_activation, shifted
from lowerpy.passes.fuse.functions import clamped
from lowerpy.passes.fuse.matching import REARRANGING, again, as_view, number, operands
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.quantization import narrow
from lowerpy.passes.rules import rewrite, rule
from lowerpy.passes.target import Target

# Rounding and scaling keep the order of numbers, so they also commute with a maximum.
_GROWING_OR_KEEPING = (
    *REARRANGING,
    ops.TensorConcat,
    ops.TensorConstantPad,
    ops.DepthToSpace,
    ops.SpaceToDepth,
    ops.ResizeNearest,
    ops.MaxPool2D,
)
_SELECTING = (ops.TensorGather, ops.TensorSlice, ops.TensorStridedSlice, ops.TensorSplit)
_MOVING = _GROWING_OR_KEEPING + _SELECTING


def recoded(x: Value, dtype: DType) -> Value:
    """The same real numbers in int8 or uint8."""
    if x.dtype is dtype:
        return x
    if x.is_constant:
        flipped = computed(np.bitwise_xor, x.data.view(np.uint8), np.array(128, np.uint8))
        return constant(flipped.view(dtype.numpy), dtype, shifted(x, dtype), x.name)
    return ops.Quantize(dtype, shifted(x, dtype))(x)


def _losslessly_from(x: Value) -> Value | None:
    """The value that holds the same real numbers, if `x` is dequantized or recoded from one."""
    for source in operands(x, ops.Quantize | ops.Dequantize, shared=True):
        if x.quant is None or (
            is_activation(x) and is_activation(source) and x.quant == shifted(source, x.dtype)
        ):
            return source
    return None


def _is_tied_to_ggml(table: Value, q: Value, target: Target) -> bool:
    """Whether a lookup should wait to share the buffer that a dense layer is going to get."""
    is_tied = q.is_constant and q.dtype in BYTES and q.rank == 2 and max(table.uses, q.uses) > 1
    return is_tied and narrow.takes_ggml_bytes(target, q)


def _moved(node: Node) -> range:
    """The positions of the operands whose elements reach the result."""
    return range(len(node.inputs))[: None if isinstance(node.op, ops.TensorConcat) else 1]


def _commutes_with_rounding(node: Node) -> bool:
    if isinstance(node.op, ops.TensorConstantPad):
        return node.inputs[2] is None or number(node.inputs[2]) == 0
    return isinstance(node.op, _MOVING) and not getattr(node.op, "activation", None)


def _on_narrow(node: Node, narrow: list[Value]) -> tuple[Value, ...]:
    """The node's results from `narrow` in place of the operands that it moves."""
    others = node.inputs[len(narrow) : 2 if isinstance(node.op, ops.TensorConstantPad) else None]
    twin = node.op.node(*narrow, *others)
    twin.origin = node.origin
    for new, old in zip(twin.outputs, node.outputs):
        new.type = new.type.with_shape(old.type.shape)
    return twin.outputs


@rule(*REARRANGING)
def rearrange_stored_weights(op: Op, w: Value, *shape: Value, node: Node) -> Value | None:
    """transpose(dequantize(constant))  ->  dequantize(constant), and so for a reshape."""
    for source in operands(w, ops.Dequantize, shared=True):
        if source.is_constant and not source.encoded and all(size.is_known for size in shape):
            try:
                return ops.Dequantize()(as_view(op(source, *shape)))
            except Unsupported:
                return None
    return None


@rule(*_MOVING, quantized=True)
def sink_dequantize(op: Op, *inputs: Value, node: Node, target: Target) -> list[Value] | None:
    """move(dequantize(q))  ->  dequantize(move(q)), and so for a change between int8 and uint8."""
    sources = [q for at in _moved(node) if (q := _losslessly_from(inputs[at]))]
    if (
        len(sources) != len(_moved(node))
        or len({(q.dtype, q.quant) for q in sources}) > 1
        or not _commutes_with_rounding(node)
    ):
        return None
    if len({(y.dtype, y.quant) for y in (inputs[0], *node.outputs)}) > 1:
        return None
    if op == ops.TensorGather() and _is_tied_to_ggml(inputs[0], sources[0], target):
        return None
    is_table = (
        isinstance(op, ops.TensorGather)
        and sources[0].is_constant
        and sources[0].dtype is DType.FLOAT16
    )
    widen = inputs[0].op
    if widen and (is_table or is_activation(sources[0], target.prefers.activations)):
        return [widen(y) for y in _on_narrow(node, sources)]
    return None


@rule(ops.TensorGather)
def gather_with_scales(
    op: ops.TensorGather, table: Value, indices: Value, *, target: Target
) -> Value | None:
    """dequantize(table)[i]  ->  (table[i] - zero_points[i]) * scales[i], for many scales."""
    for q in operands(table, ops.Dequantize, shared=True):
        quant = q.quant
        if (
            q.is_constant
            and q.dtype in BYTES
            and quant
            and not quant.block
            and op == ops.TensorGather()
            and not _is_tied_to_ggml(table, q, target)
        ):
            scale, zero = (constant(part, DType.FLOAT32) for part in quant.spread(q.static_shape))
            is_symmetric = not quant.zero_point.any()
            if quant.axis == 0 and not quant.per_tensor:
                scale, zero = op(scale, indices), op(zero, indices)
            # With a scale of 1 the table keeps the bytes that a tied dense layer reads.
            rows = ops.Dequantize()(op(constant(q.data, q.dtype, Quantization(1), q.name), indices))
            return (rows if is_symmetric else rows - zero) * scale
    return None


@rule(ops.TensorReinterpret, quantized=True)
def hoist_reinterpret(op: ops.TensorReinterpret, x: Value) -> Value | None:
    """reinterpret(move(integers))  ->  move(reinterpret(integers))."""
    for source in operands(x, ops.TensorReinterpret, shared=True):
        return source if source.quant == op.quant else op(source)
    node = x.node
    if x.is_constant and not x.encoded:
        return constant(x.data, x.dtype, op.quant, x.name)
    if not (
        node
        and op.quant
        and op.quant.per_tensor
        and not node.is_quantized
        and len(node.outputs) == 1
    ):
        return None
    if not _commutes_with_rounding(node) or isinstance(node.op, ops.TensorConstantPad):
        return None
    return _on_narrow(node, [op(node.inputs[at]) for at in _moved(node)])[0]


@rule(ops.Quantize, quantized=True)
def hoist_quantize(op: ops.Quantize, x: Value, *, target: Target) -> Value | None:
    """quantize(move(x))  ->  move(quantize(x))."""
    node = x.node
    if (
        not (node and operands(x, _GROWING_OR_KEEPING) and _commutes_with_rounding(node))
        or x.quant
        or not is_activation(op(x), target.prefers.activations)
    ):
        return None
    return _on_narrow(node, [op(node.inputs[at]) for at in _moved(node)])[0]


@rule(ops.Quantize, ops.Dequantize, quantized=True)
def skip_lossless_step(op: Op, x: Value, *, node: Node, target: Target) -> Value | None:
    """quantize(dequantize(q))  ->  q or a requantization; so too between int8 and uint8."""
    if isinstance(op, ops.Quantize) and x.type == node.output.type:
        return x
    is_data = is_activation(node.output, target.prefers.activations)
    if isinstance(op, ops.Quantize) and is_data and x.is_constant and not x.encoded:
        numbers = x.quant.dequantize(x.data) if x.quant else x.data
        return constant(op.quant.quantize(numbers, op.dtype), op.dtype, op.quant, x.name)
    source = _losslessly_from(x)
    if source and is_activation(source, target.prefers.activations) and (is_data or x.quant):
        return again(node, source)
    return None


@rule(ops.Quantize, quantized=True)
def drop_saturated_clamp(op: ops.Quantize, x: Value, *, node: Node) -> Value | None:
    """quantize(clamp(x))  ->  quantize(x), where the stored range lies within the clamp's."""
    source, low, high = clamped(x)
    if source is x or not op.quant.per_tensor:
        return None
    ends = op.quant.quantize(np.array([low, high], np.float32), op.dtype)
    return again(node, source) if tuple(ends) == op.dtype.bounds else None


def sink(graph: Graph, context: Context) -> Counter[str]:
    for node in graph.nodes:
        # The integers will stand for the floats, so they take the name under which `verify` finds
        # them.
        if (
            isinstance(node.op, ops.Dequantize)
            and node.inputs[0].node
            and node.output not in graph.outputs
        ):
            q, y = node.inputs[0], node.output
            q.name, y.name = (q.name, y.name) if q.name else (y.name, "")
    return rewrite(graph, SINKING, context)


SINKING = [rearrange_stored_weights, sink_dequantize, gather_with_scales, hoist_reinterpret]
HOISTING = [skip_lossless_step, drop_saturated_clamp, hoist_quantize]


PASS = Pass.per_graph(
    "sink-dequantize",
    "dequantize after gathers and reshapes instead of before",
    sink,
    exchanges=True,
)

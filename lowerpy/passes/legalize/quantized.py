"""Rewrites of quantized ops. They stay in integers where some kernel allows it."""

from typing import Any

import numpy as np

from lowerpy.errors import InvalidModel
from lowerpy.ir import DType, Node, Op, Quantization, Value, build, constant, ops
from lowerpy.ir.build import along, reinterpret, requantize
from lowerpy.ir.quantization import FIXED_RESULTS, fixed_result, shifted
from lowerpy.passes.operands import CONVERSIONS, data_operands, data_positions, elements
from lowerpy.passes.rules import Note, rule
from lowerpy.passes.target import Target


@rule(Op, quantized=True)
def compute_unsigned(op: Op, *inputs: Any, node: Node, target: Target) -> list[Value] | None:
    """op(int8)  ->  int8(op(uint8)), with the same scales and zero points 128 higher."""
    if (
        elements(node) != {"qi8"}
        or not target.has(op, "qu8")
        or isinstance(op, CONVERSIONS)
        or op.has_effects
    ):
        return None
    if not all(x.quant and x.quant.per_tensor for x in data_operands(node)):
        return None
    data = data_positions(node)
    operands = [
        x and (ops.Quantize(DType.UINT8, shifted(x, DType.UINT8))(x) if at in data else x)
        for at, x in enumerate(inputs)
    ]
    like = [
        y.type.with_dtype(DType.UINT8, shifted(y, DType.UINT8)) if y.quant else y
        for y in node.outputs
    ]
    return list(map(requantize, op.results(*operands, like=like), node.outputs))


@rule(ops.Quantize, quantized=True)
def quantize_in_two_steps(
    op: ops.Quantize, x: Value, *, node: Node, target: Target
) -> Value | None:
    """Quantize to int8 by way of uint8, or from one quantization to another by way of floats."""
    if x.quant and x.dtype is op.dtype and x.quant == op.quant:
        return x
    if op.quant.per_tensor and op.dtype is DType.INT8 and x.dtype is not DType.UINT8:
        first = ops.Quantize(DType.UINT8, shifted(node.output, DType.UINT8))(x)
        if first.node and target.supports(first.node):
            return op(first)
    return op(ops.Dequantize()(x)) if x.quant else None


@rule(ops.Quantize, ops.Dequantize, quantized=True)
def skip_sign_change(op: Op, x: Value, *, node: Node, target: Target) -> Value | None:
    """Recode what has only been moved between int8 and uint8  ->  recode the original."""
    if not (
        x.node and x.quant and isinstance(x.op, ops.Quantize) and (source := x.node.inputs[0]).quant
    ):
        return None
    signed, unsigned = (x, source) if x.dtype is DType.INT8 else (source, x)
    is_pair = (signed.dtype, unsigned.dtype) == (DType.INT8, DType.UINT8)
    if not (is_pair and signed.quant and shifted(signed, DType.UINT8) == unsigned.quant):
        return None
    y = requantize(source, node.output)
    return y if y is source or (y.node and target.supports(y.node)) else None


@rule(ops.TensorReinterpret, quantized=True)
def merge_reinterpretations(op: ops.TensorReinterpret, x: Value) -> Value | None:
    """reinterpret(reinterpret(x))  ->  reinterpret(x)."""
    return reinterpret(x, op.quant) if isinstance(x.op, ops.TensorReinterpret) else None


@rule(ops.Quantize, ops.Dequantize, quantized=True)
def scale_by_arithmetic(op: Op, x: Value, *, node: Node) -> Value | None:
    """Quantize or Dequantize  ->  a cast and arithmetic, which can vary along an axis."""
    y = node.output
    if (
        (x.quant and y.quant)
        or not (quant := x.quant or y.quant)
        or max(x.dtype.bits, y.dtype.bits) < 8
    ):
        return None
    if not (x.quant or x.dtype.is_float):
        raise InvalidModel(f"it quantizes {x.dtype.name.lower()} values that have no valid scale")
    scale, zero = quant.spread(x.static_shape if quant.block else (1,) * x.rank)
    if x.quant:
        return (build.cast(reinterpret(x, None), DType.FLOAT32) - zero) * scale
    steps = build.clip(ops.EltwiseRound()(x / scale) + zero, *y.dtype.bounds)
    return reinterpret(build.cast(steps, y.dtype), quant)


@rule(Op, quantized=True)
def match_scales(op: Op, *inputs: Any, node: Node) -> Any:
    """Requantize a join's operands, or another op's result, so that the op sees one scale."""
    y, data = node.outputs[0], data_positions(node)
    if len(data_operands(node)) == 1:
        return list(map(requantize, op.results(*inputs), node.outputs))
    return node.rebuilt(
        *(requantize(x, y) if x and at in data else x for at, x in enumerate(inputs))
    )


@rule(*FIXED_RESULTS, quantized=True)
def requantize_fixed_result(op: Op, x: Value, *, node: Node) -> Value | None:
    """f(x)  ->  requantize(f(x) at its kernel's own scale), unless that scale is much coarser."""
    y, quant = node.output, fixed_result(op, node.output.dtype)
    if (
        not y.quant
        or y.quant.scale.max() < quant.scale.item() * 0.75
        or isinstance(op, ops.TensorLogSoftmax)
    ):
        return None
    return requantize(op(x, like=y.type.with_dtype(y.dtype, quant)), y)


@rule(ops.Clamp, quantized=True)
def clamp_by_adding(op: ops.Clamp, x: Value, *, node: Node, target: Target) -> Value | None:
    """relu(q)  ->  q + 0, with the activation fused."""
    if not (
        x.quant
        and x.quant.per_tensor
        and op.fused
        and target.has(ops.EltwiseAdd(), *elements(node))
    ):
        return None
    zero = constant(x.quant.zero_point.item(), x.dtype, x.quant)
    return ops.EltwiseAdd(activation=op.fused)(x, zero, like=node.output)


@rule(ops.FullyConnected, quantized=True)
def multiply_by_convolving(
    op: ops.FullyConnected, x: Value, w: Value, bias: Any, *, node: Node, target: Target
) -> Value | None:
    """An integer FullyConnected  ->  a 1x1 convolution."""
    conv = ops.Conv2D(activation=op.activation)
    if not (x.quant and w.quant) or w.quant.block or not target.has(conv, *elements(node)):
        return None
    rows = build.reshape(x, [1, 1, -1, w.shape[1]])
    y = conv(rows, build.unsqueeze(w, [1, 2]), bias, like=node.output)
    return build.reshape(y, node.output.shape, x)


@rule(ops.Convolution, quantized=True)
def repeat_weight_scale(op: ops.Convolution, x: Value, w: Value, *rest: Any, node: Node) -> Any:
    """One scale for the weights  ->  the same scale for each channel."""
    channels = build.static_size(w, op.output_axis)
    if not (w.quant and w.quant.per_tensor and channels > 1):
        return None
    quant = Quantization(w.quant.scale.repeat(channels), w.quant.zero_point, op.output_axis)
    return node.rebuilt(x, reinterpret(w, quant), *rest)


@rule(ops.FullyConnected, quantized=True)
def scale_channels_afterwards(
    op: ops.FullyConnected, x: Value, w: Value, bias: Value | None
) -> Value | None:
    """x @ (scales * w).T  ->  (x @ w.T) * scales, for a kernel that takes one scale."""
    if x.quant or not w.quant or w.quant.per_tensor or w.quant.block or w.quant.axis:
        return None
    y = op.replace(activation=None)(x, reinterpret(w, Quantization(1))) * w.quant.scale
    return (
        ops.EltwiseAdd(activation=op.activation)(y, bias)
        if bias
        else build.activate(y, op.activation)
    )


@rule(ops.EmbeddingLookup, quantized=True)
def look_up_stored_rows(op: Op, indices: Value, table: Value, *, node: Node) -> Value | None:
    """A lookup in a quantized table  ->  gather the stored rows, and scale only those."""
    quant, gather = table.quant, ops.TensorGather()
    if not quant or quant.block or (quant.axis and not quant.per_tensor) or not table.is_constant:
        return None
    if quant.per_tensor:
        return requantize(gather(table, indices), node.output)
    offset = table.dtype.bounds[0]
    rows = gather(
        constant((table.data.astype(np.int32) - offset).astype(f"u{table.data.itemsize}")), indices
    )
    zero, scale = (
        gather(along(constant(v, DType.FLOAT32), 0, table.rank), indices)
        for v in (quant.zero_point - offset, quant.scale)
    )
    return requantize((build.cast(rows, DType.FLOAT32) - zero) * scale, node.output)


def _unscaled_zeros(x: Value) -> Value:
    """Quantizers give a constant of zeros, such as a new layer norm's offset, the scale 0."""
    if not x.is_constant or x.data.any():
        raise InvalidModel("one operand is quantized, and the other has no valid scale")
    return constant(x.data, DType.FLOAT32)


@rule(Op, quantized=True)
def compute_in_float(op: Op, *inputs: Any, node: Node, note: Note) -> list[Value] | None:
    """op(q)  ->  quantize(op(dequantize(q)))."""
    if (
        not node.is_quantized
        or op.has_effects
        or op.graphs
        or isinstance(op, (*CONVERSIONS, ops.TensorReinterpret))
    ):
        return None
    reals = [ops.Dequantize()(x) if x and x.quant else x for x in inputs]
    for at in data_positions(node) if isinstance(op, ops.Binary) else ():
        if not reals[at].dtype.is_float:
            reals[at] = _unscaled_zeros(reals[at])
    results = op.results(*reals)
    note(node, "computed in float, for want of an integer kernel")
    return list(map(requantize, results, node.outputs))

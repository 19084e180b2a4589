"""Rewrites of convolutions and pools."""

from typing import Any

import numpy as np

from lowerpy.errors import NotKnown
from lowerpy.ir import DType, Node, Quantization, Value, build, constant, ops
from lowerpy.passes.rules import rule


@rule(ops.Linear, quantized=True)
def add_zero_bias(op: ops.Linear, x: Value, w: Value, bias: None, *rest: Any, node: Node) -> tuple[Value, ...]:
    """op(x, w)  ->  op(x, w, 0)."""
    zeros = np.zeros(build.static_size(w, op.output_axis))
    if x.quant and w.quant:
        dtype = DType.INT64 if x.dtype is DType.INT16 else DType.INT32
        return node.rebuilt(x, w, constant(zeros, dtype, Quantization(x.quant.scale * w.quant.scale)), *rest)
    return node.rebuilt(x, w, constant(zeros, x.dtype), *rest)


@rule(ops.Conv2D, ops.DepthwiseConv2D, ops.Conv3D, ops.MaxPool2D, quantized=True)
def name_padding(op: Any, x: Value, *rest: Any, node: Node) -> tuple[Value, ...]:
    """Explicit padding  ->  "same" where it is that, else a Pad and "valid"."""
    window = op.window(rest[0].static_shape) if rest else op.window
    try:
        if any(map(any, op.padding)) and op.replace(padding="same").pads(x.shape[1:-1], window) == op.padding:
            return node.rebuilt(x, *rest, op=op.replace(padding="same"))
    except NotKnown:
        pass
    padded = build.pad(x, [(0, 0), *op.padding, (0, 0)], 0 if rest else -np.inf)
    return node.rebuilt(padded, *rest, op=op.replace(padding="valid"))

"""Keep 4-bit weights 4-bit. Only a hybrid dense layer reads them at speed, so its rounding has to
be undone.
"""

from collections import Counter
from functools import cache

import numpy as np

from lowerpy.ir import Array, DType, Graph, Node, Quantization, Value, build, constant, ops
from lowerpy.ir.constants import computed
from lowerpy.passes.fuse.matching import operands
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.quantization.hybrid import lowest_and_step
from lowerpy.passes.rules import rewrite, rule

_HALF = np.finfo(np.float16)
# Fewer weights take little room in float.
_LEAST_WEIGHTS = 2**14


def _in_two_terms(x: Value) -> Value:
    """Each row of `x` on the kernel's grid of 255 steps, stacked on what that leaves out: 16 bits
    in all.
    """
    lowest, step = lowest_and_step(x, [-1])
    # Rounded apart, so that a row spans exactly 255 steps even where both its ends are ties.
    coarse = (ops.EltwiseRound()((x - lowest) / step) + ops.EltwiseRound()(lowest / step)) * step
    return build.concat([build.unsqueeze(term, [0]) for term in (coarse, x - coarse)], 0)


def _in_kernel_form(w: Value) -> tuple[Value, Array] | None:
    """The weights as symmetric int4, and what their zero points add to each block, if a kernel can
    take them.
    """
    quant = w.quant
    if not (quant and w.is_constant and w.dtype.bits == 4) or w.data.size < _LEAST_WEIGHTS:
        return None
    (outputs, inputs), middle = w.static_shape, w.dtype.bounds[0] + 8
    if quant.block:
        # A file holds the scales of blocks in float16.
        if (
            quant.axis != 1
            or inputs % quant.block
            or not _HALF.tiny <= quant.scale.max() <= _HALF.max / 16
        ):
            return None
        scales = np.maximum(quant.scale, _HALF.smallest_subnormal).astype(np.float16)
    elif quant.per_tensor or quant.axis == 0:
        scales = np.broadcast_to(quant.scale, outputs)
    else:
        return None
    signed = computed(lambda part: part.view(np.int8) - np.int8(middle), w.data)
    offsets = ((middle - quant.zero_point) * scales).astype(scales.dtype).reshape(outputs, -1)
    symmetric = Quantization(scales, 0, 1 if quant.block else 0, quant.block)
    return constant(signed, DType.INT4, symmetric, w.name), offsets


def keep_four_bits(graph: Graph, context: Context) -> Counter[str]:
    in_two_terms, dense = cache(_in_two_terms), ops.FullyConnected(keep_dims=True)

    @rule(ops.FullyConnected)
    def multiply_by_four_bits(
        op: ops.FullyConnected, x: Value, weights: Value, bias: Value | None, *, node: Node
    ) -> Value | None:
        """dense(x, dequantize(w))  ->  hybrid(coarse x, w) + hybrid(the rest of x,
        w), for 4-bit w.
        """
        sources = operands(weights, ops.Dequantize, shared=True)
        if (
            not (sources and context.target.has(op, "f32*qi4"))
            or x.shape[:-1] != node.output.shape[:-1]
        ):
            return None
        if (found := _in_kernel_form(*sources)) is None:
            return None
        w, offsets = found
        terms = dense(in_two_terms(x), w)
        if not (terms.node and context.target.supports(terms.node)):
            return None
        y = build.squeeze(build.reduce(ops.ReduceFunc.SUM, terms, [0]), [0])
        if offsets.any():
            # The kernel takes no zero points, and x . (w - z) = x . w - z * sum(x) in each block.
            blocks = build.reshape(
                x, (*x.shape[:-1], offsets.shape[1], x.shape[-1] // offsets.shape[1]), x
            )
            sums = build.squeeze(build.reduce(ops.ReduceFunc.SUM, blocks, [-1]), [-1])
            stored = constant(offsets)
            y, bias = (
                y
                + dense(
                    sums, stored if stored.dtype is x.dtype else ops.Dequantize()(stored), bias
                ),
                None,
            )
        return build.activate(y + bias if bias else y, op.activation)

    return rewrite(graph, [multiply_by_four_bits])


PASS = Pass.per_graph(
    "keep-four-bits",
    "dense layers on 4-bit weights to hybrid operators",
    keep_four_bits,
    exchanges=True,
)

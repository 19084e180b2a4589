"""A depthwise layer and the pointwise layers around it, a band of rows at a time.

The tensors between them are the largest of a mobile network, and this way never leave the cache.
"""

import math
from typing import Any

from lowerpy.exporters.cpp import products
from lowerpy.exporters.cpp.generator import Lowering
from lowerpy.exporters.cpp.products import ProductWithResidual, clamp
from lowerpy.exporters.native.loops import dense
from lowerpy.exporters.native.memory import View, braces
from lowerpy.exporters.native.program import Program
from lowerpy.ir import DType, Node, Op, TensorType, Value, ops
from lowerpy.passes.rules import rule

# In floats: a tensor that is too large for the cache, and a band that suits it.
LARGE, BAND = 128 * 1024, 48 * 1024


class Separable(Op):
    """On x, the residual, and the weights and bias of each layer. There may be no `expansion`."""

    expansion: ops.Conv2D | None
    depthwise: ops.DepthwiseConv2D
    projection: ops.Conv2D
    result: TensorType

    def infer(self, *operands: Value | None) -> TensorType:
        return self.result


def _is_pointwise(op: Op | None, x: Value, w: Value) -> bool:
    if not isinstance(op, ops.Conv2D) or x.quant or w.shape[1:] != (1, 1, x.shape[3]):
        return False
    return max(op.stride) == 1 and not any(map(any, op.pads(x.shape[1:3], (1, 1))))


@rule(ops.Conv2D, ProductWithResidual)
def fuse_separable(op: Any, *inputs: Any, node: Node) -> Value | None:
    """pointwise(depthwise(x)), where x may be pointwise(u)  ->  one kernel."""
    residual = None
    if isinstance(op, ProductWithResidual):
        op, residual, inputs = op.product, inputs[0], inputs[1:]
    middle, *last = inputs
    if not (_is_pointwise(op, *inputs[:2]) and isinstance(middle.op, ops.DepthwiseConv2D)):
        return None
    x, *filters = middle.node.inputs
    if middle.uses > 1 or x.shape[3] != middle.shape[3]:
        return None
    expansion, first, largest = None, [None, None], middle.size
    if x.uses == 1 and isinstance(x.op, ops.Conv2D) and _is_pointwise(x.op, *x.node.inputs[:2]):
        expansion, largest, (x, *first) = x.op, x.size, x.node.inputs
    if largest < LARGE:
        return None
    return Separable(expansion, middle.op, op, node.output.type)(
        x, residual, *first, *filters, *last
    )


def separable(program: Program, node: Node[Separable], *operands: Any) -> View:
    op, y = node.op, program.like(node.output)
    x, residual, w1, b1, w2, b2, w3, b3 = (view and dense(program, view) for view in operands)
    taps, channels = w2.shape[1:3], w2.shape[3]
    stride, reach = op.depthwise.stride[0], op.depthwise.extents(taps)[0]
    wanted = BAND // (channels * (x.shape[2] * stride if w1 else y.shape[2]))
    band = min(2 * math.ceil(max(wanted, 1) / 2), y.shape[1])
    filtered = program.new(DType.FLOAT32, (band, y.shape[2], channels))
    expanded = program.new(DType.FLOAT32, ((band - 1) * stride + reach, x.shape[2], channels))

    def product(layer: ops.Conv2D, x: View, w: View, *rest: View | None) -> str:
        outputs, inputs = w.shape[0], w.shape[3]
        panels = products.panels(program, w.viewing(w.reshaped(outputs, inputs).cells.T))
        return braces([inputs, outputs, inputs, outputs, x, panels, *rest, clamp(layer)])

    program.call(
        "separable.h",
        "separable",
        products.window(op.depthwise, x, taps, y),
        band,
        product(op.expansion, x, w1, b1, None, expanded) if op.expansion else "{}",
        braces([x, w2, b2, filtered, clamp(op.depthwise)]),
        product(op.projection, filtered, w3, b3, residual, y),
    )
    return y


LOWERINGS: list[Lowering] = [(Separable, separable)]

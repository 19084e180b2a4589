"""The integer forms that XNNPACK is fast at."""

from collections import Counter

from lowerpy.ir import DType, Graph, Node, Op, Value, ops
from lowerpy.ir.quantization import MAX_MULTIPLIER, is_activation, multipliers, shifted
from lowerpy.passes.fuse.matching import again
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.quantization.storage import recoded, skip_lossless_step
from lowerpy.passes.rules import rewrite, rule
from lowerpy.passes.target import Target

# LiteRT's other integer kernels are 5 to 500 times slower than a detour through float.
_IN_XNNPACK = (ops.Linear, ops.LeakyReLU, ops.Sigmoid, ops.Tanh, ops.ResizeBilinear)
_LEAST_MULTIPLIERS = {ops.EltwiseAdd: 2**-10, ops.EltwiseSub: 2**-10, ops.EltwiseMul: 2**-16}


def is_in_xnnpack(node: Node, target: Target) -> bool:
    """Whether XNNPACK has the integer op, and takes the ratios of its scales."""
    op = node.op
    for kind, least in _LEAST_MULTIPLIERS.items():
        if isinstance(op, kind):
            return all(least <= factor < MAX_MULTIPLIER for factor in multipliers(node))
    is_mean = isinstance(op, ops.TensorReduce) and op.func is ops.ReduceFunc.MEAN
    return is_mean or isinstance(op, _IN_XNNPACK)


@rule(ops.Dequantize, ops.TensorGather, quantized=True)
def store_weights_as_int8(op: Op, w: Value, *indices: Value, node: Node) -> Value | None:
    """dequantize(uint8 constant)  ->  dequantize(int8 constant).

    Tables follow, since they may be tied to one.
    """
    if not (w.is_constant and w.dtype is DType.UINT8 and w.quant) or w.encoded:
        return None
    y = again(node, recoded(w, DType.INT8), *indices)
    return recoded(y, DType.UINT8) if indices else y


@rule(ops.Quantize, quantized=True)
def rescale_through_float(op: ops.Quantize, q: Value) -> Value | None:
    """requantize(q)  ->  quantize(dequantize(q)): as fast, and rounded as in the source."""
    return (
        op(ops.Dequantize()(q))
        if q.quant and is_activation(q) and op.quant != shifted(q, op.dtype)
        else None
    )


def suit_integers(graph: Graph, context: Context) -> Counter[str]:
    # XNNPACK widens int8 constants once, and uint8 ones on every call.
    fired = rewrite(graph, [store_weights_as_int8, skip_lossless_step], context)
    return fired + rewrite(graph, [rescale_through_float])


PASS = Pass.per_graph(
    "suit-xnnpack-integers",
    "for litert, store weights as int8 and rescale in float",
    suit_integers,
    exchanges=True,
)

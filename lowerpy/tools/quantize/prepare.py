"""Bring a float model into the forms that quantize best."""

from functools import cache

from lowerpy.ir import DType, Model, Node, Op, Origin, Value, build, constant, ops
from lowerpy.ir.interpreter import evaluate_values
from lowerpy.ir.kernels.special import sigmoid
from lowerpy.passes import quantization, simplify
from lowerpy.passes.fuse import passes as fusing
from lowerpy.passes.fuse.matching import again, operands
from lowerpy.passes.manager import Context
from lowerpy.passes.rules import rewrite, rule

# The optional passes without which nothing becomes an integer operator.
NEEDED = (*quantization.BEFORE_LAYOUT, fusing.MATMUL, *quantization.AFTER_FUSION)


class SiLU(ops.Unary, function=lambda x: x * sigmoid(x)):
    """It exists only while the quantizer works, which has to see the function as a whole."""

    def expand(self, x: Value) -> Value:
        return x * ops.Sigmoid()(x)


# Functions of the form x * gate(x).
GATED = (SiLU, ops.HardSwish)
# A gate undoes its channels' factors with constants of up to this many steps.
GATE_STEPS = 127


def widen_weights(model: Model) -> None:
    """Turn stored weights into float32, unless activations are quantized and depend on them."""
    is_static = any(y.quant for node in model.all_nodes() for y in node.outputs)

    @cache
    def widened(w: Value) -> Value:
        return constant(evaluate_values([ops.Dequantize()(w)])[0], name=w.name)

    @rule(ops.Dequantize, ops.Densify, quantized=True)
    def widen_constant(op: Op, w: Value, *, node: Node) -> Value | None:
        """dequantize(constant)  ->  a float32 constant."""
        if not w.is_constant or (w.quant and is_static):
            return None
        is_laid_out = isinstance(op, ops.Densify)
        return constant(w.data, w.dtype, w.quant, w.name) if is_laid_out else widened(w)

    @rule(ops.Linear, quantized=True)
    def widen_hybrid(op: Op, x: Value, w: Value, *rest: Value | None, node: Node) -> Value | None:
        """layer(float data, int8 weights)  ->  layer(float data, float32 weights)."""
        is_hybrid = w.is_constant and w.quant and x.dtype is DType.FLOAT32
        return again(node, x, widened(w), *rest) if is_hybrid else None

    for graph in model.all_graphs():
        rewrite(graph, [widen_constant, widen_hybrid])


@rule(ops.EltwiseMul)
def fuse_silu(op: ops.EltwiseMul, x: Value, gate: Value) -> Value | None:
    """x * sigmoid(x)  ->  SiLU(x)."""
    return SiLU()(x) if operands(gate, ops.Sigmoid) == (x,) and not op.activation else None


@rule(SiLU, ops.HardSwish, ops.Clamp, ops.Sigmoid, ops.Tanh)
def activate_before_reshape(op: Op, x: Value, *, node: Node) -> Value | None:
    """f(reshape(x))  ->  reshape(f(x)), which keeps a layer's channels last for its activation."""
    if not (x.node and isinstance(x.op, ops.Reshaping) and x.uses == 1):
        return None
    source, *shape = x.node.inputs
    return again(x.node, op(source), *shape) if operands(source, ops.Linear) else None


@rule(ops.AvgPool2D)
def average_by_mean(op: ops.AvgPool2D, x: Value) -> Value | None:
    """A pool over the whole image  ->  a mean, whose result can have a scale of its own."""
    is_whole = op.padding == "valid" and op.window == x.shape[1:3] and op.dilation == (1, 1)
    return build.reduce(ops.ReduceFunc.MEAN, x, (1, 2)) if is_whole and not op.activation else None


def prepare(model: Model, context: Context) -> None:
    for graph in model.all_graphs():
        rewrite(graph, [fuse_silu, activate_before_reshape, average_by_mean], context)
    simplify.PASS.run(model, context)
    for node in model.all_nodes():
        # The summary finds a node's reason by its origin.
        node.origin = node.origin or Origin(next((y.name for y in node.outputs), ""))

"""Recognise functions that a source spells out, and write each in the target's best form."""

import math

import numpy as np

from lowerpy.ir import Activated, DType, Node, Op, Value, build, constant, ops
from lowerpy.passes.fuse.algebra import Polynomial, Slopes, polynomial_of
from lowerpy.passes.fuse.matching import MAX_DEPTH, number, operands, real
from lowerpy.passes.manager import Context
from lowerpy.passes.rules import rule

# ReLU0To1 is left out: XNNPACK takes a maximum and a minimum, but not that operator.
_CLAMPS = {clamp.bounds: clamp for clamp in (ops.ReLU, ops.ReLU6, ops.ReLUN1To1)}


def in_place_of(node: Node, y: Value, context: Context, factor: float = 1) -> Value | None:
    """y * factor under the node's activation, if the target runs y's op at the same shape."""
    if not (y.node and y.type == node.output.type and context.target.supports(y.node)):
        return None
    activation = node.op.activation if isinstance(node.op, Activated) else None
    return build.activate(y if factor == 1 else y * factor, activation)


def clamped(value: Value) -> tuple[Value, float, float]:
    """`value` as min(max(x, low), high), through up to two ops. The first may be shared."""
    low, high = -math.inf, math.inf
    for step in range(2):
        if value.node is None or value.node.is_quantized or (step and value.uses > 1):
            break
        x, *limit = sorted(value.node.operands, key=lambda operand: operand.is_constant) or [value]
        if isinstance(value.op, ops.Clamp):
            bounds = value.op.bounds
        elif (
            isinstance(value.op, ops.EltwiseMax | ops.EltwiseMin)
            and (n := number(limit[0])) is not None
        ):
            bounds = (n, math.inf) if isinstance(value.op, ops.EltwiseMax) else (-math.inf, n)
        else:
            break
        if not max(low, bounds[0]) < min(high, bounds[1]) or x.type != value.type:
            break
        value, low, high = x, max(low, bounds[0]), min(high, bounds[1])
    return value, low, high


@rule(ops.EltwiseMax, ops.EltwiseMin, ops.Clamp)
def recognize_clamp(op: Op, *inputs: Value, node: Node, context: Context) -> Value | None:
    """min(max(x, low), high)  ->  the ReLU of that range."""
    x, low, high = clamped(node.output)
    clamp = _CLAMPS.get((low, high))
    if clamp is None or x.dtype is not DType.FLOAT32 or (clamp() == op and x is inputs[0]):
        return None
    return in_place_of(node, clamp()(x), context)


@rule(ops.EltwiseMul)
def recognize_gelu(op: Op, a: Value, b: Value, *, node: Node, context: Context) -> Value | None:
    """c * x * (1 + erf(x / sqrt(2)))  ->  2c * GELU(x), and so for the form with tanh."""
    product = Polynomial(node.output)
    match sorted(product.terms.items(), key=lambda term: len(term[0])):
        case [((x,), c), ((p, q), same)] if x in (p, q) and product.is_close(same, c):
            gate = q if p is x else p
        case _:
            return None
    if not (inside := operands(gate, ops.Tanh | ops.EltwiseErf)):
        return None
    approximate, k = isinstance(gate.op, ops.Tanh), math.sqrt(2 / math.pi)
    if polynomial_of(*inside).equals(
        {(x,): k, (x, x, x): k * 0.044715} if approximate else {(x,): 0.5**0.5}
    ):
        return in_place_of(node, ops.GELU(approximate)(x), context, 2 * c)
    return None


@rule(ops.EltwiseMul)
def recognize_hard_swish(
    op: Op, a: Value, b: Value, *, node: Node, context: Context
) -> Value | None:
    """c * x * clamp(h * (x + 3) / 6, 0, h)  ->  c * h * HardSwish(x)."""
    match list(Polynomial(node.output).terms.items()):
        case [((p, q), c)]:
            for x, gate in ((p, q), (q, p)):
                inside, low, high = clamped(gate)
                is_gate = low == 0 and high < math.inf and gate.uses == 1
                if is_gate and polynomial_of(inside).equals({(x,): high / 6, (): high / 2}):
                    return in_place_of(node, ops.HardSwish()(x), context, c * high)
    return None


@rule(ops.EltwiseAdd, ops.EltwiseSub, ops.EltwiseMax, ops.EltwiseSelect)
def recognize_prelu(op: Op, *inputs: Value, node: Node, context: Context) -> Value | None:
    """max(x, 0) + a * min(x, 0), max(x, a * x), x > 0 ? x : a * x and the like  ->  PReLU(x, a)."""
    with np.errstate(invalid="ignore"):
        slopes = Slopes.of(node) if node.output.dtype is DType.FLOAT32 else None
    if (
        slopes is None
        or slopes.x is None
        or np.any(slopes.above != 1)
        or not np.isfinite(slopes.below).all()
    ):
        return None
    below = np.asarray(slopes.below, np.float32)
    # At minus infinity a PReLU's slope of 0 gives NaN, and a ReLU gives 0.
    is_lost = (below == 0) & (below.size > 1)
    if np.isnan(slopes.highest).any() or np.any(np.isnan(slopes.lowest) != is_lost):
        return None
    if below.size > 1:
        return in_place_of(node, ops.PReLU()(slopes.x, constant(below)), context)
    # XNNPACK refuses a LEAKY_RELU of slope zero.
    return in_place_of(
        node, (ops.LeakyReLU(below.item()) if below.item() else ops.ReLU())(slopes.x), context
    )


@rule(ops.EltwisePow)
def replace_power(op: Op, x: Value, exponent: Value, *, node: Node) -> Value | None:
    """x ** n  ->  products and roots, for the small n that have them."""
    if x.type != node.output.type:
        return None
    match number(exponent):
        case 1:
            return x
        case 2:
            return ops.EltwiseSquare()(x)
        case 3:
            return ops.EltwiseSquare()(x) * x
        case 0.5:
            return ops.EltwiseSqrt()(x)
        case -0.5:
            return 1 / ops.EltwiseSqrt()(x)
        case -1:
            return 1 / x
    return None


@rule(ops.EltwiseDiv)
def recognize_rsqrt(
    op: ops.EltwiseDiv, a: Value, b: Value, *, node: Node, context: Context
) -> Value | None:
    """a / sqrt(v + eps)  ->  a * rsqrt(v + eps), where a is 1 or each root serves many elements."""
    if b.dtype is not DType.FLOAT32 or not (inside := operands(b, ops.EltwiseSqrt)):
        return None
    # XNNPACK's rsqrt of zero is NaN, not infinity.
    (v,) = inside
    offsets = [number(x) or 0 for x in operands(v, ops.EltwiseAdd | ops.EltwiseMax, shared=True)]
    if max(offsets, default=0) < np.finfo(np.float32).tiny:
        return None
    root = ops.EltwiseRsqrt()(v)
    if number(a) == 1:
        return in_place_of(node, root, context)
    spread = b.size != node.output.size and root.node and context.target.supports(root.node)
    return ops.EltwiseMul(activation=op.activation)(a, root) if spread else None


def reduced(value: Value, func: ops.ReduceFunc) -> tuple[Value | None, tuple[int, ...]]:
    """The operand and the axes of the reduction that makes `value`, if it is one by `func`."""
    match value.node:
        case Node(ops.TensorReduce(axes, found), (x,)) if found is func:
            return x, axes
    return None, ()


@rule(ops.EltwiseDiv)
def recognize_softmax(
    op: Op, powers: Value, total: Value, *, node: Node, context: Context
) -> Value | None:
    """e / sum(e), for e = exp(x - max(x))  ->  softmax(x)."""
    summed, axes = reduced(total, ops.ReduceFunc.SUM)
    if summed is not powers or len(axes) != 1 or powers.uses != 2:
        return None
    for shifted in operands(powers, ops.EltwiseExp, shared=True):
        match operands(shifted, ops.EltwiseSub):
            case (x, peak) if reduced(peak, ops.ReduceFunc.MAX) == (x, axes):
                return in_place_of(node, ops.TensorSoftmax(*axes)(x), context)
    return None


@rule(ops.EltwiseSelect)
def drop_softmax_guard(
    op: Op, condition: Value, fill: Value, y: Value, *, node: Node
) -> Value | None:
    """isnan(y) ? fill : y  ->  y, for y = softmax(a @ b + mask) with no row fully masked."""
    match y.node, operands(condition, ops.EltwiseNotEqual, shared=True):
        case Node(ops.TensorSoftmax(axis), (scores,)), (p, q) if (
            p is q is y and y.type == node.output.type
        ):
            parts = operands(scores, ops.EltwiseAdd, shared=True) or (scores,)
            products = [x for x in parts if isinstance(x.op, ops.MatMul)]
            masks = [x for x in parts if x not in products]
            return (
                y if products and all(_leaves_an_entry(x, axis - y.rank) for x in masks) else None
            )
    return None


def _leaves_an_entry(mask: Value, axis: int) -> bool:
    if (data := real(mask)) is not None:
        return bool(np.isfinite(data.max(axis) if -axis <= data.ndim else data).all())
    pending = [mask]
    for _ in range(2 * MAX_DEPTH):
        value = pending.pop()
        if value.node and (
            isinstance(value.op, ops.EltwiseSelect) or value.node.op.moves != slice(0)
        ):
            chosen = slice(1, 3) if isinstance(value.op, ops.EltwiseSelect) else value.node.op.moves
            pending += filter(None, value.node.inputs[chosen])
        elif (data := real(value)) is None or not np.isfinite(data).all():
            return False
        if not pending:
            return True
    return False


RULES = [
    recognize_clamp,
    recognize_gelu,
    recognize_hard_swish,
    recognize_prelu,
    replace_power,
    recognize_rsqrt,
    recognize_softmax,
    drop_softmax_guard,
]

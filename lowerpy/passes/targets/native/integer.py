"""The quantized operators that generated C++ computes in integers."""

import math

from lowerpy.ir import Activation, DType, Node, Quantization, ops
from lowerpy.ir.quantization import BYTES, is_activation
from lowerpy.passes.legalize import limits
from lowerpy.passes.legalize.multipliers import NOT_TOO_LARGE
from lowerpy.passes.target import Kernel, Limit, runs

BYTE_TYPES = "qi8 qu8"
TYPES = f"{BYTE_TYPES} qi16"
WEIGHTED = f"{BYTE_TYPES} qi16*qi8"
_DATA = (*BYTES, DType.INT16)
# What an int8 softmax gives when it is asked for int16.
_FINE_SHARES = Quantization(2**-16, -(2**15))


def _has_kernel_operands(node: Node[ops.MatMul]) -> bool:
    a, b = node.inputs
    if not (b.quant and is_activation(a, _DATA) and is_activation(node.output, (a.dtype,))):
        return False
    is_weights = b.is_constant and b.rank == 2 and not b.quant.zero_point.any()
    by_column = b.quant.axis == (not node.op.transpose_b) and not b.quant.block
    return b.quant.per_tensor or (is_weights and by_column)


def _has_standard_result(node: Node[ops.TensorSoftmax]) -> bool:
    x, y = node.inputs[0], node.output
    if (x.dtype, y.dtype) != (DType.INT8, DType.INT16) or not y.quant:
        return x.dtype is y.dtype and bool(limits.FIXED_SCALE.holds(node))
    is_near = math.isclose(y.quant.scale.item(), _FINE_SHARES.scale.item(), rel_tol=1e-3)
    return is_near and y.quant.zero_point.item() == _FINE_SHARES.zero_point.item()


def _is_plain_lstm(node: Node[ops.SequenceLSTM]) -> bool:
    x, *rest = node.inputs
    weights, biases, (hidden, cell) = rest[:8], rest[11:15], rest[17:19]
    if any([*rest[8:11], *rest[15:17], *rest[19:]]) or node.op.activation is not Activation.TANH:
        return False
    if not all(v and v.is_constant and v.quant and not v.quant.zero_point.any() for v in weights):
        return False
    is_stored = hidden.dtype is x.dtype and hidden.quant == node.output.quant
    return is_stored and all(b and b.is_constant for b in biases) and cell.dtype is DType.INT16


def _is_integer_svdf(node: Node[ops.SVDF]) -> bool:
    _, feature, time, bias, state = node.inputs
    is_known = feature.is_constant and time.is_constant and not (bias and bias.dtype.bits != 32)
    return bool(is_known and time.quant and state.quant and time.dtype is state.dtype)


def _sums_fit(node: Node[ops.TensorReduce]) -> bool:
    x = node.inputs[0]
    count = math.prod(x.static_shape[axis] for axis in node.op.axes)
    return bool(node.op.axes) and 0 < count * 2**x.dtype.bits <= 2**32 // (1 + (x.dtype in BYTES))


def _is_in_reach(node: Node) -> bool:
    x, y = node.inputs[0], node.output
    return bool(x.quant and y.quant and x.quant.scale.max() < 2**13 * y.quant.scale.max())


CONSTANT_WEIGHTS = Limit(
    "constant weights", lambda node: all(x is None or x.is_constant for x in node.inputs[1:3])
)
LAYER = (CONSTANT_WEIGHTS, limits.DENSE, limits.WEIGHTS, limits.NO_FUSED_TANH, NOT_TOO_LARGE)
PLAIN = (limits.PLAIN_SCALES, limits.SYMMETRIC_INT16, limits.NO_FUSED_TANH, NOT_TOO_LARGE)
IN_REACH = Limit(NOT_TOO_LARGE.text, _is_in_reach)
TABLES = (
    "EltwiseAbs EltwiseNeg EltwiseExp EltwiseLog EltwiseSqrt EltwiseRsqrt EltwiseSquare "
    "EltwiseSin EltwiseCos Tanh Sigmoid ELU GELU HardSwish"
)

KERNELS: list[Kernel] = [
    runs("Conv2D DepthwiseConv2D TransposedConv2D FullyConnected", WEIGHTED, *LAYER),
    runs(
        "MatMul",
        "qi8 qi16 qi16*qi8",
        Limit("one scale for each operand, or for each column of weights", _has_kernel_operands),
        NOT_TOO_LARGE,
    ),
    runs("MaxPool2D AvgPool2D EltwiseMax EltwiseMin", TYPES, *PLAIN, limits.ONE_SCALE),
    runs("TensorReduce.MAX TensorReduce.MIN", TYPES, *PLAIN, limits.ONE_SCALE),
    runs("TensorArgReduce", TYPES, *PLAIN),
    runs(
        "TensorReduce.MEAN TensorReduce.SUM",
        TYPES,
        *PLAIN,
        IN_REACH,
        Limit("sums that fit 32 bits", _sums_fit),
    ),
    runs("EltwiseAdd EltwiseSub EltwiseMul EltwiseSquaredDifference", TYPES, *PLAIN),
    runs("ReLU ReLU6 ReLUN1To1 ReLU0To1 LeakyReLU", TYPES, *PLAIN, IN_REACH),
    runs("PReLU", WEIGHTED, *PLAIN, IN_REACH),
    runs(TABLES, BYTE_TYPES, *PLAIN),
    runs("Tanh Sigmoid", "qi16", *PLAIN, limits.FIXED_SCALE),
    runs(
        "TensorSoftmax",
        TYPES,
        limits.PER_TENSOR,
        limits.LAST_AXIS,
        Limit("a positive beta", lambda node: node.op.beta > 0),
        limits.FIXED_SCALE._replace(holds=_has_standard_result),
    ),
    runs(
        "SequenceLSTM",
        "qi8 qi16*qi8",
        limits.PER_TENSOR,
        Limit("four plain gates: no peepholes, projection or layer norm", _is_plain_lstm),
    ),
    runs("SVDF", "qi8", limits.PER_TENSOR, Limit("constant integer weights", _is_integer_svdf)),
]

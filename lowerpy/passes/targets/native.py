"""What generated C++ runs. The Arm back end falls back on the portable kernels, so the two have one table."""

from typing import Any

from lowerpy.ir import Activation, Node, Value, build, ops
from lowerpy.passes.rules import rule
from lowerpy.passes.targets import limits
from lowerpy.passes.targets.rewrites import general
from lowerpy.passes.targets.target import Limit, Target, data_operands, runs

FLOATS = "f32 f64"
INTEGERS = "i8 i16 i32 i64 u8 u16 u32 u64"
NUMBERS = f"{FLOATS} {INTEGERS}"
PLAIN = f"{NUMBERS} f16 bool"
QUANTIZED = "qi8 qu8 qi16 qu16 qi32"


@rule(ops.SpaceToBatch)
def pad_before_batching(op: ops.SpaceToBatch, x: Value, paddings: Value) -> Value:
    """space_to_batch(x, paddings)  ->  space_to_batch(pad(x, paddings), 0)."""
    amounts = [(0, 0), *paddings.data.tolist(), *[(0, 0)] * x.rank][: x.rank]
    return op(build.pad(x, amounts), build.ints(paddings.data * 0))


def _known(*positions: int) -> Limit:
    def holds(node: Node) -> bool:
        return all(x is None or x.is_known for x in (node.inputs[at] for at in positions))

    return Limit("sizes that are constants", holds)


def _is_static(node: Node) -> bool:
    return all(x.type.is_static or x.dtype.name == "RESOURCE" for x in (*node.operands, *node.outputs))


def _needs_a_run(node: Any) -> bool:
    repeats = isinstance(node.op, ops.TensorBroadcast | ops.TensorFill | ops.TensorTile)
    return repeats or node.op.has_effects or bool(node.op.graphs) or not all(x.is_constant for x in node.operands)


def _has_trailing_axes(node: Any) -> bool:
    return all(axis >= node.output.rank - len(node.op.axes) for axis in node.op.axes)


STATIC = Limit("shapes that do not depend on the data", _is_static)
# Weights that are stored as float16, sparse or quantized are unpacked now, so that they can be laid out.
NOT_CONSTANT = Limit("valid constant operands", _needs_a_run)
CLAMP = Limit(
    "an activation that clamps",
    lambda node: node.op.attributes["activation"] is not Activation.TANH,
    (general.unfuse_activation,),
)
PER_TENSOR = Limit(
    "one scale for the tensor",
    lambda node: all(x.quant.per_tensor for x in (*data_operands(node), *node.outputs) if x.quant),
)
UNPADDED = Limit("no padding", lambda node: not node.inputs[1].data.any(), (pad_before_batching,))

KERNELS = [
    runs("Conv2D DepthwiseConv2D FullyConnected MaxPool2D AvgPool2D", "f32", CLAMP),
    runs("MatMul NonMaxSuppression", "f32"),
    runs("TensorSoftmax", "f32", limits.LAST_AXIS),
    runs("Standardize", "f32", Limit("the last axes", _has_trailing_axes)),
    runs("ResizeBilinear", "f32", _known(1)),
    runs("TensorReduce.MEAN TensorReduce.SUM TensorReduce.PROD TensorReduce.MAX TensorReduce.MIN", NUMBERS),
    runs("TensorReduce.ANY TensorReduce.ALL EltwiseAnd EltwiseOr EltwiseNot", "bool"),
    runs("TensorArgReduce TensorCumSum", NUMBERS),
    runs("TensorTopK", NUMBERS, _known(1)),
    runs("EltwiseAdd EltwiseSub EltwiseMul EltwiseDiv EltwiseFloorDiv EltwiseFloorMod EltwisePow", NUMBERS),
    runs("EltwiseMax EltwiseMin EltwiseAbs EltwiseNeg EltwiseSign PReLU", NUMBERS),
    runs("EltwiseLess EltwiseLessEqual EltwiseGreater EltwiseGreaterEqual", NUMBERS),
    runs("EltwiseEqual EltwiseNotEqual", f"{NUMBERS} bool"),
    runs("EltwiseBitXor EltwiseRightShift", INTEGERS),
    runs("EltwiseExp EltwiseLog EltwiseSqrt EltwiseSin EltwiseCos EltwiseAtan2 Tanh Sigmoid", FLOATS),
    runs("EltwiseFloor EltwiseRound", FLOATS),
    runs("Cast TensorReinterpret", f"{PLAIN} {QUANTIZED}"),
    runs("Quantize Dequantize", f"f32 f16 {QUANTIZED}", PER_TENSOR),
    runs("EltwiseSelect ZerosLike TensorSqueeze TensorUnsqueeze TensorTranspose TensorReverse", PLAIN),
    runs("TensorConcat TensorStack TensorUnstack DepthToSpace SpaceToDepth", PLAIN),
    runs("TensorGather TensorGatherND TensorUpdateSlice", PLAIN),
    runs("TensorScatterND", NUMBERS, _known(2)),
    runs(
        "TensorReshape TensorBroadcast TensorTile TensorSplit TensorConstantPad TensorMirrorPad", PLAIN, _known(1)
    ),
    runs("ResizeNearest BatchToSpace TensorReverseSequence", PLAIN, _known(1)),
    runs("SpaceToBatch", PLAIN, _known(1), UNPADDED),
    runs("TensorFill", PLAIN, _known(0)),
    runs("TensorSlice", PLAIN, _known(2)),
    runs("TensorStridedSlice", PLAIN, _known(1, 2, 3)),
    runs("If While CallOnce VariableHandle ReadVariable AssignVariable", "any"),
    runs("Call", "any", Limit("effects, or else it is inlined", lambda node: node.op.has_effects)),
]


def target(backend: str) -> Target:
    return Target(backend, KERNELS, STATIC, NOT_CONSTANT)

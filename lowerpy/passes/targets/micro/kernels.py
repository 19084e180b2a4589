"""What the reference kernels of TFLite Micro run."""

from lowerpy.ir import DType
from lowerpy.passes.legalize import definitions, limits, quantized
from lowerpy.passes.legalize.limits import (
    BIAS,
    FIXED_SCALE,
    NAMED_PADDING,
    ONE_SCALE,
    PER_TENSOR,
    SOME_AXIS,
    UNDILATED,
    WEIGHTS,
)
from lowerpy.passes.pinning import ALL_FIXED
from lowerpy.passes.target import Limit, runs

QUANTIZED = "qi8 qi16"
REALS = f"f32 {QUANTIZED}"
NUMBERS = f"{REALS} i32"
WEIGHTED = "f32 qi8 qi16*qi8"
ORDERINGS = "EltwiseLess EltwiseLessEqual EltwiseGreater EltwiseGreaterEqual"

# Widening weights during the run would take RAM, which is scarcer than flash.
_COMPUTED = Limit("a computed operand", lambda node: not node.inputs[0].is_constant)
_INT32_PLACES = Limit("int32 indices", lambda node: node.inputs[1].dtype is DType.INT32)
_INT32_RESULT = Limit("an int32 result", lambda node: node.output.dtype is DType.INT32)
_UNFUSED = Limit(
    "no fused activation", lambda node: not node.op.activation, (definitions.unfuse_activation,)
)
_UNPADDED = Limit(
    "no padding", lambda node: node.inputs[1].is_known and not node.inputs[1].data.any()
)
_CLAMPS_IN_PLACE = ONE_SCALE._replace(fixes=(quantized.clamp_by_adding,))
_CONSTANT_BOUNDS = Limit("constant bounds", lambda node: all(x.is_known for x in node.inputs[1:]))

KERNELS = [
    runs("EltwiseSin EltwiseCos EltwiseFloor EltwiseCeil EltwiseRound EltwiseSquare ELU", "f32"),
    runs("EltwiseExp EltwiseLog EltwiseSqrt EltwiseNeg", "f32"),
    runs("EltwiseAbs EltwiseRsqrt ReLU LeakyReLU", REALS),
    runs("ReLU6", "f32 qi8", _CLAMPS_IN_PLACE),
    runs("HardSwish", "f32 qi8"),
    runs("Tanh Sigmoid", "f32 qi8", FIXED_SCALE),
    runs("ZerosLike", "f32 i32"),
    runs("EltwiseNot EltwiseAnd EltwiseOr", "bool"),
    runs("Cast", "f32 i32 i16 i8 bool"),
    runs("Quantize", REALS, PER_TENSOR),
    runs("Quantize", "qi8 qu8", PER_TENSOR),
    runs("Dequantize", f"{REALS} qu8", PER_TENSOR, _COMPUTED),
    runs("EltwiseAdd EltwiseSub EltwiseMul", REALS, rank=6),
    runs("EltwiseAdd EltwiseSub EltwiseMul EltwiseDiv", "i32", _UNFUSED, rank=6),
    runs("EltwiseDiv EltwiseFloorDiv EltwiseFloorMod", "f32", rank=6),
    runs("EltwiseSquaredDifference", "f32 i32 qi8", rank=6),
    runs("EltwiseMax EltwiseMin", NUMBERS, ONE_SCALE, rank=6),
    runs("PReLU", "f32 qi8", limits.FULL_FIRST, rank=4),
    runs(f"{ORDERINGS} EltwiseEqual EltwiseNotEqual", "f32 i32 i64 qi8", rank=4),
    runs("EltwiseEqual EltwiseNotEqual", "bool", rank=4),
    runs("EltwiseSelect", REALS, ONE_SCALE, rank=5),
    runs("TensorReduce.MEAN TensorReduce.SUM", REALS, SOME_AXIS, rank=5),
    runs("TensorReduce.MAX TensorReduce.MIN", "f32 qi8", SOME_AXIS, ONE_SCALE, rank=5),
    runs("TensorReduce.ALL", "bool", SOME_AXIS, rank=5),
    runs("TensorArgReduce", "f32 qi8", _INT32_RESULT),
    runs("TensorCumSum", "f32"),
    runs("TensorSoftmax", REALS, limits.LAST_AXIS, FIXED_SCALE, rank=6),
    runs("TensorLogSoftmax", "f32 qi8", limits.LAST_AXIS, FIXED_SCALE),
    runs("L2Normalize", "f32 qi8", FIXED_SCALE, rank=4),
    runs("Conv2D DepthwiseConv2D", WEIGHTED, WEIGHTS, NAMED_PADDING, BIAS),
    runs("TransposedConv2D", WEIGHTED, WEIGHTS, UNDILATED, NAMED_PADDING),
    runs("FullyConnected", WEIGHTED, WEIGHTS, rank=5),
    runs("MatMul", REALS, rank=5),
    runs("MaxPool2D AvgPool2D", REALS, UNDILATED, NAMED_PADDING, ONE_SCALE),
    runs("L2Pool2D", "f32", UNDILATED, NAMED_PADDING),
    runs("ResizeBilinear", "f32 qi8", ONE_SCALE),
    runs("ResizeNearest", REALS, ONE_SCALE),
    runs("DepthToSpace SpaceToDepth", "f32 qi8"),
    runs("BatchToSpace", "f32 qi8", ONE_SCALE, rank=4),
    runs("SpaceToBatch", "f32 qi8", ONE_SCALE, _UNPADDED, rank=4),
    runs("TensorReshape TensorSqueeze", f"{NUMBERS} i64 i16 i8 u8 bool"),
    runs("TensorShape TensorReinterpret", "any"),
    runs("TensorUnsqueeze", REALS),
    runs("TensorTranspose", REALS, rank=5),
    runs("TensorSlice TensorBroadcast", f"{NUMBERS} bool", rank=5),
    runs(
        "TensorStridedSlice",
        f"{NUMBERS} bool",
        ONE_SCALE,
        limits.SPELLED_OUT,
        _CONSTANT_BOUNDS,
        rank=4,
    ),
    runs("TensorConstantPad", NUMBERS, ONE_SCALE, rank=4),
    runs("TensorConcat", f"{NUMBERS} bool", ONE_SCALE, rank=6),
    runs("TensorStack TensorSplit TensorUnstack TensorUpdateSlice", NUMBERS, ONE_SCALE, rank=6),
    runs("TensorMirrorPad", "f32 qi8", ONE_SCALE, rank=5),
    runs("TensorGather TensorGatherND", "f32 qi8", _INT32_PLACES),
    runs("TensorReverse", f"{NUMBERS} bool", limits.ONE_AXIS, rank=6),
    runs("EmbeddingLookup", "f32"),
    runs("If While CallOnce VariableHandle ReadVariable AssignVariable", "any"),
    runs("SequenceLSTM SVDF", WEIGHTED),
    runs("custom:TFLite_Detection_PostProcess", "f32"),
]

LIMITS = (
    *limits.COMMON,
    limits.SYMMETRIC_INT16,
    limits.DENSE,
    ALL_FIXED,
)

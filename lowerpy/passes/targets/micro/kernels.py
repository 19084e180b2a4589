"""What the reference kernels of TFLite Micro run."""

from lowerpy.ir import DType
from lowerpy.passes.legalize import definitions, limits, quantized
from lowerpy.passes.legalize.limits import (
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
from lowerpy.passes.targets.micro import integers, spellings

QUANTIZED = "qi8 qi16"
REALS = f"f32 {QUANTIZED}"
NUMBERS = f"{REALS} i32 i16 i8"
SHORT = f"{REALS} i16 i8"
WEIGHTED = "f32 qi8 qi16*qi8"
_SIGNAL = (
    "Delay Energy FftAutoScale FilterBank FilterBankLog FilterBankSpectralSubtraction "
    "FilterBankSquareRoot Framer Irfft OverlapAdd PCAN Rfft Stacker Window"
)
ORDERINGS = "EltwiseLess EltwiseLessEqual EltwiseGreater EltwiseGreaterEqual"

# Widening weights during the run would take RAM, which is scarcer than flash.
_COMPUTED = Limit("a computed operand", lambda node: not node.inputs[0].is_constant)
_INT32_PLACES = Limit(
    "int32 indices", lambda node: node.inputs[1].dtype is DType.INT32, (spellings.index_in_int32,)
)
_INT32_RESULT = Limit(
    "an int32 result", lambda node: node.output.dtype is DType.INT32, (spellings.count_in_int32,)
)
_UNFUSED = Limit(
    "no fused activation", lambda node: not node.op.activation, (definitions.unfuse_activation,)
)
_UNPADDED = Limit(
    "no padding", lambda node: node.inputs[1].is_known and not node.inputs[1].data.any()
)
_CLAMPS_IN_PLACE = ONE_SCALE._replace(fixes=(quantized.clamp_by_adding,))
_POOLS_IN_PLACE = ONE_SCALE._replace(fixes=(integers.compute_in_int16, *ONE_SCALE.fixes))
_BROADCASTING = Limit(
    "to be SELECT_V2",
    lambda node: not node.origin or node.origin.operator != "SELECT",
    (spellings.select_by_broadcasting,),
)
_TO_OR_FROM_INT8 = Limit(
    "int8 on one side", lambda node: DType.INT8 in (node.inputs[0].dtype, node.output.dtype)
)
_CONSTANT_BOUNDS = Limit("constant bounds", lambda node: all(x.is_known for x in node.inputs[1:]))
_PLAIN_CELL = Limit(
    "all four gates, and no peepholes, projection or layer norm",
    lambda node: (
        node.inputs[1] and not any(node.inputs[9:12] + node.inputs[16:18] + node.inputs[20:])
    ),
)
# Micro's own custom operators, with the resolver's method for each.
CUSTOM = {
    "TFLite_Detection_PostProcess": "DetectionPostprocess",
    "CIRCULAR_BUFFER": "CircularBuffer",
    "ethos-u": "EthosU",
    **{f"Signal{name}": name for name in _SIGNAL.split()},
}

KERNELS = [
    runs("EltwiseSin EltwiseCos EltwiseFloor EltwiseCeil EltwiseRound EltwiseSquare", "f32"),
    runs("EltwiseExp EltwiseLog EltwiseSqrt EltwiseNeg", "f32"),
    runs("EltwiseAbs EltwiseRsqrt ReLU LeakyReLU", REALS),
    runs("ReLU6", "f32 qi8", _CLAMPS_IN_PLACE),
    runs("HardSwish ELU", "f32 qi8"),
    runs("Tanh Sigmoid", REALS, FIXED_SCALE),
    runs("ZerosLike", "f32 i32"),
    runs("EltwiseNot EltwiseAnd EltwiseOr", "bool"),
    runs("Cast", "f32 i32 i16 i8 bool"),
    runs("Quantize", REALS, PER_TENSOR),
    runs("Quantize", "qi8 qu8", PER_TENSOR, _TO_OR_FROM_INT8),
    runs("Dequantize", f"{REALS} qu8", PER_TENSOR, _COMPUTED),
    runs("EltwiseAdd EltwiseSub EltwiseMul", REALS, rank=6),
    runs("EltwiseAdd EltwiseSub EltwiseMul EltwiseDiv", "i32", _UNFUSED, rank=6),
    runs("EltwiseDiv EltwiseFloorDiv EltwiseFloorMod", "f32", rank=6),
    runs("EltwiseSquaredDifference", "f32 i32 qi8", rank=6),
    runs("EltwiseMax EltwiseMin", NUMBERS, ONE_SCALE, rank=6),
    runs("PReLU", "f32 qi8", limits.FULL_FIRST, rank=4),
    runs(f"{ORDERINGS} EltwiseEqual EltwiseNotEqual", "f32 i32 i64 qi8", rank=6),
    runs("EltwiseEqual EltwiseNotEqual", "bool", rank=4),
    runs("EltwiseSelect", SHORT, ONE_SCALE, _BROADCASTING, rank=5),
    runs("TensorReduce.MEAN TensorReduce.SUM", REALS, SOME_AXIS, rank=5),
    runs("TensorReduce.MAX TensorReduce.MIN", "f32 qi8", SOME_AXIS, ONE_SCALE, rank=5),
    runs("TensorReduce.ALL", "bool", SOME_AXIS, rank=5),
    runs("TensorArgReduce", "f32 qi8", _INT32_RESULT),
    runs("TensorCumSum", "f32"),
    runs("TensorSoftmax", REALS, limits.LAST_AXIS, FIXED_SCALE, rank=6),
    runs("TensorLogSoftmax", "f32 qi8", limits.LAST_AXIS, FIXED_SCALE),
    runs("L2Normalize", "f32 qi8", FIXED_SCALE, rank=4),
    runs("Conv2D DepthwiseConv2D", WEIGHTED, WEIGHTS, NAMED_PADDING),
    runs("TransposedConv2D", WEIGHTED, WEIGHTS, UNDILATED, NAMED_PADDING),
    runs("FullyConnected", WEIGHTED, WEIGHTS, rank=5),
    runs("MatMul", REALS, rank=5),
    runs("MaxPool2D AvgPool2D", REALS, UNDILATED, NAMED_PADDING, _POOLS_IN_PLACE),
    runs("L2Pool2D", "f32", UNDILATED, NAMED_PADDING),
    runs("ResizeBilinear", "f32 qi8", ONE_SCALE),
    runs("ResizeNearest", REALS, ONE_SCALE),
    runs("DepthToSpace SpaceToDepth", "f32 qi8"),
    runs("BatchToSpace", "f32 qi8", ONE_SCALE, rank=4),
    runs("SpaceToBatch", "f32 qi8", ONE_SCALE, _UNPADDED, rank=4),
    runs("TensorReshape TensorSqueeze", f"{NUMBERS} i64 u8 bool"),
    runs("TensorShape TensorReinterpret", "any"),
    runs("TensorUnsqueeze", SHORT),
    runs("TensorTranspose", SHORT, rank=5),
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
    runs("TensorMirrorPad", "f32 qi8 i8", ONE_SCALE, rank=5),
    runs("TensorGather TensorGatherND", "f32 qi8 i8", _INT32_PLACES),
    runs("TensorReverse", f"{NUMBERS} bool", limits.ONE_AXIS, rank=6),
    runs("EmbeddingLookup", "f32"),
    runs("If While CallOnce VariableHandle ReadVariable AssignVariable", "any"),
    runs("SequenceLSTM", WEIGHTED, _PLAIN_CELL),
    runs("SVDF", "f32 qi8"),
    runs(" ".join(f"custom:{name}" for name in CUSTOM if "Detection" not in name), "any"),
    runs("custom:TFLite_Detection_PostProcess", "f32"),
]

LIMITS = (
    *limits.COMMON,
    limits.SYMMETRIC_INT16,
    limits.DENSE,
    ALL_FIXED,
)

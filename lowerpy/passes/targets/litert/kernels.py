"""What LiteRT's builtin kernels run, with XNNPACK and without, from tflite-runtime 2.14 on."""

from lowerpy.ir import DType, Node, dims, ops
from lowerpy.passes.legalize import limits, moving, quantized, ranks
from lowerpy.passes.legalize.limits import BIAS, NAMED_PADDING, ONE_SCALE, UNDILATED, WEIGHTS
from lowerpy.passes.target import Limit, runs

QUANTIZED = "qi8 qu8 qi16"
INTEGERS = "i32 i64 i8 u8 i16"
NUMBERS = f"f32 {INTEGERS} {QUANTIZED}"
EVERY = f"{NUMBERS} bool"
WEIGHTED = "f32 qi8 qu8 qi16*qi8"
COMPARISONS = (
    "EltwiseEqual EltwiseNotEqual EltwiseLess EltwiseLessEqual EltwiseGreater EltwiseGreaterEqual"
)

_FROM_ONE_SCALE = Limit(
    "one scale on each side, or floats to start from",
    lambda node: not node.inputs[0].quant or limits.PER_TENSOR.holds(node),
)
_FIXED_BY_AXIS = Limit(
    "one scale, or a tensor that cannot be empty",
    lambda node: node.output.type.is_static or limits.PER_TENSOR.holds(node),
)
_FIXED_ROWS = Limit(
    "rows that cannot be empty",
    lambda node: node.stored or isinstance((node.output.type.shape or (1,))[-1], int),
)
_NOT_WIDENING = Limit(
    "no int8 to start from",
    lambda node: node.inputs[0].dtype is not DType.INT8,
    (quantized.quantize_in_two_steps,),
)
_TO_FLOAT = Limit(
    "a float result", lambda node: not node.output.quant and node.inputs[1].quant.axis == 0
)


def _has_whole_rows(node: Node) -> bool:
    x, w = (operand.type.shape for operand in node.inputs[:2])
    return not (x and w) or dims.may_equal(x[-1], w[-1])


_WHOLE_ROWS = Limit("rows as wide as the weights", _has_whole_rows, (ranks.flatten_rows,))


def _has_nibble_weights(node: Node) -> bool:
    w = node.inputs[1]
    quant, width = w.quant, w.shape[1]
    fits = (
        quant.axis == 1 and quant.block % 32 == 0 and width % quant.block == 0
        if quant.block
        else not quant.axis
    )
    return bool(w.is_constant and fits and width % 2 == 0 and not quant.zero_point.any())


_NIBBLE_ROWS = Limit(
    "a vector of indices into such a matrix, and a float result",
    lambda node: (
        len(node.inputs[0].type.shape or ()) == 1
        and node.inputs[1].rank == 2
        and not node.output.quant
    ),
)
_NIBBLES = Limit(
    "symmetric constant weights of even width, by channel or in blocks of 32", _has_nibble_weights
)
NO_EMPTY_UNSTACK = Limit(
    "a tensor that cannot be empty",
    lambda node: (
        not isinstance(node.op, ops.TensorUnstack) or node.inputs[0].type.is_static or node.stored
    ),
    (moving.unstack_by_splitting,),
)
# Up to LiteRT 1.4, kernels abort past these ranks.
_UP_TO_4, _UP_TO_5 = limits.broadcasts_up_to(4), limits.broadcasts_up_to(5)
_PLAINLY_PAST_4 = _UP_TO_4._replace(
    text=f"{_UP_TO_4.text} along axes that lie apart",
    holds=lambda node: (
        _UP_TO_4.holds(node) or (node.output.dtype.is_float and ranks.merged_rank(node) <= 2)
    ),
)

KERNELS = [
    runs("EltwiseSin EltwiseCos EltwiseFloor EltwiseCeil EltwiseRound EltwiseSquare ELU", "f32"),
    runs("EltwiseLog EltwiseSqrt", "f32"),
    runs("EltwiseExp", "f32 qi8 qi16"),
    runs("EltwiseRsqrt", "f32 qi8"),
    runs("EltwiseAbs", "f32 i32 qi8 qi16"),
    runs("EltwiseNeg ZerosLike", "f32 i32 i64"),
    runs("EltwiseSign", "f32 i32"),
    runs("EltwiseNot", "bool"),
    runs("EltwiseAnd EltwiseOr", "bool", _UP_TO_4),
    runs("ReLU ReLU6 LeakyReLU", f"f32 {QUANTIZED}"),
    runs("ReLUN1To1 ReLU0To1 HardSwish GELU", "f32 qi8 qu8"),
    runs("Tanh Sigmoid", f"f32 {QUANTIZED}", limits.FIXED_SCALE),
    runs("ComplexAbs ComplexReal ComplexImag", "c64"),
    runs("Cast", f"f32 f16 f64 {INTEGERS} u16 u32 bool"),
    runs("Quantize", "f32 qi8 qu8", limits.NO_BLOCKS, _FROM_ONE_SCALE, _FIXED_BY_AXIS),
    runs("Quantize", "f32 qi8 qi16", limits.PER_TENSOR, _NOT_WIDENING),
    runs("Dequantize", "f32 f16 qi8 qu8", limits.NO_BLOCKS),
    runs("Dequantize", "f32 qi16", limits.PER_TENSOR),
    runs("EltwiseAdd", f"f32 i32 i64 {QUANTIZED}", rank=6),
    runs("EltwiseSub", f"f32 i32 i64 {QUANTIZED}", _UP_TO_5, rank=6),
    runs("EltwiseMul", f"f32 i32 i64 {QUANTIZED}", _PLAINLY_PAST_4, rank=6),
    runs("EltwiseDiv", "f32 i32", _UP_TO_5, rank=6),
    runs("EltwisePow EltwiseFloorDiv", "f32 i32", _UP_TO_4, rank=6),
    runs("EltwiseFloorMod", "f32 i32 i64", _UP_TO_4, rank=6),
    runs("EltwiseSquaredDifference", "f32 i32 qi8", _UP_TO_4, rank=6),
    runs("EltwiseMax EltwiseMin", NUMBERS, ONE_SCALE, _UP_TO_5, rank=6),
    runs("EltwiseBitXor EltwiseRightShift", "i32 i8 u8 i16", _UP_TO_4),
    runs("EltwiseAtan2", "f32", limits.SAME_SHAPES),
    runs("PReLU", "f32 qi8 qu8", limits.FULL_FIRST, _UP_TO_4, rank=6),
    runs(COMPARISONS, "f32 i32 i64 qi8 qu8", _UP_TO_4),
    runs("EltwiseEqual EltwiseNotEqual", "bool", _UP_TO_4),
    runs("EltwiseSelect", EVERY, ONE_SCALE, _UP_TO_5),
    runs("TensorReduce.MEAN", f"f32 i32 i64 {QUANTIZED}", limits.SOME_AXIS, rank=6),
    runs("TensorReduce.SUM", "f32 i32 i64 qi8 qu8", limits.SOME_AXIS, rank=6),
    runs("TensorReduce.MAX TensorReduce.MIN", NUMBERS, limits.SOME_AXIS, ONE_SCALE, rank=6),
    runs("TensorReduce.PROD", "f32 i32 i64", limits.SOME_AXIS),
    runs("TensorReduce.ANY TensorReduce.ALL", "bool", limits.SOME_AXIS),
    runs("TensorArgReduce", "f32 i32 i8 u8 qi8 qu8"),
    runs("TensorCumSum", "f32 i32 i64"),
    runs("TensorSoftmax", "f32 qi8 qu8", limits.LAST_AXIS, limits.FIXED_SCALE, rank=6),
    runs("TensorSoftmax", "qi16", limits.LAST_AXIS, limits.FIXED_SCALE, rank=4),
    runs("TensorLogSoftmax", "f32 qi8", limits.LAST_AXIS, limits.FIXED_SCALE, _FIXED_ROWS),
    runs("L2Normalize", "f32 qi8 qu8", limits.FIXED_SCALE, rank=4),
    runs("LocalResponseNorm", "f32", limits.IMAGE),
    runs("Conv2D", WEIGHTED, WEIGHTS, NAMED_PADDING, BIAS),
    runs("Conv2D", "f32*qi8", WEIGHTS, NAMED_PADDING, BIAS),
    runs("DepthwiseConv2D", WEIGHTED, WEIGHTS, NAMED_PADDING, BIAS),
    runs("DepthwiseConv2D", "f32*qi8", WEIGHTS, NAMED_PADDING, BIAS, limits.SCALE_PER_CHANNEL),
    runs("TransposedConv2D", WEIGHTED, WEIGHTS, UNDILATED, NAMED_PADDING),
    runs("Conv3D", "f32", UNDILATED, NAMED_PADDING),
    runs("TransposedConv3D", "f32", UNDILATED, NAMED_PADDING),
    runs("FullyConnected", WEIGHTED, WEIGHTS, rank=6),
    runs("FullyConnected", "f32*qi8", WEIGHTS, _WHOLE_ROWS, rank=6),
    runs("FullyConnected", "f32*qi4", _NIBBLES, rank=6),
    runs("MatMul", "f32 qi8 qi16", rank=5),
    runs("MaxPool2D AvgPool2D", f"f32 {QUANTIZED}", UNDILATED, NAMED_PADDING, ONE_SCALE),
    runs("L2Pool2D", "f32", UNDILATED, NAMED_PADDING),
    runs("ResizeBilinear ResizeNearest", f"f32 {QUANTIZED}", ONE_SCALE),
    runs("DepthToSpace SpaceToDepth", "f32 i32 i64 i8 u8 qi8 qu8"),
    runs("SpaceToBatch BatchToSpace", "f32 i32 qi8 qu8", ONE_SCALE, rank=4),
    runs("RFFT2D NonMaxSuppression", "f32"),
    runs("TensorShape TensorReshape TensorSqueeze TensorUnsqueeze TensorReinterpret", "any"),
    runs("TensorTranspose", EVERY, rank=6),
    runs("TensorSlice", EVERY, rank=5),
    runs("TensorStridedSlice", EVERY, ONE_SCALE, rank=5),
    runs("TensorConstantPad", NUMBERS, ONE_SCALE, rank=5),
    runs("TensorBroadcast", EVERY, rank=8),
    runs("TensorConcat", EVERY, ONE_SCALE, rank=6),
    runs("TensorTile", "f32 i32 i64 i8 u8 bool qi8 qu8", ONE_SCALE),
    runs("TensorFill", "f32 i32 i64 i8 i16 bool qi8 qi16", ONE_SCALE),
    runs("TensorMirrorPad", NUMBERS, ONE_SCALE),
    runs("TensorUpdateSlice", "f32 i32 i64 i8 bool qi8", ONE_SCALE),
    runs("TensorGather", EVERY),
    runs("TensorGatherND", NUMBERS),
    runs("TensorReverse", EVERY, limits.ONE_AXIS),
    runs("TensorStack", NUMBERS, ONE_SCALE, rank=6),
    runs("TensorSplit", f"f32 i32 i8 u8 i16 {QUANTIZED}", ONE_SCALE, rank=6),
    runs("TensorUnstack", f"f32 i32 i8 u8 i16 bool {QUANTIZED}", NO_EMPTY_UNSTACK),
    runs("TensorRange TensorScatterND TensorReverseSequence", "f32 i32 i64"),
    runs("TensorOneHot", "f32 i32 i64 u8 bool"),
    runs("TensorNonZero", "f32 i32 i64 i8 u8 bool"),
    runs("TensorTopK", "f32 i32 i64 i8 u8 qi8"),
    runs("EmbeddingLookup", "f32"),
    runs("EmbeddingLookup", "qi8", limits.PER_TENSOR, _TO_FLOAT),
    runs("EmbeddingLookup", "qi4", _NIBBLES, _NIBBLE_ROWS),
    runs("If While CallOnce VariableHandle ReadVariable AssignVariable SequenceLSTM SVDF", "any"),
    runs("LSTM RNN SequenceRNN BidirectionalLSTM BidirectionalRNN", "any"),
    runs("UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin", "f32 i32"),
    runs("SegmentSum", "f32*i32 i32"),
    runs("TensorRank", "any"),
    runs("BroadcastArgs SparseToDense", "i32"),
    runs("Bucketize Unique MatrixDiag MatrixSetDiag", "f32 i32 i64"),
    runs("FakeQuant Multinomial", "f32"),
    runs("SoftNonMaxSuppression", "f32*i32"),
    runs("RandomUniform RandomNormal", "i32"),
    runs("custom:TFLite_Detection_PostProcess", "any"),
]


LIMITS = (*limits.COMMON, limits.SYMMETRIC_INT16)

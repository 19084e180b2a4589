"""What the cpu back end of onert 0.1.0 runs rightly.

It runs many other forms, and gives wrong values.
"""

from lowerpy.ir import DType, Node, ops
from lowerpy.passes.legalize import ggml, limits, quantized, spatial
from lowerpy.passes.legalize.limits import (
    BIAS,
    NAMED_PADDING,
    ONE_SCALE,
    PER_TENSOR,
    UNDILATED,
    UNGROUPED,
    WEIGHTS,
)
from lowerpy.passes.target import EARLY_SHAPES, FIXED_SHAPES, Limit, runs
from lowerpy.passes.targets.litert.kernels import COMPARISONS

BYTES = "i8 u8 qi8 qu8"
EVERY = f"f32 i32 i64 bool {BYTES}"


def _has_one_position(node: Node[ops.RoPE]) -> bool:
    """onert's kernel reads the first row of sines and cosines for every position."""
    x, *tables = node.inputs
    return not node.op.interleaved and all(
        table.shape == (1, 1, 1, x.shape[-1]) for table in tables
    )


def _has_one_gain_per_channel(node: Node) -> bool:
    x, gamma = node.inputs
    return len(x.shape) in (3, 4) and gamma.shape == x.shape[-1:]


def _has_steady_padding(node: Node[ops.Windowed]) -> bool:
    op, shape = node.op, node.inputs[0].type.shape or (None,) * 4
    return op.padding != "same" or all(
        step == 1 or isinstance(size, int) for step, size in zip(op.stride, shape[1:])
    )


def _has_even_strides(node: Node[ops.Windowed]) -> bool:
    return node.op.padding != "same" or len(set(node.op.stride)) == 1


def _sees_its_padding(node: Node[ops.Conv2D]) -> bool:
    """onert computes one pixel where the window fills the image and nothing pads its front."""
    op, (x, w, _) = node.op, node.inputs
    window = w.shape[1:3]
    if op.padding != "same" or not x.type.with_shape(x.shape[1:3]).shape_may_equal(window):
        return True
    return max(map(sum, op.pads(window, window))) != 1


# onert works out SAME padding once, from the shapes in the file.
_PADDING = (
    NAMED_PADDING,
    Limit("padding that no dynamic size changes", _has_steady_padding, (spatial.pad_explicitly,)),
)
# On a dynamic tensor onert pads the rows for the stride of the columns.
_EVEN_STRIDES = Limit(
    "VALID padding or equal strides", _has_even_strides, (spatial.pad_explicitly,)
)
_INT8 = (WEIGHTS, limits.CONSTANT_SECOND, UNGROUPED, BIAS)
_PADDING_SEEN = Limit(
    "no SAME window of 2 as large as the image", _sees_its_padding, (spatial.pad_explicitly,)
)
_POINTWISE = Limit(
    "fixed shapes, or a 1x1 window without stride or dilation",
    lambda node: {*node.inputs[1].shape[1:3], *node.op.stride, *node.op.dilation} == {1},
)
_ONE_POSITION = Limit("halves, and one position", _has_one_position)
_GAINS = Limit("rank 3 or 4, and a gain for each channel", _has_one_gain_per_channel)
# With more than one image, a hybrid convolution runs at some shapes and crashes at others.
_ONE_IMAGE = Limit("a batch of 1", lambda node: node.inputs[0].shape[0] == 1)
_HYBRID = (
    WEIGHTS,
    FIXED_SHAPES,
    _ONE_IMAGE,
    limits.CONSTANT_SECOND,
    NAMED_PADDING,
    BIAS,
    limits.SCALE_PER_CHANNEL,
)
_SIGN_CHANGE = Limit(
    "int8 on one side and uint8 on the other",
    lambda node: node.inputs[0].dtype is not node.output.dtype,
    (quantized.quantize_in_two_steps,),
)
_NO_HALVES = Limit(
    "no float16",
    lambda node: all(x.dtype is not DType.FLOAT16 for x in (*node.operands, *node.outputs)),
)

KERNELS = [
    runs(
        "EltwiseSin EltwiseCos EltwiseFloor EltwiseRound EltwiseExp EltwiseLog EltwiseSqrt "
        "EltwiseRsqrt",
        "f32",
    ),
    runs("EltwiseAbs EltwiseSquare ELU GELU ReLU ReLU6 LeakyReLU", "f32"),
    runs("EltwiseNeg", "f32 i32 i64"),
    runs("ZerosLike", "f32 i32"),
    runs("EltwiseNot", "bool"),
    runs("Tanh Sigmoid", "f32 qu8"),
    runs("Cast", "f32 i32 i64 u8 u32 bool"),
    runs("Dequantize", "f32 qi8 qu8", PER_TENSOR),
    runs("Quantize", "f32 qu8", PER_TENSOR, _SIGN_CHANGE),
    runs("Quantize", "qi8 qu8", PER_TENSOR, _SIGN_CHANGE),
    runs("EltwiseAdd EltwiseSub EltwiseMul", "f32 i32 i64 qi8 qu8"),
    runs("EltwiseDiv EltwisePow", "f32"),
    runs(
        "EltwiseSquaredDifference",
        "f32",
        limits.NOT_SCALAR,
        rank=4,
    ),
    runs("EltwiseFloorDiv", "f32 i32", rank=4),
    runs("EltwiseFloorMod", "f32 i64", rank=4),
    runs("EltwiseMax", "f32 u8 qu8", ONE_SCALE, rank=4),
    runs("EltwiseMin", "f32 i32 u8 qu8", ONE_SCALE, rank=4),
    runs(COMPARISONS, "f32 i32 i64 qu8", rank=4),
    runs("EltwiseEqual EltwiseNotEqual EltwiseAnd EltwiseOr", "bool", rank=4),
    runs("EltwiseSelect", "f32", rank=4),
    runs("TensorReduce.MEAN", "f32 qu8", limits.SOME_AXIS, rank=4),
    runs("TensorReduce.SUM", "f32 i32", limits.SOME_AXIS, rank=4),
    runs("TensorReduce.PROD TensorReduce.MAX", "f32 i32", limits.SOME_AXIS, rank=4),
    runs("TensorReduce.ANY TensorReduce.ALL", "bool", limits.SOME_AXIS, rank=4),
    runs("TensorArgReduce", "f32 i32 u8 qu8"),
    runs("TensorSoftmax", "f32 qi8 qu8", limits.LAST_AXIS, limits.FIXED_SCALE),
    runs("TensorLogSoftmax", "f32", limits.LAST_AXIS, FIXED_SHAPES),
    runs("L2Normalize", "f32 qu8", limits.FIXED_SCALE),
    runs("RMSNorm", "f32", FIXED_SHAPES, _GAINS),
    runs("RoPE", "f32", FIXED_SHAPES, limits.IMAGE, _ONE_POSITION),
    runs("Conv2D", "f32 qu8", WEIGHTS, FIXED_SHAPES, NAMED_PADDING, UNGROUPED, BIAS, _PADDING_SEEN),
    runs("Conv2D", "f32", WEIGHTS, *_PADDING, _EVEN_STRIDES, UNGROUPED, BIAS, _PADDING_SEEN),
    runs("Conv2D", "qu8", WEIGHTS, UNGROUPED, _POINTWISE, NAMED_PADDING, BIAS),
    runs("Conv2D", "qi8", *_INT8, FIXED_SHAPES, NAMED_PADDING),
    runs("Conv2D", "qi8", *_INT8, EARLY_SHAPES, *_PADDING, _EVEN_STRIDES),
    runs("Conv2D", "f32*qi8", *_HYBRID, UNGROUPED),
    runs("DepthwiseConv2D", "f32 qi8 qu8", WEIGHTS, *_PADDING, BIAS),
    runs("DepthwiseConv2D", "f32*qi8", *_HYBRID),
    runs("FullyConnected", "f32 qu8", WEIGHTS, limits.MATRIX_RESULT),
    runs(
        "FullyConnected",
        "f32*qi8",
        WEIGHTS,
        limits.CONSTANT_SECOND,
        limits.MATRIX_RESULT,
        limits.ONE_WEIGHT_SCALE,
    ),
    runs("FullyConnected", "f32*q4_0 f32*q8_0", ggml.BARE_PRODUCT, ggml.MATRICES),
    runs("EmbeddingLookup", "q4_0", ggml.MATRIX_ROWS),
    runs("MatMul", "f32", limits.COMPUTED_FIRST, rank=4),
    runs("MaxPool2D", "f32 qu8", UNDILATED, *_PADDING, ONE_SCALE),
    runs("AvgPool2D", "f32 qi8 qu8", UNDILATED, *_PADDING, ONE_SCALE),
    runs("ResizeBilinear", "f32 qu8", ONE_SCALE),
    runs("DepthToSpace", f"f32 i32 i64 {BYTES}", FIXED_SHAPES),
    runs("SpaceToDepth", "f32 u8 qu8", FIXED_SHAPES),
    runs("SpaceToBatch BatchToSpace", "f32 qu8", FIXED_SHAPES, limits.IMAGE, ONE_SCALE),
    runs("TensorShape", "any"),
    runs("TensorReshape TensorSqueeze TensorUnsqueeze TensorReinterpret", EVERY),
    runs("TensorTranspose", "f32 i32 u8 qu8"),
    runs("TensorGather", "f32 i32 u8 qu8", limits.UNBATCHED),
    runs("TensorConcat", f"f32 i32 i64 {BYTES}", ONE_SCALE),
    runs("TensorStack TensorUnstack", "f32 i32"),
    runs("TensorSplit", "f32 i32 i64 u8 qu8", limits.EQUAL_PARTS),
    runs("TensorSlice", "f32 u8 qu8", rank=4),
    runs("TensorStridedSlice", "f32 i32 i64", limits.SPELLED_OUT, rank=5),
    runs("TensorConstantPad", f"f32 {BYTES}", ONE_SCALE, rank=4),
    runs("TensorReverse", "f32", limits.ONE_AXIS),
    runs("TensorTile", "f32"),
    runs("TensorOneHot", "f32", limits.CONSTANT_SECOND),
    runs("TensorBroadcast", "f32 i32", rank=5),
    runs("TensorFill", "f32 i32 i64"),
    runs("TensorRange", "f32 i32"),
    runs("If While", "any", _NO_HALVES),
]

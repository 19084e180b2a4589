"""What LiteRT's GPU accelerator takes and computes rightly."""

from lowerpy.ir import DType, Node, build, ops
from lowerpy.ir.op import FIRST
from lowerpy.passes.legalize import definitions, limits, moving, spatial
from lowerpy.passes.legalize.limits import BIAS, NAMED_PADDING, UNDILATED, WEIGHTS
from lowerpy.passes.pinning import ALL_FIXED
from lowerpy.passes.quantization import storage
from lowerpy.passes.target import Kernel, Limit, runs
from lowerpy.passes.targets.gpu import half, images, rewrites
from lowerpy.passes.targets.gpu.images import is_fixed

REALS = "f32 qi8 qu8"
NUMBERS = f"{REALS} i32"
EVERY = f"{NUMBERS} bool"
WEIGHTED = f"{REALS} f32*qi8"
COMPARISONS = (
    "EltwiseEqual EltwiseNotEqual EltwiseLess EltwiseLessEqual EltwiseGreater EltwiseGreaterEqual"
)


def _is_plain_slice(node: Node[ops.TensorStridedSlice]) -> bool:
    x, *bounds = node.inputs
    if node.op != ops.TensorStridedSlice() or not all(v.is_known and v.size == 4 for v in bounds):
        return False
    entries = zip(x.static_shape, *(vector.ints() for vector in bounds))
    return all(0 <= start < stop <= size and step > 0 for size, start, stop, step in entries)


def _pads_as_it_should(node: Node[ops.TransposedConv2D]) -> bool:
    sides = zip(node.inputs[0].shape[1:3], node.output.shape[1:3], node.op.stride)
    is_whole = all(old % step == 0 and new == old * step for old, new, step in sides)
    return is_whole or node.op.padding != "same"


def _takes_quantized_weights(node: Node) -> object:
    w = node.inputs[1]
    is_pointwise = isinstance(node.op, ops.Conv2D) and w.shape[1:3] == (1, 1)
    return not w.quant or (w.is_constant and (not is_pointwise or limits.UNGROUPED.holds(node)))


def _needs_no_sign(node: Node) -> bool:
    base, exponent = node.inputs
    while base.node and base.node.op.moves == FIRST:
        base = base.node.inputs[0]
    is_positive = isinstance(base.op, ops.EltwiseAbs) or (base.is_known and base.data.min() >= 0)
    return is_positive or (exponent.is_known and not (exponent.data % 2 == 1).any())


_CONSTANT_REST = Limit(
    "constants after the first operand", lambda node: all(map(is_fixed, node.operands[1:]))
)
_PLAIN_SLICE = Limit(
    "constant bounds that run forwards, and no masks",
    _is_plain_slice,
    (moving.spell_out_slice, rewrites.slice_forwards),
)
_GENTLE = Limit("a slope from 0 to 1", lambda node: 0 < node.op.alpha <= 1, (definitions.expand,))
_BY_VECTOR = Limit(
    "a vector of int32 indices",
    lambda node: node.inputs[1].rank == 1 and node.inputs[1].dtype is DType.INT32,
    (rewrites.gather_by_vector,),
)
_UNSCALED = Limit("a beta of 1", lambda node: node.op.beta == 1, (rewrites.scale_before_softmax,))
_SAME_BATCHES = Limit(
    "equal batch axes",
    lambda node: node.inputs[0].shape[:-2] == node.inputs[1].shape[:-2],
    (rewrites.broadcast_batches,),
)
_FULL_CHOICES = Limit(
    "choices of the result's shape, or constant scalars",
    lambda node: all(
        x.shape == (() if x.is_constant and x.size == 1 else node.output.shape)
        for x in node.inputs[1:]
    ),
    (rewrites.select_in_full,),
)
_SLOPE_PER_CHANNEL = Limit(
    "a constant slope for each channel",
    lambda node: (
        is_fixed(node.inputs[1]) and node.inputs[1].shape == (1, 1, 1, node.inputs[0].shape[-1])
    ),
)
_KEEPS_SIGN = Limit("no odd power of a negative number", _needs_no_sign, (rewrites.restore_sign,))
_LARGEST = Limit(
    "the largest element",
    lambda node: node.op.func is ops.ReduceFunc.MAX,
    (rewrites.find_largest_negative,),
)
_FORWARDS = Limit(
    "no options, and several elements",
    lambda node: node.op == ops.TensorCumSum(node.op.axis) and node.output.shape[node.op.axis] != 1,
    (rewrites.sum_forwards,),
)
_STORED_WEIGHTS = _CONSTANT_REST._replace(fixes=(rewrites.multiply_by_computed_weights,))
_UNFUSED = Limit(
    "no fused activation", lambda node: not node.op.activation, (rewrites.clamp_afterwards,)
)
_FINITE_FILL = Limit(
    "a value that float16 holds",
    lambda node: not node.inputs[2] or abs(build.scalar(node.inputs[2]) or 0) <= half.LARGEST,
    (moving.pad_by_concatenating,),
)
_STORED = Limit("a constant", lambda node: node.inputs[0].is_constant, (rewrites.widen_by_casting,))
_WHOLE_STEPS = Limit(
    "VALID padding, or an input whose sides are multiples of the stride",
    _pads_as_it_should,
    (rewrites.crop_full_result,),
)
_QUANTIZED_WINDOW = Limit(
    "constant weights if they are quantized, and then no groups at 1x1",
    _takes_quantized_weights,
    (spatial.split_groups,),
)
_STORED_TABLE = Limit(
    "a table that is not widened first",
    lambda node: node.inputs[0].is_constant or not is_fixed(node.inputs[0]),
    (storage.sink_dequantize,),
)
_REFLECTING = Limit("the mode REFLECT", lambda node: node.op.mode == "reflect")


def _at_rank_four(kernels: list[Kernel]) -> list[Kernel]:
    return [kernel._replace(rank=images.RANK) for kernel in kernels]


KERNELS = _at_rank_four(
    [
        runs("EltwiseSin EltwiseCos EltwiseFloor EltwiseCeil EltwiseRound EltwiseSign", "f32"),
        runs("EltwiseExp EltwiseLog EltwiseSqrt EltwiseRsqrt EltwiseSquare ELU", "f32"),
        runs("EltwiseAbs EltwiseNeg", "f32 i32"),
        runs("ReLU ReLU6 ReLUN1To1 HardSwish GELU", REALS),
        runs("LeakyReLU", REALS, _GENTLE),
        runs("Tanh Sigmoid", REALS, limits.FIXED_SCALE),
        runs("EltwiseNot EltwiseAnd EltwiseOr", "bool"),
        runs("Cast", "f32 f16 i32 i8 u8 bool"),
        runs("Cast", "i32 i64", Limit("the CPU, at the model's inputs and outputs", bool)),
        runs("Quantize", REALS, limits.PER_TENSOR),
        runs("Dequantize", REALS, limits.PER_TENSOR),
        runs("Dequantize", "f32 f16", _STORED),
        runs("EltwiseAdd EltwiseSub EltwiseMul", REALS),
        runs("EltwiseDiv", "f32"),
        runs("EltwiseAdd EltwiseSub EltwiseMul EltwiseDiv", "i32", _UNFUSED),
        runs("EltwiseFloorDiv EltwiseFloorMod", "f32 i32"),
        runs("EltwiseSquaredDifference", "f32"),
        runs("EltwisePow", "f32", _KEEPS_SIGN),
        runs("EltwiseAtan2", "f32", limits.SAME_SHAPES),
        runs("EltwiseMax EltwiseMin", NUMBERS, limits.ONE_SCALE),
        runs("PReLU", REALS, _SLOPE_PER_CHANNEL),
        runs(COMPARISONS, "f32 i32"),
        runs("EltwiseSelect", "f32 i32 bool", _FULL_CHOICES),
        runs("TensorReduce.MEAN", REALS, limits.SOME_AXIS),
        runs("TensorReduce.SUM", NUMBERS, limits.SOME_AXIS),
        runs("TensorReduce.MAX TensorReduce.MIN TensorReduce.PROD", "f32 i32", limits.SOME_AXIS),
        runs("TensorReduce.ANY TensorReduce.ALL", "bool", limits.SOME_AXIS),
        runs("TensorArgReduce", "f32", _LARGEST),
        runs("TensorCumSum", "f32", _FORWARDS),
        runs("TensorSoftmax", REALS, limits.LAST_AXIS, limits.FIXED_SCALE, _UNSCALED),
        runs("Conv2D DepthwiseConv2D", WEIGHTED, WEIGHTS, NAMED_PADDING, BIAS, _QUANTIZED_WINDOW),
        runs(
            "TransposedConv2D",
            WEIGHTED,
            WEIGHTS,
            UNDILATED,
            NAMED_PADDING,
            _UNFUSED,
            _WHOLE_STEPS,
            _QUANTIZED_WINDOW,
        ),
        runs("FullyConnected", "f32 qi8 f32*qi8", WEIGHTS, _STORED_WEIGHTS),
        runs("MatMul", "f32 qi8", _SAME_BATCHES, limits.COMPUTED_FIRST),
        runs("MaxPool2D AvgPool2D", REALS, UNDILATED, NAMED_PADDING, limits.ONE_SCALE),
        runs("ResizeBilinear ResizeNearest", REALS, limits.ONE_SCALE, _CONSTANT_REST),
        runs("DepthToSpace SpaceToDepth", REALS),
        runs("TensorTranspose TensorSlice", EVERY, _CONSTANT_REST),
        runs("TensorReshape", EVERY, _CONSTANT_REST),
        runs("TensorTile", NUMBERS, _CONSTANT_REST),
        runs("TensorStridedSlice", NUMBERS, limits.ONE_SCALE, _PLAIN_SLICE),
        runs("TensorConcat", EVERY, limits.ONE_SCALE),
        runs("TensorSplit", REALS, _CONSTANT_REST),
        runs("TensorConstantPad", REALS, limits.ONE_SCALE, _CONSTANT_REST, _FINITE_FILL),
        runs("TensorMirrorPad", REALS, _REFLECTING, _CONSTANT_REST),
        runs("TensorUpdateSlice", "f32 i32"),
        runs("TensorGather", f"{EVERY} f16", limits.UNBATCHED, _BY_VECTOR, _STORED_TABLE),
    ]
)

LIMITS = (
    *limits.COMMON,
    ALL_FIXED,
    Limit(
        "a computed operand",
        lambda node: not all(map(is_fixed, node.operands)) or isinstance(node.op, ops.Dequantize),
    ),
    Limit(
        "rank 4",
        images.is_raised,
        (
            moving.spell_out_slice,
            rewrites.slice_forwards,
            rewrites.select_in_full,
            images.raise_to_rank_four,
        ),
    ),
)

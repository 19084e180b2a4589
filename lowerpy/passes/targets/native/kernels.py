"""What generated C++ runs. The Arm back end falls back on the same kernels and table."""

from collections.abc import Callable

from lowerpy.ir import DType, Model, Node, ops
from lowerpy.ir.quantization import BYTES
from lowerpy.passes import schedule
from lowerpy.passes.legalize import limits
from lowerpy.passes.target import Kernel, Limit, Preferences, Target, runs
from lowerpy.passes.targets.native import integer, state

FLOATS = "f32 f64"
INTEGERS = "i8 i16 i32 i64 u8 u16 u32 u64"
NUMBERS = f"{FLOATS} {INTEGERS}"
PLAIN = f"{NUMBERS} f16 bool"
QUANTIZED = "qi8 qu8 qi16 qu16 qi32"


def _known(*positions: int) -> Limit:
    def holds(node: Node) -> bool:
        return all(x is None or x.is_known for x in (node.inputs[at] for at in positions))

    return Limit("sizes that are constants", holds)


def _moving(types: str, *needs: Limit) -> list[Kernel]:
    return [
        runs("TensorSqueeze TensorUnsqueeze TensorTranspose TensorReverse", types, *needs),
        runs("TensorConcat TensorStack TensorUnstack TensorGather TensorGatherND", types, *needs),
        runs("TensorReshape TensorBroadcast TensorTile TensorSplit", types, *needs, _known(1)),
        runs("TensorConstantPad TensorMirrorPad ResizeNearest", types, *needs, _known(1)),
        runs("TensorSlice", types, *needs, _known(2)),
        runs("TensorStridedSlice", types, *needs, _known(1, 2, 3)),
    ]


def _needs_a_run(node: Node) -> bool:
    repeats = isinstance(node.op, ops.TensorBroadcast | ops.TensorFill | ops.TensorTile)
    return (
        repeats
        or node.op.has_effects
        or bool(node.op.graphs)
        or not all(x.is_constant for x in node.operands)
    )


def _has_trailing_axes(node: Node[ops.Standardize]) -> bool:
    return all(axis >= node.output.rank - len(node.op.axes) for axis in node.op.axes)


# Weights that are stored as float16, sparse or quantized are unpacked now, so that they can be laid
# out.
NOT_CONSTANT = Limit("valid constant operands", _needs_a_run)

KERNELS = [
    runs("Conv2D DepthwiseConv2D FullyConnected MaxPool2D AvgPool2D", "f32", limits.NO_FUSED_TANH),
    runs("MatMul NonMaxSuppression SequenceLSTM SVDF", "f32"),
    runs("TensorSoftmax", "f32", limits.LAST_AXIS),
    runs("Standardize", "f32", Limit("the last axes", _has_trailing_axes)),
    runs("ResizeBilinear", "f32", _known(1)),
    runs("ResizeBilinear", "qi8", limits.PER_TENSOR, limits.ONE_SCALE, _known(1)),
    runs(
        "TensorReduce.MEAN TensorReduce.SUM TensorReduce.PROD TensorReduce.MAX TensorReduce.MIN",
        NUMBERS,
    ),
    runs("TensorReduce.ANY TensorReduce.ALL EltwiseAnd EltwiseOr EltwiseNot", "bool"),
    runs("TensorArgReduce TensorCumSum", NUMBERS),
    runs("TensorTopK", NUMBERS, _known(1)),
    runs(
        "EltwiseAdd EltwiseSub EltwiseMul EltwiseDiv EltwiseFloorDiv EltwiseFloorMod EltwisePow",
        NUMBERS,
    ),
    runs("EltwiseMax EltwiseMin EltwiseAbs EltwiseNeg EltwiseSign PReLU", NUMBERS),
    runs("EltwiseLess EltwiseLessEqual EltwiseGreater EltwiseGreaterEqual", NUMBERS),
    runs("EltwiseEqual EltwiseNotEqual", f"{NUMBERS} bool"),
    runs("EltwiseBitXor EltwiseRightShift", INTEGERS),
    runs(
        "EltwiseExp EltwiseLog EltwiseSqrt EltwiseSin EltwiseCos EltwiseAtan2 Tanh Sigmoid", FLOATS
    ),
    runs("EltwiseFloor EltwiseRound", FLOATS),
    runs("Cast TensorReinterpret", f"{PLAIN} {QUANTIZED}"),
    runs("Quantize Dequantize", f"f32 f16 {QUANTIZED}", limits.PER_TENSOR),
    runs("EltwiseSelect ZerosLike TensorUpdateSlice", PLAIN),
    runs("TensorScatterND", NUMBERS, _known(2)),
    runs("TensorFill", PLAIN, _known(0)),
    *_moving(PLAIN),
    *_moving("qi8 qu8 qi16", limits.PER_TENSOR, limits.ONE_SCALE),
    runs("If While CallOnce VariableHandle ReadVariable AssignVariable", "any"),
    runs("Call", "any", Limit("effects, or else it is inlined", lambda node: node.op.has_effects)),
    runs("StoreState", "any"),
    *integer.KERNELS,
]


def target(backend: str, arena: Callable[[Model], int] | None = None) -> Target:
    """`arena` tells whether another order of the operators really saves memory."""
    return Target(
        backend,
        KERNELS,
        NOT_CONSTANT,
        prefers=Preferences(activations=(*BYTES, DType.INT16)),
        fixed_shapes=True,
        rewrites=[state.spell_out_recurrence],
        finishing=(schedule.PASS,),
        arena=arena,
    )

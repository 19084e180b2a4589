"""The operator table: one two-way row for each circle or TFLite operator that the IR models."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lowerpy.errors import Unsupported
from lowerpy.formats.rows import RESULT, Attribute, Operator, Row
from lowerpy.ir import Activation, DType, Node, Op, Value, ops
from lowerpy.ir.dims import may_equal
from lowerpy.ir.op import normalize_axes, normalize_axis
from lowerpy.ir.ops import ReduceFunc

Operands = Sequence[Any]


def same(*names: str) -> list[Attribute]:
    return [Attribute(name, name) for name in names]


def named(name: str, field: str, values: dict[str, Any]) -> Attribute:
    """An attribute that is one of an enum's values."""
    spellings = {value: spelling for spelling, value in values.items()}

    def look_up(table: dict[Any, Any], key: Any) -> Any:
        if key not in table:
            raise Unsupported(f"the file format cannot hold the {name} {key}")
        return table[key]

    return Attribute(
        name, field, lambda key, _: look_up(values, key), lambda key, _: look_up(spellings, key)
    )


def derived(field: str, compute: Callable[[Node], Any]) -> Attribute:
    """An option that only repeats what the operands say."""
    return Attribute("", field, write=lambda _, node: compute(node))


def axis(place: str | int = "axis", name: str = "axis", new: int = 0) -> Attribute:
    """An axis of the first operand, or with `new` of a result that has one more."""

    def read(found: Any, operands: Operands) -> int:
        (number,) = found if isinstance(found, tuple) else [found]
        return normalize_axis(number, operands[0].rank + new)

    return Attribute(name, place, read)


def pattern(name: str, fields: str, axes: str) -> Attribute:
    return Attribute(name, tuple(fields.format(letter) for letter in axes))


def window(axes: str = "hw", dilated: bool = False) -> list[Attribute]:
    dilation = [pattern("dilation", "dilation_{}_factor", axes)] if dilated else []
    return [PADDING, pattern("stride", "stride_{}", axes), ACTIVATION, *dilation]


def dtype(field: str) -> Attribute:
    return named("dtype", field, dict(DType.__members__))


ACTIVATION = named(
    "activation", "fused_activation_function", {"NONE": None, **Activation.__members__}
)
PADDING = named("padding", "padding", {"SAME": "same", "VALID": "valid"})
AXES = Attribute("axes", 1, lambda found, operands: normalize_axes(found, operands[0].rank))
LAST_AXIS = Attribute("axis", RESULT, lambda _, operands: operands[0].rank - 1)
RESULT_DTYPE = Attribute("dtype", RESULT, lambda type, _: type.dtype)
UNDILATED = {"dilation": (1, 1)}
MASKS = same("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")
SAMPLING = same("align_corners", "half_pixel_centers")
POOL = [*window(), Attribute("window", ("filter_height", "filter_width"))]
CLIPS = [*same("cell_clip"), Attribute("projection_clip", "proj_clip")]
_COMPOSITE_OPTIONS = ("composite_attributes", "composite_attributes_format", "version")


def _squeezed_axes(found: tuple[int, ...] | None, operands: Operands) -> tuple[int, ...]:
    """No axes means all of length 1."""
    x = operands[0]
    return normalize_axes(
        found or [axis for axis, size in enumerate(x.static_shape) if size == 1], x.rank
    )


def _names_its_axes(node: Node[ops.TensorSqueeze]) -> bool:
    return bool(node.op.axes) or not any(may_equal(size, 1) for size in node.inputs[0].shape)


def _new_shape(node: Node) -> tuple[int, ...] | None:
    """LiteRT refuses a longer option, though it goes by the operand."""
    shape = node.inputs[1]
    return shape.ints() if shape.is_constant and shape.data.size <= 8 else None


def _depth_multiplier(node: Node) -> int:
    inputs, outputs = ((value.type.shape or (None,))[-1] for value in node.inputs[:2])
    return (
        outputs // inputs if isinstance(inputs, int) and isinstance(outputs, int) and inputs else 1
    )


def _composite_options(options: Mapping[str, Any], node: Node) -> list[Any]:
    """LiteRT wants the attributes even where there are none."""
    attributes, *others = map(options.get, _COMPOSITE_OPTIONS)
    if attributes is None:
        from flatbuffers import flexbuffers

        attributes = bytes(flexbuffers.Dumps({}))
    return [attributes, *others]


def _batch_dims(found: int, operands: Operands) -> Any:
    return found + operands[1].rank if found < 0 else found


def _on_last_axis(node: Node[ops.Scan]) -> bool:
    return bool(node.op.axis == node.inputs[0].rank - 1)


def _alike(a: Value, b: Value) -> bool:
    """Whether the two have one shape, as far as is known, and neither seems to broadcast."""
    pairs = zip(a.type.shape or (), b.type.shape or ())
    return a.type.shape_may_equal(b.type.shape) and all((m == 1) == (n == 1) for m, n in pairs)


def _adds_alike(node: Node) -> bool:
    return len(node.inputs) > 1 and all(_alike(x, node.inputs[0]) for x in node.inputs)


def _selects_alike(node: Node) -> bool:
    """SELECT takes a vector of conditions to run along the first axis, not the last."""
    condition, a, b = node.inputs
    return _alike(a, b) and (
        not condition.rank or (condition.rank == a.rank and _alike(condition, a))
    )


def _is_plain(node: Node) -> bool:
    return not node.is_quantized


def _has(position: int, present: bool = True) -> Callable[[Node], bool]:
    return lambda node: (node.inputs[position] is not None) is present


def _reduction(builtin: str, func: ReduceFunc) -> Row:
    return Row(builtin, ops.Reduce, "Reducer", AXES, *same("keep_dims"), implied={"func": func})


def _arg_reduction(builtin: str, table: str, func: ReduceFunc) -> Row:
    return Row(
        builtin, ops.TensorArgReduce, table, axis(1), dtype("output_type"), implied={"func": func}
    )


# Where one op has several rows, a node keeps the operator that it came as, or else takes the first
# that fits.
# fmt: off
ROWS = [
    Row("ABS", ops.EltwiseAbs, "Abs"),
    Row("CEIL", ops.EltwiseCeil),
    Row("COMPLEX_ABS", ops.ComplexAbs),
    Row("COS", ops.EltwiseCos, "Cos"),
    Row("ELU", ops.ELU),
    Row("EXP", ops.EltwiseExp, "Exp"),
    Row("FLOOR", ops.EltwiseFloor),
    Row("GELU", ops.GELU, "Gelu", *same("approximate")),
    Row("HARD_SWISH", ops.HardSwish, "HardSwish"),
    Row("IMAG", ops.ComplexImag),
    Row("LEAKY_RELU", ops.LeakyReLU, "LeakyRelu", *same("alpha")),
    Row("LOG", ops.EltwiseLog),
    Row("LOGICAL_NOT", ops.EltwiseNot, "LogicalNot"),
    Row("LOGISTIC", ops.Sigmoid),
    Row("NEG", ops.EltwiseNeg, "Neg"),
    Row("REAL", ops.ComplexReal),
    Row("RELU", ops.ReLU),
    Row("RELU6", ops.ReLU6),
    Row("RELU_0_TO_1", ops.ReLU0To1),
    Row("RELU_N1_TO_1", ops.ReLUN1To1),
    Row("ROUND", ops.EltwiseRound),
    Row("RSQRT", ops.EltwiseRsqrt),
    Row("SIGN", ops.EltwiseSign, "Sign"),
    Row("SIN", ops.EltwiseSin),
    Row("SQRT", ops.EltwiseSqrt),
    Row("SQUARE", ops.EltwiseSquare, "Square"),
    Row("TANH", ops.Tanh),
    Row("ZEROS_LIKE", ops.ZerosLike, "ZerosLike"),

    Row("ADD", ops.EltwiseAdd, "Add", ACTIVATION),
    Row("ADD_N", ops.Elementwise, "AddN", implied={"kind": "add"}, when=_adds_alike),
    Row("ATAN2", ops.EltwiseAtan2, "ATan2"),
    Row("BITWISE_XOR", ops.EltwiseBitXor, "BitwiseXor"),
    Row("DIV", ops.EltwiseDiv, "Div", ACTIVATION),
    Row("EQUAL", ops.EltwiseEqual, "Equal"),
    Row("FLOOR_DIV", ops.EltwiseFloorDiv, "FloorDiv"),
    Row("FLOOR_MOD", ops.EltwiseFloorMod, "FloorMod"),
    Row("GREATER", ops.EltwiseGreater, "Greater"),
    Row("GREATER_EQUAL", ops.EltwiseGreaterEqual, "GreaterEqual"),
    Row("LESS", ops.EltwiseLess, "Less"),
    Row("LESS_EQUAL", ops.EltwiseLessEqual, "LessEqual"),
    Row("LOGICAL_AND", ops.EltwiseAnd, "LogicalAnd"),
    Row("LOGICAL_OR", ops.EltwiseOr, "LogicalOr"),
    Row("MAXIMUM", ops.EltwiseMax, "MaximumMinimum"),
    Row("MINIMUM", ops.EltwiseMin, "MaximumMinimum"),
    Row("MUL", ops.EltwiseMul, "Mul", ACTIVATION),
    Row("NOT_EQUAL", ops.EltwiseNotEqual, "NotEqual"),
    Row("POW", ops.EltwisePow, "Pow"),
    Row("PRELU", ops.PReLU),
    Row("RIGHT_SHIFT", ops.EltwiseRightShift, "RightShift"),
    Row("SELECT_V2", ops.EltwiseSelect, "SelectV2"),
    Row("SELECT", ops.EltwiseSelect, "Select", when=_selects_alike),
    Row("SQUARED_DIFFERENCE", ops.EltwiseSquaredDifference, "SquaredDifference"),
    Row("SUB", ops.EltwiseSub, "Sub", ACTIVATION),

    Row("CAST", ops.Cast, "Cast", RESULT_DTYPE,
        derived("in_data_type", lambda node: node.inputs[0].dtype.name),
        derived("out_data_type", lambda node: node.output.dtype.name)),
    Row("DENSIFY", ops.Densify, "Densify"),
    Row("DEQUANTIZE", ops.Dequantize, "Dequantize"),
    Row("QUANTIZE", ops.Quantize, "Quantize", RESULT_DTYPE,
        Attribute("quant", RESULT, lambda y, _: y.quant),
        when=lambda node: node.output.quant),

    Row("AVERAGE_POOL_2D", ops.AvgPool2D, "Pool2D", *POOL, implied=UNDILATED),
    Row("L2_POOL_2D", ops.L2Pool2D, "Pool2D", *POOL, implied=UNDILATED),
    Row("MAX_POOL_2D", ops.MaxPool2D, "Pool2D", *POOL, implied=UNDILATED),
    Row("CONV_2D", ops.Conv2D, "Conv2D", *window(dilated=True), slots=3),
    Row("CONV_3D", ops.Conv3D, "Conv3D", *window("dhw", dilated=True)),
    Row("CONV_3D_TRANSPOSE", ops.TransposedConv3D, "Conv3D", *window("dhw", dilated=True),
        order=(2, 1, 3, 0), when=_has(3)),
    Row("DEPTHWISE_CONV_2D", ops.DepthwiseConv2D, "DepthwiseConv2D", *window(dilated=True),
        derived("depth_multiplier", _depth_multiplier)),
    Row("TRANSPOSE_CONV", ops.TransposedConv2D, "TransposeConv", *window(),
        order=(2, 1, 3, 0), implied=UNDILATED, when=_has(3)),
    Row("BATCH_MATMUL", ops.MatMul, "BatchMatMul", Attribute("transpose_a", "adj_x"),
        Attribute("transpose_b", "adj_y")),
    Row("FULLY_CONNECTED", ops.FullyConnected, "FullyConnected", ACTIVATION,
        Attribute("keep_dims", "keep_num_dims"), slots=3),
    Row("RFFT2D", ops.RFFT2D, "Rfft2d"),

    Row("BATCH_TO_SPACE_ND", ops.BatchToSpace, "BatchToSpaceND", Attribute("block", 1)),
    Row("SPACE_TO_BATCH_ND", ops.SpaceToBatch, "SpaceToBatchND", Attribute("block", 1)),
    Row("DEPTH_TO_SPACE", ops.DepthToSpace, "DepthToSpace", Attribute("block", "block_size")),
    Row("SPACE_TO_DEPTH", ops.SpaceToDepth, "SpaceToDepth", Attribute("block", "block_size")),
    Row("RESIZE_BILINEAR", ops.ResizeBilinear, "ResizeBilinear", *SAMPLING),
    Row("RESIZE_NEAREST_NEIGHBOR", ops.ResizeNearest, "ResizeNearestNeighbor", *SAMPLING),

    _reduction("MEAN", ReduceFunc.MEAN),
    _reduction("SUM", ReduceFunc.SUM),
    _reduction("REDUCE_ALL", ReduceFunc.ALL),
    _reduction("REDUCE_ANY", ReduceFunc.ANY),
    _reduction("REDUCE_MAX", ReduceFunc.MAX),
    _reduction("REDUCE_MIN", ReduceFunc.MIN),
    _reduction("REDUCE_PROD", ReduceFunc.PROD),
    _arg_reduction("ARG_MAX", "ArgMax", ReduceFunc.MAX),
    _arg_reduction("ARG_MIN", "ArgMin", ReduceFunc.MIN),
    Row("CUMSUM", ops.TensorCumSum, "Cumsum", axis(1), *same("exclusive", "reverse")),
    Row("LOG_SOFTMAX", ops.TensorLogSoftmax, "LogSoftmax", LAST_AXIS, when=_on_last_axis),
    Row("SOFTMAX", ops.TensorSoftmax, "Softmax", LAST_AXIS, *same("beta"), when=_on_last_axis),
    Row("L2_NORMALIZATION", ops.L2Normalize, "L2Norm"),
    Row("LOCAL_RESPONSE_NORMALIZATION", ops.LocalResponseNorm, "LocalResponseNormalization",
        *same("radius", "bias", "alpha", "beta")),

    Row("BROADCAST_TO", ops.TensorBroadcast, "BroadcastTo"),
    Row("EXPAND_DIMS", ops.TensorUnsqueeze, "ExpandDims", axis(1, new=1)),
    Row("FILL", ops.TensorFill, "Fill"),
    Row("RANGE", ops.TensorRange, "Range"),
    Row("RESHAPE", ops.TensorReshape, "Reshape", derived("new_shape", _new_shape)),
    Row("SHAPE", ops.TensorShape, "Shape", dtype("out_type")),
    Row("SQUEEZE", ops.TensorSqueeze, "Squeeze", Attribute("axes", "squeeze_dims", _squeezed_axes),
        when=_names_its_axes),
    Row("TILE", ops.TensorTile, "Tile"),
    Row("TRANSPOSE", ops.TensorTranspose, "Transpose",
        Attribute("perm", 1, lambda perm,
            _: tuple(normalize_axis(axis, len(perm)) for axis in perm))),

    Row("CONCATENATION", ops.TensorConcat, "Concatenation", axis()),
    Row("PACK", ops.TensorStack, "Pack", axis(new=1),
        derived("values_count", lambda node: len(node.inputs))),
    Row("UNPACK", ops.TensorUnstack, "Unpack", axis(), Attribute("count", "num")),
    Row("SPLIT", ops.TensorSplit, "Split", axis(0), Attribute("count", "num_splits"),
        when=_has(1, False)),
    Row("SPLIT_V", ops.TensorSplit, "SplitV", axis(2), Attribute("count", "num_splits"),
        when=_has(1)),
    Row("SLICE", ops.TensorSlice, "Slice"),
    Row("STRIDED_SLICE", ops.TensorStridedSlice, "StridedSlice", *MASKS),
    Row("PAD", ops.TensorConstantPad, "Pad", when=_has(2, False)),
    Row("PADV2", ops.TensorConstantPad, "PadV2", when=_has(2)),
    Row("MIRROR_PAD", ops.TensorMirrorPad, "MirrorPad",
        named("mode", "mode", {"REFLECT": "reflect", "SYMMETRIC": "symmetric"})),
    Row("REVERSE_V2", ops.TensorReverse, "ReverseV2", AXES),
    Row("REVERSE_SEQUENCE", ops.TensorReverseSequence, "ReverseSequence",
        axis("seq_dim", "time_axis"), axis("batch_dim", "batch_axis")),

    Row("DYNAMIC_UPDATE_SLICE", ops.TensorUpdateSlice, "DynamicUpdateSlice"),
    Row("EMBEDDING_LOOKUP", ops.EmbeddingLookup),
    Row("GATHER", ops.TensorGather, "Gather", axis(),
        Attribute("batch_dims", "batch_dims", _batch_dims)),
    Row("GATHER_ND", ops.TensorGatherND, "GatherNd"),
    Row("NON_MAX_SUPPRESSION_V4", ops.NonMaxSuppression, "NonMaxSuppressionV4"),
    Row("ONE_HOT", ops.TensorOneHot, "OneHot", axis(new=1)),
    Row("SCATTER_ND", ops.TensorScatterND, "ScatterNd"),
    Row("TOPK_V2", ops.TensorTopK, "TopKV2"),
    Row("WHERE", ops.TensorNonZero, "Where"),

    Row("BROADCAST_ARGS", ops.BroadcastArgs),
    Row("BUCKETIZE", ops.Bucketize, "Bucketize", *same("boundaries")),
    Row("FAKE_QUANT", ops.FakeQuant, "FakeQuant", Attribute("low", "min"), Attribute("high", "max"),
        Attribute("bits", "num_bits")),
    Row("MATRIX_DIAG", ops.MatrixDiag, "MatrixDiag", when=_is_plain),
    Row("MATRIX_SET_DIAG", ops.MatrixSetDiag, "MatrixSetDiag", when=_is_plain),
    Row("NON_MAX_SUPPRESSION_V5", ops.SoftNonMaxSuppression, "NonMaxSuppressionV5"),
    Row("RANK", ops.TensorRank, "Rank"),
    Row("SEGMENT_SUM", ops.SegmentSum, "SegmentSum"),
    Row("SPARSE_TO_DENSE", ops.SparseToDense, "SparseToDense",
        Attribute("validates", "validate_indices"), when=_is_plain),
    Row("UNIQUE", ops.Unique, "Unique", dtype("idx_out_type"), when=_is_plain),
    Row("UNSORTED_SEGMENT_MAX", ops.UnsortedSegmentMax, "UnsortedSegmentMax"),
    Row("UNSORTED_SEGMENT_MIN", ops.UnsortedSegmentMin, "UnsortedSegmentMin"),
    Row("UNSORTED_SEGMENT_PROD", ops.UnsortedSegmentProd, "UnsortedSegmentProd"),
    Row("UNSORTED_SEGMENT_SUM", ops.UnsortedSegmentSum, "UnsortedSegmentSum"),

    Row("MULTINOMIAL", ops.Multinomial, "Random", *same("seed", "seed2"), RESULT_DTYPE),
    Row("RANDOM_STANDARD_NORMAL", ops.RandomNormal, "Random", *same("seed", "seed2")),
    Row("RANDOM_UNIFORM", ops.RandomUniform, "Random", *same("seed", "seed2")),
    Row("SVDF", ops.SVDF, "SVDF", ACTIVATION, *same("rank")),
    Row("UNIDIRECTIONAL_SEQUENCE_LSTM", ops.SequenceLSTM, "UnidirectionalSequenceLSTM", ACTIVATION,
        *CLIPS, *same("time_major"), slots=24),
    Row("LSTM", ops.LSTM, "LSTM", ACTIVATION, *CLIPS, slots=24),
    Row("RNN", ops.RNN, "RNN", ACTIVATION),
    Row("UNIDIRECTIONAL_SEQUENCE_RNN", ops.SequenceRNN, "SequenceRNN", ACTIVATION,
        *same("time_major")),
    Row("BIDIRECTIONAL_SEQUENCE_LSTM", ops.BidirectionalLSTM, "BidirectionalSequenceLSTM",
        ACTIVATION, *CLIPS, *same("time_major", "merge_outputs"), slots=48),
    Row("BIDIRECTIONAL_SEQUENCE_RNN", ops.BidirectionalRNN, "BidirectionalSequenceRNN",
        ACTIVATION, *same("time_major", "merge_outputs"), slots=12),
    Row("ASSIGN_VARIABLE", ops.AssignVariable, "AssignVariable"),
    Row("READ_VARIABLE", ops.ReadVariable, "ReadVariable", Attribute("type", RESULT)),
    Row("VAR_HANDLE", ops.VariableHandle, "VarHandle",
        *(Attribute(name, name, lambda text, _: text or "") for name in ("container",
            "shared_name"))),
    Row("CALL_ONCE", ops.CallOnce, "CallOnce", Attribute("body", "init_subgraph_index")),
    Row("IF", ops.If, "If", Attribute("then_branch", "then_subgraph_index"),
        Attribute("else_branch", "else_subgraph_index")),
    Row("WHILE", ops.While, "While", Attribute("condition", "cond_subgraph_index"),
        Attribute("body", "body_subgraph_index")),
    Row("STABLEHLO_COMPOSITE", ops.Call, "StableHLOComposite",
        Attribute("body", "decomposition_subgraph_index"),
        Attribute("function", "name", lambda text, _: text or ""),
        Attribute("options", _COMPOSITE_OPTIONS, lambda found,
            _: dict(zip(_COMPOSITE_OPTIONS, found)),
                  _composite_options)),

    # Only circle has these.
    Row("ATTENTION", ops.CachedAttention, "Attention"),
    Row("GRU", ops.GRU, "GRU", *same("return_sequences")),
    Row("INSTANCE_NORM", ops.InstanceNorm, "InstanceNorm", ACTIVATION, *same("epsilon")),
    Row("RMS_NORM", ops.RMSNorm, "RmsNorm", *same("epsilon")),
    Row("ROPE", ops.RoPE, "RoPE", named("interleaved", "mode", {"GPT_NEOX": False, "GPT_J": True})),
]
# fmt: on

BY_BUILTIN = {row.builtin: row for row in ROWS}
BY_OP: dict[type[Op], list[Row]] = {}
for _row in ROWS:
    BY_OP.setdefault(_row.op, []).append(_row)


def row_for(node: Node) -> Row | None:
    """The row that writes this node, if one does."""
    rows = BY_OP.get(type(node.op), [])
    if (
        node.origin
        and (own := BY_BUILTIN.get(node.origin.operator)) in rows
        and own
        and own.fits(node)
    ):
        return own
    return next((row for row in rows if row.fits(node)), None)


def to_operator(node: Node) -> Operator:
    if (row := row_for(node)) is None:
        raise Unsupported(f"circle and TFLite have no operator for {node.op}")
    return row.write(node)

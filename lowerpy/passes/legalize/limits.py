"""The demands that kernels make, each with the rewrites that meet it."""

from typing import Any

from lowerpy.ir import Activation, DType, Node, ops
from lowerpy.ir.quantization import fixed_result
from lowerpy.passes.legalize import (
    definitions,
    moving,
    multipliers,
    quantized,
    ranks,
    spatial,
    types,
    weights,
)
from lowerpy.passes.operands import CONVERSIONS, data_operands, rank_of
from lowerpy.passes.target import Limit

_WEIGHTED = (
    ops.Linear,
    ops.EmbeddingLookup,
    ops.Stateful,
    ops.Nested,
    ops.TensorReinterpret,
    *CONVERSIONS,
)


def _has_no_empty_tensor(node: Node) -> bool:
    values = (*data_operands(node), *node.outputs)
    if not any(0 in (x.type.shape or ()) for x in values):
        return True
    if node.op.has_effects or node.op.graphs or isinstance(node.op, ops.TensorShape):
        return True
    if isinstance(node.op, ops.TensorSlice | ops.TensorStridedSlice):
        return False  # XNNPACK takes a length of 0 for the whole axis.
    # What is empty and dynamic cannot be a constant, but it is harmless until something is made of
    # it.
    return all(0 in (y.type.shape or ()) and not y.type.is_static for y in node.outputs)


def _has_plain_scales(node: Node) -> bool:
    if not node.is_quantized or isinstance(node.op, _WEIGHTED):
        return True
    x, y = data_operands(node)[0], node.outputs[0]
    tells_place = isinstance(node.op, ops.Comparison | ops.TensorArgReduce | ops.TensorShape)
    is_alike = tells_place or (x.dtype, bool(x.quant)) == (y.dtype, bool(y.quant))
    return is_alike and all(v.quant.per_tensor for v in (*node.operands, *node.outputs) if v.quant)


def _has_one_scale(node: Node) -> bool:
    results = [y for y in node.outputs if y.quant]
    return not results or len({x.quant for x in (*data_operands(node), *results)}) == 1


def _has_kernel_weights(node: Node[ops.Linear]) -> bool:
    (x, w, bias, *_), y = node.inputs, node.output
    if (x.dtype, bool(x.quant)) != (y.dtype, bool(y.quant)) or (
        bias and bool(bias.quant) != bool(x.quant)
    ):
        return False
    if not w.quant:
        return True
    if not all(v.quant.per_tensor for v in (x, y) if v.quant) or w.quant.block:
        return False
    if w.dtype is DType.UINT8:
        return bool(w.quant.per_tensor)
    return not w.quant.zero_point.any() and (
        w.quant.per_tensor or w.quant.axis == node.op.output_axis
    )


def _is_spelled_out(node: Node[ops.TensorStridedSlice]) -> bool:
    op, (x, begin, *_) = node.op, node.inputs
    return not (op.ellipsis_mask or op.new_axis_mask) and (
        x.type.shape is None or begin.type.shape == (x.rank,)
    )


def _is_ungrouped(node: Node) -> bool:
    inputs, of_filter = ((x.type.shape or (None,))[-1] for x in node.inputs[:2])
    return not isinstance(inputs, int) or not isinstance(of_filter, int) or inputs == of_filter


def _rank(node: Node, at: int = 0) -> int:
    return len(node.inputs[at].type.shape or ())


def _op(node: Node) -> Any:
    return node.op


# For every kernel of a target.
NOT_EMPTY = Limit("no empty tensor", _has_no_empty_tensor)
PLAIN_SCALES = Limit("one scale for each activation", _has_plain_scales)
INT32_INDICES = Limit(
    "int32 sizes", lambda node: not types.index_positions(node), (types.narrow_indices,)
)
DENSE = Limit("dense constants", lambda node: not any(map(weights.is_packed, node.operands)))
NO_FUSED_TANH = Limit(
    "no fused tanh",
    lambda node: getattr(node.op, "activation", None) is not Activation.TANH or node.op.has_effects,
    (definitions.unfuse_activation,),
)
COMMON = (
    NOT_EMPTY,
    PLAIN_SCALES,
    INT32_INDICES,
    NO_FUSED_TANH,
    multipliers.NOT_TOO_LARGE,
)

# Shapes and operands.
SAME_SHAPES = Limit(
    "no broadcasting",
    lambda node: len({x.type.shape for x in node.inputs}) == 1,
    (ranks.broadcast_operands,),
)


def broadcasts_up_to(rank: int) -> Limit:
    def holds(node: Node) -> bool:
        return rank_of(node) <= rank or bool(SAME_SHAPES.holds(node))

    fixes = (ranks.merge_eltwise_axes, ranks.broadcast_operands)
    return Limit(f"a rank of at most {rank} to broadcast", holds, fixes)


FULL_FIRST = Limit(
    "the result's shape for its first operand",
    lambda node: node.inputs[0].type.shape == node.output.type.shape,
)
CONSTANT_SECOND = Limit("a constant second operand", lambda node: node.inputs[1].is_constant)
COMPUTED_FIRST = Limit(
    "a computed first operand", lambda node: not node.inputs[0].is_constant, (spatial.swap_factors,)
)
LAST_AXIS = Limit(
    "the last axis", lambda node: _op(node).axis == _rank(node) - 1, (ranks.move_axis_last,)
)
ONE_AXIS = Limit("one axis", lambda node: len(_op(node).axes) == 1, (ranks.reverse_axis_by_axis,))
SOME_AXIS = Limit("an axis", lambda node: _op(node).axes)
IMAGE = Limit("rank 4", lambda node: _rank(node) == 4)
NOT_SCALAR = Limit("a result that is no scalar", lambda node: node.output.type.shape != ())
SPELLED_OUT = Limit("one entry for each axis", _is_spelled_out, (moving.spell_out_slice,))
EQUAL_PARTS = Limit("equal parts", lambda node: node.inputs[1] is None)
UNBATCHED = Limit("no batch axes", lambda node: not _op(node).batch_dims)
MATRIX_RESULT = Limit(
    "a matrix for a result",
    lambda node: _rank(node) == 2 or (_rank(node) > 2 and not _op(node).keep_dims),
    (ranks.flatten_rows,),
)

# Windows.
BIAS = Limit("a bias", lambda node: node.inputs[2], (spatial.add_zero_bias,))
UNDILATED = Limit("no dilation", lambda node: max(_op(node).dilation) == 1)
UNGROUPED = Limit("no groups", _is_ungrouped, (spatial.split_groups,))
NAMED_PADDING = Limit(
    "SAME or VALID padding",
    lambda node: isinstance(_op(node).padding, str),
    (spatial.name_padding, spatial.pad_explicitly, spatial.crop_transposed_conv),
)

# Quantization.
ONE_SCALE = Limit("one scale throughout", _has_one_scale, (quantized.match_scales,))
PER_TENSOR = Limit(
    "one scale for each tensor",
    lambda node: all(x.quant.per_tensor for x in (*node.operands, *node.outputs) if x.quant),
)
NO_BLOCKS = Limit(
    "no blocks of scales",
    lambda node: not any(x.quant and x.quant.block for x in (*node.operands, *node.outputs)),
)
WEIGHTS = Limit("symmetric int8 weights, or uint8 ones of one scale", _has_kernel_weights)
FIXED_SCALE = Limit(
    "its standard result scale",
    lambda node: (
        not node.output.quant or node.output.quant == fixed_result(node.op, node.output.dtype)
    ),
    (quantized.requantize_fixed_result,),
)
SYMMETRIC_INT16 = Limit(
    "zero points of 0 for int16",
    lambda node: (
        not any(
            x.dtype is DType.INT16 and x.quant and x.quant.zero_point.any()
            for x in (*node.operands, *node.outputs)
        )
    ),
)
SCALE_PER_CHANNEL = Limit(
    "a weight scale for each channel",
    lambda node: node.inputs[1].quant.scale.size == node.inputs[1].shape[_op(node).output_axis],
    (quantized.repeat_weight_scale,),
)
ONE_WEIGHT_SCALE = Limit(
    "one weight scale",
    lambda node: node.inputs[1].quant.per_tensor,
    (quantized.scale_channels_afterwards,),
)

"""Operator versions. LiteRT looks a kernel up by version, and an old runtime refuses one that is
too new.

An operator's version is the highest whose traits it has, and 1 if there is none. Traits joined by +
are all needed. A trait is the type of the main operand, the name of an option that is set, or one
from `_traits`.
"""

from collections.abc import Sequence

from lowerpy.formats.schema import Table
from lowerpy.ir.types import DType
from lowerpy.ir.value import Value

_VERSIONS: dict[str, dict[int, str]] = {
    "ABS": {2: "INT8 UINT8", 3: "INT16", 4: "INT16+unquantized", 5: "INT32"},
    "ADD": {2: "INT8", 3: "INT16", 4: "INT64", 5: "INT16+unquantized", 6: "FLOAT16"},
    "ARG_MAX ARG_MIN": {2: "INT8", 3: "BOOL"},
    "AVERAGE_POOL_2D MAX_POOL_2D TANH LOGISTIC MEAN MIRROR_PAD REDUCE_MAX REDUCE_MIN "
    "RELU6 RSQRT "
    "LESS GREATER_EQUAL TOPK_V2": {2: "INT8", 3: "INT16"},
    "BATCH_MATMUL": {2: "INT8", 3: "INT16", 4: "hybrid+asymmetric_quantize_inputs"},
    "BROADCAST_TO": {2: "any", 3: "INT8 INT16", 5: "FLOAT16"},
    "CAST": {
        2: "UINT32 to_UINT32",
        3: "INT8 to_INT8",
        4: "UINT16 to_UINT16",
        5: "FLOAT16 to_FLOAT16 FLOAT64 to_FLOAT64",
        6: "INT4",
        7: "BFLOAT16 to_BFLOAT16",
        8: "INT2 to_INT2 UINT4 to_UINT4",
    },
    "CONCATENATION": {2: "INT8", 3: "INT16", 4: "UINT32", 5: "INT4", 6: "FLOAT16"},
    "CONV_2D": {
        2: "hybrid",
        3: "INT8",
        4: "INT16",
        5: "hybrid+per_channel",
        6: "grouped",
        7: "by_INT4",
        8: "INT16+quantized_bias_type",
    },
    "COS SIN": {2: "FLOAT16"},
    "DEPTHWISE_CONV_2D": {
        2: "dilated",
        3: "INT8",
        4: "hybrid",
        5: "INT16",
        6: "hybrid+per_channel",
        7: "by_INT4",
    },
    "DEQUANTIZE": {
        2: "INT8",
        3: "INT16 FLOAT16",
        5: "per_channel",
        6: "INT4",
        7: "INT2",
        8: "UINT4",
    },
    "DIV": {2: "rank5+broadcasts"},
    "DYNAMIC_UPDATE_SLICE": {2: "last_INT64", 3: "FLOAT16", 4: "INT16", 5: "INT4", 6: "BFLOAT16"},
    "EMBEDDING_LOOKUP": {4: "by_INT4 per_channel", 5: "by_INT2"},
    "EQUAL": {2: "INT8", 3: "STRING", 5: "INT16"},
    "EXP LOG REDUCE_PROD SQRT": {2: "INT8 INT16"},
    "FILL": {2: "BOOL STRING", 3: "INT8 INT16", 4: "FLOAT16"},
    "FLOOR_DIV": {2: "FLOAT32", 3: "INT8 INT16"},
    "FLOOR_MOD": {2: "INT8 INT16"},
    "FULLY_CONNECTED": {
        3: "hybrid",
        4: "INT8",
        5: "keep_num_dims",
        7: "INT16",
        8: "sparse",
        9: "hybrid+asymmetric_quantize_inputs",
        10: "by_INT4",
        11: "INT16+quantized_bias_type",
        12: "hybrid+per_channel",
        13: "INT16+by_INT4",
        14: "by_INT2",
    },
    "GATHER": {2: "INT8", 3: "BOOL", 4: "INT16", 5: "batch_dims", 6: "by_INT16", 7: "INT4"},
    "GATHER_ND": {2: "STRING", 3: "INT16", 4: "by_INT16", 5: "BOOL"},
    "GELU": {2: "INT8 UINT8"},
    "GREATER": {2: "INT8", 3: "FLOAT16"},
    "LESS_EQUAL L2_NORMALIZATION LOG_SOFTMAX SPACE_TO_DEPTH DEPTH_TO_SPACE SPLIT_V SUM "
    "SQUARED_DIFFERENCE": {2: "INT8"},
    "LEAKY_RELU": {2: "INT16"},
    "MAXIMUM MINIMUM": {2: "INT8", 3: "rank5+broadcasts", 4: "INT16"},
    "MUL": {
        2: "INT8",
        3: "scales_up",
        4: "INT16",
        5: "INT64",
        6: "COMPLEX64",
        7: "INT16+unquantized UINT32",
        8: "FLOAT16",
    },
    "NOT_EQUAL": {2: "INT8", 3: "STRING", 4: "INT16"},
    "PACK": {2: "INT8", 3: "INT16", 4: "UINT32"},
    "PAD PADV2": {2: "INT8", 3: "INT16", 4: "rank5", 5: "BOOL"},
    "QUANTIZE": {2: "to_INT16", 3: "per_channel", 4: "INT4 to_INT4", 5: "UINT4 to_UINT4"},
    "RANGE": {2: "INT64"},
    "RELU": {2: "INT8 UINT8", 3: "INT16"},
    "RESIZE_BILINEAR": {2: "INT8", 3: "half_pixel_centers", 4: "INT16"},
    "RESIZE_NEAREST_NEIGHBOR": {2: "INT8", 3: "half_pixel_centers align_corners", 4: "INT16"},
    "REVERSE_V2": {2: "BOOL", 3: "INT8"},
    "SELECT": {2: "INT8", 3: "rank5", 4: "UINT32"},
    "SELECT_V2": {2: "UINT32"},
    "SIGN": {2: "INT32"},
    "SLICE": {2: "INT8", 3: "STRING", 4: "INT16", 5: "rank5", 6: "UINT32", 7: "INT4", 8: "FLOAT16"},
    "SOFTMAX": {2: "INT8", 3: "INT16", 4: "FLOAT16"},
    "SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND": {2: "INT8", 3: "rank3", 4: "INT16"},
    "SPLIT": {2: "INT8", 3: "INT32", 4: "INT16"},
    "SQUEEZE": {2: "STRING"},
    "STRIDED_SLICE": {
        2: "INT8",
        3: "BOOL",
        4: "rank5",
        5: "STRING",
        6: "ellipsis_mask new_axis_mask",
        7: "UINT32",
    },
    "SUB": {2: "INT8", 3: "rank5+broadcasts", 4: "INT64", 5: "INT16"},
    "SVDF": {2: "hybrid", 3: "INT8", 4: "hybrid+asymmetric_quantize_inputs"},
    "TILE": {2: "STRING", 3: "INT8"},
    "TRANSPOSE": {
        2: "INT8",
        3: "BOOL",
        4: "rank5",
        5: "INT16",
        6: "rank6",
        7: "INT4",
        8: "rank7 BFLOAT16",
        9: "FLOAT16",
    },
    "TRANSPOSE_CONV": {
        2: "by_INT8",
        3: "operands4",
        4: "fused_activation_function",
        5: "INT16+quantized_bias_type",
    },
    "UNIDIRECTIONAL_SEQUENCE_LSTM": {2: "hybrid", 3: "hybrid+asymmetric_quantize_inputs"},
    "UNPACK": {2: "INT8 UINT8", 3: "BOOL", 4: "INT16", 5: "FLOAT16 BFLOAT16"},
    "WHERE": {2: "FLOAT32 INT8 UINT8 INT32 UINT32 INT64"},
}
VERSIONS = {name: versions for names, versions in _VERSIONS.items() for name in names.split()}
_MAIN_OPERAND = {"FILL": 1, "SELECT": 1, "SELECT_V2": 1, "SPLIT": 1, "TRANSPOSE_CONV": 2}


def version_of(
    builtin: str, operands: Sequence[Value | None], result: Value, options: Table
) -> int:
    """The lowest version of `builtin` that covers these operands, which are in the file's order."""
    if builtin not in VERSIONS:
        return 1
    traits = _traits(builtin, [x for x in operands if x], result, options)
    return max(
        (
            version
            for version, choices in VERSIONS[builtin].items()
            if any(traits.issuperset(choice.split("+")) for choice in choices.split())
        ),
        default=1,
    )


def _traits(builtin: str, operands: list[Value], result: Value, options: Table) -> set[str]:
    x, second = operands[_MAIN_OPERAND.get(builtin, 0)], operands[:2][-1]
    shape, other = x.type.shape or (), second.type.shape or ()
    rank = max(len(shape), len(other))
    scales = [float(v.quant.scale.max()) for v in (x, second, result) if v.quant]
    facts = {
        "scales_up": len(scales) == 3 and scales[0] * scales[1] >= scales[2],
        "any": True,
        x.dtype.name: True,
        f"by_{second.dtype.name}": True,
        f"last_{operands[-1].dtype.name}": True,
        f"to_{result.dtype.name}": True,
        f"operands{len(operands)}": True,
        "rank3": len(shape) == 3,
        "rank5": rank >= 5,
        "rank6": rank >= 6,
        "rank7": rank >= 7,
        "unquantized": not x.quant,
        "hybrid": x.dtype is DType.FLOAT32 and second.dtype.bits <= 8,
        "per_channel": any(v.quant and not v.quant.per_tensor for v in (second, result)),
        "sparse": "sparsity" in second.extra,
        "broadcasts": shape != other,
        "grouped": shape[-1:] != other[-1:] and all(isinstance(n, int) for n in shape[-1:]),
        "dilated": max(options.get("dilation_w_factor", 1), options.get("dilation_h_factor", 1))
        > 1,
    }
    # These are the names of the enum values that are 0.
    is_set = {name for name, value in options.items() if value and value not in ("NONE", "FLOAT32")}
    return is_set | {trait for trait, holds in facts.items() if holds}

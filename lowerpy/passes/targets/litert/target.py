"""LiteRT's builtin kernels, tuned for XNNPACK."""

from lowerpy.ir import DType, Node, ops
from lowerpy.passes.legalize.empty import NO_EMPTY_BROADCAST, NO_EMPTY_ROWS
from lowerpy.passes.target import Preferences, Target
from lowerpy.passes.targets.litert import (
    batches,
    empty,
    faults,
    integers,
    kernels,
    older,
    regroup,
    values,
    xnnpack,
)

_PLAIN_TYPES = {DType.FLOAT32, DType.INT32, DType.INT64, DType.BOOL}


def _keeps(node: Node, is_made_for_it: bool) -> bool:
    """The table lists what conversions need.

    A TFLite file may use many rarer forms that LiteRT runs.
    """
    op, ends = node.op, (*node.operands, *node.outputs)
    if isinstance(op, ops.Opaque | ops.Call):
        return not (isinstance(op, ops.Opaque) and op.custom)
    if isinstance(op, ops.Conv2D | ops.DepthwiseConv2D) and not node.inputs[2]:
        return False
    return is_made_for_it and any(x.quant or x.encoded or x.dtype not in _PLAIN_TYPES for x in ends)


TARGET = Target(
    "litert",
    kernels.KERNELS,
    *kernels.LIMITS,
    format="tflite",
    keeps=_keeps,
    runtime="litert",
    empty_limits=(NO_EMPTY_BROADCAST, NO_EMPTY_ROWS),
    faults=(*values.FAULTS, *empty.FAULTS, *faults.FAULTS, *older.FAULTS),
    prefers=Preferences(integer=integers.is_in_xnnpack),
    # `suit-xnnpack` undoes forms that other passes prefer, so it runs last.
    tuning=(integers.PASS, regroup.PASS, xnnpack.PASS, batches.PASS),
)

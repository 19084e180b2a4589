"""Do without 16-bit integers, once the inputs and outputs have none."""

from lowerpy.ir import DType, Value, build, ops
from lowerpy.passes.rules import rule


@rule(ops.Cast)
def wrap_in_int32(op: ops.Cast, x: Value) -> Value | None:
    """cast(int16(x))  ->  cast(int32(x), wrapped around as int16 would)."""
    if not (x.node and isinstance(x.op, ops.Cast) and x.dtype in (DType.INT16, DType.UINT16)):
        return None
    wide, low = build.cast(x.node.inputs[0], DType.INT32), x.dtype.bounds[0]
    return build.cast((wide % 2**16 - low) % 2**16 + low, op.dtype)

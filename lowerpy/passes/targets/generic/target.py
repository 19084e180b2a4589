"""The forms that LiteRT runs and ONE's compilers import."""

from lowerpy.formats.operators import BY_BUILTIN
from lowerpy.ir import DType, Node, ops
from lowerpy.passes.legalize import limits
from lowerpy.passes.operands import row_name
from lowerpy.passes.target import Kernel, Target
from lowerpy.passes.targets.generic import luci, portable
from lowerpy.passes.targets.litert import kernels


def _for_luci(kernel: Kernel, name: str) -> Kernel:
    types = [label for label in kernel.types if name not in luci.NO_INT8 or "i8" not in label]
    return Kernel((name,), tuple(types), kernel.rank, kernel.limits + luci.BY_OP.get(name, ()))


def _keeps(node: Node, is_made_for_it: bool) -> bool:
    """luci reads many forms that no conversion needs, and any custom operator."""
    op, name = node.op, row_name(node.op)
    if isinstance(op, ops.Opaque) and op.custom:
        return not op.is_defined
    if isinstance(op, ops.Opaque):
        row = BY_BUILTIN.get(name)
        is_read = name in luci.OPAQUE or (row and row.op.__name__ not in luci.LACKING)
    else:
        is_read = name not in luci.LACKING
    if not is_read or (name in luci.NO_INT8 and node.inputs[0].dtype is DType.INT8):
        return False
    return all(limit.holds(node) for limit in (luci.KNOWN_TYPES, *luci.BY_OP.get(name, ())))


TARGET = Target(
    "generic",
    [
        _for_luci(kernel, name)
        for kernel in kernels.KERNELS
        for name in kernel.names
        if name not in luci.LACKING
    ],
    *kernels.LIMITS,
    luci.KNOWN_TYPES,
    limits.NO_BLOCKS,
    interface=luci.TYPES,
    keeps=_keeps,
    fallback=portable.TARGET,
    lenient=True,
    empty_limits=portable.TARGET.empty_limits,
    faults=[*portable.TARGET.faults, luci.IGNORED_BLOCKS],
    prefers=portable.TARGET.prefers,
)

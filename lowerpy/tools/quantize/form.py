"""The form that a mode and a target ask for."""

import copy
from typing import NamedTuple

from lowerpy.errors import Unsupported
from lowerpy.ir import DType, Model, Node, Op, Value, ops
from lowerpy.ir.quantization import for_range
from lowerpy.passes.interface.types import QUANTIZED, requested_types
from lowerpy.passes.manager import Context
from lowerpy.passes.operands import data_positions
from lowerpy.passes.quantization import narrow
from lowerpy.passes.target import Target


class Form(NamedTuple):
    """`dtype` is that of activations, and `ends` are the inputs and outputs that need a scale."""

    target: Target
    dtype: DType
    ends: frozenset[Value]

    @property
    def weight_type(self) -> DType:
        return DType.UINT8 if self.dtype is DType.UINT8 else DType.INT8

    @property
    def per_channel(self) -> bool:
        """uint8 kernels take only one scale for their weights."""
        return self.weight_type is DType.INT8

    @property
    def throughout(self) -> bool:
        """Whether any integer kernel is better than float, as on an NPU."""
        return self.target.prefers.integer is None

    @property
    def blocks(self) -> narrow.Form | None:
        """The form of a target's dense weights, where blocks under float data are its fastest."""
        form = narrow.dense_form(self.target, 8)
        return form if form and form.block and not self.ends else None

    def has_kernel(self, node: Node, op: Op | None = None) -> bool:
        """Whether the target wants the node, or another op on its first operand, in integers."""
        quant = for_range(-1, 1, self.dtype)
        inputs = [node.inputs[0]] * op.arity[0] if op else list(node.inputs)
        twin = Node(
            op or node.op, inputs, [y.type.with_dtype(self.dtype, quant) for y in node.outputs]
        )
        for at in filter(inputs.__getitem__, data_positions(twin)):
            dtype = self.weight_type if at and isinstance(twin.op, ops.Linear) else self.dtype
            inputs[at] = Value(inputs[at].type.with_dtype(dtype, quant))
        twin.inputs = tuple(inputs)
        if twin.op.only_moves or isinstance(twin.op, ops.MaxPool2D):
            return bool(self.target.kernels(twin)) or isinstance(twin.op, ops.ResizeNearest)
        return self.target.wants_integer(twin)


def settle_form(model: Model, context: Context, mode: str) -> Form:
    """The form, with `context.target` changed to prefer it."""
    target, prefers = context.target, context.target.prefers
    wanted = requested_types(model, context.io_type)[0] if context.io_type else {}
    ends = frozenset(end.value for end, dtype in wanted.items() if dtype in QUANTIZED)
    dtype = DType.INT16 if mode == "int16" else prefers.byte_type
    kernel = {DType.INT16: "qi16*qi8", DType.INT8: "qi8", DType.UINT8: "qu8"}[dtype]
    if not target.has(ops.Conv2D(), kernel):
        lack = f"{target.name} has no {dtype.name.lower()} kernels"
        if not (target.fallback and target.fallback.has(ops.Conv2D(), kernel)):
            raise Unsupported(f"{lack}; choose another --quantize mode or --target")
        context.will_not_run.append(f"{lack}; the file is for --target {target.fallback.name}")
        target = target.fallback
    # int16 and integer ends are asked for on behalf of hardware that has nothing but integers.
    if dtype is DType.INT16:
        prefers = prefers._replace(activations=(*prefers.activations, dtype), integer=None)
    elif ends and dtype is DType.INT8:
        prefers = prefers._replace(integer=None)
    context.target = copy.copy(target)
    context.target.prefers = prefers
    return Form(context.target, dtype, ends)

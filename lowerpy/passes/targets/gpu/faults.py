"""What the accelerator gets wrong, and the rules that keep clear of it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lowerpy.ir import DType, Graph, Model, Node, Op, Value, build, constant, ops
from lowerpy.ir.entries import entry_points
from lowerpy.ir.folding import constant_results
from lowerpy.passes.legalize import rounding
from lowerpy.passes.legalize.faults import Output
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.rules import rewrite, rule
from lowerpy.passes.target import Fault, Target
from lowerpy.passes.targets.gpu.images import RANK, is_fixed, raised
from lowerpy.passes.targets.litert import faults as on_cpu, values

_OF_CPU_OPERATORS = {
    on_cpu.size_branches_late,
    on_cpu.compute_output_in_the_run,
    on_cpu.set_flat_boxes_apart,
}
_SAFE_TWICE = (ops.EltwiseAdd, ops.EltwiseMul, ops.TensorConcat)


def _copied(x: Value) -> Value:
    """A copy that the accelerator does not see through. It runs within the kernel before it."""
    if x.dtype is DType.BOOL:
        return build.reshape(ops.EltwiseNot()(ops.EltwiseNot()(raised(x))), x.shape)
    lowest = np.full((1,) * RANK, -np.inf if x.dtype.is_float else x.dtype.bounds[0])
    y = build.maximum(raised(x), constant(lowest, x.dtype, x.quant))
    return build.reshape(y, x.shape)


@rule(ops.Pool2D, ops.Convolution, ops.EltwiseAdd, quantized=True)
def hide_padding(op: Op, *inputs: Any, node: Node) -> Sequence[Value] | None:
    """op(pad(x))  ->  op(copy(pad(x))), unless op's own padding is the same thing."""

    def is_merged(x: Value | None) -> bool:
        if not (x and x.node and isinstance(x.op, ops.Padded)):
            return False
        has_zeros = isinstance(x.op, ops.TensorConstantPad) and x.node.inputs[2] is None
        return isinstance(op, ops.Pool2D) or not has_zeros

    if not any(map(is_merged, inputs)):
        return None
    return node.rebuilt(*(_copied(x) if is_merged(x) else x for x in inputs))


@rule(ops.Conv2D, quantized=True)
def stride_by_pooling(op: ops.Conv2D, x: Value, w: Value, bias: Value, *, node: Node) -> Any:
    """A strided 1x1 convolution with int8 weights  ->  a strided 1x1 pool, and no stride."""
    if not (w.quant and w.shape[1:3] == (1, 1) and max(op.stride) > 1):
        return None
    is_idle = x.shape[1:3] == node.output.shape[1:3]
    picked = x if is_idle else ops.MaxPool2D((1, 1), stride=op.stride)(x)
    return node.rebuilt(picked, w, bias, op=op.replace(stride=(1, 1)))


@rule(Op, quantized=True)
def copy_repeated_operand(op: Op, *inputs: Any, node: Node, target: Target) -> Any:
    """op(x, x)  ->  op(x, copy(x))."""
    repeats = [bool(x) and x in inputs[:at] and not is_fixed(x) for at, x in enumerate(inputs)]
    if not any(repeats) or isinstance(op, _SAFE_TWICE) or not target.supports(node):
        return None
    return node.rebuilt(*(_copied(x) if again else x for x, again in zip(inputs, repeats)))


@rule(Output, quantized=True)
def copy_input_to_output(op: Output, y: Value, *, graph: Graph) -> Value | None:
    """An output that is an input  ->  a copy of it."""
    return _copied(y) if op.of_entry_point and y in graph.inputs and y.type.is_static else None


@rule(*on_cpu.protect_shared_memory.roots, quantized=True)
def copy_shared_memory(op: Op, *inputs: Value, node: Node, graph: Graph) -> Any:
    """op(reshape(x))  ->  op(copy(reshape(x))), where the CPU would overwrite x."""
    if (cure := on_cpu.protect_shared_memory.apply(node, graph, None)) is None:
        return None
    exposed = [reader.inputs[0] for reader in cure.idle]
    return node.rebuilt(*(_copied(x) if x in exposed else x for x in inputs))


def list_in_graph_order(model: Model) -> list[str]:
    def ordered(places: Mapping[str, int]) -> dict[str, int]:
        return dict(sorted(places.items(), key=lambda entry: entry[1]))

    model.signatures = [
        signature._replace(inputs=ordered(signature.inputs), outputs=ordered(signature.outputs))
        for signature in model.signatures
    ]
    return []


def _undoes_rounding(node: Node) -> bool:
    return isinstance(node.op, ops.Cast) and node.inputs[0].op == ops.Cast(DType.FLOAT16)


FAULTS = (
    # Rounding by arithmetic, as for onert, would overflow where the GPU computes in float16.
    Fault(
        "in float32 the accelerator skips a cast to float16 and back, and with it the rounding",
        "a warning",
        affects=_undoes_rounding,
    ),
    *(fault for fault in on_cpu.FAULTS if not _OF_CPU_OPERATORS.isdisjoint(fault.rules)),
    Fault(
        "The CPU computes in place in a reshaped tensor whose original is still needed",
        "a copy",
        (copy_shared_memory,),
    ),
    Fault("`QUANTIZE` rounds halves away from zero", "a `ROUND`", (rounding.round_ties_to_even,)),
    Fault(
        "It finds no NaN in a fully masked row", "a test of each mask", (values.find_masked_rows,)
    ),
    Fault("`RESHAPE` miscomputes a change of quantization", "arithmetic"),
    Fault("Below rank 4, many operators work along the wrong axis", "rank 4 throughout"),
    Fault("`LEAKY_RELU` is wrong for a slope outside 0 to 1", "its formula"),
    Fault("`POW` drops the sign of its base", "a product with that sign"),
    Fault("`REVERSE_V2` mixes up channels", "`GATHER`"),
    Fault("`TOPK_V2` gives wrong values for most widths", "rank 5, which stays on the CPU"),
    Fault("`CUMSUM` ignores its options", "flips and shifts"),
    Fault("`FULLY_CONNECTED` is wrong with computed weights", "`BATCH_MATMUL`"),
    Fault("`PADV2` with infinity does not compile, and gives zeros", "`CONCATENATION`"),
    Fault("`TRANSPOSE_CONV` shifts its result under SAME padding", "VALID, and a slice"),
    Fault("A 1x1 convolution with int8 weights ignores its groups", "one for each group"),
    Fault("`DYNAMIC_UPDATE_SLICE` writes to the wrong place below rank 4, as in loops", "rank 4"),
    Fault(
        "It merges a pad into the next pool, convolution or sum, whatever the pad's value",
        "a copy between them",
        (hide_padding,),
    ),
    Fault(
        "A 1x1 convolution with int8 weights ignores its stride",
        "a strided pool before it",
        (stride_by_pooling,),
    ),
    Fault(
        "It declines or aborts on an operator that reads one tensor twice",
        "a copy",
        (copy_repeated_operand,),
    ),
    Fault(
        "`CompiledModel` orders buffers as the graph does, whatever the signature says",
        "signatures that list their names in the graph's order",
        amend=list_in_graph_order,
    ),
    Fault("An output that is also an input stays zero", "a copy", (copy_input_to_output,)),
)


@rule(ops.Dequantize)
def widen_now(op: Op, x: Value, *, node: Node) -> list[Value] | None:
    """dequantize(float16 constant)  ->  float32 constant."""
    return constant_results(node)


def settle_partition(model: Model, context: Context) -> Counter[str]:
    """Deal with what stays on the CPU for the whole file's sake, and not for a node's."""
    for entry in entry_points(model):
        context.will_not_run += [
            f"{end} is a constant, which the CPU copies"
            for end, value in entry.described_ends()
            if value.is_constant
        ]
    if not all(x.type.is_static for node in model.all_nodes() for x in node.outputs):
        context.will_not_run.append(
            "some shapes depend on the data, so the accelerator refuses the whole model"
        )
    # The accelerator takes the Dequantize of a float16 weight only if it takes everything else.
    has_casts = any(x.dtype is DType.INT64 for x in (*model.main.inputs, *model.main.outputs))
    if context.will_not_run or not has_casts:
        return Counter()
    if widened := rewrite(model.main, [widen_now], context):
        context.notes.append(
            "float16 weights are stored as float32, since beside an int64 cast the CPU would have "
            "to widen them; --io-type int32 keeps them small"
        )
    return widened


PASS = Pass(
    "settle-partition",
    "for gpu, mend or report what splits the GPU partition",
    settle_partition,
    False,
)

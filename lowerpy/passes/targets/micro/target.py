"""TFLite Micro's kernels, in the forms that Vela maps to an Ethos-U."""

from collections import Counter

from lowerpy.ir import DType, Model, Node, ops
from lowerpy.ir.entries import entry_point
from lowerpy.passes import schedule
from lowerpy.passes.legalize import rounding
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.operands import data_operands, elements, label
from lowerpy.passes.target import Fault, Preferences, Target
from lowerpy.passes.targets.litert import values
from lowerpy.passes.targets.micro import arena, integers, kernels, lstm, spellings


def suit_interface(model: Model, context: Context) -> Counter[str]:
    ends = entry_point(model, None).described_ends()
    context.will_not_run += [f"{end} is empty" for end, x in ends if 0 in (x.type.shape or ())]
    if not (dropped := len(model.graphs) - 1):
        return Counter()
    keys = ", ".join(repr(signature.key) for signature in model.signatures if signature.graph)
    context.notes.append(
        f"left out {keys or 'unused graphs'}: Micro calls only the first signature"
    )
    model.signatures = [signature for signature in model.signatures if not signature.graph]
    del model.graphs[1:]
    return Counter(dropped=dropped)


def _keeps(node: Node, is_made_for_it: bool) -> bool:
    """Rarer forms that Micro runs, and that no conversion makes."""
    op, types = node.op, [label(x) for x in (*data_operands(node), *node.outputs)]
    if isinstance(op, ops.Conv2D | ops.DepthwiseConv2D | ops.FullyConnected):
        return types == ["qi8", "qi4", "qi8"]
    if isinstance(op, ops.Cast):
        return {"u32", "i32", "i16", "i8", "f32"}.issuperset(types)
    if isinstance(op, ops.Quantize):
        return types[0] in ("qi8", "qi16") and types[1] in ("qi8", "qi16", "qi32")
    return isinstance(op, ops.TensorSoftmax) and types == ["qi8", "qi16"]


_INTERFACE = Pass(
    "suit-micro-interface", "for micro, keep only the first signature", suit_interface, False
)
_FAULTS = (
    Fault("It crashes on a file with several signatures", "only the first, with a note"),
    Fault("int8 `RELU6` ignores its result's scale", "`ADD` with the clamp fused"),
    Fault("int32 arithmetic ignores a fused activation", "an operator of its own"),
    Fault("`SPACE_TO_BATCH_ND` pads with whatever is in memory", "`PAD` and `TRANSPOSE`"),
    Fault("`DEQUANTIZE` and `EMBEDDING_LOOKUP` use only the first scale", "arithmetic"),
    Fault("`QUANTIZE` rounds halves away from zero", "a `ROUND`", (rounding.round_ties_to_even,)),
    Fault("`ADD` makes minus infinity finite", "a test of each mask", (values.find_masked_rows,)),
    Fault(
        "`REDUCE_MAX` gives the lowest float for minus infinity",
        "a test for that float",
        (spellings.compare_with_lowest_float,),
    ),
    Fault(
        "Micro casts no int64 or float16; --io-type int32 or float32 retypes inputs and outputs",
        "nothing",
        affects=lambda node: isinstance(node.op, ops.Cast) and elements(node) & {"i64", "f16"},
        refuses=True,
    ),
)

TARGET = Target(
    "micro",
    kernels.KERNELS,
    *kernels.LIMITS,
    format="tflite",
    runtime="micro",
    keeps=_keeps,
    faults=_FAULTS,
    prefers=Preferences(activations=(DType.INT8, DType.UINT8, DType.INT16)),
    tuning=(_INTERFACE, integers.PASS),
    fixed_shapes=True,
    rewrites=(
        integers.compute_signed,
        integers.quantize_by_way_of_int8,
        integers.compute_in_int16,
        integers.look_up_function,
        spellings.dequantize_operands,
        spellings.raise_by_logarithm,
        spellings.floor_quotient,
        spellings.fill_by_broadcasting,
    ),
    finishing=(lstm.PASS, schedule.PASS),
    arena=arena.estimate,
)

"""Carry a source's quantization over into the target's integer and hybrid operators."""

from collections import Counter
from collections.abc import Callable

from lowerpy.ir import Graph, Model
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.quantization import four_bit, half, hybrid, integer, storage
from lowerpy.passes.rules import rewrite


def _pass(name: str, description: str, run: Callable[[Graph, Context], Counter[str]]) -> Pass:
    """A TFLite or circle source has already chosen which of its operators are integer, so it is left alone."""
    step = Pass.per_graph(name, description, run)

    def run_unless_chosen(model: Model, context: Context) -> Counter[str]:
        return Counter() if model.is_flatbuffer else step.run(model, context)

    return step._replace(run=run_unless_chosen)


SINK = _pass(
    "sink-dequantize",
    "move and look up quantized and float16 data before widening it",
    storage.sink,
)
INTEGER = _pass("make-integer", "dequantize, op, quantize to one integer operator", integer.make_integer_ops)
HYBRID = _pass(
    "make-hybrid",
    "dynamically quantized products to hybrid operators",
    lambda graph, context: rewrite(graph, [hybrid.make_hybrid]),
)
HALF = _pass("widen-float16", "compute in float32, with the weights left in float16", half.widen_float16)
FOUR_BIT = _pass(
    "keep-four-bits",
    "dense layers on 4-bit weights to hybrid operators",
    four_bit.keep_four_bits,
)
BEFORE_LAYOUT = (HALF, HYBRID, SINK)
AFTER_FUSION = (INTEGER, FOUR_BIT)

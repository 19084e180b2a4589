"""Spell out a TFLite source's custom operators and rare forms, where the target lacks them.

This comes first, so that resizing, quantizing and fusing see ordinary ops.
"""

from typing import Any

from lowerpy.ir import Node, Value, build, ops
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.rules import rule


def _stays(node: Node, context: Context) -> bool:
    target = context.target
    is_kept = target.keeps and target.keeps(node, context.made_for_target)
    return bool(is_kept or context.is_verbatim or target.supports(node))


@rule(ops.Opaque, quantized=True)
def spell_out_custom(op: ops.Opaque, *inputs: Any, node: Node, context: Context) -> Any:
    """Detection post-processing, a MediaPipe or a Flex operator  ->  its definition."""
    if not op.custom or _stays(node, context) or not (results := op.expand(*inputs)):
        return None
    for y in node.outputs:
        # Files declare any shape for these results, and only the custom kernel corrects it.
        y.extra = {key: value for key, value in y.extra.items() if key != "declared"}
    return results


@rule(ops.Recurrent, quantized=True)
def unroll_stateless_layer(op: ops.Recurrent, *inputs: Any, node: Node, context: Context) -> Any:
    """A recurrent layer whose state the graph computes anew on every call  ->  its steps."""
    is_fresh = all(inputs[at].node and inputs[at].uses == 1 for at in op.state_at)
    return op.without_state(node, inputs)[0] if is_fresh and not _stays(node, context) else None


@rule(ops.Cast)
def cast_real_part(op: ops.Cast, z: Value, *, node: Node, context: Context) -> Value | None:
    """cast(complex)  ->  cast(real(complex))."""
    if z.dtype.numpy.kind != "c" or op.dtype.numpy.kind == "c" or _stays(node, context):
        return None
    return build.cast(ops.ComplexReal()(z), op.dtype)


PASS = Pass.of_rules(
    "lower-custom",
    "replace known custom operators by standard ones",
    [spell_out_custom, unroll_stateless_layer, cast_real_part],
    optional=False,
)

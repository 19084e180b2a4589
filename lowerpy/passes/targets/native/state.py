"""Recurrent layers that have no kernel: plain ops, and a step that stores the state."""

from typing import Any

from lowerpy.ir import Node, TensorType, Value, build, ops
from lowerpy.ir.ops.control import Stateful
from lowerpy.passes.rules import Note, rule


class StoreState(Stateful):
    """Passes on its first `count` operands. The rest are pairs: a variable and its next value."""

    count: int

    def infer(self, *operands: Value) -> list[TensorType]:
        return [x.type for x in operands[: self.count]]


@rule(ops.Recurrent, quantized=True)
def spell_out_recurrence(
    op: ops.Recurrent, *inputs: Any, node: Node, note: Note
) -> list[Value] | None:
    """layer(x, state)  ->  its definition, whose next state is then stored."""
    if any(inputs[at].is_variable and node.inputs[at].uses > 1 for at in op.state_at):
        return None  # Nothing would keep another layer's reads after this one's store.
    if inputs[0].quant:
        note(node, "computed in float, for want of an integer kernel")
    results, following = op.without_state(node, inputs)
    pairs = [
        (inputs[at], build.requantize(value, inputs[at]))
        for at, value in zip(op.state_at, following)
        if inputs[at].is_variable
    ]
    return list(StoreState(len(results)).results(*results, *(x for pair in pairs for x in pair)))

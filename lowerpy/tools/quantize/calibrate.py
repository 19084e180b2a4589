"""From samples to ranges, factors and means, and to the nodes that the data keeps in float."""

from collections.abc import Callable, Iterator

import numpy as np

from lowerpy.ir import Model, Node, Value, ops
from lowerpy.ir.quantization import ResultScale, fixed_result, result_scale
from lowerpy.tools.quantize.calibration import Calibration
from lowerpy.tools.quantize.channels import Channels
from lowerpy.tools.quantize.dataset import Subset
from lowerpy.tools.quantize.equalize import equalize
from lowerpy.tools.quantize.form import Form
from lowerpy.tools.quantize.gradients import sensitivities
from lowerpy.tools.quantize.observe import Statistics
from lowerpy.tools.quantize.placement import needing_ranges, place
from lowerpy.tools.quantize.ranges import Evidence, choose_ranges

# No real activation is this large, and a term that is never above 0 and goes this low is a mask.
_HUGE, _MASKING = 1e8, -99
# Parts of a result whose ranges are this far apart are different things, such as boxes and scores.
_FAR_APART = 8
# A bounded function's fixed scale is too coarse for results below this many of its steps.
_FEWEST_STEPS = 30


class _Doubts:
    """The reasons that the data gives for leaving nodes in float."""

    def __init__(self, model: Model, form: Form, seen: dict[Value, Statistics]) -> None:
        self.seen, self.form = seen, form
        self.reasons: dict[Node, str] = {}
        self.apart: set[Value] = set()
        for graph in model.all_graphs():
            self._find_masks(graph.nodes)
            if not form.ends and form.dtype.bits == 8:
                self._look_at_the_end(graph.nodes)

    def _find_masks(self, nodes: list[Node]) -> None:
        masked: set[Value] = set()
        for node in nodes:
            ends = list(
                self._extremes(
                    *node.operands[: 1 if isinstance(node.op, ops.Linear) else None], *node.outputs
                )
            )
            is_huge = not all(low > -_HUGE and high < _HUGE for low, high in ends)
            adds_mask = isinstance(node.op, ops.EltwiseAdd) and any(
                low <= _MASKING and high == 0 for low, high in ends
            )
            if is_huge or adds_mask or not masked.isdisjoint(node.inputs):
                self.reasons[node] = "it has a mask or infinities, which no scale can hold"
                masked.update(node.outputs if adds_mask or node.op.only_moves else ())

    def _extremes(self, *values: Value) -> Iterator[tuple[float, float]]:
        for x in values:
            if x in self.seen:
                yield self.seen[x].low.min(), self.seen[x].high.max()
            elif x.is_constant and x.dtype.is_float and x.data.size:
                yield x.data.min(), x.data.max()

    def _look_at_the_end(self, nodes: list[Node]) -> None:
        """After the last layers, floats cost little and no later layer rounds them again."""
        before_layer: set[Value] = set()
        last = []
        for node in reversed(nodes):
            is_last = before_layer.isdisjoint(node.outputs)
            if not is_last or isinstance(node.op, ops.Linear):
                before_layer.update(node.operands)
            if is_last and node.outputs and node.outputs[0] in self.seen:
                last.append(node)
        for node in reversed(last):
            own = self.seen[node.outputs[0]]
            spans = [high - min(low, 0) for low, high in self._extremes(*node.operands)]
            if isinstance(node.op, ops.Linear):
                narrowest = own.span.min(initial=np.inf, where=own.span > 0)
                if own.span.max() > 2 * _FAR_APART * narrowest:
                    self.apart.add(node.output)
            elif not self.apart.isdisjoint(node.inputs):
                self.reasons[node] = "its channels have very different ranges"
            elif isinstance(node.op, ops.TensorConcat | ops.TensorStack):
                if max(spans) > _FAR_APART * min(spans):
                    self.reasons[node] = "it joins tensors of very different ranges"
            elif result_scale(node.op) is ResultScale.FIXED and not self.form.throughout:
                step = fixed_result(node.op, self.form.dtype).scale.item()
                if np.sqrt(own.power.mean()) < _FEWEST_STEPS * step:
                    self.reasons[node] = "its results are too small for the integer kernel's scale"


def calibrate(
    model: Model,
    form: Form,
    seen: dict[Value, Statistics],
    samples: Subset,
    keep_float: Callable[[Node], bool],
) -> Calibration:
    doubts = _Doubts(model, form, seen)
    in_float = {
        n.outputs[0]: why for n, why in doubts.reasons.items() if n.outputs and n.outputs[0] in seen
    }
    placement = place(model, form, keep_float, in_float, seen)
    integer = [node for node in model.all_nodes() if node in placement.integer]
    readers: dict[Value, list[Node | None]] = {}
    for graph in model.all_graphs():
        readers |= {x: list(nodes) for x, nodes in graph.consumers().items()}
        for y in graph.outputs:
            readers.setdefault(y, []).append(None)
    traced = samples.shown("tracing errors")
    evidence = Evidence(seen, *sensitivities(model, traced, seen), readers, doubts.apart)
    wanted = [x for node in integer for x in needing_ranges(node, placement.integer)]
    ends = [x for x in seen if x in form.ends and x.node not in placement.integer]
    wanted = list(dict.fromkeys(wanted + [x for x in ends if seen[x].span.max() < _HUGE]))
    factors = equalize(Channels(model, form, placement.integer), form, integer, wanted, evidence)
    read = (node.inputs[0] for node in integer if isinstance(node.op, ops.Linear))
    means = {x: seen[x].mean.astype(np.float32) for x in read}
    ranges = choose_ranges(integer, wanted, evidence, factors, form.dtype)
    return Calibration(ranges, factors, means, in_float)

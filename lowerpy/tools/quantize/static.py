"""The modes with integer activations: calibrate, choose each node's precision, and mark."""

from collections.abc import Callable

from lowerpy.ir import DType, Model, Node, ops
from lowerpy.passes.findings import Findings
from lowerpy.passes.operands import CONVERSIONS
from lowerpy.passes.plan import Plan
from lowerpy.tools.quantize import calibration
from lowerpy.tools.quantize.calibrate import Doubts, calibrate
from lowerpy.tools.quantize.channels import Channels
from lowerpy.tools.quantize.damage import measure_damage
from lowerpy.tools.quantize.dataset import Dataset
from lowerpy.tools.quantize.form import settle_form
from lowerpy.tools.quantize.marking import Precision, Scheme
from lowerpy.tools.quantize.observe import observe
from lowerpy.tools.quantize.placement import KEPT, Objection, Placement, needing_ranges, place
from lowerpy.tools.quantize.prepare import prepare
from lowerpy.tools.quantize.request import Request

# Damage is measured on this many samples for the summary, and on this many to decide by it.
_TO_TELL, _TO_DECIDE = 4, 32


class Static:
    """`scheme` is the choice for the plan's model, and `damage` what each layer costs in it."""

    def __init__(
        self, plan: Plan, request: Request, data: Dataset | None, keep_float: Callable[[Node], bool]
    ) -> None:
        model = plan.model.copy()
        prepare(model, plan.context)
        form = settle_form(model, plan.context, str(request.mode))

        def placed(objection: Objection) -> Placement:
            return place(model, form, lambda node, integer: KEPT if keep_float(node) else objection(node, integer))

        numbers = calibration.load(request.ranges, model) if request.ranges else None
        seen, patches = observe(model, data.calibration.shown("calibrating") if data else ())
        self.reasons: dict[Node, str] = {}
        if numbers is None:
            assert data
            doubts = Doubts(model, form, seen)
            placement = placed(doubts.about)
            numbers, self.reasons = calibrate(model, doubts, placement, data), placement.reasons
            lack = lambda node, integer: None if node in placement.integer else "it has no range"
        else:
            ranges = numbers.ranges
            lack = lambda node, integer: None if ranges.keys() >= set(needing_ranges(node, integer)) else "it has no range"
        integer, tables, reasons = placed(lack)
        self.reasons = reasons | self.reasons
        channels = Channels(model, form, integer)
        numbers = numbers._replace(factors=channels.by_tensor(channels.by_number(numbers.factors)))
        precisions = {node: Precision.INTEGER for node in model.all_nodes() if node in integer}
        precisions |= {node: Precision.WEIGHTS for node in model.all_nodes() if node in tables}
        self.scheme = Scheme.of(model, form, channels, numbers, patches, precisions)
        self.damage: dict[str, float] = {}
        if data:
            is_mixed = request.mode == "mixed"
            traced = data.calibration.thinned(_TO_DECIDE if is_mixed else _TO_TELL)
            damage = measure_damage(self.scheme, traced.shown("measuring damage"), seen, is_mixed)
            if is_mixed:
                from lowerpy.tools.quantize.mixed import mix

                self.scheme = mix(self.scheme, damage, seen, plan, data, request)
            self.damage = damage.by_layer(self.scheme.precisions)

    def in_float(self, result: Model) -> list[str]:
        """What computes in float once the integer operators are made, and why."""
        reasons = {id(node.origin): reason for node, reason in self.reasons.items()}
        for node, precision in self.scheme.precisions.items():
            if precision is Precision.FLOAT or (precision is not Precision.INTEGER and node not in self.reasons):
                reasons[id(node.origin)] = f"{precision.value}, to reach the SQNR asked for"
        findings = Findings()
        for node in result.all_nodes():
            is_float = any(y.dtype is DType.FLOAT32 for y in node.outputs)
            if is_float and not (node.op.only_moves or isinstance(node.op, (*CONVERSIONS, ops.Nested))):
                findings.add(node, reasons.get(id(node.origin), "it scales channels, or no integer kernel takes its scales"))
        return list(findings.lines())

"""The modes with integer activations: calibrate, choose each node's precision, and mark."""

from collections.abc import Callable

import numpy as np

from lowerpy.files import PathLike
from lowerpy.ir import DType, Model, Node, ops
from lowerpy.passes.findings import Findings
from lowerpy.passes.operands import CONVERSIONS
from lowerpy.passes.plan import Plan
from lowerpy.tools.quantize import calibration
from lowerpy.tools.quantize.calibration import Calibration
from lowerpy.tools.quantize.channels import Channels
from lowerpy.tools.quantize.dataset import Dataset
from lowerpy.tools.quantize.form import settle_form
from lowerpy.tools.quantize.marking import Precision, Scheme, mark
from lowerpy.tools.quantize.observe import observe
from lowerpy.tools.quantize.placement import KEPT, needing_ranges, place
from lowerpy.tools.quantize.prepare import prepare
from lowerpy.tools.quantize.request import Request


class Static:
    def __init__(
        self, plan: Plan, request: Request, data: Dataset | None, keep_float: Callable[[Node], bool]
    ) -> None:
        self.model = model = plan.model.copy()
        prepare(model, plan.context)
        form = settle_form(model, plan.context, str(request.mode))
        if request.ranges:
            numbers = calibration.load(request.ranges, model)
        else:
            assert data
            seen = observe(model, data.calibration.shown("calibrating"))
            ranges = {x: np.array([s.low.min(), s.high.max()]) for x, s in seen.items()}
            ranges = {x: r for x, r in ranges.items() if abs(r).max() < 1e8}
            numbers = Calibration(ranges, {}, {x: seen[x].mean for x in ranges})

        def objection(node: Node, integer: set[Node]) -> str | None:
            if keep_float(node):
                return KEPT
            has_ranges = all(x in numbers.ranges for x in needing_ranges(node, integer))
            return None if has_ranges else "it has no range"

        self.placement = placed = place(model, form, objection)
        precisions = dict.fromkeys(placed.integer, Precision.INTEGER)
        precisions |= dict.fromkeys(placed.tables, Precision.WEIGHTS)
        self.scheme = Scheme(
            model, form, Channels(model, form, placed.integer), numbers, precisions
        )

    def marked(self) -> Model:
        return mark(self.scheme)

    def save(self, path: PathLike) -> None:
        calibration.save(self.scheme.calibration, self.model, path)

    def in_float(self, result: Model) -> list[str]:
        """What computes in float once the integer operators are made, and why."""
        reasons = {id(node.origin): reason for node, reason in self.placement.reasons.items()}
        findings = Findings()
        for node in result.all_nodes():
            is_float = any(y.dtype is DType.FLOAT32 for y in node.outputs)
            if is_float and not (
                node.op.only_moves or isinstance(node.op, (*CONVERSIONS, ops.Nested))
            ):
                findings.add(
                    node, reasons.get(id(node.origin), "no integer kernel takes its scales")
                )
        return list(findings.lines())

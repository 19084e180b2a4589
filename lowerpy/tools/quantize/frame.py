"""Run a plan up to its integer operators, with the choice of numbers on the way."""

from collections.abc import Callable
from functools import partial
from typing import Any

from lowerpy.errors import Unsupported
from lowerpy.ir import Model, Node
from lowerpy.passes.manager import PassRecord
from lowerpy.passes.plan import Plan
from lowerpy.tools.data import Samples
from lowerpy.tools.data.stream import StreamSamples
from lowerpy.tools.quantize import calibration, prepare, static
from lowerpy.tools.quantize.damage import damage_by_comparing
from lowerpy.tools.quantize.dataset import split
from lowerpy.tools.quantize.marking import mark
from lowerpy.tools.quantize.report import Report
from lowerpy.tools.quantize.request import STATIC_MODES, Request
from lowerpy.tools.quantize.scoring import score, worst


def quantize(
    plan: Plan,
    request: Request,
    *,
    verify_each: bool = False,
    after: Callable[[Model, PassRecord], None] | None = None,
) -> tuple[list[PassRecord], Report]:
    """Quantize the plan's model, and run the plan to the end of its `quantize` stage.

    A result that falls short of `request.min_sqnr` raises Unsupported.
    """
    request.check()
    model, context, mode = plan.model, plan.context, str(request.mode)
    records = plan.run("lower", verify_each=verify_each, after=after)
    plan.allow_exchanges(prepare.NEEDED)
    if mode in STATIC_MODES:
        prepare.widen_weights(model)
    records += plan.run("optimize", verify_each=verify_each, after=after)
    keep_float, reference, data = request.keeps_float(model), model.copy(), None
    if request.data is not None:
        scaling: dict[str, Any] = {"mean": request.mean, "std": request.std}
        kind = partial(StreamSamples, state=context.state) if context.state else Samples
        samples = kind(request.data, reference, bgr=request.bgr, **scaling)
        data = split(samples, request.progress)

    scheme, reasons, damage = None, dict[Node, str](), dict[str, float]()
    if mode in STATIC_MODES:
        scheme, reasons, damage = static.choose(plan, request, data, keep_float)
        model.graphs = mark(scheme).graphs
    else:
        from lowerpy.tools.quantize.weights import quantize_weights

        quantize_weights(model, context, mode, data.calibration if data else None, keep_float)
    records += plan.run("quantize", verify_each=verify_each, after=after)

    report = Report(mode, 0, 0, {}, static.left_in_float(model, reasons) if scheme else [], damage)
    if data:
        report = report._replace(
            calibrated_on=len(data.calibration),
            held_back=len(data.held_back.members - data.calibration.members),
            scores=score(reference, model, data.held_back.shown("scoring")),
        )
    if data and request.least_sqnr is not None and worst(report.scores) < request.least_sqnr:
        damage = damage or damage_by_comparing(reference, model, list(data.held_back.thinned(4)))
        advice = "" if mode == "mixed" else "; try --quantize mixed, or --keep-float for them"
        raise Unsupported(
            f"{mode} reaches {report.sqnr:.1f} dB, short of the {request.least_sqnr:g} dB asked "
            f"for{report._replace(damage=damage).blame()}{advice}"
        )
    if scheme and request.save_ranges:
        calibration.save(scheme.calibration, scheme.model, request.save_ranges)
    return records, report

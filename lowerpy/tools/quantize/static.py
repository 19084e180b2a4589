"""The modes with integer activations: calibrate, choose each node's precision, and mark."""

from collections import Counter
from collections.abc import Callable

from lowerpy.ir import DType, Model, Node, Value, ops
from lowerpy.passes.operands import CONVERSIONS
from lowerpy.passes.plan import Plan
from lowerpy.tools.quantize import calibration
from lowerpy.tools.quantize.calibrate import calibrate
from lowerpy.tools.quantize.channels import Channels
from lowerpy.tools.quantize.damage import measure_damage
from lowerpy.tools.quantize.dataset import Dataset
from lowerpy.tools.quantize.form import settle_form
from lowerpy.tools.quantize.marking import Precision, Scheme
from lowerpy.tools.quantize.observe import observe, products
from lowerpy.tools.quantize.placement import READS_FLOATS, place
from lowerpy.tools.quantize.prepare import prepare
from lowerpy.tools.quantize.request import Request, layer_name

# Errors are traced on this many samples for the summary, for equalization, and for `mixed`.
_TO_TELL, _TO_EQUALIZE, _TO_DECIDE = 4, 16, 32
# A large model gets fewer, so that they take about this many multiplications.
_MOST_WORK, _FEWEST_TO_DECIDE = 3e10, 10
_LAYERS_NAMED = 3


def choose(
    plan: Plan, request: Request, data: Dataset | None, keep_float: Callable[[Node], bool]
) -> tuple[Scheme, dict[Node, str], dict[str, float]]:
    """The scheme for the plan's model, why nodes stay in float, and each layer's damage."""
    model = plan.model.copy()
    prepare(model, plan.context)
    form = settle_form(model, plan.context, str(request.mode))
    numbers = calibration.load(request.ranges, model) if request.ranges else None
    seen, patches = observe(model, data.calibration.shown("calibrating") if data else ())
    layers = (n for n in model.all_nodes() if isinstance(n.op, ops.Linear))
    work = sum(products(layer, seen) for layer in layers if layer.inputs[1].is_constant)
    affordable = max(int(_MOST_WORK / (work + 1)), _FEWEST_TO_DECIDE)
    if numbers is None:
        assert data
        traced = data.calibration.thinned(min(_TO_EQUALIZE, affordable))
        numbers = calibrate(model, form, seen, traced, keep_float)
    integer, tables, reasons = place(model, form, keep_float, numbers.in_float, numbers.ranges)
    channels = Channels(model, form, integer)
    numbers = numbers._replace(factors=channels.by_tensor(channels.by_number(numbers.factors)))
    precisions = {node: Precision.INTEGER for node in model.all_nodes() if node in integer}
    precisions |= {node: Precision.WEIGHTS for node in model.all_nodes() if node in tables}
    scheme = Scheme.of(model, form, channels, numbers, patches, precisions)
    if not tables and not any(isinstance(node.op, ops.Linear) for node in integer):
        plan.context.notes.append("the model has no float layer that can be quantized")
    if form.blocks:
        scheme = _with_dense_blocks(scheme, form.blocks.block, reasons)
    if not data:
        return scheme, reasons, {}
    is_mixed = request.mode == "mixed"
    traced = data.calibration.thinned(min(_TO_DECIDE, affordable) if is_mixed else _TO_TELL)
    damage = measure_damage(scheme, traced.shown("measuring damage"), seen, is_mixed)
    if is_mixed:
        from lowerpy.tools.quantize.mixed import mix

        data = data._replace(calibration=traced)
        before, scheme = scheme.precisions, mix(scheme, damage, seen, plan, data, request)
        for node, precision in scheme.precisions.items():
            if precision is not before[node]:
                reasons[node] = f"{precision.value}, to reach the SQNR asked for"
    return scheme, reasons, damage.by_layer(scheme.precisions)


def _with_dense_blocks(scheme: Scheme, block: int, reasons: dict[Node, str]) -> Scheme:
    """Dense layers then give floats, and what follows them has no more use for integers."""
    precisions, floats = dict(scheme.precisions), set[Value]()
    for node in scheme.precisions:
        if isinstance(node.op, ops.FullyConnected) and node.inputs[1].shape[1] % block == 0:
            precisions[node] = Precision.HYBRID
            reasons[node] = (
                f"8-bit weights in blocks, the fastest form on {scheme.form.target.name}"
            )
            floats.add(node.output)
        elif not (isinstance(node.op, ops.Linear) or floats.isdisjoint(node.inputs)):
            del precisions[node]
            reasons[node] = READS_FLOATS
            floats.update(node.outputs)
    return scheme.with_precisions(precisions)


def left_in_float(result: Model, reasons: dict[Node, str]) -> list[str]:
    """What computes in float once the integer operators are made, and why."""
    reasons = {n: why for n, why in reasons.items() if any(y.dtype.is_float for y in n.outputs)}
    by_origin = {id(node.origin): reason for node, reason in reasons.items() if node.origin}
    by_name = {y.name: reason for node, reason in reasons.items() for y in node.outputs if y.name}
    groups: dict[str, dict[str, str]] = {}
    for node in result.all_nodes():
        computes = not (node.op.only_moves or isinstance(node.op, (*CONVERSIONS, ops.Nested)))
        if computes and any(y.dtype is DType.FLOAT32 for y in node.outputs):
            reason = by_name.get(node.outputs[0].name) or by_origin.get(id(node.origin))
            # The quantizer's own multiplications by factors belong to no operator of the source.
            if reason or not (isinstance(node.op, ops.EltwiseMul) and node.inputs[1].is_constant):
                group = groups.setdefault(reason or "no integer kernel takes its scales", {})
                group[layer_name(node)] = (node.origin and node.origin.operator) or node.op.name
    return [f"{_listed(group)}: {reason}" for reason, group in groups.items()]


def _listed(operators: dict[str, str]) -> str:
    """From each layer's operator by its name."""
    counts = Counter(operators.values()).most_common()
    kinds = ", ".join(f"{count} {kind}" for kind, count in counts)
    names = ", ".join(map(repr, list(operators)[:_LAYERS_NAMED]))
    return f"{kinds} ({names}{', ...' * (len(operators) > _LAYERS_NAMED)})"

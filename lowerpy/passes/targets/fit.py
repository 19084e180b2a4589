"""Rewrite what the target lacks until everything fits, and say what cannot."""

from collections import Counter
from collections.abc import Iterable, Iterator

from lowerpy.errors import Unsupported
from lowerpy.formats.extras import form_of
from lowerpy.ir import Model, Node, Op, Value, ops
from lowerpy.passes import fold
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.rules import Rule, rewrite, rule
from lowerpy.passes.targets import rewrites
from lowerpy.passes.targets.late_shapes import Timing, Timings
from lowerpy.passes.targets.target import ANY, EARLY_SHAPES, FIXED_SHAPES, Target, label, rank_of

# A message names this many nodes for each reason.
NODES_NAMED = 8
# What the legacy passes and the reader make of some operators; the writer puts them together again.
_LOWERED = (ops.TensorReduce, ops.TensorSqueeze, ops.TensorReinterpret)
# They may find nothing, and any shape that is learnt during the run may then be empty.
_SELECTING = (ops.TensorNonZero, ops.NonMaxSuppression)
_ONLY_IN_CIRCLE = (ops.InstanceNorm, ops.RMSNorm, ops.RoPE)


class Findings:
    """Nodes grouped by what there is to say of them."""

    def __init__(self) -> None:
        self.groups: dict[tuple[str, str], dict[str, None]] = {}

    def add(self, node: Node, remark: str) -> None:
        operator = (node.origin and node.origin.operator) or node.op.name
        name = node.origin.name if node.origin else "".join(y.name for y in node.outputs[:1])
        self.groups.setdefault((operator, remark), {})[name] = None

    def lines(self) -> Iterator[str]:
        for (operator, remark), names in self.groups.items():
            listed = ", ".join([repr(name) for name in names if name][:NODES_NAMED])
            more = f" and {len(names) - NODES_NAMED} more" if len(names) > NODES_NAMED else ""
            yield f"{operator} {listed}{more}".rstrip() + f": {remark}"


class Fitter:
    """One run of the pass."""

    def __init__(self, model: Model, target: Target, destination: str) -> None:
        self.source, self.destination = model.format, destination
        self.timings = Timings(model.graphs)
        self.targets = {
            Timing.FIXED: target,
            Timing.RESIZED: target.without(FIXED_SHAPES),
            Timing.LATE: target.without(FIXED_SHAPES, EARLY_SHAPES),
        }
        self.given = set(model.all_nodes())
        self.selects = any(isinstance(node.op, _SELECTING) for node in self.given)
        if self.selects:
            self.targets[Timing.LATE].limits += target.empty_limits
        self.fired: Counter[str] = Counter()
        self.notes = Findings()
        self.misfits: dict[Node, Target] = {}

    def is_own(self, node: Node) -> bool:
        """Whether the node is still an operator of a TFLite or circle source."""
        if not (node.origin and "form" in node.origin.extra and node in self.given):
            return False
        is_lowered = isinstance(node.op, _LOWERED) or node.origin.operator == "ADD_N"
        return is_lowered or node.origin.extra["form"] == form_of(node)

    def fits(self, node: Node, target: Target) -> bool:
        if isinstance(node.op, _ONLY_IN_CIRCLE) and self.destination == "tflite":
            return False
        return bool(self.is_own(node) and target.keeps(node, self.source)) or target.supports(node)

    def replacement(self, node: Node) -> list[Value]:
        maker = node.inputs[0].node if node.inputs and node.inputs[0] else None
        is_near_new = node not in self.given or (maker is not None and maker not in self.given)
        wanted = self.targets[self.timings.of(node.operands)]
        if is_near_new and (values := self.first(rewrites.TIDYING, node, wanted)):
            return values
        target: Target | None = wanted
        while target and not self.fits(node, target):
            if values := self.first(candidates(node, target), node, target):
                return values
            self.misfits[node] = wanted
            target = None if target.kernels(node) else target.fallback
        self.timings.add(node)
        return []

    def may_stay(self, node: Node) -> bool:
        """Whether a misfit is right for other readers, and the target will say that it cannot run it."""
        target = self.targets[Timing.FIXED]
        if isinstance(node.op, ops.Opaque) and node.op.custom:
            return True
        return target.fallback is not None and not target.kernels(node) and self.fits(node, target.fallback)

    def guarded(self, node: Node) -> list[Node]:
        is_at_risk = node not in self.misfits and self.timings.of(node.operands) is Timing.LATE
        return self.targets[Timing.LATE].guard_empty(node) if is_at_risk else [node]

    def first(self, rules: Iterable[Rule], node: Node, target: Target) -> list[Value]:
        """What the first rule that applies makes of the node."""
        extras, quantized = {"target": target, "note": self.notes.add}, node.is_quantized
        for candidate in rules:
            applies = isinstance(node.op, candidate.roots) and (candidate.quantized or not quantized)
            if applies and (values := candidate.apply(node, extras)) and values != list(node.outputs):
                self.fired[candidate.name] += 1
                return values
        return []


def candidates(node: Node, target: Target) -> Iterator[Rule]:
    """The rules that may help a node that does not fit, the mildest first."""
    yield from rewrites.AVOIDING
    if rank_of(node) > target.rank:
        yield from rewrites.LOWERING_RANK
        if isinstance(node.op, ops.Reshaping):
            return  # It goes away once the nodes around it have a lower rank.
    for kernel in reversed(kernels := target.kernels(node)):
        if limit := target.broken(node, kernel):
            yield from limit.fixes
        if rank_of(node) > kernel.rank:
            yield from rewrites.LOWERING_RANK
    if not kernels:
        yield from rewrites.RETYPING
    yield from rewrites.REPLACING


def fit(model: Model, context: Context) -> Counter[str]:
    target = context.target
    faults = list(_interface_faults(model, target))
    if faults and target.fallback:
        target = target.fallback  # It will not run in any case, so it should suit its other readers.
    fitter = Fitter(model, target, context.format)

    @rule(Op, quantized=True)
    def fit_target(op: Op, *inputs: Value | None, node: Node) -> list[Value] | None:
        return fitter.replacement(node) or None

    for graph in model.all_graphs():
        if rewrite(graph, [fit_target]):
            fold.remove_dead_code(graph, context)
    refused, announced = Findings(), Findings()
    for node in model.all_nodes():
        if node in fitter.misfits:
            (announced if fitter.may_stay(node) else refused).add(node, _reason(node, fitter.misfits[node]))
    if refused.groups:
        raise Unsupported(
            "\n  ".join([f"these operators cannot be made to run on {target.name}:", *refused.lines()])
        )
    context.notes += fitter.notes.lines()
    context.will_not_run += [*faults, *announced.lines()]
    for graph in model.all_graphs() if fitter.selects else ():
        graph.nodes = [new for node in graph.nodes for new in fitter.guarded(node)]
    target.finish(model, context)
    return fitter.fired


def _reason(node: Node, target: Target) -> str:
    is_static = all(x.type.is_static for x in node.operands) or isinstance(node.op, ops.Opaque)
    return target.lack(node) + ("" if is_static else " (fixed shapes may help: see --input-shape)")


def _interface_faults(model: Model, target: Target) -> Iterator[str]:
    main = model.main
    ends = [(f"input {x.name!r}", x) for x in main.inputs]
    ends += [(f"output {name!r}", y) for name, y in zip(main.output_names, main.outputs)]
    for end, value in ends:
        if len(value.type.shape or ()) > target.rank:
            raise Unsupported(
                f"{end} has rank {value.rank}, and {target.name} needs a rank of at most {target.rank}"
            )
        if ANY not in target.interface and label(value) not in target.interface:
            kind = "quantized " * bool(value.quant) + value.dtype.name.lower()
            yield f"{end} is {kind}, which {target.name}'s API does not take"


PASS = Pass("fit-target", "rewrite what the target lacks into what it has", fit, optional=False)

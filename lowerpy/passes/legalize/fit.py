"""Rewrite what the target lacks until everything fits, avoid its faults, and say what cannot be."""

import copy
from collections import Counter
from collections.abc import Hashable, Iterator
from functools import cache, partial

from lowerpy.errors import Unsupported, said_of
from lowerpy.formats.extras import form_of
from lowerpy.ir import Model, Node, ops
from lowerpy.ir.entries import entry_points
from lowerpy.passes import fold
from lowerpy.passes.findings import Findings
from lowerpy.passes.interface import state
from lowerpy.passes.interface.types import helpful_type
from lowerpy.passes.legalize import faults, order
from lowerpy.passes.legalize.late_shapes import Timing, Timings
from lowerpy.passes.legalize.occupancy import Occupancy
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.operands import label, rank_of
from lowerpy.passes.rules import Rule, sweep
from lowerpy.passes.target import ANY, EARLY_SHAPES, FIXED_SHAPES, Fault, Target

# What the legacy passes and the reader make of some operators; the writer puts them together again.
_LOWERED = (ops.TensorReduce, ops.TensorSqueeze, ops.TensorReinterpret)
_ONLY_IN_CIRCLE = (ops.InstanceNorm, ops.RMSNorm, ops.RoPE, ops.GRU, ops.CachedAttention)


class Fitter:
    """One run of the pass."""

    def __init__(self, model: Model, target: Target, context: Context) -> None:
        self.model, self.target = model, target
        # Rules see the target that each node is held against, which need not be the pass's.
        self.context = copy.copy(context)
        self.timings = Timings(model.graphs)
        self.targets = {
            Timing.FIXED: target,
            Timing.RESIZED: target.without(FIXED_SHAPES),
            Timing.LATE: target.without(FIXED_SHAPES, EARLY_SHAPES),
        }
        self.given = set(model.all_nodes())
        self.occupancy = Occupancy(x for graph in model.graphs for x in graph.inputs)
        # Guards against a call without tokens would slow every language model's attention.
        inputs = (x for graph in model.graphs for x in graph.inputs)
        self.on_any_input = Occupancy(x for x in inputs if x.dtype.is_integer and not x.quant)
        self.guarded = {timing: copy.copy(plain) for timing, plain in self.targets.items()}
        for guarded in self.guarded.values():
            guarded.limits += target.empty_limits
        self.misfits: dict[Node, Target] = {}
        self.is_verbatim = context.is_verbatim

    def is_own(self, node: Node) -> bool:
        """Whether the node is still an operator of a TFLite or circle source."""
        if not (node.origin and node.origin.stored and node in self.given):
            return False
        is_lowered = isinstance(node.op, _LOWERED) or node.origin.operator == "ADD_N"
        return is_lowered or node.origin.stored.form == form_of(node)

    def fits(self, node: Node, target: Target) -> bool:
        if isinstance(node.op, _ONLY_IN_CIRCLE) and self.context.format == "tflite":
            return False
        is_kept = (
            target.keeps and self.is_own(node) and target.keeps(node, self.context.made_for_target)
        )
        return bool(is_kept) or target.supports(node)

    def rules_for(self, node: Node) -> Iterator[Rule]:
        """The rules to try on a node. The driver draws the next only if the last one declined."""
        maker = node.inputs[0].node if node.inputs and node.inputs[0] else None
        is_plain = node.is_static
        targets = self.guarded if not is_plain and self.occupancy.is_at_risk(node) else self.targets
        timing = self.timings.of(node.operands)
        self.context.target = wanted = targets[timing]
        if node not in self.given or (maker is not None and maker not in self.given):
            yield from order.TIDYING
        elif isinstance(node.op, ops.Cast) and not self.fits(node, wanted):
            yield from order.KEEPING
        target: Target | None = wanted
        while target and not self.fits(node, target):
            self.context.target = target
            if not (self.is_verbatim and target.lenient and self.is_own(node)):
                yield from candidates(node, target)
            self.misfits[node] = wanted
            target = _next_for(node, target)
        self.timings.add(node, timing)
        if not is_plain or node.op.graphs:
            self.occupancy.add(node)
            self.on_any_input.add(node)

    def legalize(self) -> Counter[str]:
        fired: Counter[str] = Counter()
        for graph in self.model.all_graphs():
            if changes := sweep(graph, self.rules_for, self.context):
                fold.remove_dead_code(graph, self.context)
                fired += changes
        return fired

    def may_stay(self, node: Node) -> bool:
        """Whether a misfit is right for other readers, and the target fails on it loudly."""
        if isinstance(node.op, ops.Opaque) and node.op.custom:
            return True
        fallback = _next_for(node, self.target)
        return fallback is not None and self.fits(node, fallback)

    def judge(self, announced: Findings) -> None:
        """Announce the misfits that may stay, and refuse the model if it has others."""
        refused = Findings()
        unavoidable = [fault for fault in self.target.faults if fault.affects]
        for node in self.model.all_nodes() if self.misfits or unavoidable else ():
            if node in self.misfits:
                findings = announced if self.may_stay(node) else refused
                self.context.unrunnable[node] = reason = _reason(node, self.misfits[node])
                findings.add(node, reason)
            for fault in unavoidable:
                if fault.affects and fault.affects(node):
                    (refused if fault.refuses else announced).add(node, fault.symptom)
                    self.context.unrunnable[node] = fault.symptom
        if refused.groups:
            heading = f"these operators cannot be made to run on {self.target.name}:"
            raise Unsupported("\n  ".join([heading, *refused.lines()]))

    def is_at_risk(self, fault: Fault, among: set[Node] | None, node: Node) -> bool:
        if among is not None:
            return node in among and not (fault.if_empty or fault.if_zero)
        if not (fault.if_empty or fault.if_zero):
            return True
        if node in self.misfits:
            return False
        if fault.if_zero:
            return not all(map(self.on_any_input.is_positive, fault.if_zero(node)))
        return self.occupancy.is_at_risk(node)

    def avoid_faults(self, among: set[Node] | None = None) -> Counter[str]:
        fired: Counter[str] = Counter()
        self.context.target = self.target
        graphs = list(self.model.all_graphs())
        for fault in self.target.faults:
            is_at_risk = partial(self.is_at_risk, fault, among)
            for rule in fault.rules:
                # Looking for subgraphs reads every node, and most models never get one.
                is_flat = len(graphs) == len(self.model.graphs)
                for graph in graphs if is_flat else self.model.all_graphs():
                    is_entry = graph in self.model.graphs
                    fired += faults.avoid(graph, rule, self.context, is_entry, is_at_risk)
        return fired

    def check_again(self, settled: set[Node]) -> Counter[str]:
        """Fit the nodes that the faults' rules made.

        They are idle on purpose, so none is tidied.
        """
        self.given, self.misfits = set(self.model.all_nodes()), {}
        # A rule that changes a subgraph copies its nodes, and may copy one that did not have to
        # fit.
        forms = cache(lambda: set(map(_form, settled)))

        def is_settled(node: Node) -> bool:
            if node in settled:
                return True
            if isinstance(node.op, ops.Eltwise) and self.occupancy.is_at_risk(node):
                return self.guarded[Timing.LATE].supports(node) or _form(node) in forms()
            self.occupancy.add(node)
            return self.target.supports(node) or _form(node) in forms()

        def rules_for(node: Node) -> Iterator[Rule]:
            if node not in self.given or not is_settled(node):
                yield from self.rules_for(node)

        fired: Counter[str] = Counter()
        for graph in self.model.all_graphs():
            if not all(map(is_settled, graph.nodes)):
                fired += sweep(graph, rules_for, self.context)
        return fired


def _next_for(node: Node, target: Target) -> Target | None:
    """The target to hold a node against once it cannot be made to fit this one."""
    gives_way = target.accelerator or target.lenient or not target.kernels(node)
    return target.fallback if gives_way else None


def _form(node: Node) -> Hashable:
    types = [x and (x.dtype, x.quant, x.is_constant) for x in node.inputs]
    return node.op.name, id(node.origin), *types


def _is_too_high_a_reshape(node: Node, target: Target) -> bool:
    ranks = [kernel.rank for kernel in target.table.get("TensorReshape", ())]
    return isinstance(node.op, ops.Reshaping) and rank_of(node) > max(ranks, default=target.rank)


def candidates(node: Node, target: Target) -> Iterator[Rule]:
    """The rules that may help a node that does not fit, the mildest first."""
    if target.accelerator and _is_too_high_a_reshape(node, target):
        yield from order.TIDYING
        return
    yield from order.AVOIDING
    if rank_of(node) > target.rank:
        yield from order.LOWERING_RANK
        if isinstance(node.op, ops.Reshaping):
            return  # It goes away once the nodes around it have a lower rank.
    for kernel in reversed(kernels := target.kernels(node)):
        if limit := target.broken(node, kernel):
            yield from limit.fixes
        if rank_of(node) > kernel.rank:
            yield from order.LOWERING_RANK
    yield from target.rewrites
    if target.accelerator:
        return
    if not kernels:
        yield from order.RETYPING
    yield from order.REPLACING


def fit(model: Model, context: Context) -> Counter[str]:
    target, announced = context.target, Findings()
    interface = list(_interface_faults(model, target))
    if target.fallback and any(index == 0 for index, _ in interface):
        target = (
            target.fallback
        )  # It will not run in any case, so it should suit its other readers.
    fitter = Fitter(model, target, context)
    fired = fitter.legalize()
    fitter.judge(announced)
    # A source that is to stay as it is has the faults that it had.
    if context.optimize or not (context.keep_operators and target.keeps):
        settled = set(model.all_nodes())
        if avoided := fitter.avoid_faults():
            fired += avoided + fitter.check_again(settled)
            # Fitting a remedy may bring a node that has a fault in turn.
            settled = set(model.all_nodes())
            if (fitted := settled - fitter.given) and (avoided := fitter.avoid_faults(fitted)):
                fired += avoided + fitter.check_again(settled)
            fitter.judge(announced)
    context.close_findings()
    for fault in target.faults:
        context.notes += fault.amend(model) if fault.amend else ()
    context.will_not_run += [*(reason for _, reason in interface), *announced.lines()]
    return fired


def _reason(node: Node, target: Target) -> str:
    if state.keeps_state(node):
        return f"{target.lack(node)}; {state.HINT}"
    is_static = all(x.type.is_static for x in node.operands) or isinstance(node.op, ops.Opaque)
    return target.lack(node) + ("" if is_static else " (fixed shapes may help: see --input-shape)")


def _interface_faults(model: Model, target: Target) -> Iterator[tuple[int, str]]:
    """The inputs and outputs that the runtime does not take, by entry point's index and type."""
    groups: dict[tuple[int, str], list[str]] = {}
    for entry in entry_points(model):
        for end, value in entry.described_ends():
            if len(value.type.shape or ()) > target.rank:
                needs = f"{target.name} needs a rank of at most {target.rank}"
                raise Unsupported(f"{end} has rank {value.rank}, and {needs}")
            if ANY not in target.interface and label(value) not in target.interface:
                kind = "quantized " * bool(value.quant) + value.dtype.name.lower()
                hint = f"; see --io-type {helpful_type(value)}" if helpful_type(value) else ""
                reason = f"{kind}, which {target.name}'s API does not take{hint}"
                groups.setdefault((entry.place, reason), []).append(end)
    for (place, reason), ends in groups.items():
        yield place, said_of(ends, reason)


PASS = Pass("fit-target", "rewrite what the target lacks into what it has", fit, optional=False)

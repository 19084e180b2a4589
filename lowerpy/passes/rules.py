"""Rules, and the one driver that applies them."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple, Protocol, TypeAlias

from lowerpy.errors import LowerpyError, NotKnown
from lowerpy.ir import Graph, Node, Op, Origin, Value
from lowerpy.ir.graph import nodes_behind
from lowerpy.ir.op import as_list

# How often a replacement may be replaced in turn before its rule is taken to loop.
MAX_GENERATIONS = 200
KEYWORDS = ("node", "graph", "context", "target", "note")


# Puts a remark on a node in the summary.
Note: TypeAlias = Callable[[Node, str], None]


class BadRule(LowerpyError):
    """A rule broke a type or a shape, or will not settle."""


class Scope(Protocol):
    """What the driver hands to rules. A pass's `Context` is one."""

    @property
    def target(self) -> object: ...

    def note(self, node: Node, remark: str) -> None: ...


class WithIdleNodes(NamedTuple):
    """A replacement that brings nodes which nothing reads, for a runtime that needs them."""

    values: Sequence[Value]
    idle: Sequence[Node]


class Rule:
    """A function from a node to its replacement or None. Make one with `@rule`."""

    def __init__(
        self, function: Callable[..., Any], roots: tuple[type[Op], ...], quantized: bool
    ) -> None:
        self.function, self.roots, self.quantized = function, roots, quantized
        self.name, self.__doc__ = function.__name__, function.__doc__
        code = function.__code__
        keywords = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
        self.keywords = [name for name in keywords if name in KEYWORDS]
        if unknown := set(keywords).difference(KEYWORDS, function.__kwdefaults__ or ()):
            offered = ", ".join(KEYWORDS)
            raise BadRule(f"rule {self.name} asks for {min(unknown)!r}; a rule can have {offered}")

    def on(self, *roots: type[Op]) -> "Rule":
        """The same rule, for these ops only."""
        return Rule(self.function, roots, self.quantized)

    def sees(self, node: Node) -> bool:
        return isinstance(node.op, self.roots) and (self.quantized or not node.is_quantized)

    def apply(self, node: Node, graph: Graph, context: Scope | None) -> Any:
        """What the function makes of the node."""
        keywords: dict[str, object] = {"node": node} if self.keywords == ["node"] else {}
        for name in () if keywords else self.keywords:
            if name == "node":
                keywords[name] = node
            elif name == "graph":
                keywords[name] = graph
            else:
                keywords[name] = context if name == "context" else getattr(context, name)
        try:
            result = self.function(node.op, *node.inputs, **keywords)
            if result is None and node.op.commutative:
                result = self.function(node.op, *node.inputs[::-1], **keywords)
        except NotKnown:
            return None
        except LowerpyError as error:
            error.within(f"rule {self.name} at {node}")
            raise
        return result


def rule(*roots: type[Op], quantized: bool = False) -> Callable[[Callable[..., Any]], Rule]:
    """Make a function a rule for nodes whose op is one of `roots`.

    It is called with the op and the operands, in both orders if the op is commutative, and returns
    the value or values to use in place of the results, or None to decline. It must change nothing.
    Keyword-only parameters receive, by name, the `node`, its `graph`, the pass's `context`, the
    `target`, and `note(node, remark)`, which puts a remark in the summary.
    It sees nodes with a quantized operand or result only if `quantized` is set.
    """
    return lambda function: Rule(function, roots, quantized)


def rewrite(graph: Graph, rules: Sequence[Rule], context: Scope | None = None) -> Counter[str]:
    """Apply `rules` in one forward sweep, to replacements too, and count how often each fired."""
    rules_for: Any = cache(lambda kind: [rule for rule in rules if issubclass(kind, rule.roots)])
    roots = graph.nodes_of(rules_for)
    return sweep(graph, lambda node: rules_for(type(node.op)), context, first_among=roots)


def sweep(
    graph: Graph,
    choose: Callable[[Node], Iterable[Rule]],
    context: Scope | None = None,
    *,
    once: bool = False,
    first_among: Sequence[Node] | None = None,
) -> Counter[str]:
    """`rewrite`, with the rules chosen for each node. None is drawn after the first that fires.

    With `once`, replacements are not offered to the rules in turn. Up to the first change, nodes
    that are not in `first_among`, which is in the graph's order, are passed over.
    """
    fired: Counter[str] = Counter()
    pending = list(reversed(graph.nodes if first_among is None else first_among))
    if pending:
        graph.count_uses()
    # Most sweeps change nothing, so the bookkeeping starts with the first change.
    state: _Sweep | None = None
    generations: dict[Node, int] = {}
    while pending:
        node = pending.pop()
        if state:
            if node not in state.alive:
                continue
            if not state.successors.keys().isdisjoint(node.inputs):
                node.inputs = tuple([state.current(x) for x in node.inputs])
            state.reached[node] = None
            if once and node in generations:
                continue
        is_quantized = None
        for rule in choose(node):
            if not isinstance(node.op, rule.roots):
                continue
            if not rule.quantized:
                is_quantized = node.is_quantized if is_quantized is None else is_quantized
                if is_quantized:
                    continue
            if (result := rule.apply(node, graph, context)) is None:
                continue
            values, idle = result if isinstance(result, WithIdleNodes) else (result, ())
            values = as_list(values)
            if values and values != list(node.outputs):
                if (generation := generations.get(node, 0)) == MAX_GENERATIONS:
                    raise BadRule(f"rule {rule.name} does not settle at {node}")
                fired[rule.name] += 1
                if not state:
                    at = graph.nodes.index(node)
                    state, pending = _Sweep(graph, at + 1), graph.nodes[:at:-1]
                for new in reversed(state.replace(node, values, idle, rule)):
                    pending.append(new)
                    generations[new] = generation + 1
                break
    if state:
        state.finish()
    return fired


class _Sweep:
    """The bookkeeping of one sweep: use counts, dead nodes, and values that stand for others."""

    def __init__(self, graph: Graph, reached: int) -> None:
        self.graph = graph
        self.alive = set(graph.nodes)
        self.reached = dict.fromkeys(graph.nodes[:reached])
        self.successors: dict[Value, Value] = {}

    def current(self, value: Value) -> Value:
        while value in self.successors:
            value = self.successors[value]
        return value

    def replace(
        self, node: Node, values: list[Value], idle: Sequence[Node], rule: Rule
    ) -> list[Node]:
        """Put `values` in place of the node's results, and return the nodes that they bring."""
        _check_replacement(node, values, rule)
        fresh = [*idle, *nodes_behind(values, self.alive)]
        origin = node.origin or Origin(node.outputs[0].name)
        for new in fresh:
            if not set(node.outputs).isdisjoint(new.inputs):
                raise BadRule(
                    f"rule {rule.name} builds the replacement of {node} on that node's own result"
                )
            new.origin = new.origin or origin
            for value in new.outputs:
                value.uses = 0
                self.successors.pop(value, None)
            for value in new.operands:
                self.current(value).uses += 1
        self.alive.update(fresh)
        for old, value in zip(node.outputs, values):
            if not value.name and (value.is_constant or value.node in fresh):
                _inherit(value, old)
            self.current(value).uses += old.uses
            old.uses = 0
            self.successors[old] = value
        self._remove(node)
        return fresh

    def _remove(self, node: Node) -> None:
        """Drop the node, and those before it that nothing else needs."""
        dead = [node]
        while dead:
            node = dead.pop()
            self.alive.discard(node)
            self.reached.pop(node, None)
            for value in map(self.current, node.operands):
                value.uses -= 1
                maker = None if value.uses else value.node
                if maker and not any(y.uses for y in maker.outputs) and not maker.op.has_effects:
                    dead.append(maker)

    def finish(self) -> None:
        self.graph.nodes = list(self.reached)
        self.graph.outputs = list(map(self.current, self.graph.outputs))


def _check_replacement(node: Node, values: list[Value], rule: Rule) -> None:
    if len(values) != len(node.outputs) or not all(isinstance(value, Value) for value in values):
        raise BadRule(
            f"rule {rule.name} must give {len(node.outputs)} values for {node}, not {values}"
        )
    for old, value in zip(node.outputs, values):
        if old.type != value.type and not old.type.may_equal(value.type):
            raise BadRule(f"rule {rule.name} replaces {old.type} with {value.type} at {node}")
        if value.node is node:
            raise BadRule(f"rule {rule.name} keeps some results of {node} and replaces others")


def _inherit(value: Value, old: Value) -> None:
    """Later nodes were typed with the old value's symbols, so its successor takes them over."""
    value.name = old.name
    if not value.is_constant:
        value.type, value.extra = old.type.refined(value.type), old.extra
        value.contents = old.contents if value.contents is None else value.contents


def expanding(*roots: type[Op], name: str = "expand") -> Rule:
    """The rule that replaces these ops by their `expand`."""

    def expand(op: Op, *inputs: Value | None) -> Iterable[Value] | Value | None:
        result: Iterable[Value] | Value | None = op.expand(*inputs)
        return result

    expand.__name__ = name
    return Rule(expand, roots, quantized=True)

"""A target is data: which op runs at which element types and ranks, and within which limits."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from lowerpy.ir import Composite, Model, Node, Op, Value, ops
from lowerpy.ir.types import MAX_RANK
from lowerpy.passes.manager import Context
from lowerpy.passes.rules import Rule

ANY = "any"
CONVERSIONS = (ops.Cast, ops.Quantize, ops.Dequantize)

# The operands that decide which kernel runs, where they are not those that the op moves, or its first.
_DATA_OPERANDS: tuple[tuple[Any, slice], ...] = (
    (ops.EltwiseSelect | ops.TensorOneHot, slice(-2, None)),
    (ops.TensorScatterND | ops.EmbeddingLookup, slice(1, 2)),
    (ops.Binary | ops.Linear | ops.MatMul | ops.SVDF | ops.TensorUpdateSlice, slice(2)),
    (ops.SequenceLSTM, slice(0, 3, 2)),
    (ops.TensorRange | Composite, slice(None)),
)
_data_slices: dict[type[Op], slice] = {}


def data_positions(node: Node) -> range:
    """Where the node's data is among its operands. The others are sizes, indices, biases and the like."""
    op = node.op
    if (part := _data_slices.get(type(op))) is None:
        listed = (part for kinds, part in _DATA_OPERANDS if isinstance(op, kinds))
        part = _data_slices[type(op)] = next(listed, slice(1) if op.moves == slice(0) else op.moves)
    return range(len(node.inputs))[part]


def data_operands(node: Node) -> list[Value]:
    return [node.inputs[at] for at in data_positions(node) if node.inputs[at]]


def label(value: Value) -> str:
    """An element type as the tables spell it: `i8` is plain and `qi8` quantized."""
    return "q" + value.dtype.label if value.quant else value.dtype.label


def elements(node: Node) -> set[str]:
    """The types that a kernel has to list. A conversion needs two; `f32*qi8` is data times weights."""
    if isinstance(node.op, CONVERSIONS):
        return {label(node.inputs[0]), label(node.output)}
    return {"*".join(dict.fromkeys(map(label, data_operands(node))))}


def rank_of(node: Node) -> int:
    """The highest known rank among the node's data and results."""
    return max((len(x.type.shape or ()) for x in (*data_operands(node), *node.outputs)), default=0)


def row_name(op: Op) -> str:
    """The name under which the tables list an op."""
    if isinstance(op, ops.TensorReduce):
        return f"{op.name}.{op.func.name}"
    return f"custom:{op.name}" if isinstance(op, ops.Opaque) and op.custom else op.name


class Limit(NamedTuple):
    """A demand of a kernel. `text` states it; `fixes` are the rules that can make a node meet it."""

    text: str
    holds: Callable[[Node], object]
    fixes: tuple[Rule, ...] = ()


# These hold of a node's past as well as of itself, so the fitting pass follows them through the graph.
FIXED_SHAPES = Limit("fixed shapes up to it", lambda node: all(x.type.is_static for x in node.operands))
EARLY_SHAPES = Limit("no computed shape before it", lambda node: True)


class Kernel(NamedTuple):
    """One way in which a target runs some ops."""

    names: tuple[str, ...]
    types: tuple[str, ...]
    rank: int
    limits: tuple[Limit, ...]

    def takes(self, types: set[str]) -> bool:
        return ANY in self.types or types.issubset(self.types)


def runs(names: str, types: str, *limits: Limit, rank: int = MAX_RANK) -> Kernel:
    """A row of a table: these ops run on these types, up to `rank`, if all `limits` hold."""
    return Kernel(tuple(names.split()), tuple(types.split()), rank, limits)


class Target:
    """What a runtime runs.

    `limits` and `rank` hold for every kernel. `interface` lists the types that inputs and outputs may have.
    `keeps` says which operators of a TFLite or circle source stay as they are, whatever the table says.
    What cannot be made to fit is refused, unless it fits `fallback`: then it is written, and announced.
    A node whose operands may turn out empty has to meet `empty_limits` too, and then goes through `guard_empty`.
    `finish` works around the runtime's faults that lie between operators, once every node fits.
    """

    def __init__(
        self,
        name: str,
        kernels: Iterable[Kernel],
        *limits: Limit,
        rank: int = MAX_RANK,
        interface: str = ANY,
        keeps: Callable[[Node, str], object] = lambda node, format: False,
        fallback: Target | None = None,
        empty_limits: tuple[Limit, ...] = (),
        guard_empty: Callable[[Node], list[Node]] = lambda node: [node],
        finish: Callable[[Model, Context], None] = lambda model, context: None,
    ) -> None:
        self.name, self.limits, self.rank, self.interface = name, limits, rank, tuple(interface.split())
        self.keeps, self.fallback, self.finish = keeps, fallback, finish
        self.empty_limits, self.guard_empty = empty_limits, guard_empty
        self.table: dict[str, list[Kernel]] = {}
        for kernel in kernels:
            for row in kernel.names:
                self.table.setdefault(row, []).append(kernel._replace(rank=min(rank, kernel.rank)))

    def without(self, *unmet: Limit) -> Target:
        """This target, less the kernels that have any of these limits."""
        twin = copy.copy(self)
        rows = {name: [k for k in row if set(unmet).isdisjoint(k.limits)] for name, row in self.table.items()}
        twin.table = {name: kernels for name, kernels in rows.items() if kernels}
        return twin

    def has(self, op: Op, *types: str) -> bool:
        """Whether some kernel runs the op, on these types if any are given."""
        return any(kernel.takes(set(types)) for kernel in self.table.get(row_name(op), ()))

    def kernels(self, node: Node) -> list[Kernel]:
        """The kernels for the node's op and types."""
        types = elements(node)
        return [kernel for kernel in self.table.get(row_name(node.op), ()) if kernel.takes(types)]

    def broken(self, node: Node, kernel: Kernel) -> Limit | None:
        """The first limit that the node does not meet."""
        return next((limit for limit in self.limits + kernel.limits if not limit.holds(node)), None)

    def supports(self, node: Node) -> bool:
        """Whether the node runs just as it is."""
        rank = rank_of(node)
        return any(rank <= kernel.rank and not self.broken(node, kernel) for kernel in self.kernels(node))

    def lack(self, node: Node) -> str:
        """Why the node does not run."""
        name, types = row_name(node.op), " and ".join(sorted(elements(node)))
        if name not in self.table and isinstance(node.op, ops.Opaque):
            return "it is a custom operator" if node.op.custom else "it is not known to run in this form"
        if name not in self.table:
            return f"there is no kernel for {name}"
        if not (kernels := self.kernels(node)):
            return f"{name} has no kernel for {types}"
        limit = self.broken(node, kernels[-1])
        return f"{name} on {types} needs {limit.text if limit else f'a rank of at most {kernels[-1].rank}'}"

    def __repr__(self) -> str:
        return f"<target {self.name}>"

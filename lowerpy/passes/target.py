"""A target is data: a runtime's kernels and their limits, its faults and its preferences."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from lowerpy.ir import DType, Model, Node, Op, Size, ops
from lowerpy.ir.quantization import BYTES
from lowerpy.ir.types import MAX_RANK
from lowerpy.passes.operands import elements, rank_of, row_name
from lowerpy.passes.rules import Rule

if TYPE_CHECKING:
    from lowerpy.passes.manager import Pass

ANY = "any"


class Limit(NamedTuple):
    """A kernel's demand. `text` states it, and `fixes` are rules that make a node meet it."""

    text: str
    holds: Callable[[Node[Any]], object]
    fixes: tuple[Rule, ...] = ()


# These hold of a node's past as well as of itself, so the fitting pass follows them through the
# graph.
FIXED_SHAPES = Limit(
    "fixed shapes up to it", lambda node: all(x.type.is_static for x in node.operands)
)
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


class Fault(NamedTuple):
    """Something that a runtime gets wrong, and what lowerpy does about it, in the docs' words.

    `rules` run once every node fits, each in a sweep of its own. With `if_empty` they see only
    the nodes whose operands may turn out empty although no input is, and with `if_zero` those for
    which one of its sizes may be 0 on any input. A fault without rules is one that the kernels'
    table keeps clear of, unless it has `affects`: the nodes that this picks are announced as ones
    that will not run, or with `refuses` stop the conversion. `amend` is for a fault of the file as
    a whole: it changes no node, and returns notes.
    """

    symptom: str
    remedy: str
    rules: tuple[Rule, ...] = ()
    if_empty: bool = False
    affects: Callable[[Node[Any]], object] | None = None
    refuses: bool = False
    amend: Callable[[Model], Iterable[str]] | None = None
    if_zero: Callable[[Node[Any]], Iterable[Size]] | None = None


class Preferences(NamedTuple):
    """The forms of quantized data that a runtime is best at.

    `byte_type` is the 8-bit type of its faster kernels, and `activations` are the types in which
    it is worth computing. `integer` says whether an integer node is better than the float op
    between Dequantize and Quantize; without it, any is that has a kernel.
    """

    byte_type: DType = DType.INT8
    activations: tuple[DType, ...] = BYTES
    integer: Callable[[Node[Any], Target], object] | None = None
    rounds_hybrid_data: bool = True  # Or else hybrid layers take their floats as they are.


class Target:
    """All that is true of a runtime.

    `limits` and `rank` hold for every kernel, and `empty_limits` for a node whose operands may
    turn out empty. `interface` lists the types that inputs and outputs may have.
    `format` is the file format that the runtime reads. `keeps(node, is_made_for_it)` says which
    operators of a TFLite or circle source stay as they are, whatever the table says; the flag
    tells whether the source was in `format`.
    What cannot be made to fit is refused, unless it fits `fallback`: then it is written, and
    announced. `faults` are worked around in order, and `tuning` passes run before fitting.
    `versions` has the highest version of each builtin operator that the runtime looks up, where
    that is not the newest, and `largest_file` the most bytes that it loads.
    `runtime` names what `verify` and `profile` run its files on: by default, the interpreter.

    With `fixed_shapes`, a dynamic batch is pinned to 1 and other dynamic inputs are refused.
    `rewrites` are tried on a misfit before the general ones. An `accelerator` gets no general ones,
    since it leaves to `fallback` whatever it declines. `finishing` passes run after fitting.
    A `lenient` target announces every misfit that fits `fallback`, and without optimising rewrites
    none of a source's own operators.
    `arena` gives the bytes of RAM that the runtime needs for a fitted model.
    """

    def __init__(
        self,
        name: str,
        kernels: Iterable[Kernel],
        *limits: Limit,
        rank: int = MAX_RANK,
        interface: str = ANY,
        format: str = "circle",
        keeps: Callable[[Node, bool], object] | None = None,
        fallback: Target | None = None,
        empty_limits: tuple[Limit, ...] = (),
        faults: Sequence[Fault] = (),
        prefers: Preferences | None = None,
        tuning: Sequence[Pass] = (),
        versions: Mapping[str, int] | None = None,
        largest_file: int | None = None,
        runtime: str = "numpy",
        fixed_shapes: bool = False,
        rewrites: Sequence[Rule] = (),
        accelerator: bool = False,
        lenient: bool = False,
        finishing: Sequence[Pass] = (),
        arena: Callable[[Model], int] | None = None,
    ) -> None:
        self.name, self.limits, self.empty_limits = name, limits, empty_limits
        self.rank, self.interface = rank, tuple(interface.split())
        self.format, self.keeps, self.fallback = format, keeps, fallback
        self.faults, self.prefers, self.tuning = faults, prefers or Preferences(), tuning
        self.versions, self.largest_file = versions or {}, largest_file
        self.fixed_shapes, self.rewrites, self.accelerator = fixed_shapes, rewrites, accelerator
        self.finishing, self.arena, self.lenient = finishing, arena, lenient
        self.runtime = runtime
        self.table: dict[str, list[Kernel]] = {}
        for kernel in kernels:
            for row in kernel.names:
                self.table.setdefault(row, []).append(kernel._replace(rank=min(rank, kernel.rank)))

    def without(self, *unmet: Limit) -> Target:
        """This target, less the kernels that have any of these limits."""
        twin = copy.copy(self)
        rows = {
            name: [k for k in row if set(unmet).isdisjoint(k.limits)]
            for name, row in self.table.items()
        }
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
        return any(
            rank <= kernel.rank and not self.broken(node, kernel) for kernel in self.kernels(node)
        )

    def wants_integer(self, node: Node) -> bool:
        """Whether the integer node is better here than the float op that it stands for."""
        prefers = self.prefers.integer
        return bool(prefers(node, self) if prefers else self.kernels(node))

    def file_faults(self, size: int, versions: Mapping[str, int]) -> Iterator[str]:
        """Why the runtime would not load a file of this size, with these operator versions."""
        if self.largest_file is not None and size > self.largest_file:
            most = f"{self.largest_file / 2**30:.3g} GiB"
            yield f"the file is over {most}, which {self.name} cannot load"
        for builtin, version in versions.items():
            if version > (newest := self.versions.get(builtin, version)):
                yield f"{builtin} needs version {version}, and {self.name} has only {newest}"

    def lack(self, node: Node) -> str:
        """Why the node does not run."""
        name, types = row_name(node.op), " and ".join(sorted(elements(node)))
        if name not in self.table and isinstance(node.op, ops.Opaque):
            return (
                "it is a custom operator"
                if node.op.custom
                else "it is not known to run in this form"
            )
        if name not in self.table:
            return f"there is no kernel for {name}"
        if not (kernels := self.kernels(node)):
            return f"{name} has no kernel for {types}"
        limit = self.broken(node, kernels[-1])
        needs = limit.text if limit else f"a rank of at most {kernels[-1].rank}"
        return f"{name} on {types} needs {needs}"

    def __repr__(self) -> str:
        return f"<target {self.name}>"

"""Named passes, and running them with a record of what each did."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from lowerpy.errors import within
from lowerpy.ir import Graph, Model
from lowerpy.ir.verifier import verify
from lowerpy.passes.rules import Rule, rewrite

if TYPE_CHECKING:
    from lowerpy.passes.targets import Target


class Context:
    """What the user asked of the passes, and what the passes have to tell the user."""

    def __init__(
        self,
        target: "Target",
        *,
        format: str = "",
        optimize: bool = True,
        input_shapes: Mapping[str, Sequence[int]] | None = None,
        channels_last: bool | Sequence[str] = False,
    ) -> None:
        self.target, self.optimize = target, optimize
        self.format = format  # Of the destination: "tflite", "circle" or "nnpackage".
        self.input_shapes, self.channels_last = input_shapes or {}, channels_last
        self.notes: list[str] = []
        # Reasons why the target's runtime will not run a file that is nonetheless right.
        self.will_not_run: list[str] = []


class Pass(NamedTuple):
    """`run` changes a model in place and counts its changes by kind. An `optional` pass only optimises."""

    name: str
    description: str
    run: Callable[[Model, Context], Counter[str]]
    optional: bool = True

    @staticmethod
    def per_graph(
        name: str, description: str, run: Callable[[Graph, Context], Counter[str]], optional: bool = True
    ) -> "Pass":
        """A pass that treats each graph and subgraph alike."""

        def run_all(model: Model, context: Context) -> Counter[str]:
            changes: Counter[str] = Counter()
            for graph in model.all_graphs():
                changes += run(graph, context)
            return changes

        return Pass(name, description, run_all, optional)

    @staticmethod
    def of_rules(name: str, description: str, rules: Sequence[Rule], optional: bool = True) -> "Pass":
        """A pass that sweeps each graph once with `rules`."""
        return Pass.per_graph(name, description, lambda g, c: rewrite(g, rules, context=c), optional)


class PassRecord(NamedTuple):
    """What one pass did: its changes by rule or kind, the number of nodes after it, and its time."""

    name: str
    changes: Counter[str]
    nodes: int
    seconds: float


def run_passes(
    model: Model,
    passes: Iterable[Pass],
    context: Context,
    *,
    verify_each: bool = False,
    after: Callable[[Model, PassRecord], None] | None = None,
) -> list[PassRecord]:
    """Run `passes` on `model`, in place. `after` sees the model after each."""
    records: list[PassRecord] = []
    for step in passes:
        started = time.perf_counter()
        changes = step.run(model, context)
        seconds = time.perf_counter() - started
        if changes or not records:
            nodes = sum(len(graph.nodes) for graph in model.all_graphs())
        records.append(PassRecord(step.name, changes, nodes, seconds))
        if verify_each:
            with within(f"after pass {step.name}"):
                verify(model)
        if after:
            after(model, records[-1])
    return records

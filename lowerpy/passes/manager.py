"""Named passes, and running them with a record of what each did."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from lowerpy.errors import within
from lowerpy.ir import Array, Graph, Model, Node
from lowerpy.ir.verifier import verify
from lowerpy.passes.findings import Findings
from lowerpy.passes.rules import Rule, rewrite
from lowerpy.passes.target import Target

# A type for every input and output that it suits, NAME=TYPE for one, several such, or a mapping.
IoType = str | Sequence[str] | Mapping[str, str] | None


class Context:
    """What the user asked of the passes, what the plan allows them, and what they have to tell."""

    def __init__(
        self,
        target: Target,
        *,
        format: str = "",
        optimize: bool = True,
        input_shapes: Mapping[str, Sequence[int]] | None = None,
        channels_last: bool | Sequence[str] = False,
        io_type: IoType = None,
        state: str | None = None,
        kv_cache: int | None = None,
        prefill: int | None = None,
        has_data: bool = False,
        batch: int | str | None = None,
    ) -> None:
        self.target, self.optimize = target, optimize
        self.format = format  # Of the destination: "tflite", "circle" or "nnpackage".
        self.input_shapes, self.channels_last = input_shapes or {}, channels_last
        self.io_type, self.state_mode, self.batch = io_type, state, batch
        self.kv_cache, self.prefill = kv_cache, prefill
        # Samples of the source's inputs are to be run between the stages.
        self.has_data = has_data
        # The first value of each input that carries state, and that input's name by its output's.
        self.state: dict[str, Array] = {}
        self.state_pairs: dict[str, str] = {}
        # The source is in a runtime's own operators, so they are only ever taken away.
        self.keep_operators = False
        # The source is in the very format that the target reads.
        self.made_for_target = False
        self.notes: list[str] = []
        # Reasons why the target's runtime will not run a file that is nonetheless right.
        self.will_not_run: list[str] = []
        # The nodes that the target refuses or will not run, each with its reason.
        self.unrunnable: dict[Node, str] = {}
        self.findings = Findings()

    def note(self, node: Node, remark: str) -> None:
        """Remark on a node. Nodes with one remark share a line of the notes, once the pass ends."""
        self.findings.add(node, remark)

    @property
    def is_verbatim(self) -> bool:
        """Whether a source's own operators stay even where they do not fit."""
        return self.target.lenient and not self.optimize

    def close_findings(self) -> None:
        self.notes += self.findings.lines()
        self.findings.groups.clear()


class Pass(NamedTuple):
    """`run` changes a model in place and counts its changes by kind.

    An `optional` pass only optimises. One that `exchanges` operators for others runs on a source
    that keeps its own only when it is asked for by name.
    """

    name: str
    description: str
    run: Callable[[Model, Context], Counter[str]]
    optional: bool = True
    exchanges: bool = False

    @staticmethod
    def per_graph(
        name: str, description: str, run: Callable[[Graph, Context], Counter[str]], **flags: bool
    ) -> "Pass":
        """A pass that treats each graph and subgraph alike."""

        def run_all(model: Model, context: Context) -> Counter[str]:
            changes: Counter[str] = Counter()
            for graph in model.all_graphs():
                changes += run(graph, context)
            return changes

        return Pass(name, description, run_all, **flags)

    @staticmethod
    def of_rules(name: str, description: str, rules: Sequence[Rule], **flags: bool) -> "Pass":
        """A pass that sweeps each graph once with `rules`."""

        def run(graph: Graph, context: Context) -> Counter[str]:
            return rewrite(graph, rules, context)

        return Pass.per_graph(name, description, run, **flags)


class PassRecord(NamedTuple):
    """What a pass did: its changes by rule or kind, the node count after it, and its time."""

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
    idle: set[Pass] = set()  # Those that have found nothing to do in the model as it is now.
    for step in passes:
        started = time.perf_counter()
        changes = Counter() if step in idle else step.run(model, context)
        idle = idle | {step} if step.optional and not (changes or after) else set()
        for graph in model.graphs if changes or not records else ():
            graph.index = None if after else ([], {})
        context.close_findings()
        seconds = time.perf_counter() - started
        if changes or not records:
            nodes = sum(len(graph.nodes) for graph in model.all_graphs())
        records.append(PassRecord(step.name, changes, nodes, seconds))
        if verify_each:
            with within(f"after pass {step.name}"):
                verify(model)
        if after:
            after(model, records[-1])
    for graph in model.graphs:
        graph.index = None
    return records

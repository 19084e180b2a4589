"""Choose the made-up calls that show the most: other sizes, and both sides of each branch."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from lowerpy.errors import LowerpyError
from lowerpy.ir import Array, Graph, Model, Value, ops
from lowerpy.ir.graph import nodes_behind
from lowerpy.ir.interpreter import Interpreter, Watch
from lowerpy.tools.runner import Call, Result, Runner
from lowerpy.tools.trials import Trials

# The most runs to spend on looking for a way into a branch, and on finding each other size.
BRANCH_TRIES, SIZE_TRIES = 24, 3


class Branches(Interpreter):
    """Learns which branches and loop bodies of a graph the calls enter."""

    def __init__(self, runner: Runner, graph: int) -> None:
        super().__init__()
        self.runner, self.graph = runner, runner.model.graphs[graph]
        self.unreached: dict[Graph, str] = {}
        for node in Model(self.graph).all_nodes():
            name = node.origin.name if node.origin else ""
            name = name or "".join(y.name for y in node.outputs[:1])
            if isinstance(node.op, ops.If):
                self.unreached[node.op.then_branch] = f"the then-branch of If {name!r}"
                self.unreached[node.op.else_branch] = f"the else-branch of If {name!r}"
            elif isinstance(node.op, ops.While):
                self.unreached[node.op.body] = f"the body of While {name!r}"
        self.entered: set[Graph] = set()

    def run(self, graph: Graph, inputs: Sequence[Array], watch: Watch | None = None) -> list[Array]:
        self.entered.add(graph)
        return super().run(graph, inputs, watch)

    def new_in(self, call: Call) -> set[Graph]:
        """The unreached graphs that the call enters, as far as the interpreter gets."""
        self.entered = set()
        if self.unreached:
            with suppress(LowerpyError):
                self.runner.interpret(self, call)
        return self.entered & self.unreached.keys()

    def count(self, call: Call) -> None:
        for graph in self.new_in(call):
            del self.unreached[graph]


def made_up_calls(
    trials: Trials, count: int, branches: Branches
) -> tuple[list[Call], list[Result]]:
    """`count` calls at the first sizes, and those further ones that the source accepts."""
    calls, results = trials.first(count)
    runner, first = trials.runner, calls[0]
    is_stream = runner.has_state

    def accept(call: Call) -> bool:
        try:
            results.append(runner.call([*calls, call] if is_stream else [call])[-1])
        except LowerpyError:
            return False
        calls.append(call)
        branches.count(call)
        return True

    for call in calls:
        branches.count(call)
    free = [at for at in range(len(first.inputs)) if at not in trials.given]
    for at in free:
        if first.inputs[at].dtype == bool and first.inputs[at].size == 1:
            accept(_with(trials, calls[count - 1], at, np.asarray(~first.inputs[at])))
    for call in itertools.islice(_variations(trials, first, free), BRANCH_TRIES):
        if branches.new_in(call):
            accept(call)
    before = len(calls)
    for choices in trials.other_sizes():
        for guess in itertools.islice(filter(trials.takes, choices), SIZE_TRIES):
            call = trials.draw(guess)
            if accept(call._replace(name=f"at the sizes {sizes_of(call)}")):
                break
    if len(calls) > before:
        accept(first._replace(name="back at the first sizes"))
    return calls, results


def sizes_of(call: Call) -> str:
    shapes = [str(list(x.shape)) for x in call.inputs]
    return ", ".join(shapes[:4] + ["..."] * (len(shapes) > 4))


def _with(trials: Trials, call: Call, at: int, array: Array) -> Call:
    what = (
        f"= {array.item():g}" if array.size == 1 else f"from {array.min():.3g} to {array.max():.3g}"
    )
    name = f"with {trials.graph.inputs[at].name!r} {what}"
    return Call(call.graph, [*call.inputs[:at], array, *call.inputs[at + 1 :]], name)


def _variations(trials: Trials, call: Call, free: Sequence[int]) -> Iterator[Call]:
    """The call with one input changed, of those that a condition reads, or at another size."""
    graph = trials.graph
    flows = [node for node in graph.nodes if isinstance(node.op, ops.If | ops.While)]
    conditions = [node.inputs[0] for node in flows if isinstance(node.op, ops.If)]
    deciding = {*conditions, *(x for node in nodes_behind(conditions) for x in node.operands)}
    passed = {x for node in flows for x in node.operands}
    tests = (node for node in Model(graph).all_nodes() if any(map(_is_flag, node.outputs)))
    bounds = [x.data.item() for n in tests for x in n.operands if x.is_known and x.size == 1]
    bounds = [bound for bound in dict.fromkeys(bounds) if isinstance(bound, int | float)]
    lanes: list[list[Call]] = []
    for at in free:
        x, array = graph.inputs[at], call.inputs[at]
        is_switch = array.size == 1 and (x in passed or not conditions)
        if array.dtype.kind in "iuf" and array.size and flows and (x in deciding or is_switch):
            numbers = [
                n for bound in bounds if abs(bound) < 2**16 for n in (bound + 1, bound, bound - 1)
            ]
            arrays = [np.full(array.shape, n) for n in numbers] + [np.zeros(array.shape)]
            if array.dtype.kind == "f" and array.size > 1:
                arrays = [np.abs(array), -np.abs(array), array * 100, array / 100, *arrays]
            with np.errstate(all="ignore"):
                lanes.append([_with(trials, call, at, y.astype(array.dtype)) for y in arrays])
    for length in (1, 256) if flows else ():
        other = trials.draw(trials.guess._replace(length=length, batch=1))
        if sizes_of(other) != sizes_of(call):
            lanes.append([other._replace(name=f"at the sizes {sizes_of(other)}")])
    return (call for row in itertools.zip_longest(*lanes) for call in row if call)


def _is_flag(value: Value) -> bool:
    return value.dtype.numpy.kind == "b" and (value.type.shape is None or value.size == 1)

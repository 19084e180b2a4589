"""Measure a model on a runtime: its latency, each layer's time, and the size of its activations."""

import time
from collections import defaultdict
from statistics import median
from typing import Any, NamedTuple

from lowerpy.errors import InvalidInput, LowerpyError
from lowerpy.files import PathLike
from lowerpy.ir import Array, Graph, Model, Node, Value
from lowerpy.ir.entries import entry_point
from lowerpy.ir.interpreter import Interpreter
from lowerpy.passes.shapes import retype
from lowerpy.passes.target import Target
from lowerpy.tools import runtimes
from lowerpy.tools.convert import Shapes, young_collections_only
from lowerpy.tools.data import Channels, Data
from lowerpy.tools.inspect.costs import operator_of, stored_bytes
from lowerpy.tools.run import one_call, refuse_scaling, samples_for
from lowerpy.tools.runner import Call, Runner, open_model, own_runtime
from lowerpy.tools.samples import Inputs

# Without a count, calls go on for this many seconds, up to this many.
SECONDS, MOST_CALLS = 1.0, 1000
# Tracing slows a runtime, so layers are timed apart, in up to this many calls.
TRACED_CALLS = 10


class Layer(NamedTuple):
    """An operator of the file that ran, its median seconds, and its results' names."""

    name: str
    operator: str
    seconds: float
    tensors: list[str]


class Profile(NamedTuple):
    """Times are in seconds, on one thread, and `latency` is the median of the `calls`.

    `first_call` includes loading the file. `layers` are in the order that they run, and empty if
    the runtime cannot tell. `peak_bytes` is the most that the tensors which are not weights take at
    one time, each from its making to its last use.
    """

    runtime: str
    input_shapes: dict[str, tuple[int, ...]]
    calls: int
    latency: float
    fastest: float
    slowest: float
    first_call: float
    peak_bytes: int
    layers: list[Layer]
    notes: list[str]


def profile(
    model: Model | PathLike,
    inputs: Inputs | None = None,
    *,
    runtime: str | None = None,
    target: str | Target | None = None,
    signature: str | None = None,
    input_shapes: Shapes | None = None,
    data: Data | None = None,
    mean: Channels = None,
    std: Channels = None,
    bgr: bool = False,
    calls: int | None = None,
    seed: int = 0,
) -> Profile:
    """Time a model or a file on `inputs`, the first sample of `data`, or made-up inputs.

    runtime: as for `run`. By default it is that of `target`, or else the format's own.
    calls: how many to time. By default, as many as fit in a second.
    """
    if calls is not None and calls < 1:
        raise InvalidInput("at least one call is needed")
    with young_collections_only():
        runner = open_model(model, runtime or "numpy").resized(input_shapes or {})
        if not runtime and (runner.path or runner.model.is_flatbuffer):
            runner = runner._replace(runtime=own_runtime(runner.model, target))
        if data is None:
            refuse_scaling(mean, std, bgr)
            index = entry_point(runner.model, signature).place
            call = one_call(runner, index, inputs, seed, batch=1)[0]
        else:
            scaling: dict[str, Any] = {"mean": mean, "std": std, "bgr": bgr}
            sample = next(iter(samples_for(runner, data, inputs, signature=signature, **scaling)))
            call = runner.completed(Call(sample.entry, sample.arrays), {})
        limits = (calls, float("inf")) if calls else (MOST_CALLS, SECONDS)
        if runner.runtime == "numpy":
            return _summary(runner, call, *_interpreted(runner, call, *limits))
        with runner.as_file() as path:
            if path != runner.path:
                runner = open_model(path, runner.runtime)
            request = runner.request(call)
            times = runtimes.latencies(runner.runtime, path, request, *limits)
            traced = [request] * min(len(times), TRACED_CALLS)
            events = runtimes.layer_times(runner.runtime, path, traced)
            return _summary(runner, call, times, _layers(runner.model.main, events))


def _summary(runner: Runner, call: Call, times: list[float], layers: list[Layer]) -> Profile:
    graph, notes = runner.model.graphs[call.graph].copy(), []
    shapes = {x.name: array.shape for x, array in zip(graph.inputs, call.inputs)}
    try:
        retype(graph, [x.type.with_shape(a.shape) for x, a in zip(graph.inputs, call.inputs)], [])
    except LowerpyError as error:
        notes.append(f"the peak is for the file's own sizes: {error}")
    if not all(y.type.is_static for node in graph.nodes for y in node.outputs):
        notes.append("the peak leaves out tensors whose size is computed at run time")
    if not layers:
        notes.append(f"{runner.runtime} does not tell the time of each layer")
    first, *rest = times
    figures = len(rest), median(rest), min(rest), max(rest), first
    return Profile(runner.runtime, shapes, *figures, peak_bytes(graph), layers, notes)


def peak_bytes(graph: Graph) -> int:
    """The most bytes that are alive at once. What is computed from weights alone is a weight."""
    last: dict[Value, Node | None] = {x: node for node in graph.nodes for x in node.operands}
    last |= dict.fromkeys(graph.outputs)
    alive = {*graph.inputs, *(x for x in last if x.is_variable)}
    most = held = sum(map(stored_bytes, alive))
    for node in graph.nodes:
        if not (node.op.has_effects or alive.intersection(node.operands)):
            continue
        alive.update(node.outputs)
        held += sum(map(stored_bytes, node.outputs))
        inside = (peak_bytes(g) - sum(map(stored_bytes, {*g.inputs})) for g in node.op.graphs)
        most = max(most, held + max(inside, default=0))
        ending = {x for x in (*node.operands, *node.outputs) if last.get(x, node) is node}
        held -= sum(stored_bytes(x) for x in ending & alive if not x.is_variable)
    return most


def _interpreted(
    runner: Runner, call: Call, most: int, seconds: float
) -> tuple[list[float], list[Layer]]:
    interpreter, times, mark = Interpreter(), list[float](), 0.0
    spent: dict[Node | None, list[float]] = defaultdict(list)

    def watch(value: Value, array: Array) -> Array:
        nonlocal mark
        if value.node and value is value.node.outputs[0]:
            spent[value.node].append(time.perf_counter() - mark)
        mark = time.perf_counter()
        return array

    while len(times) <= most and (len(times) < 2 or sum(times) < seconds):
        started = mark = time.perf_counter()
        runner.interpret(interpreter, call, watch)
        times.append(time.perf_counter() - started)
    return times, [_layer([node], median(own)) for node, own in spent.items() if node]


def _layers(graph: Graph, events: list[runtimes.LayerTime]) -> list[Layer]:
    """A runtime knows an operator by its index in the file, or by its name."""
    nodes: dict[object, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if origin := node.origin:
            nodes[origin.stored.position if origin.stored else origin.name].append(node)
    spent: dict[int | tuple[str, str], list[float]] = defaultdict(list)
    for key, seconds in events:
        spent[key].append(seconds)
    layers = []
    for key, own in spent.items():
        name, operator = (f"operator {key}", "") if isinstance(key, int) else key
        known = nodes.get(key if isinstance(key, int) else name)
        layers.append(
            _layer(known, median(own)) if known else Layer(name, operator, median(own), [])
        )
    return layers


def _layer(nodes: list[Node], seconds: float) -> Layer:
    last, tensors = nodes[-1], [y.name for node in nodes for y in node.outputs if y.name]
    name = "".join(y.name for y in last.outputs[:1]) or (last.origin.name if last.origin else "")
    return Layer(name, operator_of(last), seconds, tensors)

"""Run a model, in the reference interpreter or on a real runtime."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lowerpy.errors import InvalidInput, Unsupported
from lowerpy.files import PathLike
from lowerpy.ir import Array, Model, Value, edit
from lowerpy.ir.entries import entry_point
from lowerpy.tools import carry, runtimes
from lowerpy.tools.convert import Shapes, young_collections_only
from lowerpy.tools.data import Channels, Data, Samples
from lowerpy.tools.progress import tracked
from lowerpy.tools.runner import Call, Result, Runner, grouped, open_model
from lowerpy.tools.samples import Inputs, by_position, checked
from lowerpy.tools.trials import Trials


def run(
    model: Model | PathLike,
    inputs: Inputs | None = None,
    *,
    runtime: str = "numpy",
    tensors: Sequence[str] = (),
    signature: str | None = None,
    input_shapes: Shapes | None = None,
    seed: int | None = None,
    state: carry.State | None = None,
    data: Data | None = None,
    mean: Channels = None,
    std: Channels = None,
    bgr: bool = False,
) -> dict[str, Array]:
    """Run a model or a file, and return its outputs by name, in order.

    inputs: a list in order or a dict by name, with quantized tensors as they are stored.
    runtime: "numpy" (the reference interpreter), "litert", "litert-builtin" (without XNNPACK),
        "onert" or "onnxruntime". A model in a format that the runtime does not read is converted
        for it first.
    tensors: names of inner tensors to return after the outputs.
    signature: the entry point to call, if not the main graph.
    input_shapes: shapes by input name, to resize the model or to choose the sizes of made-up
        inputs.
    seed: makes up the inputs that are not given. Without `inputs` it defaults to 0.
    state: a dict that keeps state from one call to the next: a `Model`'s variables in the
        interpreter, and on any runtime the inputs that `convert(state="io")` added, by name.
    data, mean, std, bgr: samples to run in turn; see docs/data.md. Each result then has a first
        axis for them, and holds arrays if their shapes differ. `inputs` are the same in all.
    """
    if data is not None:
        settings: dict[str, Any] = {"runtime": runtime, "tensors": tensors, "state": state}
        settings |= {"signature": signature, "input_shapes": input_shapes}
        runs = run_each(model, inputs, data=data, mean=mean, std=std, bgr=bgr, **settings)
        return stacked([results for _, results in runs])
    refuse_scaling(mean, std, bgr)
    needs_graph = seed is not None or tensors or input_shapes or signature or state is not None
    is_plain_onnx = runtime == "onnxruntime" and not needs_graph
    if is_plain_onnx and inputs is not None and not isinstance(model, Model):
        return _run_unimported(Path(model), inputs)
    with young_collections_only():
        runner = _opened(model, runtime, input_shapes, state)
        index = entry_point(runner.model, signature).place
        inner = _inner(runner.model, index, tensors)
        call, result = one_call(runner, index, inputs, seed, inner, state)
    return _named(runner, call, result, dict(zip(tensors, inner)))


def run_each(
    model: Model | PathLike,
    inputs: Inputs | None = None,
    *,
    data: Data,
    runtime: str = "numpy",
    tensors: Sequence[str] = (),
    signature: str | None = None,
    input_shapes: Shapes | None = None,
    seed: int | None = None,
    state: carry.State | None = None,
    progress: bool = False,
    **scaling: Any,
) -> Iterator[tuple[str, dict[str, Array]]]:
    """As `run` with `data`, but yield each sample's name and results as they come."""
    runner, state = _opened(model, runtime, input_shapes, state), {} if state is None else state
    samples = samples_for(runner, data, inputs, signature=signature, **scaling)
    for group in grouped(tracked(samples, "running", progress), runner.has_state):
        parts = itertools.groupby(group, lambda call: call.graph if tensors else 0)
        for graph, calls in ((graph, list(part)) for graph, part in parts):
            inner = _inner(runner.model, graph, tensors)
            for call, result in zip(calls, runner.call(calls, inner, state)):
                yield call.name, _named(runner, call, result, dict(zip(tensors, inner)))


def refuse_scaling(mean: Channels, std: Channels, bgr: bool) -> None:
    if mean is not None or std is not None or bgr:
        raise InvalidInput("--mean, --std and --bgr apply only to the pictures in --data")


def _opened(
    model: Model | PathLike, runtime: str, input_shapes: Shapes | None, state: carry.State | None
) -> Runner:
    runner = open_model(model, runtime).resized(input_shapes or {})
    keeps_variables = runtime == "numpy" and isinstance(model, Model)
    if state is not None and not (keeps_variables or carry.places(runner.model.main)):
        raise InvalidInput(
            "state is kept only for a loaded model in the interpreter, or after --state io"
        )
    return runner


def one_call(
    runner: Runner,
    graph: int,
    inputs: Inputs | None,
    seed: int | None,
    inner: Sequence[Value] = (),
    state: carry.State | None = None,
    batch: int = 2,
) -> tuple[Call, Result]:
    """Call a graph on `inputs`, its state, and for the rest made-up data if there is a seed."""
    values, state = runner.model.graphs[graph].inputs, {} if state is None else state
    carried = carry.places(runner.model.graphs[graph])
    if isinstance(inputs, Sequence) and carried and len(inputs) == len(values) - len(carried):
        given = dict(enumerate(inputs))
    else:
        given = by_position(runner.model, {} if inputs is None else inputs, graph)
    left_out = [at for at in carried if at not in given]
    given |= zip(left_out, carry.current([values[at] for at in left_out], state, runner.path))
    given = {at: checked(values[at], data) for at, data in given.items()}
    if not (missing := [x for at, x in enumerate(values) if at not in given]):
        call = Call(graph, [given[at] for at in range(len(given))])
        return call, runner.call([call], inner, state)[0]
    if inputs is not None and seed is None:
        raise InvalidInput(f"input {missing[0]} is missing")
    trials = Trials(runner, graph, given, seed or 0, batch)
    (call,), (result,) = trials.first(inner=inner, state=state)
    return call, result


def run_on_samples(
    runner: Runner, graph: int, given: Mapping[int, Array], seed: int, **options: Any
) -> tuple[list[Call], list[Result]]:
    """Call a graph on `given` and made-up inputs, at the first sizes that it accepts."""
    return Trials(runner, graph, given, seed).first(**options)


def samples_for(runner: Runner, data: Data, inputs: Inputs | None, **settings: Any) -> Samples:
    """The data for a model, beside `inputs` and without the state that the runner carries."""
    values = runner.model.main.inputs
    given = by_position(runner.model, {} if inputs is None else inputs)
    others = {values[at].name: checked(values[at], array) for at, array in given.items()}
    return Samples(data, carry.without_state(runner.model), others=others, **settings)


def stacked(results: Sequence[Mapping[str, Array]]) -> dict[str, Array]:
    found = {}
    for name in dict.fromkeys(name for result in results for name in result):
        arrays = [result[name] for result in results if name in result]
        is_even = len({array.shape for array in arrays}) == 1
        found[name] = np.stack(arrays) if is_even else np.fromiter(arrays, object)
    return found


def _inner(model: Model, graph: int, names: Sequence[str]) -> list[Value]:
    return [model.graphs[graph][name] if graph else edit.find(model, name) for name in names]


def _named(
    runner: Runner, call: Call, result: Result, inner: Mapping[str, Value]
) -> dict[str, Array]:
    graph = runner.model.graphs[call.graph]
    known = dict(zip(graph.inputs, call.inputs)) | dict(zip(graph.outputs, result.outputs))
    known |= result.inner
    outputs: dict[str, Array] = {}
    for at, (name, y) in enumerate(zip(graph.output_names, result.outputs)):
        outputs[name if name and name not in outputs else f"{name or 'output'}_{at}"] = y
    for name, value in inner.items():
        if value not in known and not value.is_constant:
            raise Unsupported(f"{runner.runtime} does not give the tensor {name!r}")
        outputs[name] = value.data if value.is_constant else known[value]
    # The interpreter's results may be read-only views of a weight or of one element.
    return {name: np.require(y, requirements=["C", "W"]) for name, y in outputs.items()}


def _run_unimported(path: Path, inputs: Inputs) -> dict[str, Array]:
    """onnxruntime checks inputs itself, so it can judge a file that lowerpy would misread."""
    if isinstance(inputs, Mapping):
        given: Inputs = {name: np.asarray(data) for name, data in inputs.items()}
    else:
        given = [np.asarray(data) for data in inputs]
    ((outputs, _),) = runtimes.call("onnxruntime", path, [(None, given)])
    return dict(outputs)

"""Run a model, in the reference interpreter or on a real runtime."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lowerpy.errors import InvalidInput, LowerpyError, Unsupported, within
from lowerpy.files import PathLike
from lowerpy.importers import load, model_file
from lowerpy.ir import Array, Graph, Model, Value, edit, ops
from lowerpy.ir.interpreter import Interpreter, byte_count, keeping, require_room
from lowerpy.passes import targets
from lowerpy.passes.manager import Context
from lowerpy.passes.shapes import infer_shapes, retype
from lowerpy.tools.convert import Shapes, convert, young_collections_only
from lowerpy.tools.samples import Inputs, Sampler, by_position, checked, guessed_shapes

# The formats that each runtime reads, the one to convert to first.
_READS = {
    "litert": ("tflite",),
    "litert-builtin": ("tflite",),
    "onert": ("circle", "tflite"),
    "onnxruntime": ("onnx",),
}
RUNTIMES = ("numpy", *_READS)


class Call(NamedTuple):
    """Checked inputs for one of a model's graphs, by its index."""

    graph: int
    inputs: Sequence[Array]


class Result(NamedTuple):
    outputs: list[Array]
    inner: dict[Value, Array]


class Runner(NamedTuple):
    """A model, the file that it came from if any, the runtime, and whether it has been cut or
    resized since.
    """

    model: Model
    path: Path | None
    runtime: str
    is_edited: bool = False

    def call(
        self,
        calls: Sequence[Call],
        inner: Sequence[Value] = (),
        state: dict[Hashable, Any] | None = None,
    ) -> list[Result]:
        """Make the calls in turn, with state carried from each to the next.

        `inner` are tensors to keep.
        """
        if self.runtime == "numpy":
            interpreter = Interpreter()
            interpreter.state = {} if state is None else state
            return [self._interpret(interpreter, call, set(inner)) for call in calls]
        for node in self.model.all_nodes():
            with within(node):
                require_room(sum(byte_count(y.type) for y in node.outputs))
        formats = _READS[self.runtime]
        is_readable = self.model.format in formats
        if self.runtime == "onnxruntime":
            if not (self.path and is_readable):
                raise InvalidInput("onnxruntime runs only ONNX files")
            return self._call_onnx(self.path, calls, inner)
        if self.path and is_readable and not self.is_edited:
            return self._call_file(self.path, calls, inner)
        import tempfile

        with tempfile.TemporaryDirectory(prefix="lowerpy-") as folder:
            convert(
                self.model,
                path := Path(folder, f"model.{formats[0]}"),
                optimize=not (is_readable or inner),
            )
            return self._call_file(path, calls, inner)

    def resized(self, input_shapes: Shapes) -> "Runner":
        """The same, with the main graph's inputs pinned or changed."""
        if not input_shapes:
            return self
        has_refused = any(isinstance(node.op, ops.Refused) for node in self.model.all_nodes())
        if has_refused and self.path and not self.is_edited:
            model = load(
                self.path, input_shapes, lenient=True
            )  # Some operators import only at fixed sizes.
        else:
            model = self.model.copy()
        infer_shapes(model, Context(targets.get("generic"), input_shapes=input_shapes))
        fits = all(
            x.type.may_equal(old.type) for x, old in zip(model.main.inputs, self.model.main.inputs)
        )
        file_serves = fits or self.runtime.startswith(
            "litert"
        )  # LiteRT resizes a file's inputs itself.
        return self._replace(model=model, is_edited=self.is_edited or not file_serves)

    def _interpret(self, interpreter: Interpreter, call: Call, inner: set[Value]) -> Result:
        kept: dict[Value, Array] = {}
        watch = keeping(inner, kept) if inner else None
        return Result(interpreter.run(self.model.graphs[call.graph], call.inputs, watch), kept)

    def _call_onnx(self, path: Path, calls: Sequence[Call], inner: Sequence[Value]) -> list[Result]:
        from lowerpy.tools import runtimes

        graph = self.model.main
        requests = [
            (None, {x.name: array for x, array in zip(graph.inputs, call.inputs)}) for call in calls
        ]
        wanted = [*graph.output_names, *(x.name for x in inner)] if inner or self.is_edited else []
        answers = (
            dict(ends) | others
            for ends, others in runtimes.call(self.runtime, path, requests, wanted)
        )
        return [
            Result([named[name] for name in graph.output_names], _picked(inner, named))
            for named in answers
        ]

    def _call_file(self, path: Path, calls: Sequence[Call], inner: Sequence[Value]) -> list[Result]:
        from lowerpy.tools import runtimes

        entries = {entry.graph: entry for entry in self.model.signatures if entry.graph}
        if self.runtime == "onert" and (inner or any(graph for graph, _ in calls)):
            raise Unsupported("onert gives only the outputs of a model's main graph")
        requests: list[runtimes.Call] = []
        for graph, inputs in calls:
            if entry := entries.get(graph):
                requests.append(
                    (entry.key, {alias: inputs[at] for alias, at in entry.inputs.items()})
                )
            else:
                requests.append((None, inputs))
        answers = runtimes.call(self.runtime, path, requests, [value.name for value in inner])

        results = []
        for (graph, _), (named, fetched) in zip(calls, answers):
            if entry := entries.get(graph):
                named.sort(key=lambda output: entry.outputs[output[0]])
            # onert reports a scalar as a vector of one.
            outputs = [
                y.reshape(())
                if self.runtime == "onert" and value.type.shape == () and y.size == 1
                else y
                for value, (_, y) in zip(self.model.graphs[graph].outputs, named)
            ]
            results.append(Result(outputs, _picked(inner, fetched)))
        return results


def _picked(values: Sequence[Value], named: Mapping[str, Array]) -> dict[Value, Array]:
    return {x: named[x.name] for x in values if x.name in named}


def open_model(source: Model | PathLike, runtime: str) -> Runner:
    """What lowerpy cannot import stays in the model as `Refused`, since a runtime
    may well run it.
    """
    if runtime not in RUNTIMES:
        raise InvalidInput(
            f"there is no runtime named {runtime!r}; the runtimes are {', '.join(RUNTIMES)}"
        )
    if isinstance(source, Model):
        return Runner(source, None, runtime)
    return Runner(load(source, lenient=True), model_file(Path(source)), runtime)


def run(
    model: Model | PathLike,
    inputs: Inputs | None = None,
    *,
    runtime: str = "numpy",
    tensors: Sequence[str] = (),
    signature: str | None = None,
    input_shapes: Shapes | None = None,
    seed: int | None = None,
    state: dict[Hashable, Any] | None = None,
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
    state: a dict in which the interpreter keeps a `Model`'s variables. Pass it again to carry on
        from there.
    """
    if state is not None and (runtime != "numpy" or not isinstance(model, Model)):
        raise InvalidInput("state is kept only for a loaded model in the interpreter")
    needs_graph = seed is not None or tensors or input_shapes or signature
    if (
        runtime == "onnxruntime"
        and inputs is not None
        and not needs_graph
        and not isinstance(model, Model)
    ):
        return _run_unimported(Path(model), inputs)
    with young_collections_only():
        runner = open_model(model, runtime).resized(input_shapes or {})
        index = _entry_point(runner.model, signature)
        graph = runner.model.graphs[index]
        inner = [graph[name] if index else edit.find(runner.model, name) for name in tensors]
        given = by_position(runner.model, {} if inputs is None else inputs, index)
        given = {at: checked(graph.inputs[at], data) for at, data in given.items()}
        if missing := [x for at, x in enumerate(graph.inputs) if at not in given]:
            if inputs is not None and seed is None:
                raise InvalidInput(f"input {missing[0]} is missing")
            (call,), (result,) = run_on_samples(
                runner, index, given, seed or 0, inner=inner, state=state
            )
        else:
            call = Call(index, [given[at] for at in range(len(given))])
            (result,) = runner.call([call], inner, state)

    known = (
        dict(zip(graph.inputs, call.inputs))
        | dict(zip(graph.outputs, result.outputs))
        | result.inner
    )
    outputs: dict[str, Array] = {}
    for at, (name, y) in enumerate(zip(graph.output_names, result.outputs)):
        outputs[name if name and name not in outputs else f"{name or 'output'}_{at}"] = y
    for name, value in zip(tensors, inner):
        if value not in known and not value.is_constant:
            raise Unsupported(f"{runtime} does not give the tensor {name!r}")
        outputs[name] = value.data if value.is_constant else known[value]
    # The interpreter's results may be read-only views of a weight or of one element.
    return {name: np.require(y, requirements=["C", "W"]) for name, y in outputs.items()}


def _run_unimported(path: Path, inputs: Inputs) -> dict[str, Array]:
    """onnxruntime checks inputs itself, so it can be the judge of a file that lowerpy would
    misread.
    """
    from lowerpy.tools import runtimes

    if isinstance(inputs, Mapping):
        given: Inputs = {name: np.asarray(data) for name, data in inputs.items()}
    else:
        given = [np.asarray(data) for data in inputs]
    ((outputs, _),) = runtimes.call("onnxruntime", path, [(None, given)])
    return dict(outputs)


def _entry_point(model: Model, signature: str | None) -> int:
    graphs = {None: 0} | {entry.key: entry.graph for entry in model.signatures}
    if signature not in graphs:
        keys = ", ".join(repr(entry.key) for entry in model.signatures) or "none"
        raise InvalidInput(f"the model has no signature {signature!r}; it has {keys}")
    return graphs[signature]


def _takes(graph: Graph, shapes: Sequence[tuple[int, ...]]) -> bool:
    """Whether every op's operands fit at these input shapes. Runtimes let some that do not pass."""
    try:
        retype(
            graph.copy(), [x.type.with_shape(shape) for x, shape in zip(graph.inputs, shapes)], []
        )
    except LowerpyError as error:
        return isinstance(error, Unsupported)
    return True


def run_on_samples(
    runner: Runner,
    graph: int,
    given: Mapping[int, Array],
    seed: int,
    *,
    count: int = 1,
    **options: Any,
) -> tuple[list[Call], list[Result]]:
    """Call a graph `count` times on `given` and made-up inputs, at the first sizes
    that it accepts.
    """
    sampler, errors = Sampler(runner.model.graphs[graph], seed), []

    def attempt(
        shapes: Sequence[tuple[int, ...]], positive: bool
    ) -> tuple[list[Call], list[Result]]:
        calls = [Call(graph, sampler.draw(shapes, given, positive)) for _ in range(count)]
        return calls, runner.call(calls, **options)

    guesses = list(guessed_shapes(sampler.graph.inputs, given))
    suitable = (shapes for shapes in guesses if len(guesses) == 1 or _takes(sampler.graph, shapes))
    for shapes in itertools.chain([next(suitable, guesses[0])], suitable):
        try:
            done = attempt(shapes, positive=False)
        except Unsupported:
            raise
        except LowerpyError as error:
            errors.append(error)
            continue
        is_finite = all(
            np.isfinite(y).all()
            for result in done[1]
            for y in result.outputs
            if y.dtype.kind == "f"
        )
        # A root or a logarithm of the input needs it to be positive.
        return done if is_finite else attempt(shapes, positive=True)
    if len(guesses) > 1:
        errors[0].args = (
            f"{errors[0]}\nNo made-up sizes suit the model; give inputs of your own.",
        )
    raise errors[0]

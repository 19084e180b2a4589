"""A model on a runtime: the reference interpreter or a real one."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from lowerpy.errors import InvalidInput, Unsupported, within
from lowerpy.files import PathLike
from lowerpy.importers import load, model_file, require_unchanged
from lowerpy.ir import Array, Model, Signature, Value, ops
from lowerpy.ir.interpreter import Interpreter, Watch, byte_count, keeping, require_room
from lowerpy.passes import targets
from lowerpy.passes.manager import Context
from lowerpy.passes.shapes import infer_shapes
from lowerpy.passes.target import Target
from lowerpy.tools import carry, runtimes
from lowerpy.tools.convert import Shapes, convert
from lowerpy.tools.data import Sample

RUNTIMES = ("numpy", *runtimes.RUNTIMES)
# A runtime gets this many samples at a time, or as many as reach this many bytes.
_GROUP_SAMPLES, _GROUP_BYTES = 16, 2**25


class Call(NamedTuple):
    """Checked inputs for one of a model's graphs, by its index.

    Trailing inputs that carry state may be left out. They are then those of the call before.
    """

    graph: int
    inputs: Sequence[Array]
    name: str = ""


class Result(NamedTuple):
    outputs: list[Array]
    inner: dict[Value, Array]


class Runner(NamedTuple):
    """A model, the file that it came from if any, the runtime, and whether it has been cut or
    resized since. With `resets`, every call starts afresh.
    """

    model: Model
    path: Path | None
    runtime: str
    is_edited: bool = False
    resets: bool = False

    def call(
        self,
        calls: Sequence[Call],
        inner: Sequence[Value] = (),
        state: carry.State | None = None,
    ) -> list[Result]:
        """Make the calls in turn, with state carried from each to the next.

        `inner` are tensors to keep.
        """
        if self.resets and len(calls) > 1:
            return [result for call in calls for result in self.call([call], inner)]
        state = {} if state is None else state
        if self.runtime == "numpy":
            interpreter, results = Interpreter(), []
            interpreter.state = state
            for call in calls:
                kept: dict[Value, Array] = {}
                watch = keeping(set(inner), kept) if inner else None
                results.append(Result(self.interpret(interpreter, call, watch), kept))
            return results
        for node in self.model.all_nodes():
            with within(node):
                require_room(sum(byte_count(y.type) for y in node.outputs))
        with self.as_file(optimize=not inner) as path:
            call_file = self._call_onnx if self._is_onnx else self._call_file
            results = call_file(path, self._chained(calls, state), inner)
        for call, result in zip(calls, results):
            carry.keep(self.model.graphs[call.graph], result.outputs, state)
        return results

    def interpret(
        self, interpreter: Interpreter, call: Call, watch: Watch | None = None
    ) -> list[Array]:
        graph = self.model.graphs[call.graph]
        if self.resets:
            interpreter.state = {}
        outputs = interpreter.run(graph, self.completed(call, interpreter.state).inputs, watch)
        carry.keep(graph, outputs, interpreter.state)
        return outputs

    def completed(self, call: Call, state: carry.State) -> Call:
        """The call with the state that it leaves out."""
        left_out = self.model.graphs[call.graph].inputs[len(call.inputs) :]
        return call._replace(inputs=[*call.inputs, *carry.current(left_out, state, self.path)])

    @property
    def has_state(self) -> bool:
        """Whether a call may depend on those before it."""
        return any(node.op.has_effects for node in self.model.all_nodes())

    @property
    def _is_onnx(self) -> bool:
        return "onnx" in runtimes.RUNTIMES[self.runtime].reads

    @contextmanager
    def as_file(self, optimize: bool = True) -> Iterator[Path]:
        """A file for the runtime: the model's own, or a conversion if that does not serve."""
        facts = runtimes.RUNTIMES[self.runtime]
        is_readable = self.model.format in facts.reads
        if self.path and is_readable and (self._is_onnx or not self.is_edited):
            yield self.path
        elif not facts.target:
            raise InvalidInput(f"{self.runtime} runs only {facts.reads[0].upper()} files")
        else:
            with tempfile.TemporaryDirectory(prefix="lowerpy-") as folder:
                path = Path(folder, f"model.{facts.reads[0]}")
                optimize = optimize and not is_readable
                convert(self.model, path, target=facts.target, optimize=optimize)
                yield path

    def request(self, call: Call) -> runtimes.Call:
        """The call as a driver takes it."""
        if self._is_onnx:
            return None, {
                _onnx_name(x, x.name): array
                for x, array in zip(self.model.main.inputs, call.inputs)
            }
        if entry := self._signature(call.graph):
            return entry.key, {alias: call.inputs[at] for alias, at in entry.inputs.items()}
        return None, call.inputs

    def _signature(self, graph: int) -> Signature | None:
        return next(
            (entry for entry in self.model.signatures if graph and entry.graph == graph), None
        )

    def _chained(self, calls: Sequence[Call], state: carry.State) -> list[Call]:
        """The calls, with state that the worker takes from each answer for the next."""
        chained = [self.completed(call, state) for call in calls[:1]]
        for before, call in itertools.pairwise(calls):
            names = self.model.graphs[before.graph].output_names
            left_out = self.model.graphs[call.graph].inputs[len(call.inputs) :]
            wanted = [x.name + carry.NEXT for x in left_out]
            links: list[Any] = [
                slice(name if before.graph else names.index(name), None) for name in wanted
            ]
            chained.append(call._replace(inputs=[*call.inputs, *links]))
        return chained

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
        # A runtime that resizes a batch itself may mix the samples at a constant shape.
        pairs = zip(model.main.inputs, self.model.main.inputs)
        is_rebatched = any(old.type.shape and old.shape[0] == 1 != x.shape[0] for x, old in pairs)
        can_resize = self.runtime != "numpy" and runtimes.RUNTIMES[self.runtime].resizes
        file_serves = fits or (can_resize and not is_rebatched)
        return self._replace(model=model, is_edited=self.is_edited or not file_serves)

    def _call_onnx(self, path: Path, calls: Sequence[Call], inner: Sequence[Value]) -> list[Result]:
        graph = self.model.main
        requests = [self.request(call) for call in calls]
        names = [_onnx_name(y, name) for y, name in zip(graph.outputs, graph.output_names)]
        others = {x: _onnx_name(x, x.name) for x in inner}
        wanted = [*names, *others.values()] if inner or self.is_edited else []
        results = []
        for ends, fetched in runtimes.call(self.runtime, path, requests, wanted):
            named = dict(ends) | fetched
            if missing := [name for name in names if name not in named]:
                raise Unsupported(
                    f"the file has no tensor {missing[0]!r} for {self.runtime} to give"
                )
            kept = {x: named[name] for x, name in others.items() if name in named}
            results.append(Result([named[name] for name in names], kept))
        return results

    def _call_file(self, path: Path, calls: Sequence[Call], inner: Sequence[Value]) -> list[Result]:
        facts = runtimes.RUNTIMES[self.runtime]
        if inner and not facts.gives_inner:
            raise Unsupported(f"{self.runtime} gives only the outputs of a model's main graph")
        if any(call.graph for call in calls) and not facts.has_signatures:
            raise Unsupported(f"{self.runtime} gives only the outputs of a model's main graph")
        requests = [self.request(call) for call in calls]
        answers = runtimes.call(self.runtime, path, requests, [value.name for value in inner])

        results = []
        for (graph, *_), (named, fetched) in zip(calls, answers):
            if entry := self._signature(graph):
                named.sort(key=lambda output: entry.outputs[output[0]])
            outputs = [
                y.reshape(())
                if facts.scalars_are_vectors and value.type.shape == () and y.size == 1
                else y
                for value, (_, y) in zip(self.model.graphs[graph].outputs, named)
            ]
            results.append(Result(outputs, _picked(inner, fetched)))
        return results


def _onnx_name(value: Value, name: str) -> str:
    """The importer's view of a file's integers with their scale has a name of its own."""
    return name.removesuffix("_scaled") if value.quant else name


def _picked(values: Sequence[Value], named: Mapping[str, Array]) -> dict[Value, Array]:
    return {x: named[x.name] for x in values if x.name in named}


def open_model(source: Model | PathLike, runtime: str) -> Runner:
    """What cannot be imported stays in the model as `Refused`, since a runtime may run it."""
    if runtime not in RUNTIMES:
        raise InvalidInput(
            f"there is no runtime named {runtime!r}; the runtimes are {', '.join(RUNTIMES)}"
        )
    if isinstance(source, Model):
        require_unchanged(source)
        return Runner(source, None, runtime)
    return Runner(load(source, lenient=True), model_file(Path(source)), runtime)


def own_runtime(model: Model, target: str | Target | None = None) -> str:
    """The runtime of the target that a file is for, which by default goes by its format."""
    if model.format not in targets.DEFAULTS:
        readers = (name for name, facts in runtimes.RUNTIMES.items() if model.format in facts.reads)
        return next(readers, "numpy")
    runtime = targets.get(target or targets.DEFAULTS[model.format]).runtime
    if target and (runtime == "numpy" or model.format not in runtimes.RUNTIMES[runtime].reads):
        return own_runtime(model) if model.format == "tflite" else "numpy"
    return runtime


def grouped(samples: Iterable[Sample], has_state: bool) -> Iterator[list[Call]]:
    """The samples as calls, a few at a time. With state they are one stream, for one session."""
    calls: list[Call] = []
    held = 0
    for name, entry, arrays in samples:
        calls.append(Call(entry, arrays, name))
        held += sum(array.nbytes for array in arrays)
        if not has_state and (len(calls) == _GROUP_SAMPLES or held >= _GROUP_BYTES):
            yield calls
            calls, held = [], 0
    if calls:
        yield calls

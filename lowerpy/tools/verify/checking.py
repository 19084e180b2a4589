"""Check that a converted model computes what its source does."""

import itertools
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from lowerpy.errors import InvalidInput, LowerpyError, listing, within
from lowerpy.files import PathLike
from lowerpy.importers import load
from lowerpy.ir import DType, Graph, Model, edit
from lowerpy.passes.target import Target
from lowerpy.tools import carry, runtimes
from lowerpy.tools.convert import Shapes, young_collections_only
from lowerpy.tools.data import Channels, Data
from lowerpy.tools.progress import progress_bar, tracked
from lowerpy.tools.run import refuse_scaling, samples_for
from lowerpy.tools.runner import Runner, grouped, open_model, own_runtime
from lowerpy.tools.samples import Inputs, by_position, checked
from lowerpy.tools.verify.batches import Batch
from lowerpy.tools.verify.comparison import Comparison, Standard
from lowerpy.tools.verify.declared import changed_options
from lowerpy.tools.verify.interface import ChannelsLast, Entry, entries
from lowerpy.tools.verify.measure import Precision
from lowerpy.tools.verify.report import Verification

# The least SQNR in dB of a float model that has been quantized, or whose weights have been halved.
QUANTIZED_SQNR, HALVED_SQNR = 10.0, 30.0
_SHARED_SETTINGS = (
    "target",
    "input_shapes",
    "channels_last",
    "state",
    "progress",
    "data",
    "mean",
    "std",
    "bgr",
)


def verify(
    source: Model | PathLike,
    converted: Model | PathLike,
    inputs: Inputs | None = None,
    *,
    data: Data | None = None,
    mean: Channels = None,
    std: Channels = None,
    bgr: bool = False,
    input_shapes: Shapes | None = None,
    channels_last: ChannelsLast = False,
    state: str | None = None,
    target: str | Target | None = None,
    runtime: str | None = None,
    tolerance: float | None = None,
    min_sqnr: float | None = None,
    seed: int = 0,
    progress: bool = False,
) -> Verification:
    """Run both models on the same inputs and compare their outputs, and then their layers.

    inputs: the source's, in order or by name. Without `data` the others are made up from `seed`.
    data, mean, std, bgr: samples for the source; see docs/data.md.
    input_shapes: sizes to compare at, for inputs that stay dynamic.
    channels_last: as given to `convert`. It is needed only where the shapes fit either way.
    state: as given to `convert`. It is needed only for "reset".
    target: as given to `convert`. The converted file runs on that target's runtime.
    runtime: where the converted model has to run instead.
    tolerance: the error allowed, as a share of an element's scale. By default it suits the types.
    min_sqnr: judge by SQNR in dB instead. That is the default for a float model that was quantized.
    progress: show a bar on a terminal.

    The result is true only if the models agree. If they cannot be run, a `LowerpyError` says why.
    """
    if state not in (None, "io", "reset"):
        raise InvalidInput(f"--state takes io or reset, not {state!r}")
    if data is None:
        refuse_scaling(mean, std, bgr)
    report = Verification()
    with young_collections_only():
        first, second = _opened(source, report), _opened(converted, report, runtime, target)
        if first.runtime == "litert" and second.runtime != "litert":
            first = first._replace(runtime="litert-builtin")  # Others follow its rounding.
        first = first._replace(resets=state == "reset")
        ends = carry.without_state(second.model, keeping=first.model)
        first = _cut_by_file_names(first, ends.main)
        main = entries(first.model, ends, channels_last, report.notes)[0]
        first = _like_converted(first, main, input_shapes or {}, report.notes)
        standard = _standard(first, second, tolerance, min_sqnr, insist=runtime is not None)
        comparisons = {
            entry.source: Comparison(first, second, entry, report, standard)
            for entry in entries(first.model, ends, channels_last, report.notes)
        }
        given = by_position(first.model, {} if inputs is None else inputs)
        if data is None and comparisons[0].batch.places and len(given) == len(main.inputs) > 0:
            data, inputs, given = [given], None, {}  # They may hold the whole batch.
        given = {at: checked(first.model.main.inputs[at], array) for at, array in given.items()}
        if data is not None:
            samples = samples_for(first, data, inputs, mean=mean, std=std, bgr=bgr)
            for calls in grouped(tracked(samples, "verifying", progress), first.has_state):
                for graph, own in itertools.groupby(calls, lambda call: call.graph):
                    comparisons[graph].take([first.completed(call, {}) for call in own])
            report.passed_over = samples.passed_over
        with progress_bar("verifying", progress) as advance:
            for done, (graph, comparison) in enumerate(comparisons.items()):
                advance(done, len(comparisons) if len(comparisons) > 1 else None)
                if not comparison.calls:
                    comparison.make_up({} if graph else given, seed)
                comparison.finish()
        report.faults += changed_options(first.model, second.model)
    report.notes = list(dict.fromkeys(report.notes))
    return report


def verify_conversion(
    source: Model | PathLike, converted: PathLike, settings: Mapping[str, Any]
) -> Verification:
    """`verify`, with those of `convert`'s arguments that bear on it."""
    shared = {key: settings[key] for key in _SHARED_SETTINGS if key in settings}
    if mode := settings.get("quantize"):
        least = HALVED_SQNR if mode == "float16" else QUANTIZED_SQNR
        shared["min_sqnr"] = least if settings.get("min_sqnr") is None else settings["min_sqnr"]
    if Path(converted).suffix.lower() != ".cc":
        return verify(source, converted, **shared)
    from lowerpy.exporters import c_array

    shared["target"] = settings.get("target") or "micro"
    with c_array.as_tflite(Path(converted)) as path:
        return verify(source, path, **shared)


def _opened(
    source: Model | PathLike,
    report: Verification,
    runtime: str | None = None,
    target: str | Target | None = None,
) -> Runner:
    runner = open_model(source, runtime or "numpy")
    if runtime or not runner.path or (own := own_runtime(runner.model, target)) == "numpy":
        return runner
    if runtimes.is_installed(own):
        return runner._replace(runtime=own)
    install = runtimes.RUNTIMES[own].install
    report.notes.append(f"{own} is not installed; `{install}` gives an independent check")
    return runner


def _standard(
    source: Runner, converted: Runner, tolerance: float | None, min_sqnr: float | None, insist: bool
) -> Standard:
    own, other = (Precision.of(runner.model.all_nodes()) for runner in (source, converted))
    if converted.runtime != "numpy" and runtimes.RUNTIMES[converted.runtime].half_precision:
        other = max(other, Precision.FLOAT16)
    if tolerance is None and min_sqnr is None:
        before, after = _narrow_weights(source.model), _narrow_weights(converted.model)
        was_float = own is not Precision.QUANTIZED
        if was_float and (after[0] > 2 * before[0] or _quantizes_data(converted.model)):
            min_sqnr = QUANTIZED_SQNR
        elif own is Precision.FLOAT32 and after[1] > 2 * before[1]:
            min_sqnr = HALVED_SQNR
    return Standard(max(own, other).value, tolerance, min_sqnr, insist)


def _narrow_weights(model: Model) -> tuple[int, int]:
    """How many weights are stored in 8 bits or fewer, and how many as half floats."""
    weights = {x for node in model.all_nodes() for x in node.operands if x.is_constant}
    sizes = [(x.dtype, math.prod(x.static_shape)) for x in weights if x.dtype.numpy.kind in "iuf"]
    halves = (DType.FLOAT16, DType.BFLOAT16)
    return sum(n for dtype, n in sizes if dtype.bits <= 8), sum(n for t, n in sizes if t in halves)


def _quantizes_data(model: Model) -> bool:
    nodes = (node for node in model.all_nodes() if not all(x.is_known for x in node.operands))
    return any(y.quant for node in nodes for y in node.outputs)


def _cut_by_file_names(runner: Runner, part: Graph) -> Runner:
    """An ONNX file may have been cut at tensors that importing all of it leaves no trace of."""
    inputs, whole = [x.name for x in part.inputs], runner.model.main
    known = {*whole.output_names, *(x.name for x in whole.values())}
    if runner.path and not runner.model.is_flatbuffer and {*inputs, *part.output_names} - known:
        with suppress(LowerpyError):  # The names may be another tool's own.
            model = load(runner.path, lenient=True, inputs=inputs, outputs=part.output_names)
            return runner._replace(model=model, is_edited=True)
    return runner


def _like_converted(runner: Runner, entry: Entry, input_shapes: Shapes, notes: list[str]) -> Runner:
    """The source, cut to the part that was converted and at the sizes that it was converted for."""
    graph = runner.model.main
    starts, ends = ([end.source for end in side] for side in (entry.inputs, entry.outputs))
    if set(starts) != set(graph.inputs) or not set(ends) <= set(graph.outputs):
        runner = runner._replace(model=runner.model.copy(), is_edited=True)
        edit.cut(
            runner.model, [end.name for end in entry.inputs], [end.name for end in entry.outputs]
        )
    sizes: dict[str, Sequence[int]] = {
        end.source.name: shape
        for end in entry.inputs
        if (shape := end.source_shape()) is not None and tuple(shape) != end.source.type.shape
    }
    batch, input_shapes = Batch.of(entry.inputs), dict(input_shapes)
    for name in (entry.inputs[at].source.name for at in batch.places):
        for shapes in (sizes, input_shapes):
            if name in shapes:
                shapes[name] = [1, *shapes[name][1:]]
    if batch.places:
        notes.append(
            f"the source takes one sample, and each is compared in a batch of {batch.size}"
        )
    with within("the source does not take the converted model's inputs"):
        resized = runner.resized(sizes).resized(input_shapes)
    pairs = zip(resized.model.main.inputs, runner.model.main.inputs)
    if changed := [f"{x} is {old.type}" for x, old in pairs if not x.type.may_equal(old.type)]:
        notes.append(f"input {listing(changed)} in the source")
    return resized

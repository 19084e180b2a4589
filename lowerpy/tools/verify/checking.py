"""Check that a converted model computes what its source does."""

from lowerpy.errors import within
from lowerpy.files import PathLike
from lowerpy.ir import Model, edit
from lowerpy.tools import runtimes
from lowerpy.tools.convert import Shapes, young_collections_only
from lowerpy.tools.run import Runner, open_model
from lowerpy.tools.samples import Inputs, by_position, checked
from lowerpy.tools.verify.comparison import Comparison
from lowerpy.tools.verify.interface import ChannelsLast, Entry, entries
from lowerpy.tools.verify.report import Verification

__all__ = ["Verification", "verify"]

_OWN_RUNTIMES = {"onnx": "onnxruntime", "tflite": "litert", "circle": "onert"}


def verify(
    source: Model | PathLike,
    converted: Model | PathLike,
    inputs: Inputs | None = None,
    *,
    input_shapes: Shapes | None = None,
    channels_last: ChannelsLast = False,
    target: str | None = None,
    runtime: str | None = None,
    tolerance: float | None = None,
    seed: int = 0,
) -> Verification:
    """Run both models on the same inputs and compare their outputs, and then their layers.

    inputs: the source's, in order or by name. Those that are not given are made up from `seed`.
    input_shapes: sizes to compare at, for inputs that stay dynamic.
    channels_last: as given to `convert`. It is needed only where the shapes fit either way.
    target: as given to `convert`. A circle file that is not for onert runs in the interpreter.
    runtime: where the converted model has to run. By default it is the file's own, if that can run
        it.
    tolerance: the error allowed, as a share of a tensor's largest magnitude. By default it suits
        the types.

    The result is false if the models differ. If they cannot be compared, a `LowerpyError` says why.
    """
    report = Verification()
    with young_collections_only():
        first, second = _opened(source, report), _opened(converted, report, runtime)
        if not runtime and second.runtime == "onert" and target not in (None, "onert"):
            second = second._replace(runtime="numpy")
        if first.runtime == "litert" and second.runtime != "litert":
            first = first._replace(
                runtime="litert-builtin"
            )  # Its rounding is the one that others follow.
        main, *others = entries(first.model, second.model, channels_last, report.notes)
        first = _like_converted(first, main, input_shapes or {}, report.notes)
        main, *others = entries(first.model, second.model, channels_last, report.notes)
        given = by_position(first.model, {} if inputs is None else inputs)
        given = {at: checked(first.model.main.inputs[at], data) for at, data in given.items()}
        for entry in (main, *others):
            comparison = Comparison(
                first, second, entry, report, tolerance, insist=runtime is not None
            )
            comparison.run(given if entry is main else {}, seed)
    return report


def _opened(source: Model | PathLike, report: Verification, runtime: str | None = None) -> Runner:
    runner = open_model(source, runtime or "numpy")
    if runtime or not runner.path:
        return runner
    if runtimes.is_installed(own := _OWN_RUNTIMES[runner.model.format]):
        return runner._replace(runtime=own)
    report.notes.append(
        f"{own} is not installed; `pip install 'lowerpy[verify]'` gives an independent check"
    )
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
    sizes = {
        end.source.name: shape
        for end in entry.inputs
        if (shape := end.source_shape()) is not None and tuple(shape) != end.source.type.shape
    }
    with within("the source does not take the converted model's inputs"):
        resized = runner.resized(sizes).resized(input_shapes)
    pairs = zip(resized.model.main.inputs, runner.model.main.inputs)
    notes += [
        f"input {x} is {old.type} in the source"
        for x, old in pairs
        if not x.type.may_equal(old.type)
    ]
    return resized

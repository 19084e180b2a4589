"""Convert a model: import, run the passes, export."""

import gc
import io
import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from lowerpy.errors import InvalidInput, Unsupported, warn_will_not_run
from lowerpy.files import (
    PathLike,
    keeping_inputs,
    mark_input,
    refuse_input,
    replacing,
    replacing_folder,
)
from lowerpy.importers import load, require_unchanged
from lowerpy.ir import Array, Model, edit
from lowerpy.passes import targets
from lowerpy.passes.manager import Context, IoType, PassRecord
from lowerpy.passes.plan import Plan
from lowerpy.passes.target import Target
from lowerpy.tools import growth, pins, state_file
from lowerpy.tools.resizing import load_for_resizing

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from lowerpy.tools.data import Channels, Data
    from lowerpy.tools.quantize import Report

Format = Literal["tflite", "circle", "nnpackage"]
Shapes = Mapping[str, Sequence[int]]

_FORMATS: dict[str, Format] = {
    ".circle": "circle",
    ".tflite": "tflite",
    ".lite": "tflite",
    ".nnpkg": "nnpackage",
    ".cc": "tflite",
}


class Conversion(NamedTuple):
    """What a conversion did. `will_not_run` says why the target's runtime cannot run the file, if
    so. `state` has the first value of each input that `state="io"` added, in their order.
    """

    destination: Path
    target: str
    operators: int
    size: int
    seconds: float
    passes: list[PassRecord]
    notes: list[str]
    will_not_run: list[str]
    state: dict[str, Array]
    quantization: "Report | None" = None
    arena: int | None = None  # The bytes of RAM that the model needs, where the target can tell.


@contextmanager
def young_collections_only() -> Iterator[None]:
    """Look for garbage only among new objects, which frees what inference and rules build and drop.

    A graph is many small objects that stay alive, and scanning them again and again is not linear.
    Where threads overlap, only one that found the host's own setting sets and restores it.
    """
    young_only, found = (2000, 2**30, 2**30), gc.get_threshold()
    if found != young_only:
        gc.set_threshold(*young_only)
    try:
        yield
    finally:
        if found != young_only == gc.get_threshold():
            gc.set_threshold(*found)


def as_model(
    source: Model | PathLike, input_shapes: Shapes | None = None, *, lenient: bool = False
) -> Model:
    """A model of our own to change: loaded from a path, or copied."""
    if not isinstance(source, Model):
        return load(source, input_shapes, lenient=lenient)
    require_unchanged(source)
    return source.copy()


def for_resizing(source: Model | PathLike, input_shapes: Shapes | None) -> Model:
    """`as_model`, for a model whose batch the passes may go on to change."""
    if input_shapes and not isinstance(source, Model):
        return load_for_resizing(source, input_shapes)
    return as_model(source, input_shapes)


def output_format(destination: Path) -> Format:
    if (format := _FORMATS.get(destination.suffix.lower())) is None:
        raise InvalidInput(
            f"cannot tell the format of {destination}: end it in .circle, .tflite, .nnpkg or .cc"
        )
    return format


@keeping_inputs()
def convert(
    source: Model | PathLike,
    destination: PathLike,
    *,
    target: str | Target | None = None,
    optimize: bool = True,
    input_shapes: Shapes | None = None,
    dims: Mapping[str, int] | None = None,
    fixed_inputs: "Mapping[str, ArrayLike] | None" = None,
    kv_cache: int | None = None,
    prefill: int | None = None,
    batch: int | str | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    channels_last: bool | Sequence[str] = False,
    io_type: IoType = None,
    state: str | None = None,
    quantize: str | None = None,
    data: "Data | None" = None,
    min_sqnr: float | None = None,
    keep_float: str | Sequence[str] = (),
    ranges: PathLike | None = None,
    save_ranges: PathLike | None = None,
    mean: "Channels" = None,
    std: "Channels" = None,
    bgr: bool = False,
    progress: bool = False,
    strict: bool = False,
    passes: Collection[str] | None = None,
    skip_passes: Collection[str] = (),
    verify_each: bool = False,
    after_pass: Callable[[Model, PassRecord], None] | None = None,
) -> Conversion:
    """Write `source`, a file or a model, as a .circle, .tflite or .cc file or an .nnpkg folder.

    target: "onert" (the default for .circle and .nnpkg), "litert" (for .tflite), another of those
        that `lowerpy ops` lists, or a `Target` of your own.
    optimize: False does only what correctness needs.
    input_shapes: shapes by input name, to pin dynamic dimensions or resize the model. A name
        may have the wildcards * and ?.
    dims: sizes by the names that the source gives its dynamic dimensions.
    fixed_inputs: values by input name. Those inputs become constants.
    kv_cache: give a decoder a cache of this many positions, and `prefill` and `decode` to call.
    prefill: the number of tokens that `prefill` takes; 64 by default.
    batch: a size for axis 0 of all inputs, or "dynamic". Each sample gets its own results.
    inputs, outputs: convert only the part between these tensors.
    channels_last: turn image inputs and outputs to NHWC: all of them, or those named.
    io_type: "float32", "int32", "int8", "uint8" or "int16" for the inputs and outputs that it
        suits, "NAME=TYPE" for one, a list of those, or types by name.
    state: "io" makes variables and recurrent state inputs and outputs, and "reset" starts every
        call afresh. First values other than zero also go to DESTINATION.state.npz.
    quantize: "int8", "mixed", "int16", "w8", "w4" or "float16".
    data: real samples to calibrate and score on: a folder, a file, or an iterable of inputs.
    min_sqnr: write nothing unless each output reaches this many dB. "mixed" aims for it, or 20.
    keep_float: patterns for the layers to leave in float.
    ranges, save_ranges: a JSON file of ranges to use, and one to write.
    mean, std, bgr: a picture becomes `(pixel - mean) / std`, with blue first if `bgr`.
    progress: show a bar on a terminal while quantizing.
    strict: refuse to write a file that the target's runtime will not run.
    passes, skip_passes: the only optional passes to run, and ones to leave out, by name.
    verify_each: run the IR's verifier after each pass.
    after_pass: called with the model and the record after each pass.

    A model given as `source` is not changed. On any error, `destination` stays as it was.
    """
    started = time.perf_counter()
    destination = Path(destination)
    format = output_format(destination)
    if not isinstance(source, Model):
        mark_input(source)
        refuse_input(destination)
    is_array = destination.suffix.lower() == ".cc"
    chosen = targets.get(target or ("micro" if is_array else targets.DEFAULTS[format]))
    if dims:
        input_shapes = pins.shapes_for(as_model(source, lenient=True), dims, input_shapes)
    if kv_cache and quantize in ("int8", "mixed", "int16"):
        raise Unsupported(f"--kv-cache goes with --quantize w8, w4 or float16, not {quantize}")
    context = Context(
        chosen,
        format=format,
        optimize=optimize,
        input_shapes=input_shapes,
        channels_last=channels_last,
        io_type=io_type,
        state=state,
        kv_cache=kv_cache,
        prefill=prefill,
        has_data=data is not None,
        batch=batch,
    )
    with young_collections_only():
        if inputs or outputs:
            model = _part(source, inputs, outputs, input_shapes)
        else:
            model = for_resizing(source, input_shapes)
        pins.fix_inputs(model, fixed_inputs or {}, context)
        edit.require_imported(model)
        plan = Plan(model, context, passes, skip_passes)
        records: list[PassRecord] = []
        report = None
        if quantize or keep_float or ranges or save_ranges or min_sqnr or data is not None:
            from lowerpy.tools import quantize as quantizer

            request = quantizer.Request(
                quantize, data, min_sqnr, keep_float, ranges, save_ranges, mean, std, bgr, progress
            )
            records, report = quantizer.quantize(
                plan, request, verify_each=verify_each, after=after_pass
            )
            context.notes += report.warnings
        records += plan.run(verify_each=verify_each, after=after_pass)
        operators, size = _write(model, destination, format, context, strict)
    if not isinstance(source, Model):
        context.notes += growth.growth_notes(source, model, size, chosen.name)
    if context.state:
        context.notes += state_file.write(destination, context.state)
    warn_will_not_run(destination, context.will_not_run)
    seconds, notes = time.perf_counter() - started, model.notes + context.notes
    arena = chosen.arena(model) if chosen.arena else None
    findings = notes, context.will_not_run, context.state, report, arena
    return Conversion(destination, chosen.name, operators, size, seconds, records, *findings)


def save(
    model: Model,
    destination: PathLike,
    *,
    target: str | Target | None = None,
    optimize: bool = True,
) -> Conversion:
    """Write a model, as `convert` does. The model is not changed."""
    return convert(model, destination, target=target, optimize=optimize)


def _part(
    source: Model | PathLike, inputs: Sequence[str], outputs: Sequence[str], shapes: Shapes | None
) -> Model:
    """Operators that cannot be imported do no harm outside the part.

    Its new inputs are pinned later.
    """
    if not isinstance(source, Model):
        return load(
            source, None if inputs else shapes, lenient=True, inputs=inputs, outputs=outputs
        )
    model = as_model(source)
    edit.cut(model, inputs or None, outputs or None)
    return model


def _write(
    model: Model, destination: Path, format: Format, context: Context, strict: bool
) -> tuple[int, int]:
    """The number of operators and of bytes written."""
    from lowerpy.exporters import flatbuffer

    def check_runs(size: int, versions: Mapping[str, int]) -> None:
        require_unchanged(model)
        context.will_not_run += context.target.file_faults(size, versions)
        if strict and context.will_not_run:
            raise Unsupported(
                "\n  ".join([f"{context.target.name} would not run it:", *context.will_not_run])
            )

    check_runs(0, {})
    if format == "nnpackage":
        from lowerpy.exporters import nnpackage

        with replacing_folder(destination) as folder:
            contents = nnpackage.write(model, folder)
            size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
            check_runs(size, contents.versions)
    elif destination.suffix.lower() == ".cc":
        from lowerpy.exporters import c_array

        contents = flatbuffer.write(model, buffer := io.BytesIO(), format)
        size = buffer.seek(0, os.SEEK_END)
        check_runs(size, contents.versions)
        c_array.write(model, buffer.getvalue(), contents.versions, destination)
    else:
        with replacing(destination) as file:
            contents = flatbuffer.write(model, file, format)
            size = file.seek(0, os.SEEK_END)
            check_runs(size, contents.versions)
    return contents.operators, size

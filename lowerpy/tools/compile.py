"""Compile a model to a C++ project: import, run the passes, generate."""

import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from lowerpy.errors import InvalidInput, Unsupported
from lowerpy.exporters import acl, cpp
from lowerpy.exporters.cpp.generator import Backend
from lowerpy.exporters.native.folder import HEADING
from lowerpy.exporters.native.program import Options
from lowerpy.files import PathLike, keeping_inputs, replacing_folder
from lowerpy.importers import require_unchanged
from lowerpy.ir import Array, DType, Model, Value, edit, ops
from lowerpy.ir.entries import entry_point
from lowerpy.passes.findings import Findings
from lowerpy.passes.manager import Context, IoType, PassRecord
from lowerpy.passes.plan import Plan
from lowerpy.passes.targets import native
from lowerpy.tools import state_file
from lowerpy.tools.convert import Shapes, for_resizing, young_collections_only

if TYPE_CHECKING:
    from lowerpy.tools.data import Channels, Data
    from lowerpy.tools.quantize import Report

MAX_THREADS = 256
# NAME.h is on the include path, where it would hide a system header.
_TAKEN_NAMES = (
    "all alloca assert clean complex ctype endian errno features fenv float help install inttypes "
    "limits locale main malloc math memory pthread run runtime sched signal stdarg stdbool stddef "
    "stdint stdio stdlib string strings test time unistd wchar wctype"
)


class Compilation(NamedTuple):
    """What a compilation did. Sizes are in bytes; `peak` is the most tensor memory that is alive at
    once. `state` and `quantization` are as in a `Conversion`.
    """

    destination: Path
    backend: str
    params: int
    arena: int
    peak: int
    seconds: float
    passes: list[PassRecord]
    notes: list[str]
    state: dict[str, Array]
    quantization: "Report | None"


@keeping_inputs()
def compile(
    source: Model | PathLike,
    destination: PathLike,
    *,
    backend: str = "cpp",
    acl_device: str | None = None,
    input_shapes: Shapes | None = None,
    channels_last: bool | Sequence[str] = False,
    signature: str | None = None,
    embed: bool = False,
    name: str = "model",
    threads: int = 1,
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
) -> Compilation:
    """Write `source`, a file or a model, to the folder `destination` as a C++ project.

    backend: "cpp", which needs only Eigen, or "acl" for Arm Compute Library.
    acl_device: "neon" (the default) or "opencl".
    input_shapes: shapes by input name. A dynamic batch becomes 1; other sizes have to be pinned.
    channels_last: turn image inputs and outputs to NHWC: all of them, or those named.
    signature: the entry point to compile, of a model that has several.
    embed: write code for a bare microcontroller, with a C header and the weights as constants.
    name: what the files, functions and library are called, so that several models can be linked.
    threads: how many threads a run uses.
    io_type, state, quantize and those after it: as for `convert`.

    A model given as `source` is not changed. On any error, `destination` stays as it was.
    """
    started = time.perf_counter()
    options = _checked(Options(name, embed, threads), backend)
    destination, generator = Path(destination), _backend(backend, acl_device, embed)

    def arena(model: Model) -> int:
        return 0 if context.will_not_run else generator.arena(model, options)

    context = Context(
        native.target(backend, arena),
        input_shapes=input_shapes,
        channels_last=channels_last,
        io_type=io_type,
        state=state,
        has_data=data is not None,
    )
    with young_collections_only():
        model = for_resizing(source, input_shapes)
        _keep_one_entry(model, signature)
        edit.require_imported(model)
        plan = Plan(model, context)
        records: list[PassRecord] = []
        report = None
        if quantize or keep_float or ranges or save_ranges or min_sqnr or data is not None:
            from lowerpy.tools import quantize as quantizer

            if quantize in ("w8", "w4", "float16"):
                raise InvalidInput(
                    f"C++ code holds a float layer's weights as float32, so {quantize} would save "
                    "nothing; use int8, mixed or int16"
                )
            request = quantizer.Request(
                quantize, data, min_sqnr, keep_float, ranges, save_ranges, mean, std, bgr, progress
            )
            records, report = quantizer.quantize(plan, request)
            context.notes += report.warnings
        records += plan.run(until="tune")
        _require_fixed_shapes(model)
        records += plan.run()
        if context.will_not_run:
            raise Unsupported(
                "\n  ".join([f"these operators cannot run on {backend}:", *context.will_not_run])
            )
        with replacing_folder(destination) as folder:
            sizes = generator.write(model, folder, options)
            _refuse_overwriting(folder, destination, name)
            require_unchanged(model)
            if context.state:
                context.notes += state_file.write(folder / name, context.state)
    seconds = time.perf_counter() - started
    findings = model.notes + context.notes, context.state, report
    return Compilation(destination, backend, *sizes, seconds, records, *findings)


def _checked(options: Options, backend: str) -> Options:
    name, embed, threads = options
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name):
        raise InvalidInput(
            f"{name!r} cannot name C code: use up to 64 small letters, digits and underscores, "
            "with a letter first"
        )
    if name in _TAKEN_NAMES.split():
        raise InvalidInput(f"the name {name} would clash with a header, file or CMake target")
    if not 1 <= threads <= MAX_THREADS:
        raise InvalidInput(f"the number of threads has to be from 1 to {MAX_THREADS}")
    if embed and threads > 1:
        raise InvalidInput("embedded code has no threads; leave out --threads or --embed")
    if backend == "acl" and (embed or threads > 1):
        raise InvalidInput("--embed and --threads are for the cpp back end")
    return options


def _backend(name: str, device: str | None, embed: bool) -> Backend:
    if name not in ("cpp", "acl"):
        raise InvalidInput(f"there is no back end named {name!r}; the back ends are cpp and acl")
    if device not in (None, "neon", "opencl"):
        raise InvalidInput(f"there is no device named {device!r}; the devices are neon and opencl")
    if name == "cpp" and device:
        raise InvalidInput("only the acl back end has devices; add --backend acl")
    if name == "acl":
        return acl.backend(device or "neon")
    return cpp.EMBEDDED if embed else cpp.BACKEND


def _keep_one_entry(model: Model, key: str | None) -> None:
    chosen = entry_point(model, key).place
    others = [repr(signature.key) for signature in model.signatures if signature.graph]
    if key is None and others:
        model.notes.append(
            f"only the main graph is compiled; --signature chooses {' or '.join(others)} instead"
        )
    model.graphs = [model.graphs[chosen]]
    model.signatures = [
        entry._replace(graph=0) for entry in model.signatures if entry.graph == chosen
    ]


def _refuse_overwriting(folder: Path, destination: Path, name: str) -> None:
    """Anyone may have a main.cpp or CMakeLists.txt, so only generated ones are replaced."""
    earlier = destination / f"{name}.cpp"
    if earlier.is_file() and earlier.read_bytes().startswith(HEADING.encode()):
        return
    for file in sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file()):
        if (destination / file).exists():
            raise InvalidInput(
                f"{destination / file} exists and lowerpy did not write it for {name}; "
                "choose another folder"
            )


def _is_fixed(x: Value) -> bool:
    return x.type.is_static or x.dtype is DType.RESOURCE


def _require_fixed_shapes(model: Model) -> None:
    causes = Findings()
    for node in model.all_nodes():
        is_cause = all(map(_is_fixed, node.operands)) and not all(map(_is_fixed, node.outputs))
        # A custom operator is refused later, for what it is.
        if is_cause and not isinstance(node.op, ops.Opaque):
            causes.add(node, "the shape of its result depends on the data")
    if causes.groups:
        raise Unsupported(
            "\n  ".join(["C++ needs shapes that are known before a run:", *causes.lines()])
        )

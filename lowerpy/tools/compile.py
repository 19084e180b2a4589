"""Compile a model to a C++ project: import, run the passes, generate."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lowerpy.errors import InvalidInput, NotKnown, Unsupported
from lowerpy.exporters import acl, cpp
from lowerpy.exporters.cpp.generator import Backend
from lowerpy.files import PathLike, replacing_folder
from lowerpy.ir import DType, Model, Value, edit, ops
from lowerpy.passes import pipeline
from lowerpy.passes.manager import Context, PassRecord, run_passes
from lowerpy.passes.targets import fit, native
from lowerpy.tools.convert import Shapes, as_model, collector_paused


class Compilation(NamedTuple):
    """What a compilation did. Sizes are in bytes; `peak` is the most tensor memory that is alive at once."""

    destination: Path
    backend: str
    params: int
    arena: int
    peak: int
    seconds: float
    passes: list[PassRecord]
    notes: list[str]


def compile(
    source: Model | PathLike,
    destination: PathLike,
    *,
    backend: str = "cpp",
    acl_device: str | None = None,
    input_shapes: Shapes | None = None,
    channels_last: bool | Sequence[str] = False,
    signature: str | None = None,
) -> Compilation:
    """Write `source`, a file or a model, to the folder `destination` as C++ with a parameter file.

    backend: "cpp", which needs only Eigen, or "acl" for Arm Compute Library.
    acl_device: "neon" (the default) or "opencl".
    input_shapes: shapes by input name. Every dynamic size has to be pinned.
    channels_last: turn image inputs and outputs to NHWC: all of them, or those named.
    signature: the entry point to compile, of a model that has several.

    A model given as `source` is not changed. On any error, `destination` stays as it was.
    """
    started = time.perf_counter()
    destination, generator = Path(destination), _backend(backend, acl_device)
    context = Context(native.target(backend), input_shapes=input_shapes, channels_last=channels_last)
    with collector_paused():
        model = as_model(source, input_shapes)
        _keep_one_entry(model, signature)
        edit.require_imported(model)
        steps = pipeline.choose(model, context)
        records = run_passes(model, [step for step in steps if step not in pipeline.FITTING], context)
        _require_fixed_shapes(model)
        records += run_passes(model, [fit.PASS], context)
        if context.will_not_run:
            raise Unsupported("\n  ".join([f"these operators cannot run on {backend}:", *context.will_not_run]))
        with replacing_folder(destination) as folder:
            sizes = generator.write(model, folder)
    seconds = time.perf_counter() - started
    return Compilation(destination, backend, *sizes, seconds, records, model.notes + context.notes)


def _backend(name: str, device: str | None) -> Backend:
    if name not in ("cpp", "acl"):
        raise InvalidInput(f"there is no back end named {name!r}; the back ends are cpp and acl")
    if device not in (None, "neon", "opencl"):
        raise InvalidInput(f"there is no device named {device!r}; the devices are neon and opencl")
    if name == "cpp" and device:
        raise InvalidInput("only the acl back end has devices; add --backend acl")
    return cpp.BACKEND if name == "cpp" else acl.backend(device or "neon")


def _keep_one_entry(model: Model, key: str | None) -> None:
    graphs = {signature.key: signature.graph for signature in model.signatures}
    if key is not None and key not in graphs:
        raise InvalidInput(f"the model has no signature {key!r}; it has {', '.join(map(repr, graphs)) or 'none'}")
    chosen = 0 if key is None else graphs[key]
    if key is None and (others := [repr(name) for name, graph in graphs.items() if graph]):
        model.notes.append(f"only the main graph is compiled; --signature chooses {' or '.join(others)} instead")
    model.graphs = [model.graphs[chosen]]
    model.signatures = [entry._replace(graph=0) for entry in model.signatures if entry.graph == chosen]


def _is_fixed(x: Value) -> bool:
    return x.type.is_static or x.dtype is DType.RESOURCE


def _require_fixed_shapes(model: Model) -> None:
    if free := [x for x in model.main.inputs if not x.type.is_static]:
        raise NotKnown(f"C++ needs fixed shapes; pin {', '.join(map(str, free))} with --input-shape")
    causes = fit.Findings()
    for node in model.all_nodes():
        is_cause = all(map(_is_fixed, node.operands)) and not all(map(_is_fixed, node.outputs))
        # A custom operator is refused later, for what it is.
        if is_cause and not isinstance(node.op, ops.Opaque):
            causes.add(node, "the shape of its result depends on the data")
    if causes.groups:
        raise Unsupported("\n  ".join(["C++ needs shapes that are known before a run:", *causes.lines()]))

"""Drive LiteRT's GPU accelerator, in float32 or in the float16 that phones default to."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from lowerpy.tools.runtimes.worker import Answer, Call

    Session = Callable[[Sequence[Any]], list[Any]]

# Chromium's software Vulkan driver, for a machine without a GPU. A real one comes first.
SWIFTSHADER = "/usr/lib/chromium/vk_swiftshader_icd.json"


def _accelerated(litert: Any, path: str, in_float32: bool, alone: bool) -> Session:
    if os.path.exists(SWIFTSHADER):
        os.environ.setdefault("VK_ADD_DRIVER_FILES", SWIFTSHADER)
    kinds = litert.HardwareAccelerator
    options = litert.Options(
        hardware_accelerators=kinds.GPU if alone else kinds.GPU | kinds.CPU,
        gpu_options=litert.GpuOptions(enforce_f32=in_float32),
    )
    try:
        model = litert.CompiledModel.from_file(path, options=options)
    except RuntimeError as error:
        causes = "there is no Vulkan or Metal driver, or the accelerator refuses the model"
        raise RuntimeError(f"{causes} ({error})") from None
    given, results = model.create_input_buffers(0), model.create_output_buffers(0)

    def read(buffer: Any) -> Any:
        details = buffer.get_tensor_details()
        shape, dtype = details["shape"], np.dtype(details["dtype"])
        return np.array(buffer.read(int(np.prod(shape)), dtype.type), dtype).reshape(shape)

    def call(inputs: Sequence[Any]) -> list[Any]:
        for buffer, x in zip(given, inputs, strict=True):
            buffer.write(np.ascontiguousarray(x))
        model.run_by_index(0, given, results)
        return list(map(read, results))

    return call


def _in_float16(litert: Any, path: str, first: Sequence[Any]) -> Session:
    """The accelerator if its driver has float16, which shows in the results, or the interpreter."""
    from lowerpy.importers import load
    from lowerpy.tools.runtimes.half import HalfInterpreter

    try:
        narrow, wide = (_accelerated(litert, path, flag, False)(first) for flag in (False, True))
        if any(a.tobytes() != b.tobytes() for a, b in zip(narrow, wide)):
            return _accelerated(litert, path, False, False)
    except RuntimeError:
        pass
    interpreter, graph = HalfInterpreter(), load(path).main
    return lambda inputs: interpreter.run(graph, inputs)


def run(
    litert: Any,
    path: str,
    calls: Iterable[Call],
    inner: Sequence[str],
    half: bool = False,
    alone: bool = False,
) -> Iterator[Answer]:
    session = None if half else _accelerated(litert, path, True, alone)
    for _, inputs in calls:
        session = session or _in_float16(litert, path, inputs)
        yield [("", y) for y in session(inputs)], {}

"""Drive onert's CPU backend."""

from __future__ import annotations

import ctypes
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from lowerpy.tools.runtimes.worker import Answer, Call, LayerTime


def run(
    onert: Any, path: str, calls: Iterable[Call], inner: Sequence[str], spare: bytes
) -> Iterator[Answer]:
    # onert's Python wrapper fails on scalar and uint8 inputs and on resizing; its native session
    # does not.
    session = onert.infer.nnfw_session(path, "cpu")
    session.set_prepare_config(onert.prepare_config.ENABLE_INTERNAL_OUTPUT_ALLOC)
    for number, (_, inputs) in enumerate(calls):
        for index, x in enumerate(inputs):
            info = session.input_tensorinfo(index)
            if x.ndim and tuple(info.dims) != x.shape:
                if x.dtype == np.uint8:
                    info = _float_info(onert, spare)
                info.dims = list(x.shape)
                session.set_input_tensorinfo(index, info)
        if number == 0:
            session.prepare()
        borrowed = [np.array(x, order="C") for x in inputs]
        for index, x in enumerate(borrowed):
            session.set_input(index, x)
        session.run()
        yield (
            [("", np.array(session.get_output(index))) for index in range(session.output_size())],
            {},
        )


def _float_info(onert: Any, spare: bytes) -> Any:
    """The binding refuses its own description of a uint8 input, and onert reads only the sizes."""
    with tempfile.NamedTemporaryFile(suffix=".circle") as file:
        file.write(spare)
        file.flush()
        return onert.infer.nnfw_session(file.name, "cpu").input_tensorinfo(0)


def layer_times(onert: Any, path: str, calls: Iterable[Call], spare: bytes) -> Iterator[LayerTime]:
    """onert traces each operator, as "@index Kind", and writes the trace when its process ends."""
    os.environ.update(TRACING_MODE="1", WORKSPACE_DIR=".")
    if (child := os.fork()) == 0:
        try:
            for _ in run(onert, path, calls, (), spare):
                pass
        finally:
            ctypes.CDLL(None).exit(0)  # Unlike os._exit, it runs the destructor that writes.
    os.waitpid(child, 0)
    with open("trace.chrome.json", "rb") as file:
        events = json.load(file)["traceEvents"]
    began = {}
    for event in events:
        if event.get("name", "").startswith("@") and event["args"]["subgraph"] == "0":
            index, seconds = int(event["name"][1:].split()[0]), int(event["ts"]) / 1e6
            if event["ph"] == "B":
                began[index] = seconds
            else:
                yield index, seconds - began[index]

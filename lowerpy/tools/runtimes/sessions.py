"""Run a model file on LiteRT, onert or onnxruntime, in a child process."""

import atexit
import importlib.util
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

from lowerpy.errors import LowerpyError, Unsupported
from lowerpy.files import map_file
from lowerpy.ir import DType
from lowerpy.tools.runtimes import worker
from lowerpy.tools.runtimes.worker import MODULES, Answer, Call

__all__ = ["Call", "RuntimeFailed", "call", "is_installed"]

# By process as well as by runtime, since a fork must not share its parent's pipes.
_workers: dict[tuple[int, str], subprocess.Popen[bytes]] = {}
_lock = threading.Lock()

# The data of the first may be int8, and their third input is its zero point.
_MAY_BE_SIGNED = {"QLinearConv", "QLinearMatMul", "QGemm", "MatMulInteger"}
_INTEGER_PRODUCTS = {
    *_MAY_BE_SIGNED,
    "QAttention",
    "MatMulIntegerToFloat",
    "DynamicQuantizeMatMul",
    "DynamicQuantizeLSTM",
}


class RuntimeFailed(LowerpyError):
    """A runtime refused a file or crashed on it."""


def is_installed(runtime: str) -> bool:
    return importlib.util.find_spec(MODULES[runtime].partition(".")[0]) is not None


def call(
    runtime: str, path: Path, calls: Sequence[Call], inner: Sequence[str] = ()
) -> list[Answer]:
    """Make `calls` in turn on one instance of the model, so that its state carries over.

    `inner` names other tensors to fetch. onert cannot give any. onnxruntime then gives only those,
    from inputs by name that may be any tensors at any sizes.
    """
    if not is_installed(runtime):
        raise Unsupported(f"{runtime} is not installed; `pip install 'lowerpy[verify]'` brings it")
    options = [_multiplies_uint8(path)] if runtime == "onnxruntime" else []
    with tempfile.TemporaryDirectory(prefix="lowerpy-") as name:
        folder = Path(name)
        (folder / "job").write_bytes(pickle.dumps((os.path.abspath(path), calls, inner, *options)))
        (folder / "log").touch()
        if code := _ask(runtime, folder):
            lines = (folder / "log").read_text(errors="replace").splitlines()
            said = [line.strip() for line in lines if line.strip() and not line.startswith("INFO:")]
            # onert prints the cause and raises an error that has none.
            cause = " ".join(said[-2 if runtime == "onert" else -1 :])
            ending = f"crashed ({signal.strsignal(-code)})" if code < 0 else "failed"
            raise RuntimeFailed(f"{runtime} {ending}{': ' * bool(cause)}{cause}")
        with open(folder / "answers", "rb") as file:
            answers: list[Answer] = pickle.load(file)
    return answers


def _multiplies_uint8(path: Path) -> bool:
    """On x86 without VNNI, onnxruntime's products of uint8 and int8 overflow.

    Its cure fails on int8 data.
    """
    from lowerpy.importers.onnx.proto import GraphProto, ModelProto
    from lowerpy.importers.onnx.tensors import element_type

    graph = ModelProto.decode(map_file(path)).graph or GraphProto()
    products = [node for node in graph.node if node.op_type in _INTEGER_PRODUCTS]
    names = {
        name for node in products if node.op_type in _MAY_BE_SIGNED for name in node.input[2:3]
    }
    zero_points = (tensor for tensor in graph.initializer if tensor.name in names)
    return bool(products) and not any(
        element_type(zero.data_type) is DType.INT8 for zero in zero_points
    )


def _ask(runtime: str, folder: Path) -> int:
    """Have the runtime's worker do the job in `folder`, and return its exit code."""
    key = (os.getpid(), runtime)
    with _lock:
        if key not in _workers or _workers[key].poll() is not None:
            command = [sys.executable, "-P", worker.__file__, runtime]
            pipe = subprocess.PIPE
            _workers[key] = subprocess.Popen(
                command, bufsize=0, stdin=pipe, stdout=pipe, process_group=0
            )
        process, reply = _workers[key], b""
        assert process.stdin and process.stdout
        try:
            process.stdin.write(os.fsencode(folder) + b"\n")
            reply = process.stdout.readline()
        except BrokenPipeError:
            pass
        finally:
            if (
                not reply
            ):  # It died, or we were interrupted and its answer would go to the next caller.
                _stop(_workers.pop(key))
        return int(reply or 1)


def _stop(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()
    process.communicate()


@atexit.register
def _stop_all() -> None:
    for (owner, _), process in _workers.items():
        if owner == os.getpid():
            _stop(process)

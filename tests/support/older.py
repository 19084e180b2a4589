"""Run a .tflite file on the oldest runtimes that it is for, which `.ci/install-tools` installs.

As a script, this file is their side, and imports nothing of the project.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(os.environ.get("LOWERPY_OLDER_RUNTIMES", "/var/cache/lowerpy/runtimes"))
PACKAGES = {"tflite-2.14": "tflite_runtime", "litert-1.3": "ai_edge_litert"}


def installed():
    """Outside CI, a machine may lack them."""
    is_required = os.environ.get("LOWERPY_NO_SKIPS")
    return [name for name in PACKAGES if is_required or (ROOT / name).exists()]


def promised(conversion):
    """Those that the conversion's notes do not rule out."""
    needs = [note.split()[2] for note in conversion.notes if note.startswith("needs LiteRT")]
    ruled_out = {"tflite-2.14": bool(needs), "litert-1.3": max(needs, default="") > "1.3"}
    return [name for name in installed() if not ruled_out[name]]


def call(name, path, calls):
    """The outputs of each call, on one interpreter."""
    with tempfile.TemporaryDirectory() as folder:
        _save(exchange := Path(folder) / "arrays.npz", calls)
        command = [ROOT / name / "bin" / "python", "-I", __file__, PACKAGES[name], path, exchange]
        ended = subprocess.run(command, capture_output=True, text=True, errors="replace")
        assert not ended.returncode, f"{name} exited with {ended.returncode}: {ended.stderr}"
        return _load(exchange)


def _save(path, calls):
    np.savez(path, len(calls), *(array for arrays in calls for array in arrays))


def _load(path):
    count, *arrays = np.load(path).values()
    width = len(arrays) // count
    return [arrays[at * width : (at + 1) * width] for at in range(count)]


def _invoke(model, arrays):
    slots = list(zip(model.get_input_details(), arrays))
    for slot, x in slots:
        if tuple(slot["shape"]) != x.shape:
            model.resize_tensor_input(slot["index"], x.shape)
    model.allocate_tensors()
    for slot, x in slots:
        if x.size:
            model.set_tensor(slot["index"], x)
    model.invoke()
    return [
        np.zeros(y["shape"], y["dtype"]) if 0 in y["shape"] else model.get_tensor(y["index"])
        for y in model.get_output_details()
    ]


if __name__ == "__main__":
    package, path, exchange = sys.argv[1:]
    model = __import__(f"{package}.interpreter").interpreter.Interpreter(path, num_threads=1)
    _save(exchange, [_invoke(model, arrays) for arrays in _load(exchange)])

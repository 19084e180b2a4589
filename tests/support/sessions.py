"""Call a converted model several times on one session of every runtime."""

import tempfile
from pathlib import Path

import numpy as np
from support import older
from support.graphs import assert_close, interpret

import lowerpy
from lowerpy.tools import runtimes

LARGEST = np.finfo(np.float32).max


def answers(model, calls, targets=("onert", "litert"), **options):
    """For each runtime, its name and the outputs of each call."""
    with tempfile.TemporaryDirectory() as folder:
        for target in targets:
            path = Path(folder) / ("model.circle" if target == "onert" else "model.tflite")
            done = lowerpy.convert(model, path, strict=True, **options)
            for name in ["onert"] if target == "onert" else ["litert", "litert-builtin"]:
                replies = runtimes.call(name, path, [(None, arrays) for arrays in calls])
                yield name, [[y for _, y in outputs] for outputs, _ in replies]
            for name in older.promised(done) if target == "litert" else ():
                yield name, older.call(name, path, calls)


def check_everywhere(model, calls, expected=None, tolerance=1e-5, labels=None, **options):
    """Hold the runtimes against `expected`, or else the interpreter.

    The largest float counts as infinity.
    """
    with np.errstate(all="ignore"):
        expected = expected or [interpret(model, arrays) for arrays in calls]
    for name, results in answers(model, calls, **options):
        for number, (outputs, wanted) in enumerate(zip(results, expected, strict=True)):
            for at, (got, want) in enumerate(zip(outputs, wanted, strict=True)):
                got = got.reshape(()) if got.size == 1 and not want.ndim else got
                if want.dtype.kind == "f":
                    got, want = (np.where(abs(y) == LARGEST, y * np.inf, y) for y in (got, want))
                try:
                    assert_close([got], [want], tolerance)
                except AssertionError as error:
                    output = labels[at] if labels else f"output {at}"
                    raise AssertionError(f"{name}, call {number}, {output}: {error}") from None

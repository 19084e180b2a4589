"""Size and time for a token of quantized decoders, once converted, beside onnxruntime's.

    python benchmarks/quantized_sources.py MODEL.onnx...

A model has optimum's or onnxruntime-genai's interface. Each runs on one thread, and its cache
grows by a token a call. Times are the median CPU time of a call, with the resizing that it needs.
"""

import argparse
import os
import statistics
import tempfile
import time
from importlib import import_module
from pathlib import Path

import numpy as np

import lowerpy
from lowerpy.tools.runtimes.table import RUNTIMES

TOKENS = 48


def calls(inputs, caches):
    """One token a call. The caches start with one position, since onert cannot empty an input."""
    for position in range(1, TOKENS + 1):
        given = {"input_ids": [[100 + position]], "position_ids": [[position]]}
        given["attention_mask"] = [[1] * (position + 1)]
        yield [np.array(given[x.name], x.dtype.numpy) for x in inputs if x.name in given] + caches


def milliseconds(run, inputs, cache_shape):
    """`run` yields the outputs of each call that it is given: the logits, then the caches."""
    count = sum(x.name.startswith("past") for x in inputs)
    caches, marks = [np.zeros(cache_shape, np.float32)] * count, []
    for outputs in run(calls(inputs, caches)):
        caches[:] = outputs[1:]
        marks.append(time.process_time())
    return 1000 * statistics.median(np.diff(marks))


def on_onnxruntime(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    names = [x.name for x in session.get_inputs()]
    return lambda requests: (session.run(None, dict(zip(names, arrays))) for arrays in requests)


def on_device_runtime(path):
    runtime = RUNTIMES["litert" if path.suffix == ".tflite" else "onert"]
    module = import_module(runtime.module)
    driver = import_module(f"lowerpy.tools.runtimes.drivers.{runtime.driver}")

    def run(requests):
        keyed = ((None, arrays) for arrays in requests)
        for outputs, _ in driver.run(module, str(path), keyed, (), **runtime.options(path)):
            yield [array for _, array in outputs]

    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="+", type=Path)
    os.environ["NUM_THREADS"] = "1"  # onert's GGML kernels otherwise spin on every core.
    print("| Source | onnxruntime | LiteRT | onert |\n|---|---|---|---|")
    for source in parser.parse_args().models:
        model = lowerpy.load(source)
        inputs = model.main.inputs
        shape = [n if isinstance(n, int) else 1 for n in inputs[-1].shape]
        size = sum(map(os.path.getsize, [source, *model.extra["files"]]))
        cells = [(size, milliseconds(on_onnxruntime(source), inputs, shape))]
        with tempfile.TemporaryDirectory() as folder:
            for path in (Path(folder, "model.tflite"), Path(folder, "model.circle")):
                size = lowerpy.convert(source, path).size
                cells.append((size, milliseconds(on_device_runtime(path), inputs, shape)))
        row = " | ".join(f"{size / 1e6:.0f} MB, {ms:.1f} ms" for size, ms in cells)
        print(f"| {source} | {row} |", flush=True)


if __name__ == "__main__":
    main()

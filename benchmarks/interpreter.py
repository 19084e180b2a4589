"""Time the reference interpreter beside LiteRT with XNNPACK, both on one thread.

    python benchmarks/interpreter.py FOLDER...

It takes the float models in the folders that have a convolution or attention. An ONNX model is
converted first, and both run the converted file. Each time is the best CPU time of interleaved
runs.
"""

import os

os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # Read when NumPy is imported.

import argparse
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

from ai_edge_litert.interpreter import Interpreter

import lowerpy
from lowerpy.ir import ops
from lowerpy.tools.run import Runner, run_on_samples

ROUNDS = 5


def milliseconds(call):
    started = time.process_time()
    call()
    return (time.process_time() - started) * 1000


def measure(path, scratch):
    """(ours, LiteRT's), or None for a model of another kind."""
    if any(node.is_quantized for node in lowerpy.load(path).all_nodes()):
        return None
    if path.suffix == ".onnx":
        path = lowerpy.convert(path, scratch / "model.tflite").destination
    model = lowerpy.load(path)
    if not any(isinstance(node.op, ops.Convolution | ops.MatMul) for node in model.all_nodes()):
        return None
    (call,), _ = run_on_samples(Runner(model, path, "numpy"), 0, {}, seed=0)
    litert = Interpreter(str(path), num_threads=1)
    slots = list(zip(litert.get_input_details(), call.inputs, strict=True))
    for slot, x in slots:
        litert.resize_tensor_input(slot["index"], x.shape)
    litert.allocate_tensors()
    for slot, x in slots:
        litert.set_tensor(slot["index"], x)
    calls = (lambda: lowerpy.run(model, call.inputs), litert.invoke)
    return [
        min(times)
        for times in zip(*([milliseconds(each) for each in calls] for _ in range(ROUNDS)))
    ]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("folders", nargs="+", type=Path)
    arguments = parser.parse_args()
    paths = [path for folder in arguments.folders for path in folder.iterdir()]
    ratios, left_out = [], []
    print("| Model | Interpreter, ms | LiteRT, ms | Ratio |\n|---|--:|--:|--:|")
    for path in sorted(path for path in paths if path.suffix in (".tflite", ".onnx")):
        try:
            with tempfile.TemporaryDirectory() as scratch:
                times = measure(path, Path(scratch))
        except (lowerpy.LowerpyError, RuntimeError):
            left_out.append(path.name)
            continue
        if times:
            ratios.append(times[0] / times[1])
            print(
                f"| {path.name} | {times[0]:.2f} | {times[1]:.2f} | {ratios[-1]:.1f} |", flush=True
            )
    print(
        f"\n{geometric_mean(ratios):.2f} times LiteRT's time in geometric mean, over "
        f"{len(ratios)} models."
    )
    if left_out:
        print(f"Did not convert or run: {', '.join(left_out)}.")


if __name__ == "__main__":
    main()

"""Time compiled models beside LiteRT and onert, and check that they agree.

    python benchmarks/compiled.py INDEX.json FOLDER... [--int8] [--threads N] [--models FILE...]

The index is the one that benchmarks/output.py takes. LiteRT (with XNNPACK) and onert run lowerpy's
own conversions of each model. Times are the best of interleaved rounds; the build is one process,
from nothing. onert is left out for quantized models, several of which it does not run.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import lowerpy

MODELS = [
    "resnet50_dynamo.onnx",
    "mobilenetv2_rand_dynamo.onnx",
    "yunet_n_320.onnx",
    "minilm_l6.onnx",
]
INT8_MODELS = [
    "tiny_kws_dscnn_int8.tflite",
    "tiny_resnet8_int8.tflite",
    "tflm_person_detect_int8.tflite",
    "tflm_micro_speech_int8.tflite",
    "tflm_mobilenetv2_pytorch_int8.tflite",
    "resnet50_qdq_int8.onnx",
]
ROUNDS, SECONDS_A_ROUND = 5, 0.3


def best_of(call):
    """A function that makes a number of calls and returns the best time, in milliseconds."""

    def once():
        started = time.perf_counter()
        call()
        return (time.perf_counter() - started) * 1000

    return lambda count: min(once() for _ in range(count))


def on_litert(path, arrays, threads=1):
    from ai_edge_litert.interpreter import Interpreter

    model = Interpreter(str(path), num_threads=threads)
    model.allocate_tensors()
    for slot, x in zip(model.get_input_details(), arrays):
        model.set_tensor(slot["index"], x)
    model.invoke()
    return best_of(model.invoke), [
        model.get_tensor(slot["index"]) for slot in model.get_output_details()
    ]


def on_onert(path, arrays):
    os.environ["NUM_THREADS"] = os.environ["RUY_THREADS"] = "1"
    from onert.native import libnnfw_api_pybind as onert

    session = onert.infer.nnfw_session(str(path), "cpu")
    session.set_prepare_config(onert.prepare_config.ENABLE_INTERNAL_OUTPUT_ALLOC)
    session.prepare()
    for index, x in enumerate(arrays):
        session.set_input(index, x)
    return best_of(session.run)


def built(folder):
    """The seconds that CMake and the compiler take."""
    started = time.perf_counter()
    for command in (["-S", folder, "-B", folder / "build"], ["--build", folder / "build"]):
        subprocess.run(["cmake", *command], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def compiled(folder, arrays, expected, tolerance=1e-3):
    files = [folder / f"{index}.bin" for index in range(len(arrays) + len(expected))]
    for file, x in zip(files, arrays):
        x.tofile(file)

    def run(count):
        command = [
            folder / "build" / "run",
            folder / "model.params",
            *files,
            "--repeat",
            str(count),
        ]
        return float(subprocess.check_output(command).split()[0])

    run(1)
    for file, y in zip(files[len(arrays) :], expected):
        found, y = np.fromfile(file, y.dtype).astype(float), y.ravel().astype(float)
        np.testing.assert_allclose(found, y, rtol=0, atol=tolerance * np.abs(y).max())
    return run


def measure(source, inputs, scratch, int8, threads):
    """Milliseconds of compiled code, LiteRT and onert; the compilation; and the seconds of the
    build.
    """
    random = np.random.default_rng(0)
    arrays = [random.uniform(*x["range"], x["concrete_shape"]).astype(x["dtype"]) for x in inputs]
    shapes = {x["name"]: x["concrete_shape"] for x in inputs}
    for name in ("model.tflite", "model.circle")[: 2 - int8]:
        lowerpy.convert(source, scratch / name, input_shapes=shapes)
    done = lowerpy.compile(source, scratch / "code", input_shapes=shapes, threads=threads)
    seconds = built(done.destination)
    litert, expected = on_litert(scratch / "model.tflite", arrays, threads)
    # XNNPACK rounds integer results in its own way, and the differences grow from layer to layer.
    timers = [compiled(done.destination, arrays, expected, 0.2 if int8 else 1e-3), litert]
    if not int8:
        timers.append(on_onert(scratch / "model.circle", arrays))
    counts = [max(int(SECONDS_A_ROUND * 1000 / timer(2)), 2) for timer in timers]
    rounds = [[timer(count) for timer, count in zip(timers, counts)] for _ in range(ROUNDS)]
    return np.min(rounds, 0), done, seconds


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("index", type=Path)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--models", nargs="+", help="file names in the index")
    parser.add_argument("--int8", action="store_true", help="time quantized models")
    parser.add_argument("--threads", type=int, default=1, help="for the C++ code and LiteRT")
    arguments = parser.parse_args()
    entries = {entry["file"]: entry for entry in json.loads(arguments.index.read_text())}
    sources = {path.name: path for folder in arguments.folders for path in folder.iterdir()}
    columns = ["C++, ms", "LiteRT, ms", *["onert, ms"] * (not arguments.int8)]
    columns += ["Arena, MB", "Arena / most alive", "Build, s"]
    print(f"| Model | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    times, settings = [], (arguments.int8, arguments.threads)
    for name in arguments.models or (INT8_MODELS if arguments.int8 else MODELS):
        with tempfile.TemporaryDirectory() as scratch:
            inputs = entries[name]["inputs"]
            best, done, seconds = measure(sources[name], inputs, Path(scratch), *settings)
        times.append(best)
        cells = " | ".join(
            f"{figure:.3g}" for figure in (*best, done.arena / 1e6, done.arena / done.peak)
        )
        print(f"| {Path(name).stem} | {cells} | {seconds:.0f} |", flush=True)
    ours, *peers = map(geometric_mean, zip(*times))
    shares = (f"{ours / peer:.2f} of {name}'s" for name, peer in zip(("LiteRT", "onert"), peers))
    print(f"\nIn geometric mean, the time is {' and '.join(shares)}.")


if __name__ == "__main__":
    main()

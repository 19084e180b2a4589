"""Compare what lowerpy and onnx2tf make of the same ONNX models: operators, transposes, size and
latency.

    python benchmarks/output.py INDEX.json FOLDER... --cache FOLDER [--onnx2tf PATH] [-k PATTERN]

The index is a list of {"file", "inputs"}; an input is {"name", "dtype", "concrete_shape"} and a
"range" or a "value". Both converters get the same pinned shapes and keep the source's interface.
onnx2tf is slow and needs an environment of its own, so its outputs are kept in the cache folder.
"""

import argparse
import json
import multiprocessing
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from pathlib import Path

import numpy as np

import lowerpy

LEAST_ROUNDS = 3
# Where its buffers happen to lie moves a small model's time by up to a fifth, so each is loaded
# several times.
LOADS = 3


def onnx2tf_command(program, model, inputs):
    """The command that pins the inputs' shapes, keeps their layout, and writes into the folder
    `out`.
    """
    # It calls onnxsim from its own environment, and goes on without simplifying if that is not
    # found.
    path = f"PATH={Path(shutil.which(program) or program).parent}{os.pathsep}{os.environ['PATH']}"
    command = [
        "env",
        path,
        program,
        "-i",
        str(model),
        "-o",
        "out",
        "-tb",
        "flatbuffer_direct",
        "-coion",
    ]
    if shapes := [
        f"{x['name']}:{','.join(map(str, shape))}" for x in inputs if (shape := x["concrete_shape"])
    ]:
        command += ["-ois", *shapes]
    if kept := [x["name"] for x in inputs if len(x["concrete_shape"]) > 2]:
        command += ["-kat", *kept]
    return command


def convert_with_onnx2tf(program, source, inputs, destination):
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copy(source, folder)  # onnx2tf overwrites its input.
        subprocess.run(
            onnx2tf_command(program, copy, inputs), cwd=folder, capture_output=True, check=False
        )
        written = next(Path(folder).glob("out/*_float32.tflite"), None)
        # An empty file records the failure, so that it is not tried again.
        destination.write_bytes(written.read_bytes() if written else b"")


def open_interpreter(path, inputs):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    random = np.random.default_rng(0)
    slots = {slot["name"]: slot for slot in interpreter.get_input_details()}
    for x, by_position in zip(inputs, slots.values()):
        slot = slots.get(x["name"], by_position)
        values = (
            x["value"] if "value" in x else random.uniform(*x.get("range", (-1, 1)), slot["shape"])
        )
        interpreter.set_tensor(
            slot["index"], np.broadcast_to(values, slot["shape"]).astype(slot["dtype"])
        )
    interpreter.invoke()
    return interpreter


def count_operators(path, inputs):
    """(operators, transposes), having checked that LiteRT runs the file."""
    open_interpreter(path, inputs)
    names = [node.op.name for node in lowerpy.load(path).all_nodes()]
    return len(names), names.count("TensorTranspose")


def latencies(paths, inputs, seconds):
    """The best CPU time of each file in milliseconds, over interleaved runs."""
    interpreters = [open_interpreter(path, inputs) for path in paths]
    best, rounds, deadline = [np.inf] * len(paths), 0, time.process_time() + seconds
    while rounds < LEAST_ROUNDS or time.process_time() < deadline:
        rounds += 1
        # The first of a round finds colder caches, so they take turns.
        for at in range(len(paths))[:: -1 if rounds % 2 else 1]:
            started = time.thread_time()
            interpreters[at].invoke()
            best[at] = min(best[at], (time.thread_time() - started) * 1000)
    return best


def median_latencies(paths, inputs, seconds):
    return np.median(
        [latencies(paths, inputs, seconds / LOADS) for _ in range(LOADS)], axis=0
    ).tolist()


def isolated(function, *arguments):
    """The result, or None where the runtime refuses the file or crashes on it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        try:
            return pool.submit(function, *arguments).result()
        except (RuntimeError, ValueError):
            return None


def compare(source, inputs, theirs, seconds):
    """One row of the table, and onnx2tf's latency over ours if both files run."""
    with tempfile.TemporaryDirectory() as folder:
        ours = Path(folder) / "model.tflite"
        try:
            lowerpy.convert(
                source, ours, input_shapes={x["name"]: x["concrete_shape"] for x in inputs}
            )
        except lowerpy.LowerpyError:
            ours.touch()
        counts = {path: isolated(count_operators, path, inputs) for path in (ours, theirs)}
        running = [path for path in counts if counts[path]]
        times = dict(
            zip(running, isolated(median_latencies, running, inputs, seconds) if running else ())
        )
        cells = [source.stem]
        cells += [
            " / ".join(str(pair[at]) if pair else "-" for pair in counts.values()) for at in (0, 1)
        ]
        cells.append(
            " / ".join(f"{path.stat().st_size / 1e6:.2f}" for path in (ours, theirs, source))
        )
        cells.append(
            " / ".join(f"{times[path]:.3g}" if path in times else "does not run" for path in counts)
        )
    speedup = times[theirs] / times[ours] if len(times) == 2 else None
    return [*cells, f"{speedup:.2f}" if speedup else "-"], speedup


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("index", type=Path)
    parser.add_argument("folders", type=Path, nargs="+", help="where the models are")
    parser.add_argument(
        "--cache", type=Path, required=True, help="where onnx2tf's outputs are kept"
    )
    parser.add_argument(
        "--onnx2tf", default="onnx2tf", help="the program, for models that are not in the cache"
    )
    parser.add_argument(
        "--seconds", type=float, default=2, help="CPU time to spend on timing each model"
    )
    parser.add_argument("--prepare", action="store_true", help="only fill the cache")
    parser.add_argument("-k", default="*", metavar="PATTERN", help="only the files that match")
    arguments = parser.parse_args()

    sources = {path.name: path for folder in arguments.folders for path in folder.glob("*.onnx")}
    index = json.loads(arguments.index.read_text())
    cases = [(sources[e["file"]], e["inputs"]) for e in index if e["file"] in sources]
    cases = [(source, inputs) for source, inputs in cases if fnmatch(source.name, arguments.k)]
    arguments.cache.mkdir(parents=True, exist_ok=True)
    for source, inputs in sorted(cases, key=lambda case: case[0].stat().st_size):
        if not (cached := arguments.cache / f"{source.stem}.tflite").exists():
            convert_with_onnx2tf(arguments.onnx2tf, source, inputs, cached)
    if arguments.prepare:
        return

    print("Each cell is lowerpy / onnx2tf. Latency is on LiteRT with XNNPACK and one thread.\n")
    print("| Model | Operators | Transposes | MB (then the source's) | Latency, ms | Speed-up |")
    print("|---|--:|--:|--:|--:|--:|")
    speedups = []
    for source, inputs in cases:
        cells, speedup = compare(
            source, inputs, arguments.cache / f"{source.stem}.tflite", arguments.seconds
        )
        print(f"| {' | '.join(cells)} |", flush=True)
        speedups += [speedup] if speedup else []
    if speedups:
        mean = statistics.geometric_mean(speedups)
        print(
            f"\nSpeed-up over {len(speedups)} models: {mean:.2f} in geometric mean, "
            f"{min(speedups):.2f} at least."
        )


if __name__ == "__main__":
    main()

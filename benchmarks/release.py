"""Compare this tree with release 0.1.0, which is taken from git, by CPU time in the same run.

    python benchmarks/release.py onert INDEX.json FOLDER... [-k PATTERN...]   the output on onert
    python benchmarks/release.py depth                                      large conversions

The index is the one that benchmarks/output.py takes.
"""

import argparse
import itertools
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from fnmatch import fnmatch
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import synthetic
from output import isolated
from speed import header, row

import lowerpy
from lowerpy.ir.quantization import BYTES
from lowerpy.tools.runtimes.drivers import onert as driver

RELEASE, ROOT = "212a8f3", Path(__file__).parents[1]


def convert(tree, source, destination):
    """The CPU seconds of the whole process, or None if the model is refused."""
    command = [sys.executable, "-m", "lowerpy", "convert", source.resolve(), destination]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(command, cwd=tree, capture_output=True, check=False)
    return (
        None if done.returncode else sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    )


def milliseconds(paths, inputs):
    """The best CPU time of each file on onert, over interleaved runs."""
    from onert.native import libnnfw_api_pybind as onert

    random, arrays = np.random.default_rng(0), []
    for x in inputs:
        shape = x["concrete_shape"]
        values = x["value"] if "value" in x else random.uniform(*x.get("range", (-1, 1)), shape)
        arrays.append(np.broadcast_to(values, shape).astype(x["dtype"]))
    calls = itertools.repeat((None, arrays))
    sessions = [driver.run(onert, str(path), calls, (), b"") for path in paths]
    best, rounds, deadline = [np.inf] * len(paths), 0, time.process_time() + 1
    while (rounds := rounds + 1) <= 4 or time.process_time() < deadline:
        for at, session in enumerate(sessions):
            started = time.process_time()
            next(session)
            best[at] = min(best[at], (time.process_time() - started) * 1000)
    return best


def on_onert(arguments, trees, scratch):
    index, *folders = arguments.paths
    sources = {path.name: path for folder in folders for path in folder.iterdir()}
    header("Model", "0.1.0, ms", "Now, ms", "Times faster", "Size over 0.1.0's")
    gains, paths = {"Quantized": [], "Float": []}, [scratch / "old.circle", scratch / "new.circle"]
    for entry in json.loads(index.read_text()):
        source = sources.get(entry["file"])
        if not source or not any(fnmatch(source.name, pattern) for pattern in arguments.k):
            continue
        if not all(convert(tree, source, path) for tree, path in zip(trees, paths)):
            continue
        if times := isolated(milliseconds, paths, entry["inputs"]):
            (old, new), sizes = times, [path.stat().st_size for path in paths]
            row(source.name, old, new, old / new, sizes[1] / sizes[0])
            values = lowerpy.load(source).main.values()
            kind = (
                "Quantized" if any(x.dtype in BYTES and x.is_constant for x in values) else "Float"
            )
            gains[kind] += [old / new] if old > 1 else []
    for kind, ratios in gains.items():
        if ratios:
            print(f"{kind}: {geometric_mean(ratios):.2f} times faster, over {len(ratios)} models.")


def depth(arguments, trees, scratch):
    header("Conversion", "0.1.0, s", "Now, s", "Times faster")
    for count in (20_000, 100_000):
        onnx, tflite = synthetic.deep(scratch / "deep.onnx", count), scratch / "deep.tflite"
        for source, destination in ((onnx, tflite), (onnx, "a.circle"), (tflite, "a.circle")):
            old, new = (convert(tree, source, scratch / destination) for tree in trees)
            title = f"{count:,} nodes, {source.suffix} to {Path(destination).suffix}"
            row(title, old, new, old / new)


def main():
    parts = {"onert": on_onert, "depth": depth}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("paths", type=Path, nargs="*")
    parser.add_argument("-k", nargs="+", default=["*"], metavar="PATTERN")
    arguments = parser.parse_args()
    os.environ["NUM_THREADS"] = "1"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as scratch:
        archive = subprocess.check_output(["git", "archive", RELEASE, "lowerpy"], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=scratch, check=True)
        subprocess.run([sys.executable, "-m", "compileall", "-q", scratch], check=True)
        parts[arguments.part](arguments, [Path(scratch), ROOT], Path(scratch))


if __name__ == "__main__":
    main()

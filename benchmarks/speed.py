"""Time lowerpy as whole processes, each beside a peer in the same run. Linux only.

    python benchmarks/speed.py onnx INDEX.json FOLDER... [--onnx2tf PATH]   beside onnx2tf
    python benchmarks/speed.py floor FOLDER...     TFLite to circle beside NumPy's start and a copy
    python benchmarks/speed.py commands MODEL...   every command and the API, beside the same floor
    python benchmarks/speed.py depth               every command at 10,000 and 100,000 nodes
    python benchmarks/speed.py size                time and memory for models of 1 and 3 GB

The index is the one that benchmarks/output.py takes.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import synthetic
from output import count_operators, isolated, onnx2tf_command

LOWERPY = Path(sys.executable).with_name("lowerpy")


def seconds(*commands, rounds=5, cwd=None):
    """The best wall time of each command over interleaved runs."""

    def once(command):
        started = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, cwd=cwd)
        return time.perf_counter() - started

    return [
        min(times)
        for times in zip(*([once(command) for command in commands] for _ in range(rounds)))
    ]


def watched(command, cwd=None):
    """(seconds, peak resident MB, peak anonymous MB) of one run, or None if it fails.

    The kernel keeps no peak of anonymous memory, so that one is sampled every 2 ms.
    """
    started, peaks = time.perf_counter(), {"VmHWM:": 0, "RssAnon:": 0}
    process = subprocess.Popen(
        command, cwd=cwd, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while process.poll() is None:
        for key, *value in map(
            str.split, Path(f"/proc/{process.pid}/status").read_text().splitlines()
        ):
            if key in peaks:
                peaks[key] = max(peaks[key], int(value[0]) * 1024 / 1e6)
        time.sleep(0.002)
    return None if process.returncode else (time.perf_counter() - started, *peaks.values())


def floor_command(source, scratch):
    return [
        sys.executable,
        "-c",
        "import numpy, shutil, sys; shutil.copyfile(*sys.argv[1:])",
        source,
        scratch / "copy",
    ]


def header(*titles):
    row(*titles)
    print("|---|" + "--:|" * (len(titles) - 1))


def row(*cells):
    texts = (
        f"{cell:.{0 if cell >= 100 else 2}f}" if isinstance(cell, float) else cell for cell in cells
    )
    print(f"| {' | '.join(texts)} |", flush=True)


def beside_onnx2tf(arguments, scratch):
    index, *folders = arguments.paths
    sources = {path.name: path for folder in folders for path in folder.glob("*.onnx")}
    header("Model", "lowerpy, s", "onnx2tf, s", "Times faster", "lowerpy, MB", "onnx2tf, MB")
    speedups, shares = [], []
    for entry in (entry for entry in json.loads(index.read_text()) if entry["file"] in sources):
        source, inputs, runs = sources[entry["file"]], entry["inputs"], []
        for flags in ([], ["-nuo"]):
            shutil.rmtree(scratch / "out", ignore_errors=True)
            copy = shutil.copy(source, scratch)  # onnx2tf overwrites its input.
            os.sync()  # Neither program should wait for the gigabytes that an earlier one wrote.
            run = watched([*onnx2tf_command(arguments.onnx2tf, copy, inputs), *flags], scratch)
            written = next(scratch.glob("out/*_float32.tflite"), None)
            runs += [run] if run and written and isolated(count_operators, written, inputs) else []
        pins = [
            f"--input-shape={x['name']}={','.join(map(str, x['concrete_shape']))}" for x in inputs
        ]
        os.sync()
        ours = min(
            watched([LOWERPY, "convert", source, scratch / f"{n}.tflite", *pins]) for n in range(3)
        )
        if not runs:
            row(source.stem, ours[0], "no file that runs", "-", ours[1], "-")
            continue
        speedups.append((theirs := min(runs))[0] / ours[0])
        shares.append(ours[1] / theirs[1])
        row(source.stem, ours[0], theirs[0], speedups[-1], ours[1], theirs[1])
    print(
        f"\n{geometric_mean(speedups):.1f} times faster in geometric mean, and "
        f"{min(speedups):.1f} at least,"
    )
    print(f"in {geometric_mean(shares):.2f} of the peak memory.")


def beside_floor(arguments, scratch):
    header("Model", "lowerpy, ms", "Floor, ms", "Ratio")
    ratios = []
    for source in sorted(path for folder in arguments.paths for path in folder.glob("*.tflite")):
        command = [LOWERPY, "convert", source, scratch / "a.circle"]
        if not watched(command):
            continue  # The model is refused.
        ours, floor = seconds(command, floor_command(source, scratch))
        ratios.append(ours / floor)
        row(source.stem, ours * 1000, floor * 1000, ratios[-1])
    print(
        f"\n{geometric_mean(ratios):.2f} times the floor in geometric mean, and {max(ratios):.2f} "
        "at most."
    )


def every_command(source, scratch):
    """By title, in an order in which each finds the files that it needs."""
    tflite, circle, zoo = scratch / "a.tflite", scratch / "a.circle", scratch / "zoo"
    shutil.rmtree(zoo, ignore_errors=True)
    zoo.mkdir()
    (zoo / source.name).symlink_to(source.resolve())
    commands = {
        "convert to .tflite": ["convert", source, tflite],
        "convert to .circle": ["convert", source, circle],
        "convert .tflite to .circle": ["convert", tflite, scratch / "b.circle"],
        "convert .circle to .tflite": ["convert", circle, scratch / "b.tflite"],
        "run": ["run", source],
        "verify": ["verify", source, tflite],
        "inspect": ["inspect", source],
        "dump": ["dump", source],
        "dump .html": ["dump", source, "-o", scratch / "a.html"],
        "diff": ["diff", tflite, tflite],
        "compile": ["compile", source, scratch / "code"],
    }
    # A new folder each time, or it would skip what is up to date.
    migrate = ["sh", "-c", '"$0" migrate "$1" "$(mktemp -d -p "$2")"', LOWERPY, zoo, scratch]
    api = [
        sys.executable,
        "-c",
        "import lowerpy, sys; lowerpy.save(lowerpy.load(sys.argv[1]), sys.argv[2])",
    ]
    return {title: [LOWERPY, *words] for title, words in commands.items()} | {
        "migrate": migrate,
        "`load` and `save`": [*api, source, scratch / "c.circle"],
    }


def time_commands(sources, scratch, rounds):
    """The seconds of each command, by title, for each source."""
    columns = []
    for source in sources:
        commands = {"the floor": floor_command(source, scratch)} | every_command(source, scratch)
        columns.append(seconds(*commands.values(), rounds=rounds))
    return dict(zip(commands, zip(*columns)))


def commands(arguments, scratch):
    times = time_commands(arguments.paths, scratch, rounds=3)
    header("Seconds (times the floor)", *(path.name for path in arguments.paths))
    for title, cells in times.items():
        row(
            title,
            *(f"{ours:.2f} ({ours / floor:.1f})" for ours, floor in zip(cells, times["the floor"])),
        )


def depth(arguments, scratch):
    sources = [synthetic.deep(scratch / f"deep{count}.onnx", count) for count in (10_000, 100_000)]
    header("Command", "10,000 nodes, s", "100,000 nodes, s", "Ratio")
    for title, (shallow, deep) in time_commands(sources, scratch, rounds=1).items():
        row(title, shallow, deep, deep / shallow)


def size(arguments, scratch):
    header("Conversion", "Seconds", "Times the floor", "Peak resident MB", "Peak anonymous MB")
    for gigabytes, external in ((1, False), (3, True)):
        onnx = synthetic.large(scratch / "large.onnx", gigabytes * 1e9, external)
        tflite, circle = scratch / "large.tflite", scratch / "large.circle"
        for source, destination in ((onnx, tflite), (tflite, circle)):
            runs = []
            for _ in range(3):
                destination.unlink(missing_ok=True)
                (scratch / "copy").unlink(missing_ok=True)
                runs.append([watched([LOWERPY, "convert", source, destination])])
                runs[-1].append(watched(floor_command(tflite, scratch)))
            (ours, *memory), (floor, *_) = map(min, zip(*runs))
            row(
                f"{gigabytes} GB, {source.suffix} to {destination.suffix}",
                ours,
                ours / floor,
                *memory,
            )
        subprocess.run([LOWERPY, "verify", onnx, tflite], check=True, capture_output=True)


def main():
    parts = {
        "onnx": beside_onnx2tf,
        "floor": beside_floor,
        "commands": commands,
        "depth": depth,
        "size": size,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("paths", type=Path, nargs="*")
    parser.add_argument("--onnx2tf", default="onnx2tf", help="the program")
    arguments = parser.parse_args()
    # An installed package has its bytecode, so neither side should be compiling source.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as scratch:
        parts[arguments.part](arguments, Path(scratch))


if __name__ == "__main__":
    main()

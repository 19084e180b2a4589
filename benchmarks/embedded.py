"""Measure embedded int8 code on a Cortex-M4 under qemu, and check it against TFLite Micro.

    python benchmarks/embedded.py MODEL.tflite...

RAM is the static data and the deepest stack of a run. Micro's figure is its arena alone, on this
machine, where its pointers take 8 bytes. Code is the instructions and tables beside the parameters.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import lowerpy

BOARD = Path(__file__).parents[1] / "examples" / "cortex_m4" / "run.sh"
CALLS = 3
# Micro prints its allocations from C++, so it gets a process of its own.
ON_MICRO = """
import sys
import numpy as np
from tflite_micro.python.tflite_micro import runtime
model = runtime.Interpreter.from_file(sys.argv[1], arena_size=64 << 20)
with open(sys.argv[3], "wb") as results:
    for x in np.load(sys.argv[2]):
        model.set_input(x, 0)
        model.invoke()
        results.write(model.get_output(0).tobytes())
model.print_allocations()
"""


def output_of(*command):
    return subprocess.check_output(command, text=True, stderr=subprocess.STDOUT)


def measure(path, folder):
    """Our RAM and Micro's, the parameters, the code, and instructions with and without DSP."""
    (x,) = lowerpy.load(path).main.inputs
    shape = [CALLS, *(size if isinstance(size, int) else 1 for size in x.shape)]
    inputs = np.random.default_rng(0).integers(*x.dtype.bounds, shape, x.dtype.numpy)
    np.save(folder / "in.npy", inputs)
    inputs.tofile(folder / "in.bin")
    report = output_of(sys.executable, "-c", ON_MICRO, path, folder / "in.npy", folder / "micro")
    micro = int(re.search(r"Arena allocation total (\d+)", report)[1])
    done, counts = lowerpy.compile(path, folder, embed=True), []
    for flags in ["-DLOWERPY_PORTABLE"], []:
        report = output_of("sh", BOARD, folder, folder / "in.bin", folder / "out.bin", *flags)
        if (folder / "out.bin").read_bytes() != (folder / "micro").read_bytes():
            sys.exit(f"{path.name}: the results are not TFLite Micro's")
        instructions, stack = map(int, re.findall(r"(\d+) instructions, (\d+)", report)[-1])
        counts.insert(0, instructions)
    text, data, bss = map(int, output_of("arm-none-eabi-size", folder / "model.o").split()[6:9])
    return data + bss + stack, micro, done.params, text - done.params, *counts


def main():
    print(
        "| Model | RAM | Micro's arena | Ratio | Parameters | File | Code | Instructions | No DSP |"
    )
    print("|---|" + "--:|" * 8)
    ratios = []
    for path in map(Path, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as folder:
            ram, micro, params, code, *counts = measure(path, Path(folder))
        ratios.append(ram / micro)
        sizes = " | ".join(f"{size:,}" for size in (params, path.stat().st_size, code, *counts))
        print(f"| {path.stem} | {ram:,} | {micro:,} | {ratios[-1]:.2f} | {sizes} |", flush=True)
    print(f"\nIn geometric mean, {geometric_mean(ratios):.2f} of Micro's arena.")


if __name__ == "__main__":
    main()

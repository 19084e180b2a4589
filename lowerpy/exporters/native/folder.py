"""Plan a program's memory, and write it out as a CMake project."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lowerpy.exporters.native import arena, params
from lowerpy.exporters.native.memory import POINTER, View, braces, c_type
from lowerpy.exporters.native.program import Program

_PROJECT = Path(__file__).with_name("project")
_INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)

Interface = Sequence[tuple[str, View]]


class Sizes(NamedTuple):
    """In bytes: the constants, the arena, and the most of the arena's tensors that are alive at
    once.
    """

    params: int
    arena: int
    peak: int


def write(
    program: Program, inputs: Interface, outputs: Interface, kernels: Sequence[Path], folder: Path
) -> Sizes:
    """`kernels` are the folders in which to look for the program's headers."""
    program.emit("", uses="".join(str(view) for _, view in outputs))
    for buffer in program.buffers:
        if buffer.role in ("input", "state"):
            buffer.first, buffer.last = (
                0,
                len(program.steps) if buffer.role == "state" else max(buffer.last, 0),
            )
    used = sorted(
        (buffer for buffer in program.buffers if buffer.first >= 0), key=lambda buffer: buffer.first
    )
    constants = [buffer for buffer in used if buffer.role == "constant"]
    sizes = Sizes(
        params.place(constants),
        *arena.plan([buffer for buffer in used if buffer.role != "constant"]),
    )

    files = _kernel_files(program.headers, kernels)
    fields = _source_fields(program) | {"inputs": _tensors(inputs), "outputs": _tensors(outputs)}
    fields |= {"params_bytes": str(sizes.params), "arena_bytes": str(sizes.arena)}
    with open(folder / "model.params", "wb") as file:
        fields["hash"] = params.write(file, constants, "".join(fields.values()))
    compiled = [
        "model.cpp",
        "runtime.cpp",
        *(f"kernels/{name}" for name in files if name.endswith(".cpp")),
    ]
    fields["sources"] = " ".join(compiled)
    fields["libraries"] = "".join(
        f"\n{text}" for name, text in files.items() if name.endswith(".cmake")
    )

    files = {f"kernels/{name}": text for name, text in files.items() if not name.endswith(".cmake")}
    for path in _PROJECT.iterdir():
        text = re.sub(r"@(\w+)", lambda match: fields[match[1]], path.read_text())
        files[path.name.removesuffix(".in")] = text
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return sizes


def _kernel_files(headers: set[str], folders: Sequence[Path]) -> dict[str, str]:
    """The headers, what they include, and each one's source file and CMake lines, by name."""
    available = [path for folder in folders for path in folder.iterdir()]
    files: dict[str, str] = {}
    pending = list(headers)
    while pending:
        stem = Path(pending.pop()).stem
        for path in available:
            if path.stem == stem and path.name not in files:
                files[path.name] = path.read_text()
                pending += _INCLUDE.findall(files[path.name])
    return dict(sorted(files.items()))


def _source_fields(program: Program) -> dict[str, str]:
    def pointer(match: re.Match[str]) -> str:
        buffer = program.buffers[int(match[1])]
        offset = buffer.offset + int(match[2]) * buffer.dtype.numpy.itemsize
        place = "params" if buffer.role == "constant" else "arena"
        return f"{place}<{c_type(buffer.dtype)}>({offset})"

    lines = []
    for index, step in enumerate(program.steps):
        if index in program.remarks:
            indent = step[: len(step) - len(step.lstrip())]
            lines.append(
                f"{indent}// {re.sub(r'[^A-Za-z0-9_.,:;/+ -]', '_', program.remarks[index][:100])}"
            )
        if step.strip():
            lines.append(POINTER.sub(pointer, step))
    functions = (
        f"[[gnu::noinline]] void {name}({parameters}) {{\n{body}\n}}"
        for (parameters, body), name in program.functions.items()
    )
    return {
        "includes": "\n".join(f'#include "kernels/{header}"' for header in sorted(program.headers)),
        "functions": "\n\n".join(functions),
        "setup": POINTER.sub(pointer, "\n".join(program.setup)),
        "steps": "\n".join(lines),
    }


def _tensors(interface: Interface) -> str:
    def tensor(name: str, view: View) -> str:
        kind = f"Type::of<{c_type(view.dtype)}>()"
        return braces([_string(name), kind, braces(view.shape), view.buffer.offset])

    return ",\n               ".join(tensor(*entry) for entry in interface)


def _string(text: str) -> str:
    """A C++ expression for any text.

    Octal escapes have a fixed length, so nothing can run on from them.
    """
    content = text.encode(errors="surrogateescape")
    escaped = re.sub(
        rb"[^A-Za-z0-9_.,:;/ -]", lambda match: b"\\%03o" % match[0][0], content
    ).decode()
    return f'std::string("{escaped}", {len(content)})'

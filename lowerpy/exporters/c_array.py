"""A TFLite file as C++ source for TFLite Micro: an array, a header and an operator resolver."""

import json
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lowerpy.errors import InvalidInput
from lowerpy.files import replacing
from lowerpy.ir import Model, ops
from lowerpy.passes.targets.micro import arena, kernels

# The resolver's methods that are not the operator's name in title case.
_METHODS = {
    "BATCH_MATMUL": "BatchMatMul",
    "CUMSUM": "CumSum",
    "PADV2": "PadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "UnidirectionalSequenceLSTM",
}
_BYTES_PER_LINE = 24

_HEADER = """\
// Written by lowerpy, for TFLite Micro.
{interface}
#ifndef {guard}
#define {guard}

#include <cstddef>

#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"

extern const unsigned char {name}_data[];
constexpr std::size_t {name}_size = {size};
// An estimate for the reference kernels, and a tenth more. See arena_used_bytes() on the board.
constexpr std::size_t {name}_arena_size = {arena};
// The interpreter needs MicroResourceVariables for this many, unless it is 0.
constexpr int {name}_variable_count = {variables};

using {name}_resolver = tflite::MicroMutableOpResolver<{count}>;

// Adds exactly the operators that the model uses.
TfLiteStatus {name}_register_ops({name}_resolver& resolver);

#endif  // {guard}
"""
_SOURCE = """\
// Written by lowerpy, for TFLite Micro.
#include "{header}"

TfLiteStatus {name}_register_ops({name}_resolver& resolver) {{
{registrations}  return kTfLiteOk;
}}

alignas(16) const unsigned char {name}_data[] = {{
"""


def _quoted(text: str) -> str:
    """Text as one ASCII line in quotes, which can neither end a comment nor continue it."""
    return json.dumps(text)


def _registrations(model: Model, builtins: Iterable[str]) -> list[str]:
    found = [op for node in model.all_nodes() if isinstance(op := node.op, ops.Opaque)]
    customs = sorted({op.operator for op in found if op.custom})
    methods = [_METHODS.get(b, b.title().replace("_", "")) for b in builtins if b != "CUSTOM"]
    methods += [kernels.CUSTOM[name] for name in customs if name in kernels.CUSTOM]
    return [f"  TF_LITE_ENSURE_STATUS(resolver.Add{method}());\n" for method in sorted(methods)] + [
        f"  // The application has to call AddCustom for {_quoted(name)}.\n"
        for name in customs
        if name not in kernels.CUSTOM
    ]


def write(model: Model, content: bytes, builtins: Iterable[str], path: Path) -> None:
    """Write `content`, the model's file, to `path`, and a header beside it."""
    header = path.with_suffix(".h")
    if not header.name.isprintable() or set(header.name) & set('"\\'):
        raise InvalidInput(f"C++ cannot include a header named {header.name!r}")
    if header.is_file() and not header.read_bytes().startswith(_HEADER.encode().splitlines()[0]):
        raise InvalidInput(f"{header} is not lowerpy's, and would be lost; choose another name")
    name = re.sub("[^0-9A-Za-z]+", "_", path.stem).strip("_")
    name = name if name[:1].isalpha() else f"model_{name}".rstrip("_")
    registrations = _registrations(model, builtins)
    ends = [
        *(("input", x.name, x) for x in model.main.inputs),
        *(("output", *end) for end in zip(model.main.output_names, model.main.outputs)),
    ]
    fields = {
        "name": name,
        "guard": f"{name.upper()}_MODEL_H_",
        "header": header.name,
        "interface": "".join(f"// {side} {x.type} {_quoted(text)}\n" for side, text, x in ends),
        "size": len(content),
        "arena": arena.aligned(arena.estimate(model) * 11 // 10),
        "variables": len({n.op for n in model.all_nodes() if isinstance(n.op, ops.VariableHandle)}),
        "count": max(len(registrations), 1),
        "registrations": "".join(registrations),
    }
    with replacing(path) as source, replacing(header) as declarations:
        declarations.write(_HEADER.format(**fields).encode())
        source.write(_SOURCE.format(**fields).encode())
        for at in range(0, len(content), _BYTES_PER_LINE):
            digits = content[at : at + _BYTES_PER_LINE].hex(",").replace(",", ",0x")
            source.write(f"  0x{digits},\n".encode())
        source.write(b"};\n")


@contextmanager
def as_tflite(path: Path) -> Iterator[Path]:
    """The array that `write` put in `path`, as a file for a runtime."""
    digits = path.read_text().rpartition("{")[2].partition("}")[0]
    with tempfile.TemporaryDirectory(prefix="lowerpy-") as folder:
        file = Path(folder, "model.tflite")
        file.write_bytes(bytes.fromhex(digits.replace("0x", "").replace(",", "")))
        yield file

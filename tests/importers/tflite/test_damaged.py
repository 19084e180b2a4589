"""Whatever the bytes, the reader gives a valid model or a LowerpyError."""

import contextlib
import os
import random
import struct
import subprocess
import sys

import numpy as np
import pytest
from support.flat import MODELS, File, written

from lowerpy.errors import InvalidModel, LowerpyError, Unsupported
from lowerpy.formats.decode import decode
from lowerpy.formats.encode import encode
from lowerpy.formats.schema import schema_of
from lowerpy.importers.tflite import read
from lowerpy.ir.graph import MAX_NESTING
from lowerpy.ir.verifier import verify

# Raise this for a longer fuzz.
MUTATIONS = int(os.environ.get("LOWERPY_MUTATIONS", 400))


def small_file():
    file = File()
    graph = file.subgraph()
    x, w = graph.input((2,), name="x"), graph.constant([1, 2], np.float32, name="w")
    graph.operator(
        "ABS",
        [graph.operator("ADD", [x, w], [graph.tensor((2,), name="sum")])],
        [graph.output((2,))],
    )
    graph.signature()
    file.metadata("note", b"text")
    return file


def scales(count, zero_points):
    return File().table("QuantizationParameters", scale=[1] * count, zero_point=[0] * zero_points)


DAMAGE = {
    "tensor 9 is out of range": lambda root, graph: setattr(graph.operators[0], "inputs", [0, 9]),
    "tensor -2 is out of range": lambda root, graph: setattr(graph.operators[0], "inputs", [0, -2]),
    "tensor -1 is out of range": lambda root, graph: setattr(graph, "outputs", [-1]),
    "tensor 'w': buffer 9 is out of range": lambda root, graph: setattr(
        graph.tensors[1], "buffer", 9
    ),
    "buffer 8 is out of range": lambda root, graph: setattr(root.metadata[0], "buffer", 8),
    "operator code 7 is out of range": lambda root, graph: setattr(
        graph.operators[1], "opcodeIndex", 7
    ),
    "subgraph 3 is out of range": lambda root, graph: setattr(
        root.signatureDefs[0], "subgraphIndex", 3
    ),
    "cycle": lambda root, graph: setattr(graph.operators[0], "inputs", [0, 3]),
    "'sum' is written twice": lambda root, graph: setattr(graph.operators[1], "outputs", [2]),
    "has 8 bytes, but its type and shape need 12": lambda root, graph: setattr(
        graph.tensors[1], "shape", [3]
    ),
    "negative size": lambda root, graph: setattr(graph.tensors[1], "shape", [-1, -2]),
    "past the limits": lambda root, graph: setattr(graph.tensors[0], "shape", [2**30] * 3),
    "reads 'w' f32.2., which has no data": lambda root, graph: setattr(
        graph.tensors[1], "buffer", 0
    ),
    "nothing writes the output": lambda root, graph: graph.operators.pop(),
    "no subgraph": lambda root, graph: root.subgraphs.clear(),
    "cut off": lambda root, graph: vars(root.buffers[1]).update(data=None, offset=64, size=2**33),
    "TensorType 99 is unknown": lambda root, graph: setattr(graph.tensors[0], "type", 99),
    "operator code 999": lambda root, graph: vars(root.operatorCodes[0]).update(builtinCode=999),
    "separate file": lambda root, graph: setattr(graph.tensors[1], "externalBuffer", 1),
    "3 scales do not fit": lambda root, graph: vars(graph.tensors[0]).update(
        type=9, quantization=scales(3, 3)
    ),
    "3 zero points": lambda root, graph: vars(graph.tensors[0]).update(
        type=9, quantization=scales(2, 3)
    ),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named(message):
    file = small_file()
    DAMAGE[message](file.root, file.root.subgraphs[0])
    with pytest.raises(LowerpyError, match=message):
        read(file.to_bytes())


def test_file_cut_off_anywhere():
    content = written(read((MODELS / "cnn_int8.tflite").read_bytes())).rstrip(b"\0")
    for length in range(8, len(content), 37):
        with pytest.raises(InvalidModel, match="cut off"):
            read(content[:length])


def test_bytes_after_the_end_are_noted():
    assert "after the model's end" in read(small_file().to_bytes() + b"x" * 100_000).notes[0]


def calling(callees):
    file = File()
    for callee in callees:
        graph = file.subgraph()
        if callee is not None:
            graph.operator("CALL_ONCE", [], [], "CallOnceOptions", init_subgraph_index=callee)
    return file.to_bytes()


def test_subgraph_that_calls_itself():
    with pytest.raises(InvalidModel, match="subgraph 1 calls itself"):
        read(calling([1, 2, 1]))


def test_call_without_options_is_no_call():
    file = File()
    file.subgraph().operator("CALL_ONCE", [], [])
    assert read(written(read(file.to_bytes()))).main.nodes[0].op.graphs == ()


def test_nesting_is_limited():
    verify(read(calling([*range(1, MAX_NESTING + 1), None])))
    # Read from the outside in, and from the inside out.
    for callees in [*range(1, 2000), None], [None, None, *range(1, 2000)]:
        with pytest.raises(Unsupported, match="nest deeper"):
            read(calling(callees))


def test_shared_tables_cannot_multiply():
    """10,000 subgraphs, all the same one, of 10,000 tensors, all the same one."""
    count, schema = 10_000, schema_of("tflite")
    content = bytearray(
        encode({"subgraphs": [{"tensors": [{}] * count}] + [{}] * (count - 1)}, schema)
    )
    vector = content.index(struct.pack("<I", count)) + 4
    first = vector + struct.unpack_from("<I", content, vector)[0]
    content[vector : vector + 4 * count] = np.uint32(
        first - vector - 4 * np.arange(count)
    ).tobytes()
    with pytest.raises(InvalidModel, match="far more than its size"):
        read(bytes(content))


def test_tiny_files_cannot_ask_for_gigabytes(tmp_path):
    huge, image = 2**31 - 1, np.ones((1, 2, 2, 1), np.float32)
    strides = {"stride_h": 1, "stride_w": 1}
    operators = [
        ("UNPACK", [(-1,)], "Unpack", {"num": huge}),
        ("SPLIT", [np.int32(0), (-1,)], "Split", {"num_splits": huge}),
        ("FILL", [np.int32([huge, 64]), np.float32(1)], "Fill", {}),
        ("RANGE", [np.float32(0), np.float32(huge), np.float32(1)], "Range", {}),
        ("LOCAL_RESPONSE_NORMALIZATION", [(1, 1, 1, 2**17)], "LocalResponseNormalization", {}),
        (
            "MAX_POOL_2D",
            [image],
            "Pool2D",
            {"filter_height": 2**16, "filter_width": 2**16, **strides},
        ),
        (
            "CONV_2D",
            [image, image],
            "Conv2D",
            {"dilation_h_factor": 2**16, "dilation_w_factor": 2**16, **strides},
        ),
    ]
    for builtin, inputs, table, options in operators:
        file = File()
        graph = file.subgraph()
        operands = [graph.input(x) if isinstance(x, tuple) else graph.constant(x) for x in inputs]
        graph.operator(
            builtin, operands, [graph.output((), has_rank=False)], f"{table}Options", **options
        )
        (tmp_path / builtin).write_bytes(file.to_bytes())
    capped = (
        "import resource, sys, lowerpy; resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))\n"
    )
    loading = "for path in sys.argv[1:]: print(path); lowerpy.load(path)"
    subprocess.run([sys.executable, "-c", capped + loading, *tmp_path.iterdir()], check=True)


def with_flipped_bytes(content, chance):
    content = bytearray(content)
    for _ in range(chance.randint(1, 3)):
        content[chance.randrange(8, len(content))] = chance.choice(
            [0, 1, 255, chance.randrange(256)]
        )
    return bytes(content)


def with_changed_fields(content, chance):
    """A well-formed flatbuffer that says something else, which gets further than noise does."""
    schema = schema_of("tflite")
    root, _ = decode(content, schema)
    tables, pending = [], [root]
    while pending:
        if isinstance(item := pending.pop(), dict):
            tables += [item] * bool(item)
            pending += item.values()
        elif isinstance(item, list | tuple):
            pending += item

    def number():
        return chance.choice(
            [-1, 0, 1, 2, 3, chance.randrange(30), chance.randrange(210), 2**31 - 1]
        )

    for _ in range(chance.randint(1, 3)):
        table = chance.choice(tables)
        field = chance.choice(list(table) or ["nothing"])
        value = table.get(field)
        if field == "type":
            table[field] = chance.choice(list(schema.enums["TensorType"]))
        elif "builtin_code" in table:
            table.update(deprecated_builtin_code=127, builtin_code=chance.randrange(162))
        elif isinstance(value, int):
            table[field] = number()
        elif isinstance(value, np.ndarray) and value.size and chance.random() < 0.8:
            table[field] = value.copy()
            table[field][chance.randrange(value.size)] = number() % 256
        elif isinstance(value, tuple) and all(isinstance(item, int) for item in value):
            at = chance.randint(0, len(value))
            table[field] = (
                *value[:at],
                *[number()] * chance.randint(0, 1),
                *value[at + chance.randint(0, 1) :],
            )
        else:
            table.pop(field, None)
    return encode(root, schema)


def read_and_write(content):
    """Whether the file was a model."""
    try:
        model = read(content)
    except LowerpyError:
        return False
    verify(model)
    with contextlib.suppress(Unsupported):
        verify(read(written(model, "circle")))
    return True


@pytest.mark.parametrize("mutated", [with_flipped_bytes, with_changed_fields])
def test_mutations(mutated):
    chance, outcomes = random.Random(0), set()
    sources = [
        small_file().to_bytes(),
        *(path.read_bytes() for path in sorted(MODELS.glob("*.tflite"))),
    ]
    for _ in range(MUTATIONS):
        with contextlib.suppress(Unsupported):
            content = mutated(chance.choice(sources), chance)
        outcomes.add(read_and_write(content))
    assert outcomes == {True, False}

from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from support.flat import MODELS, File, unpacked

from lowerpy.errors import Unsupported
from lowerpy.formats import derive_schemas, schema
from lowerpy.formats.decode import decode
from lowerpy.formats.encode import encode
from lowerpy.formats.schema import schema_of
from lowerpy.formats.versions import VERSIONS
from lowerpy.ir import DType


def test_descriptions_are_those_of_the_makers_bindings():
    """If this fails, run `python -m lowerpy.formats.derive_schemas`."""
    for format, description in derive_schemas.descriptions().items():
        assert Path(schema.__file__).with_name(
            f"{format}.json"
        ).read_text() == derive_schemas.as_text(description)


def test_every_tensor_type_has_a_dtype():
    names = {
        name for format in ("tflite", "circle") for name in schema_of(format).enums["TensorType"]
    }
    assert names == set(DType.__members__)


def sample(schema, table, serial):
    """A table with every field set, each to something of its own."""
    made = {}
    for number, field in enumerate(schema.fields(table).values(), serial):
        if field.kind == "union":
            member = list(schema.enums[field.of])[-1]
            made.pop(f"{field.name}_type")
            made[field.name] = member, sample(schema, member, number)
            continue
        if field.kind == "table":
            value = sample(schema, field.of, number)
        elif field.of:
            value = list(schema.enums[field.of])[-1]
        else:
            value = {"string": f"é{number}", "bool": True, "float32": number / 4}.get(
                field.kind, number
            )
        made[field.name] = [value] * 3 if field.is_vector else value
    return made


def plain(data):
    if isinstance(data, dict):
        return {key: plain(value) for key, value in data.items()}
    return [plain(item) for item in data] if isinstance(data, list | tuple | np.ndarray) else data


@pytest.mark.parametrize("format", ["tflite", "circle"])
def test_every_field_of_every_table_comes_back(format):
    schema = schema_of(format)
    for table in schema.slots:
        data = sample(schema, table, 1)
        assert plain(decode(encode(data, schema, table), schema, table)[0]) == plain(data)


def test_makers_bindings_read_what_is_encoded():
    def fields(item):
        if hasattr(item, "__dict__"):
            return {name: fields(value) for name, value in vars(item).items()}
        return [fields(part) for part in item] if isinstance(item, list) else plain(item)

    content, schema = (MODELS / "cnn_int8.tflite").read_bytes(), schema_of("tflite")
    assert fields(unpacked(encode(decode(content, schema)[0], schema))) == fields(unpacked(content))


def test_equal_vectors_are_written_once():
    schema, tensors = (
        schema_of("circle"),
        [{"quantization": {"zero_point": np.zeros(1000, np.int64)}}] * 10,
    )
    content = encode({"tensors": tensors}, schema, "SubGraph")
    assert len(content) < 9000
    assert (
        len(decode(content, schema, "SubGraph")[0]["tensors"][9]["quantization"]["zero_point"])
        == 1000
    )


def test_wide_numbers_and_bytes_are_aligned():
    schema = schema_of("circle")
    content = np.frombuffer(encode(sample(schema, "Model", 1), schema), np.uint8)
    root, _ = decode(content.tobytes(), schema)
    for vector, alignment in [
        *((buffer["data"], 16) for buffer in root["buffers"]),
        *((tensor["quantization"]["zero_point"], 8) for tensor in root["subgraphs"][0]["tensors"]),
    ]:
        start = np.frombuffer(vector.base, np.uint8).ctypes.data
        assert (vector.ctypes.data - start) % alignment == 0


@pytest.mark.parametrize(
    ("table", "data", "message"),
    [
        (
            "FullyConnectedOptions",
            {"quant_spec": b"x"},
            "circle has no field FullyConnectedOptions.quant_spec",
        ),
        ("Tensor", {"type": "INT2"}, "circle has no TensorType INT2"),
        ("Tensor", {"shape": [2**31]}, "32-bit"),
        ("Conv2DOptions", {"stride_w": 2**40}, "too large"),
        (
            "QuantizationParameters",
            {"details": ("MultiAxisQuantization", {})},
            "MultiAxisQuantization",
        ),
    ],
)
def test_what_the_schema_cannot_hold_is_an_error(table, data, message):
    with pytest.raises(Unsupported, match=message):
        encode(data, schema_of("circle"), table)


def test_field_from_a_newer_schema_is_an_error():
    newer = encode(
        {"block_size": 32, "block_shape": [1, 32]}, schema_of("tflite"), "BlockwiseQuantization"
    )
    with pytest.raises(Unsupported, match="unknown field"):
        decode(newer, schema_of("circle"), "BlockwiseQuantization")


def test_litert_has_a_kernel_for_every_version_that_is_written():
    file = File()
    graph = file.subgraph()
    for builtin, versions in VERSIONS.items():
        for version in versions:
            graph.operator(builtin, [], [], code_version=version)
    graph.table.operators = []  # LiteRT looks up every code in the list, used or not.
    Interpreter(model_content=file.to_bytes())
    graph.operator("BROADCAST_TO", [], [], code_version=1)
    with pytest.raises(ValueError, match="Didn't find op"):
        Interpreter(model_content=file.to_bytes())

"""TFLITE_METADATA after changes to the interface, read back with the flatbuffers library."""

import numpy as np
import pytest
from flatbuffers import Builder, Table
from support.flat import written
from support.graphs import model_of, tensor

import lowerpy
from lowerpy.ir import DType, Quantization, edit, ops
from lowerpy.tools.data.hints import hints_for


def metadata():
    """An image, and outputs "a" and "scores" that form a group."""
    builder = Builder()

    def table(fields, tag=0):
        builder.StartObject(9)
        builder.PrependUint8Slot(0, tag, 0)
        for slot, place in fields.items():
            builder.PrependUOffsetTRelativeSlot(slot, place, 0)
        return builder.EndObject()

    def vector(*places):
        builder.StartVector(4, len(places), 4)
        for place in reversed(places):
            builder.PrependUOffsetTRelative(place)
        return builder.EndVector()

    names = [builder.CreateString(name) for name in ("a", "scores")]
    stats = table(
        {slot: builder.CreateNumpyVector(np.float32([255 - 255 * slot])) for slot in (0, 1)}
    )
    image = table({3: table({1: table({})}, tag=2), 5: stats})
    outputs = [table({0: name, 1: name}) for name in names]
    subgraph = table({2: vector(image), 3: vector(*outputs), 8: vector(table({1: vector(*names)}))})
    builder.Finish(table({0: names[0], 3: vector(subgraph)}), b"M001")
    return bytes(builder.Output())


def children(table, slot):
    at = table.Offset(4 + 2 * slot)
    places = range(table.VectorLen(at) if at else 0)
    return [Table(table.Bytes, table.Indirect(table.Vector(at) + 4 * i)) for i in places]


def text(table, slot):
    return (at := table.Offset(4 + 2 * slot)) and table.String(table.Pos + at).decode()


@pytest.fixture
def model(tmp_path):
    x = tensor(DType.UINT8, 1, 2, 2, 3, quant=Quantization(1 / 64, 128))
    real = ops.Dequantize()(x)
    a, b = real * 2, real + 1
    real.name, a.name, b.name = "real", "a", "b"
    model = model_of([x], [a, b])
    model.metadata = [("TFLITE_METADATA", metadata())]
    (tmp_path / "source.tflite").write_bytes(written(model))
    return lowerpy.load(tmp_path / "source.tflite")


def described(model, path, **options):
    """Each output's name and description, and the number of groups."""
    lowerpy.convert(model, path, **options)
    content = bytes(dict(lowerpy.load(path).metadata)["TFLITE_METADATA"])
    (subgraph,) = children(Table(content, int.from_bytes(content[:4], "little")), 3)
    return [(text(y, 0), text(y, 1)) for y in children(subgraph, 3)], len(children(subgraph, 8))


def test_descriptions_follow_their_outputs(model, tmp_path):
    path = tmp_path / "a.tflite"
    assert described(model, path, outputs=["b", "a"]) == ([("scores", "scores"), ("a", "a")], 1)
    assert described(model, path, outputs=["real", "b"]) == ([("real", 0), ("scores", "scores")], 0)
    edit.rename(model, {"a": "b", "b": "c"})
    assert described(model, path) == ([("b", "a"), ("scores", "scores")], 1)


def test_an_image_that_becomes_float_gets_its_normalization(model, tmp_path):
    lowerpy.convert(model, tmp_path / "a.tflite", io_type="float32")
    assert hints_for(lowerpy.load(tmp_path / "a.tflite"), 0)[:2] == ((128,), (64,))


def test_damaged_metadata_is_left_out_once_it_is_outdated(model, tmp_path):
    model.metadata = [("TFLITE_METADATA", metadata()[:40])]
    assert "damaged" in lowerpy.convert(model, tmp_path / "a.tflite", outputs=["a"]).notes[0]

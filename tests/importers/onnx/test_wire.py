"""The wire reader against protobuf's own, on every way to spell a message."""

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from support.onnx_calls import FAMILIES, Dice

from lowerpy import InvalidModel
from lowerpy.importers.onnx import proto, wire


def varint(number, spare=0):
    """With `spare` bytes more than it needs."""
    number %= 2**64
    count = min(max(-(-number.bit_length() // 7), 1) + spare, 10)
    return bytes(number >> 7 * at & 127 | 128 * (at < count - 1) for at in range(count))


def tag(number, kind):
    return varint(number << 3 | kind)


def delimited(d, number, body):
    return tag(number, wire.DELIMITED) + varint(len(body), d.flag()) + body


def stranger(d, number, depth=2):
    """A field that no schema has."""
    inner = b"".join(stranger(d, d.int(1, 99), depth - 1) for _ in range(d.int(0, depth)))
    return d.one(
        tag(number, wire.VARINT) + varint(d.int(-9, 300)),
        tag(number, wire.FIXED32) + bytes(4),
        tag(number, wire.FIXED64) + bytes(8),
        delimited(d, number, b"\xff\x0b"),
        tag(number, wire.GROUP) + inner + tag(number, wire.GROUP_END),
    )


def respelled(d, message):
    """The message's fields in another order, packing and division, with strangers among them."""
    fields = message.ListFields()
    chunks = []
    for field, value in (fields[at] for at in d.random.permutation(len(fields))):
        number, values = field.number, value if field.is_repeated else [value]
        chunks += [stranger(d, d.int(100, 5000))] * d.flag()
        if field.message_type:
            for parts in (respelled(d, inner) for inner in values):
                cut = d.int(0, len(parts))
                halves = [parts] if field.is_repeated else [parts[:cut], parts[cut:]]
                chunks += [delimited(d, number, b"".join(half)) for half in halves]
        elif field.type in (field.TYPE_STRING, field.TYPE_BYTES):
            chunks += [delimited(d, number, b"earlier")] * (not field.is_repeated and d.flag())
            chunks += [
                delimited(d, number, x.encode() if isinstance(x, str) else x) for x in values
            ]
            chunks += [tag(number, wire.VARINT) + b"\x07"] * d.flag()  # The wrong wire type.
        else:
            is_float = field.type == field.TYPE_FLOAT
            coded = [np.float32(x).tobytes() if is_float else varint(x, d.flag()) for x in values]
            packed = d.int(0, len(coded)) if field.is_repeated else 0
            chunks += [delimited(d, number, b"".join(coded[:packed]))] * bool(packed)
            chunks += [tag(number, wire.FIXED32 if is_float else 0) + x for x in coded[packed:]]
    return chunks


def assert_same(ours, theirs):
    for name, kind, repeated in ours.fields.values():
        found, expected = getattr(ours, name), getattr(theirs, name)
        if not repeated:
            assert (name in vars(ours)) == theirs.HasField(name), name
            found, expected = ([found], [expected]) if theirs.HasField(name) else ([], [])
        for a, b in zip(found, expected, strict=True):
            if isinstance(kind, str):
                assert_same(a, b)
            else:
                assert a == (b.decode() if kind is wire.TEXT and isinstance(b, bytes) else b), name


@pytest.mark.parametrize("family", ["conv", "resize", "recurrent", "norm"])
def test_any_spelling_reads_as_in_protobuf(family):
    for seed in range(25):
        d = Dice(seed)
        content = b"".join(respelled(d, FAMILIES[family](d).model(dynamic=True)))
        assert_same(proto.ModelProto.decode(content), onnx.ModelProto.FromString(content))
        for end in d.ints(5, 1, len(content)):
            try:
                expected = onnx.ModelProto.FromString(content[:end])
            except DecodeError:
                with pytest.raises(InvalidModel):
                    proto.ModelProto.decode(content[:end])
            else:
                assert_same(proto.ModelProto.decode(content[:end]), expected)


@pytest.mark.parametrize("content", [b"\x7b", b"\x7c", b"\x7b\x74", b"\x7b\x0a" + varint(-11)])
def test_broken_groups_are_refused(content):
    with pytest.raises(InvalidModel, match="damaged"):
        proto.ModelProto.decode(content)

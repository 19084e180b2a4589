"""Keep TFLITE_METADATA, which describes inputs and outputs by position, true of the interface.

Offsets in a flatbuffer point forward, so new tables go in front of the old bytes and refer to the
parts that stay, whatever those hold.
"""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from flatbuffers import Builder, Table

from lowerpy.ir import Array, DType, Graph, Quantization, TensorType
from lowerpy.ir.described import Interface, interface_of

# Slots of the metadata schema: of the model, a subgraph, a tensor and a group.
_SUBGRAPHS, _TENSORS, _GROUPS = 3, (2, 3), (7, 8)
_NAME, _DIMENSION_NAMES, _CONTENT, _PROCESS_UNITS, _STATS, _MEMBERS = 0, 2, 3, 4, 5, 1
_NORMALIZATION, _IMAGE = 1, 2  # Union tags.

# A table whose fields are all offsets, by slot, as places in the builder.
Fields = dict[int, int]


class _Editor:
    def __init__(self, content: bytes) -> None:
        self.content, self.builder = content, Builder(len(content) + 1024)
        self.builder.Prep(16, len(content))
        self.start = int(self.builder.CreateByteVector(content)) - 4

    def follow(self, position: int) -> int:
        """The place of what the offset at a position in the old bytes points to."""
        target = position + int(struct.unpack_from("<I", self.content, position)[0])
        if target >= len(self.content):
            raise ValueError("an offset points past the end")
        return self.start - target

    def old(self, place: int) -> Any:
        return Table(self.content, self.start - place)

    def fields(self, place: int) -> Fields:
        table = self.old(place)
        offsets = {slot: table.Offset(4 + 2 * slot) for slot in range(32)}
        return {slot: self.follow(table.Pos + at) for slot, at in offsets.items() if at}

    def length(self, place: int) -> int:
        return int(struct.unpack_from("<I", self.content, self.start - place)[0])

    def items(self, place: int | None) -> list[int]:
        count = self.length(place) if place else 0
        return [self.follow(self.start - (place or 0) + 4 + 4 * at) for at in range(count)]

    def raw(self, place: int | None, width: int = 1) -> bytes:
        return (
            self.content[self.start - place + 4 :][: width * self.length(place)] if place else b""
        )

    def tag(self, place: int | None) -> int:
        """The kind of the union that a table begins with."""
        at = place and self.old(place).Offset(4)
        return self.content[self.start - place + at] if place and at else 0

    def table(self, fields: Fields, tag: int = 0) -> int:
        self.builder.StartObject(max(fields, default=0) + 1)
        for slot, place in fields.items():
            self.builder.PrependUOffsetTRelativeSlot(slot, place, 0)
        self.builder.PrependUint8Slot(0, tag, 0)
        return int(self.builder.EndObject())

    def vector(self, places: Sequence[int]) -> int:
        self.builder.StartVector(4, len(places), 4)
        for place in reversed(places):
            self.builder.PrependUOffsetTRelative(place)
        return int(self.builder.EndVector())

    def floats(self, *vectors: Array) -> int:
        """A table of vectors of floats."""
        places = [self.builder.CreateNumpyVector(np.float32(vector)) for vector in vectors]
        return self.table(dict(enumerate(places)))

    def retyped(self, fields: Fields, old: TensorType, new: TensorType, is_input: bool) -> Fields:
        fields = dict(fields)
        before, after = (list(map(str, type.shape or ())) for type in (old, new))
        if before != after and sorted(before) == sorted(after):
            fields.pop(_DIMENSION_NAMES, None)
        if (old.dtype, old.quant) == (new.dtype, new.quant):
            return fields
        if _STATS in fields:
            stats = self.fields(fields[_STATS])
            bounds = [np.frombuffer(self.raw(stats.get(slot), 4), "<f4") for slot in (0, 1)]
            bounds = [old.quant.dequantize(x) if old.quant else x for x in bounds]
            fields[_STATS] = self.floats(
                *(new.quant.quantize(x, new.dtype) if new.quant else x for x in bounds)
            )
        took_pixels = (
            is_input and old.dtype is DType.UINT8 and self.tag(fields.get(_CONTENT)) == _IMAGE
        )
        if took_pixels and new.dtype.is_float:
            # Tasks hand a uint8 input the pixels as they are, and normalize them for a float one.
            quant = old.quant or Quantization(1)
            unit = self.table({1: self.floats(quant.zero_point, 1 / quant.scale)}, _NORMALIZATION)
            units = self.items(fields.get(_PROCESS_UNITS))
            others = [each for each in units if self.tag(each) != _NORMALIZATION]
            fields[_PROCESS_UNITS] = self.vector([unit, *others])
        return fields

    def side(self, subgraph: Fields, side: int, old: Interface, new: Interface) -> None:
        entries = [self.fields(place) for place in self.items(subgraph.get(_TENSORS[side]))]
        unused = list(zip(old[side], entries))
        tensors, names = [], {}
        for name, _, type in new[side]:
            found = next((pair for pair in unused if pair[0].name == name), None)
            fields = {}
            if found:
                unused.remove(found)
                fields = self.retyped(found[1], found[0].type, type, is_input=not side)
            label = self.raw(fields.get(_NAME))
            if not found or (label and label == found[0].first_name.encode()):
                fields[_NAME] = self.builder.CreateString(name)
            names[label] = fields.get(_NAME, 0)
            tensors.append(self.table(fields))
        subgraph[_TENSORS[side]] = self.vector(tensors)
        groups = []
        for group in map(self.fields, self.items(subgraph.pop(_GROUPS[side], None))):
            members = [names.get(self.raw(each), 0) for each in self.items(group.get(_MEMBERS))]
            if all(members):
                groups.append(self.table(group | {_MEMBERS: self.vector(members)}))
        if groups:
            subgraph[_GROUPS[side]] = self.vector(groups)


def kept_true(content: bytes, described: Interface, graph: Graph) -> bytes | None:
    """The metadata for the graph's interface, or None if it is too damaged to change."""
    editor = _Editor(content)
    try:
        root = editor.fields(editor.follow(0))
        first, *others = editor.items(root[_SUBGRAPHS])
        subgraph = editor.fields(first)
        for side in (0, 1):
            editor.side(subgraph, side, described, interface_of(graph))
    except (struct.error, TypeError, ValueError, LookupError):
        return None
    root[_SUBGRAPHS] = editor.vector([editor.table(subgraph), *others])
    editor.builder.Finish(editor.table(root), b"M001")
    return bytes(editor.builder.Output())

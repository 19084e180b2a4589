"""Plain data as a flatbuffer: the inverse of `decode`.

Offsets point forward, so the buffer is built from its end, and a place is a distance from that end.
"""

import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lowerpy.errors import Unsupported
from lowerpy.formats.schema import IDENTIFIERS, Field, Schema, Table

ALIGNMENT = 16  # Of byte vectors, which runtimes use in place, and of the whole flatbuffer.


class Following(NamedTuple):
    """Stands for a byte vector that the caller will write `gap` bytes after the flatbuffer ends."""

    gap: int


class _Layout(NamedTuple):
    """How to write every table that has one set of fields."""

    vtable: int
    pack: Callable[..., bytes]
    size: int
    alignment: int
    names: list[str]
    enums: list[tuple[int, str]]
    pointers: list[tuple[int, int, Callable[[Any], int]]]
    unions: list[tuple[int, str]]


def encode(table: Table, schema: Schema, root: str = "Model") -> bytes:
    """Raises Unsupported for a field, table or enum value that `schema` lacks."""
    encoder = _Encoder(schema)
    place = encoder.table(root, table)
    encoder.align(8, ALIGNMENT)
    encoder.add(struct.pack("<I4s", encoder.size + 8 - place, IDENTIFIERS[schema.format]))
    return b"".join(reversed(encoder.chunks))


class _Encoder:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.chunks: list[bytes] = []
        self.size = 0
        self.arrays: dict[tuple[int, bytes], int] = {}
        self.layouts: dict[tuple[str, ...], _Layout] = {}

    def add(self, chunk: bytes) -> int:
        """Every chunk is a multiple of 4 bytes long, so only wider alignments need padding."""
        self.chunks.append(chunk)
        self.size += len(chunk)
        return self.size

    def align(self, coming: int, alignment: int) -> None:
        if padding := -(self.size + coming) % alignment:
            self.add(bytes(padding))

    def table(self, name: str, table: Table) -> int:
        layout = self.layouts.get((name, *table)) or self.layout(name, table)
        vtable, pack, size, alignment, names, enums, pointers, unions = layout
        values = [table[field] for field in names]
        for i, field in unions:
            values[i] = table[field][0]
        for i, enum in enums:
            values[i] = self.numbered(enum, values[i])
        for i, _, write in pointers:
            values[i] = write(values[i])
        if alignment > 4:
            self.align(size - 4, alignment)
        place = self.size + size
        for i, offset, _ in pointers:
            values[i] = place - offset - values[i]
        try:
            return self.add(pack(vtable - place, *values))
        except (struct.error, OverflowError):
            raise Unsupported(
                f"a number is too large for {self.schema.format}'s {name} table"
            ) from None

    def numbered(self, enum: str, name: str) -> int:
        try:
            return self.schema.enums[enum][name]
        except KeyError:
            raise Unsupported(f"{self.schema.format} has no {enum} {name}") from None

    def layout(self, name: str, table: Table) -> _Layout:
        known = self.schema.fields(name)
        if unknown := [field for field in table if field not in known]:
            raise Unsupported(f"{self.schema.format} has no field {name}.{unknown[0]}")
        # A union's tag is an enum of the members' names, and takes its value from the union's own
        # field.
        tags = {f"{field}_type": known[field] for field in table if known[field].kind == "union"}
        fields = [known[field] for field in table if field not in tags]
        fields += [known[tag]._replace(name=union.name, of=union.of) for tag, union in tags.items()]
        fields.sort(key=lambda field: (-struct.calcsize(field.code), field.slot))

        codes, offsets = "<i", [0] * max((field.slot + 1 for field in fields), default=0)
        for field in fields:
            offsets[field.slot] = struct.calcsize(codes)
            codes += field.code
        packer = struct.Struct(f"{codes}{-struct.calcsize(codes) % 4}x")
        count = len(offsets) + 2
        layout = self.layouts[name, *table] = _Layout(
            self.add(struct.pack(f"<{count}H{count % 2 * 2}x", 2 * count, packer.size, *offsets)),
            packer.pack,
            packer.size,
            struct.calcsize(fields[0].code) if fields else 4,
            [field.name for field in fields],
            [(i, f.of) for i, f in enumerate(fields) if f.is_inline and f.of],
            [(i, offsets[f.slot], self.writer(f)) for i, f in enumerate(fields) if not f.is_inline],
            [(i, f.name) for i, f in enumerate(fields) if f.is_inline and f"{f.name}_type" in tags],
        )
        return layout

    def writer(self, field: Field) -> Callable[[Any], int]:
        if field.kind == "table":
            return partial(self.tables if field.is_vector else self.table, field.of)
        if field.kind == "union":
            return lambda member: self.table(*member)
        if field.kind == "string":
            return self.string
        return self.integers if field.kind == "int32" else partial(self.array, np.dtype(field.kind))

    def tables(self, name: str, tables: Sequence[Table]) -> int:
        places = [self.table(name, table) for table in reversed(tables)]
        offsets = [self.size + 4 * i - place for i, place in enumerate(places, 1)]
        return self.integers(offsets[::-1])

    def string(self, text: str) -> int:
        content = text.encode(errors="surrogateescape")
        return self.add(len(content).to_bytes(4, "little") + content + bytes(4 - len(content) % 4))

    def integers(self, values: Sequence[int]) -> int:
        try:
            return self.add(struct.pack(f"<I{len(values)}i", len(values), *values))
        except struct.error:
            raise Unsupported(
                f"{list(values)} does not fit {self.schema.format}'s 32-bit integers"
            ) from None

    def array(self, dtype: np.dtype[Any], values: Any) -> int:
        if type(values) is Following:
            return -values.gap
        content = values if isinstance(values, bytes) else np.asarray(values, dtype).tobytes()
        # Zero points are mostly the same zeros, eight bytes to a channel, so equal vectors are
        # written once.
        if (key := (dtype.itemsize, content)) not in self.arrays:
            content += bytes(-len(content) % 4)
            if dtype.itemsize != 4:
                self.align(len(content), ALIGNMENT if dtype.itemsize == 1 else 8)
            self.arrays[key] = self.add(len(values).to_bytes(4, "little") + content)
        return self.arrays[key]

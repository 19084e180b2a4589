"""A flatbuffer as plain data, checked against the bounds of the file as it is read.

Every scalar field is present, at its default if need be; other fields only if the file has them.
Vectors of 32-bit integers, which are shapes and indices, become tuples. Other numeric vectors are
views of the file.
"""

import mmap
import struct
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lowerpy.errors import InvalidModel, Unsupported
from lowerpy.formats.schema import Field, Schema, Table

Content = bytes | mmap.mmap

_unsigned = struct.Struct("<I").unpack_from
_signed = struct.Struct("<i").unpack_from


class _Layout(NamedTuple):
    """How to read every table that shares one vtable."""

    unpack: Callable[[Content, int], tuple[Any, ...]]
    names: list[str]
    defaults: Table
    enums: list[tuple[str, str]]
    pointers: list[tuple[str, int, Callable[[int], Any]]]
    unions: list[tuple[str, int, str]]


def decode(content: Content, schema: Schema, root: str = "Model") -> tuple[Table, int]:
    """The root table, and where the last of its vectors ends."""
    decoder = _Decoder(content, schema)
    try:
        return decoder.table(root, _unsigned(content, 0)[0]), decoder.end
    except (struct.error, EOFError):
        raise InvalidModel(
            f"the file is cut off or damaged: it refers to data past its end, at {len(content):,} "
            "bytes"
        ) from None


class _Decoder:
    def __init__(self, content: Content, schema: Schema) -> None:
        self.content = content
        self.schema = schema
        self.end = 0
        self.layouts: dict[tuple[str, int], _Layout] = {}
        # Parts may be shared, so a small file could otherwise unfold into any amount of work.
        self.allowance = 4 * len(content) + 2**16

    def table(self, name: str, at: int) -> Table:
        vtable = at - _signed(self.content, at)[0]
        layout = self.layouts.get((name, vtable)) or self.layout(name, vtable)
        unpack, names, defaults, enums, pointers, unions = layout
        table = defaults.copy()
        table.update(zip(names, unpack(self.content, at)))
        for field, enum in enums:
            table[field] = self.named(enum, table[field])
        for field, offset, read in pointers:
            table[field] = read(at + offset + table[field])
        for field, offset, union in unions:
            target = at + offset + table.pop(field)
            if tag := table.pop(f"{field}_type", 0):
                member = self.named(union, tag)
                table[field] = member, self.table(member, target)
        return table

    def named(self, enum: str, number: int) -> str:
        try:
            return self.schema.names[enum][number]
        except KeyError:
            raise Unsupported(f"{enum} {number} is unknown: {self.too_new}") from None

    @property
    def too_new(self) -> str:
        return (
            f"the file is damaged, or newer than the {self.schema.format} schema that lowerpy knows"
        )

    def layout(self, name: str, vtable: int) -> _Layout:
        if vtable < 0:
            raise InvalidModel(
                f"the file is damaged: a {name} table refers to data before its start"
            )
        count = max(struct.unpack_from("<H", self.content, vtable)[0] // 2 - 2, 0)
        self.spend(count)
        offsets = struct.unpack_from(f"<{count}H", self.content, vtable + 4)
        if any(offsets[len(self.schema.slots[name]) :]):
            raise Unsupported(f"a {name} table has an unknown field: {self.too_new}")
        fields = self.schema.fields(name).values()
        present = sorted((offsets[f.slot], f) for f in fields if f.slot < count and offsets[f.slot])
        codes = "<"
        for offset, field in present:
            if (gap := offset - struct.calcsize(codes)) < 0:
                raise InvalidModel(f"the file is damaged: the fields of a {name} table overlap")
            codes += f"{gap}x{field.code}"
        tags = {f"{field.name}_type" for field in fields if field.kind == "union"}
        layout = self.layouts[name, vtable] = _Layout(
            struct.Struct(codes).unpack_from,
            [field.name for _, field in present],
            {key: value for key, value in self.schema.defaults(name).items() if key not in tags},
            [(f.name, f.of) for _, f in present if f.is_inline and f.of],
            [
                (f.name, at, self.reader(f))
                for at, f in present
                if not f.is_inline and f.kind != "union"
            ],
            [(f.name, at, f.of) for at, f in present if f.kind == "union"],
        )
        return layout

    def reader(self, field: Field) -> Callable[[int], Any]:
        if field.kind == "table":
            return partial(self.tables if field.is_vector else self.table, field.of)
        if field.kind == "string":
            return self.string
        return self.integers if field.kind == "int32" else partial(self.array, np.dtype(field.kind))

    def spend(self, work: int) -> None:
        self.allowance -= work
        if self.allowance < 0:
            raise InvalidModel("the file is damaged: it describes far more than its size can hold")

    def length(self, at: int, itemsize: int) -> int:
        count: int = _unsigned(self.content, at)[0]
        if (end := at + 4 + count * itemsize) > self.end:
            if end > len(self.content):
                raise EOFError
            self.end = end
        return count

    def tables(self, name: str, at: int) -> list[Table]:
        count = self.length(at, 4)
        self.spend(16 * count)
        offsets = struct.unpack_from(f"<{count}I", self.content, at + 4)
        return [self.table(name, at + 4 * i + offset) for i, offset in enumerate(offsets, 1)]

    def string(self, at: int) -> str:
        count = self.length(at, 1)
        self.spend(count // 8)
        # Names need not be UTF-8, and must come back as they were.
        return self.content[at + 4 : at + 4 + count].decode(errors="surrogateescape")

    def integers(self, at: int) -> tuple[int, ...]:
        count = self.length(at, 4)
        self.spend(count)
        return struct.unpack_from(f"<{count}i", self.content, at + 4)

    def array(self, dtype: np.dtype[Any], at: int) -> np.ndarray[Any, Any]:
        return np.frombuffer(self.content, dtype, self.length(at, dtype.itemsize), at + 4)

"""The two schemas, as `derive_schemas.py` describes them.

circle and TFLite clash in a few numbers, so everything above this layer goes by name. A table is a
dict by field name, an enum value is its name, and a union is a pair of the member's name and its
table.
"""

import json
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

Format = Literal["tflite", "circle"]
Table = dict[str, Any]

IDENTIFIERS: dict[Format, bytes] = {"tflite": b"TFL3", "circle": b"CIR0"}
MODEL_VERSIONS: dict[Format, int] = {"tflite": 3, "circle": 0}
STRUCT_CODES = {
    "bool": "?",
    "int8": "b",
    "uint8": "B",
    "int16": "h",
    "uint16": "H",
    "int32": "i",
    "uint32": "I",
    "int64": "q",
    "uint64": "Q",
    "float32": "f",
}


class Field(NamedTuple):
    name: str
    slot: int
    kind: str  # A scalar type, "string", "table" or "union".
    of: str  # The enum, table or union that it is of, if any.
    is_vector: bool
    default: Any

    @property
    def is_inline(self) -> bool:
        return not self.is_vector and self.kind in STRUCT_CODES

    @property
    def code(self) -> str:
        """How the table stores it: as itself, or as an offset."""
        return STRUCT_CODES[self.kind] if self.is_inline else "I"


class Schema:
    def __init__(self, format: Format) -> None:
        description = json.loads(Path(__file__).with_name(f"{format}.json").read_bytes())
        self.format = format
        self.enums: dict[str, dict[str, int]] = description["enums"]
        self.names: dict[str, dict[int, str]] = {
            enum: {n: name for name, n in values.items()} for enum, values in self.enums.items()
        }
        self.slots: dict[str, list[Any]] = description["tables"]
        self.fields = cache(self._fields)

    def _fields(self, table: str) -> dict[str, Field]:
        fields = {}
        for slot, entry in enumerate(self.slots[table]):
            if entry:
                name, spelling, default = entry
                kind, _, of = spelling.strip("[]").partition(":")
                if of and default is not None:
                    default = self.names[of][default]
                fields[name] = Field(name, slot, kind, of, spelling[0] == "[", default)
        return fields

    def defaults(self, table: str) -> Table:
        return {
            field.name: field.default for field in self.fields(table).values() if field.is_inline
        }


@cache
def schema_of(format: Format) -> Schema:
    return Schema(format)

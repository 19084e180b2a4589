"""A decoded file, and checked access to what its tables refer to by index."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from lowerpy.errors import InvalidModel, Unsupported
from lowerpy.formats.decode import Content, decode
from lowerpy.formats.schema import IDENTIFIERS, Table, schema_of
from lowerpy.ir import Array

T = TypeVar("T")
NO_BYTES = np.zeros(0, np.uint8)
# Codes from here on do not fit the byte that first held them.
_WIDE_CODE = "PLACEHOLDER_FOR_GREATER_OP_CODES"


def item(items: Sequence[T], index: int, what: str) -> T:
    if not 0 <= index < len(items):
        raise InvalidModel(f"{what} {index} is out of range: there are {len(items)}")
    return items[index]


class Source:
    def __init__(self, content: Content) -> None:
        formats = [
            format for format, identifier in IDENTIFIERS.items() if content[4:8] == identifier
        ]
        if not formats:
            raise InvalidModel("the file is neither TFLite nor circle")
        self.content, self.schema = content, schema_of(formats[0])
        self.model, self.end = decode(content, self.schema)
        self.subgraphs: list[Table] = self.model.get("subgraphs", [])
        self.buffers = [
            self.bytes_at(buffer["offset"], buffer["size"], buffer.get("data"))
            for buffer in self.model.get("buffers", [{"offset": 0, "size": 0}])
        ]
        # A writer that knows of `has_rank` means something by its absence. For others, [] may be a
        # scalar.
        self.marks_ranks = any(
            x["has_rank"] for graph in self.subgraphs for x in graph.get("tensors", ())
        )
        self.codes = [(self._builtin(code), code) for code in self.model.get("operator_codes", [])]

    def bytes_at(self, offset: int, size: int, inside: Array | None) -> Array:
        """Bytes that lie within the flatbuffer, or in files past 2 GiB after it."""
        if offset <= 1:
            return NO_BYTES if inside is None else inside
        if offset + size > len(self.content):
            raise InvalidModel(
                f"the file is cut off: it has {len(self.content):,} bytes, and a buffer ends at "
                f"{offset + size:,}"
            )
        self.end = max(self.end, offset + size)
        return np.frombuffer(self.content, np.uint8, size, offset)

    def buffer(self, index: int) -> Array:
        return item(self.buffers, index, "buffer")

    def _builtin(self, code: Table) -> str:
        """Old files have only the narrow field, and circle's codes are negative: max() fails."""
        narrow = code["deprecated_builtin_code"]
        is_wide = narrow in (0, self.schema.enums["BuiltinOperator"][_WIDE_CODE])
        number = code["builtin_code"] if is_wide else narrow
        if number not in self.schema.names["BuiltinOperator"]:
            raise Unsupported(
                f"operator code {number} is not in the {self.schema.format} schema that lowerpy "
                "knows"
            )
        return self.schema.names["BuiltinOperator"][number]

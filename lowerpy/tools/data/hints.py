"""What a model's TFLite metadata says about preparing an input."""

import struct
from typing import Any, NamedTuple

from lowerpy.errors import InvalidModel
from lowerpy.ir import Model

# Slots and union tags of TFLite's metadata schema.
_SUBGRAPHS, _INPUTS, _CONTENT, _PROCESS_UNITS = 3, 2, 3, 4
_NORMALIZATION, _AUDIO = 1, 4


class Hints(NamedTuple):
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    sample_rate: int = 0


def hints_for(model: Model, position: int) -> Hints:
    """The hints for an input of the main graph. They are empty if the model has none."""
    if (content := dict(model.metadata).get("TFLITE_METADATA")) is None:
        return Hints()
    try:
        return _read(bytes(content), position)
    except (struct.error, TypeError, ValueError):
        raise InvalidModel("the model's TFLITE_METADATA is damaged") from None


def _read(content: bytes, position: int) -> Hints:
    from flatbuffers import Table, number_types

    def number(table: Any, slot: int, flags: Any) -> int:
        return int(table.GetSlot(4 + 2 * slot, 0, flags))

    def child(table: Any, slot: int) -> Any:
        at = table.Offset(4 + 2 * slot)
        return Table(content, table.Indirect(table.Pos + at)) if at else None

    def children(table: Any, slot: int) -> list[Any]:
        at = table.Offset(4 + 2 * slot)
        places = range(table.VectorLen(at) if at else 0)
        return [Table(content, table.Indirect(table.Vector(at) + 4 * i)) for i in places]

    def member(table: Any, tag: int) -> Any:
        has_it = table and number(table, 0, number_types.Uint8Flags) == tag
        return child(table, 1) if has_it else None

    def floats(table: Any, slot: int) -> tuple[float, ...]:
        at = table.Offset(4 + 2 * slot)
        return tuple(table.GetVectorAsNumpy(number_types.Float32Flags, at).tolist()) if at else ()

    root = Table(content, struct.unpack_from("<I", content)[0])
    inputs = [x for graph in children(root, _SUBGRAPHS)[:1] for x in children(graph, _INPUTS)]
    hints = Hints()
    for tensor in inputs[position : position + 1]:
        if audio := member(child(tensor, _CONTENT), _AUDIO):
            hints = hints._replace(sample_rate=number(audio, 0, number_types.Uint32Flags))
        for unit in children(tensor, _PROCESS_UNITS):
            if options := member(unit, _NORMALIZATION):
                hints = hints._replace(mean=floats(options, 0), std=floats(options, 1))
    return hints

"""Sequences and optionals. No target has them, so they are worked out while importing."""

from typing import Any

from lowerpy.errors import NotKnown
from lowerpy.importers.onnx.flow import Subgraph
from lowerpy.importers.onnx.handlers.slicing import concat, split_parts
from lowerpy.importers.onnx.operands import known, limited
from lowerpy.importers.onnx.registry import Item, Pile, Tensors, handles
from lowerpy.ir import DType, Value, build, constant
from lowerpy.ir.build import flattened
from lowerpy.ir.op import normalize_axis, require


def _position(at: Value | None, default: int, sequence: Tensors, spare: int = 0) -> int:
    position = int(known(at, "position").item()) if at else default
    require(
        -len(sequence) <= position < len(sequence) + spare, f"position {position} is out of range"
    )
    return position + len(sequence) if position < 0 else position


@handles("SequenceEmpty", "SequenceConstruct")
def construct(*tensors: Value, dtype: int = 1) -> list[Tensors]:
    return [tensors]


@handles("SequenceAt")
def element(sequence: Tensors, at: Value) -> Value:
    return sequence[_position(at, 0, sequence)]


@handles("SequenceInsert")
def insert(sequence: Tensors | Pile, x: Value, at: Value | None = None) -> list[Item]:
    if isinstance(sequence, Pile):
        if at:
            raise NotKnown("a sequence of dynamic length can only be appended to")
        return [Pile([*sequence.parts, build.unsqueeze(x, [0])], sequence.rest)]
    position = _position(at, len(sequence), sequence, spare=1)
    return [(*sequence[:position], x, *sequence[position:])]


@handles("SequenceErase")
def erase(sequence: Tensors, at: Value | None = None) -> list[Tensors]:
    position = _position(at, -1, sequence)
    return [sequence[:position] + sequence[position + 1 :]]


@handles("SequenceLength")
def count(sequence: Tensors) -> Value:
    return constant(len(sequence), DType.INT64)


@handles("SequenceMap")
def mapped(
    sequence: Tensors, *others: Value | Tensors, body: Subgraph, outputs: int
) -> list[Tensors]:
    columns = [(x,) * len(sequence) if isinstance(x, Value) else x for x in (sequence, *others)]
    results = [body.build(lambda x: x, *row) for row in zip(*columns, strict=True)]
    return [tuple(result[index] for result in results) for index in range(outputs)]


@handles("ConcatFromSequence")
def joined(sequence: Tensors | Pile, *, axis: int, new_axis: int = 0) -> Value:
    if not isinstance(sequence, Pile):
        return concat(*(build.unsqueeze(x, [axis]) if new_axis else x for x in sequence), axis=axis)
    if sequence.rest:
        raise NotKnown("a loop with a dynamic trip count cannot read a sequence that it carries")
    axis = normalize_axis(axis, sequence.parts[0].rank - (not new_axis))

    def run(stacked: Value) -> Value:
        y = build.move_axis(stacked, 0, axis)
        if new_axis:
            return y
        build.static_size(y, axis + 1)  # Elements of unequal lengths could not have been stacked.
        return flattened(y, *(cut for cut in range(1, y.rank) if cut != axis + 1))

    return concat(*map(run, sequence.parts), axis=axis)


@handles("SplitToSequence")
def split(
    x: Value, lengths: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Tensors]:
    if lengths and lengths.rank:
        return [
            tuple(
                split_parts(
                    x, lengths, outputs=limited(build.static_size(lengths, 0), "parts"), axis=axis
                )
            )
        ]
    size, each = build.static_size(x, axis), int(known(lengths, "length").item()) if lengths else 1
    require(each > 0, "the length of its parts is not positive")
    sizes = tuple(min(each, size - at * each) for at in range(limited(-(-size // each), "parts")))
    parts = split_parts(x, outputs=len(sizes), axis=axis, split=sizes) if sizes else []
    return [tuple(part if lengths or keepdims else build.squeeze(part, [axis]) for part in parts)]


@handles("Optional")
def optional(x: Item = None, *, type: Any = None) -> list[Item]:
    return [x]


@handles("OptionalGetElement")
def optional_element(x: Value | Tensors) -> list[Item]:
    return [x]


@handles("OptionalHasElement")
def optional_has_element(x: Item = None) -> Value:
    return constant(x is not None)

"""Decode protobuf messages in place.

The protobuf library copies every weight while it parses, and importing it takes longer than reading
most models. This reader leaves large fields as views of the mapped file.
"""

import mmap
import struct
from collections.abc import Iterator
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from lowerpy.errors import InvalidModel

Content = bytes | mmap.mmap
MAX_DEPTH = 120  # A subgraph lies three messages below its parent.
VARINT, FIXED64, DELIMITED, GROUP, GROUP_END, FIXED32 = range(6)
M = TypeVar("M", bound="Message")


class Kind(Enum):
    INT = auto()
    FLOAT = auto()
    TEXT = auto()
    BYTES = auto()  # Also a run of numbers that NumPy will decode, whether packed or not.


INT, FLOAT, TEXT, BYTES = Kind


class Field(NamedTuple):
    number: int
    kind: Kind | str  # A string names a message class.
    repeated: bool
    default: object


def one(number: int, kind: Kind | str, default: object = None) -> Any:
    return Field(number, kind, False, default)


def many(number: int, kind: Kind | str) -> Any:
    return Field(number, kind, True, ())


class Message:
    """Subclasses declare their fields with `one` and `many`. Other fields in a file are skipped."""

    classes: ClassVar[dict[str, type["Message"]]] = {}
    fields: ClassVar[dict[int, tuple[str, Kind | str, bool]]]

    def __init_subclass__(cls) -> None:
        Message.classes[cls.__name__] = cls
        cls.fields = {}
        for name, field in list(vars(cls).items()):
            if isinstance(field, Field):
                cls.fields[field.number] = (name, field.kind, field.repeated)
                setattr(cls, name, field.default)

    @classmethod
    def decode(cls: type[M], content: Content) -> M:
        try:
            return _decode(cls(), content, memoryview(content), 0, len(content), 0)
        except (IndexError, struct.error):
            raise InvalidModel("the ONNX file is cut off or damaged") from None


def _varint(content: Content, at: int) -> tuple[int, int]:
    """The signed 64-bit number at `at`, and the place after it."""
    number = 0
    for shift in range(0, 70, 7):
        byte = content[at]
        at += 1
        number |= (byte & 127) << shift
        if byte < 128:
            return (number + 2**63) % 2**64 - 2**63, at
    raise IndexError(at)


def _after_group(content: Content, at: int, tag: int) -> int:
    """The place after the group that `tag` has opened. ONNX has none, so it is a stranger's."""
    opened = [tag >> 3]
    while opened:
        tag, at = _varint(content, at)
        wire = tag & 7
        if wire in (VARINT, DELIMITED):
            number, at = _varint(content, at)
            if wire == DELIMITED and number < 0:
                raise IndexError(at)
            at += number if wire == DELIMITED else 0
        elif wire in (FIXED32, FIXED64):
            at += 4 if wire == FIXED32 else 8
        elif wire == GROUP and len(opened) < MAX_DEPTH:
            opened.append(tag >> 3)
        elif wire != GROUP_END or opened.pop() != tag >> 3:
            raise IndexError(at)
    return at


def _decode(message: M, content: Content, view: memoryview, at: int, end: int, depth: int) -> M:
    """Add the fields between `at` and `end` to `message`."""
    if depth > MAX_DEPTH:
        raise InvalidModel(
            f"the ONNX file nests more than {MAX_DEPTH // 3} graphs or types in one another"
        )
    found, fields = vars(message), message.fields
    while at < end:
        # Tags and lengths nearly always take one byte, and this loop is most of the time to load.
        tag = content[at]
        tag, at = (tag, at + 1) if tag < 128 else _varint(content, at)
        wire, start = tag & 7, at
        if wire in (DELIMITED, VARINT):
            number = content[at]
            number, at = (number, at + 1) if number < 128 else _varint(content, at)
            if wire == DELIMITED:
                start, at = at, at + number
        elif wire in (FIXED32, FIXED64):
            at += 4 if wire == FIXED32 else 8
        elif wire == GROUP:
            at = _after_group(content, at, tag)
        else:
            raise IndexError(at)
        if not start <= at <= end or tag < 8:
            raise IndexError(at)
        if (field := fields.get(tag >> 3)) is None:
            continue
        name, kind, repeated = field
        value: object
        if kind is TEXT and wire == DELIMITED:
            value = content[start:at].decode(errors="backslashreplace")
        elif kind is INT and wire == VARINT:
            value = number
        elif isinstance(kind, str) and wire == DELIMITED:
            # A singular message that comes again is merged into the earlier one.
            inner = Message.classes[kind]() if repeated or name not in found else found[name]
            value = _decode(inner, content, view, start, at, depth + 1)
        elif kind is BYTES and (wire == DELIMITED or (repeated and wire != GROUP)):
            value = view[start:at]
        elif kind is FLOAT and wire == FIXED32:
            (value,) = struct.unpack_from("<f", content, start)
        elif repeated and wire == DELIMITED:
            found.setdefault(name, []).extend(_packed(content[start:at], kind))
            continue
        else:
            continue  # To protobuf, a known number with another wire type is an unknown field.
        if repeated:
            found.setdefault(name, []).append(value)
        else:
            found[name] = value
    return message


def _packed(run: bytes, kind: Kind | str) -> Iterator[float]:
    if kind is FLOAT:
        yield from (number for (number,) in struct.iter_unpack("<f", run))
        return
    at = 0
    while at < len(run):
        number, at = _varint(run, at)
        yield number


def varints(run: memoryview, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A long run of varints as an array, decoded a piece at a time to bound the scratch memory."""
    rest, pieces = np.frombuffer(run, np.uint8), [np.empty(0, dtype)]
    while rest.size:
        ends = np.flatnonzero(rest[: 2**16] < 128) + 1
        if not ends.size:
            raise InvalidModel("its numbers are cut off")
        lengths = np.diff(ends, prepend=0)
        starts = ends - lengths
        shifts = 7 * (np.arange(ends[-1]) - np.repeat(starts, lengths))
        digits = (rest[: ends[-1]] & 127).astype(np.int64) << shifts
        pieces.append(np.bitwise_or.reduceat(digits, starts).astype(dtype))
        rest = rest[ends[-1] :]
    return np.concatenate(pieces)

"""The parameter file: a header of 64 bytes, then the constants. docs/compile.md describes it."""

import hashlib
import struct
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from lowerpy.exporters.native.memory import Buffer
from lowerpy.ir import Array

MAGIC = b"LWPYPARM"
VERSION = 1
# The magic, the version, the payload's length and checksum, and the model's hash.
HEADER = struct.Struct("<8sQQQ32s")


def place(constants: Sequence[Buffer]) -> int:
    """Set each buffer's offset, and return the payload's length."""
    length = 0
    for buffer in constants:
        buffer.offset, length = length, length + buffer.size
    return length


def _words(buffer: Buffer) -> Array:
    assert buffer.data is not None
    words = np.zeros(buffer.size // 8, "<u8")
    elements = words.view(buffer.dtype.numpy.newbyteorder("<"))[: buffer.data.size]
    elements.reshape(buffer.data.shape)[...] = buffer.data
    return words


def write_literal(file: BinaryIO, constants: Sequence[Buffer]) -> None:
    """Write the payload as a C string, which compiles many times faster than a list of numbers."""
    escapes = np.array([b"\\%03o" % byte for byte in range(256)])
    file.write(b'""\n')
    for buffer in constants:
        lines = escapes[_words(buffer).view(np.uint8)].view("S128").tolist()
        file.writelines(b'"%s"\n' % line for line in lines)


def write(file: BinaryIO, constants: Sequence[Buffer], source: str) -> str:
    """Write the file, and return a hash of the constants and the `source` that reads them."""
    digest, checksum = hashlib.sha256(source.encode()), 0
    file.seek(HEADER.size)
    for buffer in constants:
        words = _words(buffer)
        checksum = (checksum + int(words.sum())) % 2**64
        digest.update(words.data)
        file.write(words.data)
    length, model_hash = file.tell() - HEADER.size, digest.hexdigest()[:32]
    file.seek(0)
    file.write(HEADER.pack(MAGIC, VERSION, length, checksum, model_hash.encode()))
    return model_hash

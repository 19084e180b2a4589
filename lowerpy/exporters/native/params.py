"""The parameter file: a header of 64 bytes, then the constants. docs/compile.md describes it."""

import hashlib
import struct
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np

from lowerpy.exporters.native.memory import Buffer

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


def write(file: BinaryIO, constants: Sequence[Buffer], source: str) -> str:
    """Write the file, and return the hash, which covers the constants and the `source` that reads
    them.
    """
    digest, checksum = hashlib.sha256(source.encode()), 0
    file.seek(HEADER.size)
    for buffer in constants:
        assert buffer.data is not None
        words = np.zeros(buffer.size // 8, "<u8")
        elements = words.view(buffer.dtype.numpy.newbyteorder("<"))[: buffer.data.size]
        elements.reshape(buffer.data.shape)[...] = buffer.data
        checksum = (checksum + int(words.sum())) % 2**64
        digest.update(words.data)
        file.write(words.data)
    length, model_hash = file.tell() - HEADER.size, digest.hexdigest()[:32]
    file.seek(0)
    file.write(HEADER.pack(MAGIC, VERSION, length, checksum, model_hash.encode()))
    return model_hash

"""The zip of label files that follows the flatbuffer in Google's models.

A zip's directory holds offsets from the start of the file, so it is written anew whenever the zip
moves.
"""

import io
import re
from typing import BinaryIO

from lowerpy.errors import InvalidModel
from lowerpy.formats.decode import Content

_FIRST_ENTRY = re.compile(rb"PK\x03\x04")


def detach(content: Content, end_of_model: int) -> bytes:
    """The zip after the model's last byte, as a file of its own, or nothing."""
    if not _FIRST_ENTRY.search(content, end_of_model):
        return b""
    append(content, archive := io.BytesIO())
    return archive.getvalue()


def append(archive: Content, file: BinaryIO) -> None:
    """Copy the zip that ends `archive` to the end of `file`, without unpacking anything."""
    import zipfile

    try:
        source = zipfile.ZipFile(io.BytesIO(archive) if isinstance(archive, bytes) else archive)  # type: ignore[arg-type]
        entries = source.infolist()
        start = min(entry.header_offset for entry in entries)
        if start < 0:
            raise ValueError
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        raise InvalidModel(
            "the zip of attached files at the model's end is cut off or damaged"
        ) from None
    for entry in entries:
        entry.header_offset += file.tell() - start
    file.write(archive[start : source.start_dir])
    with zipfile.ZipFile(file, "w") as directory:
        directory.filelist, directory.comment = entries, source.comment

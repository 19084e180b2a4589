"""Hand the user's data to the workers, in a form that also tells when it has changed."""

import json
import os
import zlib
from pathlib import Path
from typing import Any

from lowerpy.errors import InvalidInput
from lowerpy.files import PathLike
from lowerpy.tools.migrate.jobs import Settings, status_of


def with_samples(settings: Settings, data: PathLike | None, **scaling: Any) -> Settings:
    from lowerpy.tools.data.loader import data_files

    if not isinstance(data, str | os.PathLike) or not (settings.verify or settings.quantizing):
        raise InvalidInput(
            "--data is a folder or file for --verify or --quantize, and scaling applies to that"
        )
    path = Path(data).resolve()
    states = [(str(file), status_of(str(file))[:2]) for file in data_files(path)[0]]
    # The record of what is up to date is JSON, which has no tuples or arrays.
    samples = json.loads(json.dumps({"data": str(path), **scaling}, default=lambda x: x.tolist()))
    checksum = zlib.crc32(json.dumps(states).encode())
    return settings._replace(samples=samples, samples_checksum=checksum)

"""The record, in the destination folder, of what each result was made from."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from lowerpy import __version__
from lowerpy.errors import InvalidInput
from lowerpy.files import replacing
from lowerpy.tools.migrate.jobs import Job, Outcome, Stamp, checksum_of, status_of

NAME = ".lowerpy-migrate.jsonl"


class Ledger:
    """A line is added as each model ends, so an interrupted run loses nothing.

    The last line for a file holds.
    """

    def __init__(self, folder: Path) -> None:
        self.path = folder / NAME
        self.entries: dict[str, dict[str, Any]] = {}

    def __enter__(self) -> Self:
        with suppress(OSError):
            for line in self.path.read_bytes().splitlines():
                with suppress(ValueError, LookupError, TypeError):
                    entry = json.loads(line)
                    self.entries[entry["outcome"]["destination"]] = entry
        self._rewrite()  # Which also tells at once if the folder cannot be written.
        return self

    def __exit__(self, *error: object) -> None:
        with suppress(InvalidInput):
            self._rewrite()

    def _rewrite(self) -> None:
        with replacing(self.path) as file:
            file.writelines(json.dumps(entry).encode() + b"\n" for entry in self.entries.values())

    def up_to_date(self, job: Job) -> Outcome | None:
        with suppress(OSError, LookupError, TypeError, AttributeError):
            entry = self.entries[job.destination]
            if entry["recipe"] == _recipe(job) and all(
                map(_is_unchanged, *zip(*entry["files"].items()))
            ):
                return Outcome(**entry["outcome"])._replace(status="up to date", seconds=0.0)
        return None

    def record(self, job: Job, outcome: Outcome, stamp: Stamp) -> None:
        """A failure leaves the earlier result in place, and so its entry too."""
        if outcome.status == "converted":
            entry = {"outcome": outcome._asdict(), "recipe": _recipe(job), "files": stamp}
            self.entries[job.destination] = entry
            # Without its line, a model is only converted again.
            with suppress(OSError), open(self.path, "a") as file:
                file.write(json.dumps(entry) + "\n")


def _recipe(job: Job) -> list[object]:
    return [__version__, str(job.source_path), str(job.destination_path), *job.settings]


def _is_unchanged(path: str, known: list[int]) -> bool:
    """The file is read only if its times have changed, as after a checkout; they are noted."""
    status = status_of(path)
    if status != known[:-1] and status[0] == known[0] and checksum_of(path) == known[-1]:
        known[:-1] = status
    return status == known[:-1]

"""Every error that lowerpy raises on purpose."""

import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

_OWN_FRAMES = ("lowerpy.", "contextlib")


class LowerpyError(Exception):
    """The base of every error that lowerpy raises on purpose."""

    def within(self, place: object) -> None:
        """Put `place` before the message, so that an error gains context as it rises."""
        self.args = (f"{place}: {self}",)


class InvalidModel(LowerpyError):
    """The model is damaged, or breaks the rules of its format or of an op."""


class Unsupported(LowerpyError):
    """The model is valid, but lowerpy or the destination cannot express it."""


class NotKnown(Unsupported):
    """A rank, size or value is needed that only a run can tell.

    A rule that raises this declines.
    """


class InvalidInput(LowerpyError):
    """An argument, a tensor or a path that the caller gave cannot be used."""


class WillNotRunWarning(UserWarning):
    """A file was written that its target's runtime will not run."""


def warn_will_not_run(file: object, reasons: Iterable[str]) -> None:
    """Raise a warning for each reason, at the line that called lowerpy."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_OWN_FRAMES):
        level, frame = level + 1, frame.f_back
    for reason in reasons:
        warnings.warn(printable(f"{file} will not run: {reason}"), WillNotRunWarning, level)


@contextmanager
def within(place: object) -> Iterator[None]:
    """Name `place` in any lowerpy error that the block raises."""
    try:
        yield
    except LowerpyError as error:
        error.within(place)
        raise


def listing(items: Iterable[object], most: int = 4) -> str:
    """The first few items and a count of the rest, so that a message stays short."""
    texts = list(map(str, items))
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def said_of(subjects: Sequence[object], predicate: str) -> str:
    """One sentence for any number of subjects: "a is x", or "a, b are x"."""
    return f"{listing(subjects)} {'is' if len(subjects) == 1 else 'are'} {predicate}"


def printable(text: str) -> str:
    """`text` with control characters escaped, so that a model's names cannot drive a terminal."""
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    )

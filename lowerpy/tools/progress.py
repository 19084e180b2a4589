"""A progress bar for long work, on a terminal's standard error."""

import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")


@contextmanager
def progress_bar(label: str, show: bool = True) -> Iterator[Callable[[int, int | None], None]]:
    """A function to call with the steps done and their total, or None if that is not known."""
    if not (show and sys.stderr.isatty()):
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def tracked(items: Iterable[Item], label: str, show: bool = True) -> Iterator[Item]:
    """`items`, with a bar while they are worked through."""
    with progress_bar(label, show) as advance:
        total = operator.length_hint(items) if show and sys.stderr.isatty() else 0
        for done, item in enumerate(items):
            advance(done, total or None)
            yield item

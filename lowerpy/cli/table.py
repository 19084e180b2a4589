"""Plain aligned columns, which cost nothing to start and read the same in a pipe."""

from collections.abc import Iterable, Sequence

import click

from lowerpy.errors import printable

# One long cell does not push the whole of the next column off the screen.
WIDEST = 48


def echo_table(rows: Iterable[Sequence[object]], align: str, indent: str = "") -> None:
    """Print `rows`. `align` has a "<" or ">" for each column."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), WIDEST) for column in zip(*cells)]
    lines = (
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, align, widths))
        for row in cells
    )
    click.echo("".join(f"{indent}{line.rstrip()}\n" for line in lines), nl=False)

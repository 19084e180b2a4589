"""What lowerpy reads and what each target runs, as Markdown made from the code's own tables."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence

from lowerpy.formats.operators import ROWS
from lowerpy.ir import ops
from lowerpy.ir.types import MAX_RANK
from lowerpy.passes import targets
from lowerpy.passes.targets import Target

_INTRODUCTION = """\
# Operators

This page is the output of `lowerpy ops`. [targets.md](targets.md) explains how a model is
fitted to a target.

`i8` is a plain type and `qi8` a quantized one. `f32*qi8` is float activations with int8 weights."""


def describe(target: str | None = None) -> str:
    """One target's tables, or else the operators of every source format and every target."""
    if target:
        return "\n\n".join(_target_section(targets.get(target))) + "\n"
    from lowerpy.importers import onnx

    sections = [
        _INTRODUCTION,
        "## Read from ONNX",
        _listed(onnx.operators()),
        "## Read from TFLite and circle",
        "Any other builtin or custom operator is carried through unchanged.",
        _listed(row.builtin for row in ROWS),
        *(part for name in targets.names() for part in _target_section(targets.get(name))),
    ]
    return "\n\n".join(sections) + "\n"


def _builtins() -> dict[str, list[str]]:
    """The operators of the file formats, under the names of the rows that stand for them."""
    builtins: dict[str, list[str]] = {}
    for row in ROWS:
        name = (
            f"TensorReduce.{row.implied['func'].name}" if row.op is ops.Reduce else row.op.__name__
        )
        builtins.setdefault(name, []).append(row.builtin)
    return builtins


def _target_section(target: Target) -> Iterator[str]:
    builtins = _builtins()
    yield f"## Run by {target.name}"
    everywhere = [limit.text for limit in target.limits]
    everywhere += [f"a rank of at most {target.rank}"] * (target.rank < MAX_RANK)
    yield _wrapped(
        f"Every kernel needs {'; '.join(everywhere)}. Other forms are rewritten into these."
    )
    rows = [
        (
            " ".join(builtins.get(name, [name.removeprefix("custom:")])),
            " ".join(kernel.types).replace("*", "\\*"),
            str(kernel.rank) if kernel.rank < target.rank else "",
            "; ".join(limit.text for limit in kernel.limits),
        )
        for name, kernels in target.table.items()
        for kernel in kernels
        if name != "TensorReinterpret"  # It is written as a RESHAPE.
    ]
    yield _table(("Operator", "Types", "Highest rank", "Needs"), sorted(rows))
    lacking = (
        builtin for name, names in builtins.items() if name not in target.table for builtin in names
    )
    yield "These have no kernel in the table, and are rewritten where that is possible:"
    yield _listed(lacking)
    if target.faults:
        yield f"### Runtime faults and their workarounds: {target.name}"
        yield _table(
            ("Fault", "What lowerpy writes instead"),
            [fault[:2] for fault in target.faults],
            aligned=False,
        )


def _listed(names: Iterable[str]) -> str:
    return _wrapped(", ".join(sorted(names)))


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 110)


def _table(head: Sequence[str], rows: Sequence[Sequence[str]], aligned: bool = True) -> str:
    """Short columns line up, so that the table reads in a terminal too."""
    widths = [max(map(len, column)) if aligned else 3 for column in zip(head, *rows)][:-1]
    lines = [head, ["-" * width for width in (*widths, 3)], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, [*widths, 0]))} |" for line in lines)

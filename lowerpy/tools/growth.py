"""Say why a converted file is much larger than its source."""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from lowerpy.files import PathLike
from lowerpy.importers import load, model_file
from lowerpy.ir import DType, Model

# Growth is worth a note past this share of the source, and past what a few tables take.
_ALLOWED_SHARE, _ALLOWED_BYTES = 0.1, 2**16


def _bytes_by_type(model: Model) -> Counter[DType]:
    """The bytes of the constants, with those that view the same memory counted once."""
    sizes: dict[object, tuple[DType, int]] = {}
    for x in {x for node in model.all_nodes() for x in node.inputs if x and x.is_constant}:
        array = x.encoded.raw if x.encoded else x.data
        size = array.nbytes if x.encoded else array.size * x.dtype.bits // 8
        sizes[(array.ctypes.data, size) if size > 256 else x] = x.dtype, size
    totals: Counter[DType] = Counter()
    for dtype, size in sizes.values():
        totals[dtype] += size
    return totals


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.2f} MB" if size < 1e7 else f"{size / 1e6:,.0f} MB"


def _listed(totals: Counter[DType]) -> str:
    largest = sorted(totals.items(), key=lambda item: (-item[1], item[0].name))
    parts = [
        f"{_megabytes(size)} of {dtype.name.lower()}"
        for dtype, size in largest
        if size * 20 >= totals.total()
    ]
    return ", ".join(parts) or "none"


def growth_notes(source: PathLike, model: Model, size: int, target: str) -> Iterator[str]:
    """A note, if the `size` bytes that hold `model` are over a tenth more than its source's."""
    paths = model_file(Path(source)), *model.extra.get("files", ())
    original = sum(map(os.path.getsize, paths))
    if size - original <= max(_ALLOWED_SHARE * original, _ALLOWED_BYTES):
        return
    before, after = Counter[DType](), _bytes_by_type(model)
    if 2 * after.total() >= size - original:
        # The constants may be the cause, and passes have changed them, so the source is read again.
        before = _bytes_by_type(load(source, lenient=True))
    lost = [dtype for dtype in before if before[dtype] - after[dtype] > before.total() / 20]
    weights = f"{_listed(before)} became {_listed(after)}"
    if 2 * (after.total() - before.total()) < size - original:
        operators = sum(1 for _ in model.all_nodes())
        tables = _megabytes(size - after.total())
        cause = f"its {operators:,} operators, with their tensors' names and scales, take {tables}"
    elif lost:
        cause = f"{target} cannot read some weights as the source stores them, so {weights}"
    else:
        cause = f"constants were precomputed or laid out for {target}, so {weights}"
    yield f"the file is {size / original - 1:.0%} larger than its source: {cause}"

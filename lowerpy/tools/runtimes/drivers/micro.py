"""Drive TFLite Micro's interpreter, with its reference kernels."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from lowerpy.tools.runtimes.worker import Answer, Call

# Only the pages that a model uses are ever touched.
ARENA_BYTES = 2**30


def run(micro: Any, path: str, calls: Iterable[Call], inner: Sequence[str]) -> Iterator[Answer]:
    content = Path(path).read_bytes()
    count = len(micro.convert_bytearray_to_object(content).subgraphs[0].outputs)
    model = micro.Interpreter.from_bytes(content, arena_size=ARENA_BYTES)
    for _, inputs in calls:
        for index, x in enumerate(inputs):
            model.set_input(np.array(x, order="C"), index)
        model.invoke()
        yield [("", np.array(model.get_output(index))) for index in range(count)], {}

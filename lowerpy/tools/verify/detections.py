"""Match a detector's results as sets, since boxes of nearly equal scores come in any order."""

from collections.abc import Sequence

import numpy as np

from lowerpy.ir import Array, Graph, Value
from lowerpy.tools.verify.rounding import DETECTING, values_after

Pair = tuple[Array, Array]

# Matching takes quadratic time, so longer lists stay in their order, and wide rows go by a sample.
_MOST_DETECTIONS, _MOST_FEATURES = 4096, 16


def detected_values(graph: Graph) -> set[Value]:
    """The values that depend on which boxes non-maximum suppression keeps."""
    return values_after(graph, {n.outputs[0] for n in graph.nodes if n.op.name in DETECTING})


def aligned(pairs: Sequence[Pair]) -> list[Pair]:
    """Outputs as expected and as found, with the detections that match in the same places.

    All outputs that list the detections move together. The shorter list is padded with rows
    that match nothing.
    """
    axes = [_list_axis(*pair) for pair in pairs]
    lists = {
        at: (np.moveaxis(a, axis, 0), np.moveaxis(b, axis, 0))
        for at, ((a, b), axis) in enumerate(zip(pairs, axes))
        if axis is not None
    }
    widest = max(lists.values(), key=lambda pair: pair[0].size + pair[1].size, default=())
    lengths = tuple(map(len, widest))
    # Where every list is flat, the widest may be the fields of a single box.
    is_flat = all(a.size == len(a) for a, _ in lists.values())
    if not lengths or not 0 < min(lengths) <= max(lengths) <= _MOST_DETECTIONS:
        return list(pairs)
    if is_flat and any(pairs[at][0].ndim > 1 for at in lists):
        return list(pairs)
    lists = {at: pair for at, pair in lists.items() if tuple(map(len, pair)) == lengths}
    order, moved = _matching(list(lists.values())), list(pairs)
    for at, pair in lists.items():
        a, b = (_padded(rows, len(order)) for rows in pair)
        moved[at] = np.moveaxis(a, 0, axes[at] or 0), np.moveaxis(b[order], 0, axes[at] or 0)
    return moved


def _list_axis(a: Array, b: Array) -> int | None:
    """The first long axis, if the shapes agree in all others."""
    axis = next((at for at, sizes in enumerate(zip(a.shape, b.shape)) if sizes != (1, 1)), None)
    if axis is None or a.shape[axis + 1 :] != b.shape[axis + 1 :] or a.ndim != b.ndim:
        return None
    return axis


def _padded(rows: Array, length: int) -> Array:
    filler = np.nan if rows.dtype.kind == "f" else np.array(-1).astype(rows.dtype)
    return np.concatenate(
        [rows, np.full((length - len(rows), *rows.shape[1:]), filler, rows.dtype)]
    )


def _matching(lists: Sequence[Pair]) -> Array:
    """For each expected row, the found one to put beside it: the nearest pairs first."""
    count, found = map(len, lists[0])
    distances = np.zeros((count, found), np.float32)
    for pair in lists:
        a, b = (np.nan_to_num(rows.reshape(len(rows), -1).astype(np.float32)) for rows in pair)
        for column in range(0, a.shape[1], 1 + a.shape[1] // _MOST_FEATURES):
            scale = np.abs(a[:, column]).max() or 1
            distances += np.abs(a[:, column, None] / scale - b[:, column] / scale)
    order, is_free = np.full(max(count, found), -1), np.ones(max(count, found), bool)
    for row in np.argsort(distances.min(1), kind="stable")[:found]:
        order[row] = np.where(is_free[:found], distances[row], np.inf).argmin()
        is_free[order[row]] = False
    order[order < 0] = np.flatnonzero(is_free)
    return order

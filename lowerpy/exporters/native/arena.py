"""Give every buffer its place in one block of memory."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowerpy.exporters.native.memory import Buffer
from lowerpy.ir import Array

# The search stops this near to the least possible size, or after this many placings of single
# buffers.
GOOD_ENOUGH = 1.02
EFFORT = 30_000
# Most blocks live for fewer steps than this.
BRIEF = 16


class Arena(NamedTuple):
    """`peak` is the most bytes that are alive at once, which no plan can go below."""

    size: int
    peak: int


def plan(buffers: Sequence[Buffer]) -> Arena:
    """Set each buffer's offset. Buffers come in the order of their first steps."""
    blocks = _share_blocks(buffers)
    if not blocks:
        return Arena(0, 0)
    sizes = np.array([block[0].size for block in blocks])
    first, last = np.array([(block[0].first, block[-1].last) for block in blocks]).T
    # Outputs stay readable while the next inputs are set.
    interface = np.array([block[-1].role in ("input", "output") for block in blocks])
    changes = np.zeros(last.max() + 2, np.int64)
    np.add.at(changes, first, sizes)
    np.add.at(changes, last + 1, -sizes)
    state = np.array([block[0].role == "state" for block in blocks])
    peak = int(max(changes.cumsum().max(), sizes[interface | state].sum()))

    # A block's rivals are among the lasting blocks and those that begin near it, which keeps
    # planning linear.
    lasting = np.flatnonzero(interface | (last - first > BRIEF))
    nearby = np.stack(
        [first.searchsorted(first - BRIEF), first.searchsorted(last, "right")], 1
    ).tolist()

    def place(order: Array) -> Array:
        offsets, placed = np.zeros_like(sizes), np.zeros_like(interface)
        for i in order:
            others = np.concatenate([lasting, np.arange(*nearby[i])])
            others = others[placed[others]]
            together = (first[others] <= last[i]) & (last[others] >= first[i])
            rivals = others[together | (interface[others] & interface[i])]
            offsets[i], placed[i] = _lowest_gap(offsets[rivals], sizes[rivals], sizes[i]), True
        return offsets

    # Largest first is nearly always best. Where it is not, the blocks that stick out move up the
    # order, by uneven amounts so that the search does not go in circles.
    priority, chance = sizes.astype(float), random.Random(0)
    best = offsets = place(np.argsort(-priority, kind="stable"))
    for _ in range(min(EFFORT // len(blocks), 200)):
        if (best + sizes).max() <= peak * GOOD_ENOUGH:
            break
        for i in np.flatnonzero(offsets + sizes > peak * GOOD_ENOUGH):
            priority[i] *= 1 + chance.random()
        offsets = place(np.argsort(-priority, kind="stable"))
        best = min(best, offsets, key=lambda found: int((found + sizes).max()))
    for block, offset in zip(blocks, best.tolist()):
        for buffer in block:
            buffer.offset = offset
    return Arena(int((best + sizes).max()), peak)


def _share_blocks(buffers: Sequence[Buffer]) -> list[list[Buffer]]:
    """Chains of buffers of which each overwrites the one before it."""
    blocks: dict[Buffer, list[Buffer]] = {}  # By their newest buffer.
    for buffer in buffers:
        free = (
            host for host in buffer.hosts if host.role == "temporary" and host.last == buffer.first
        )
        host = next((host for host in free if host in blocks), None)
        blocks[buffer] = blocks.pop(host) if host else []
        blocks[buffer].append(buffer)
    return sorted(blocks.values(), key=lambda block: block[0].first)


def _lowest_gap(offsets: Array, sizes: Array, size: int) -> int:
    order = offsets.argsort()
    starts = np.concatenate([[0], np.maximum.accumulate((offsets + sizes)[order])])
    fits = np.append(offsets[order] - starts[:-1] >= size, True)
    return int(starts[fits.argmax()])

"""Give every buffer its place in one block of memory."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowerpy.exporters.native.memory import Buffer
from lowerpy.ir import Array
from lowerpy.passes.schedule import lowest_gap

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
    leads = _leads(blocks)
    for (writer, read), lead in leads.items():
        shared = min(sizes[writer] - lead, sizes[read])
        changes[first[writer] : first[writer] + 2] += -shared, shared
    trailed = dict(leads.keys())
    trailing = {read: writer for writer, read in leads}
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
            # The block cannot start between a rival's `low` and `high`.
            low, high = offsets[rivals] - sizes[i], offsets[rivals] + sizes[rivals]
            if i in trailed:
                low[rivals == trailed[i]] += sizes[i] - leads[i, trailed[i]]
            if i in trailing:
                high[rivals == trailing[i]] = offsets[trailing[i]] + leads[trailing[i], i]
            offsets[i], placed[i] = lowest_gap(low, high - low, 0), True
        return offsets

    def end(offsets: Array) -> int:
        return int((offsets + sizes).max())

    # Largest first is nearly always best. Where it is not, the blocks that stick out move up the
    # order, by uneven amounts so that the search does not go in circles.
    priority, chance = sizes.astype(float), random.Random(0)
    best = offsets = place(np.argsort(-priority, kind="stable"))
    if leads:
        # From the last step backwards, each operand finds its place just above its result.
        backwards = place(np.arange(len(blocks))[::-1])
        best = min(best, backwards, key=end)
    for _ in range(min(EFFORT // len(blocks), 200)):
        if end(best) <= peak * GOOD_ENOUGH:
            break
        for i in np.flatnonzero(offsets + sizes > peak * GOOD_ENOUGH):
            priority[i] *= 1 + chance.random()
        offsets = place(np.argsort(-priority, kind="stable"))
        best = min(best, offsets, key=end)
    for block, offset in zip(blocks, best.tolist()):
        for buffer in block:
            buffer.offset = offset
    return Arena(end(best), peak)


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


def _leads(blocks: Sequence[Sequence[Buffer]]) -> dict[tuple[int, int], int]:
    """For each block that may trail another, and that other: the bytes between their starts."""
    ending = {block[-1]: index for index, block in enumerate(blocks)}
    leads = {}
    for index, block in enumerate(blocks):
        if block[0].trails:
            read, lead = block[0].trails
            is_free = read.role == "temporary" or (read.role, block[-1].role) == (
                "input",
                "temporary",
            )
            if is_free and read.last == block[0].first:
                leads[index, ending[read]] = lead
    return leads

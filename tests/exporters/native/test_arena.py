import itertools

import numpy as np
import pytest

from lowerpy.exporters.native import arena
from lowerpy.exporters.native.memory import Buffer
from lowerpy.ir import DType


def buffer(size, first, last, role="temporary", hosts=()):
    made = Buffer(0, DType.UINT8, size, role)
    made.first, made.last, made.hosts = first, last, list(hosts)
    return made


def share_memory(a, b):
    return a.offset < b.offset + b.size and b.offset < a.offset + a.size


@pytest.mark.parametrize("seed", range(20))
def test_a_plan_is_sound_and_near_the_least_possible(seed):
    random = np.random.default_rng(seed)
    sizes, spans = (
        random.choice([10, 640, 6400, 9000, 20_000, 51_200], 60),
        random.choice([1, 1, 2, 3, 8, 20], 60),
    )
    starts = np.sort(random.integers(60, size=60))
    buffers = [
        buffer(int(size), start, start + span) for size, start, span in zip(sizes, starts, spans)
    ]
    plan = arena.plan(buffers)
    for a, b in itertools.combinations(buffers, 2):
        assert not (b.first <= a.last and share_memory(a, b))
    assert all(b.offset % 64 == 0 and b.offset + b.size <= plan.size for b in buffers)
    assert plan.peak == max(
        sum(b.size for b in buffers if b.first <= step <= b.last) for step in range(80)
    )
    assert plan.size <= 1.1 * plan.peak


@pytest.mark.parametrize(
    ("role", "last", "shared"),
    [("temporary", 1, True), ("temporary", 2, False), ("input", 1, False)],
)
def test_a_result_overwrites_only_a_temporary_that_dies(role, last, shared):
    operand = buffer(64, 0, last, role)
    result = buffer(64, 1, 3, hosts=[operand])
    arena.plan([operand, result])
    assert share_memory(operand, result) == shared


def test_setting_an_input_leaves_the_outputs():
    x, between, y = buffer(64, 0, 1, "input"), buffer(64, 1, 2), buffer(64, 2, 3, "output")
    arena.plan([x, between, y])
    assert not share_memory(x, y)

"""If, Loop and Scan."""

from typing import Any

from lowerpy.errors import Unsupported
from lowerpy.importers.onnx import flow
from lowerpy.importers.onnx.flow import Carry, Subgraph
from lowerpy.importers.onnx.operands import as_bound
from lowerpy.importers.onnx.registry import Ints, Item, handles
from lowerpy.ir import DType, Value, build
from lowerpy.ir.build import as_scalar, flipped
from lowerpy.ir.dims import ENDLESS
from lowerpy.ir.op import require


def _flag(x: Any) -> Value:
    require(isinstance(x, Value) and x.dtype is DType.BOOL, "its condition is not boolean")
    return as_scalar(x)


@handles("If")
def conditional(
    condition: Value, *, then_branch: Subgraph, else_branch: Subgraph, notes: list[str]
) -> list[Item]:
    return flow.branch(_flag(condition), then_branch, else_branch, notes)


@handles("Loop")
def loop(
    count: Value | None = None, condition: Value | None = None, *state: Item, body: Subgraph
) -> list[Item]:
    def step(
        carry: Carry, index: Value, state: list[Item]
    ) -> tuple[Value, list[Item], list[Value]]:
        counters = (build.cast(index, DType.INT64), flow.true())
        go, *results = body.build(carry, *map(build.with_rank, counters, body.input_ranks), *state)
        return _flag(go), results[: len(state)], results[len(state) :]

    most = as_bound(as_scalar(count)) if count else build.ints(ENDLESS)
    last, stacked = flow.loop(
        step, state, most, _flag(condition) if condition else flow.true(), body.size
    )
    return [*last, *stacked]


@handles("Scan")
def scan(
    *inputs: Value | None,
    opset: int,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Ints = (),
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
) -> list[Value]:
    def setting(values: Ints, index: int) -> int:
        return values[index] if values else 0

    def over_time(outer: Carry, values: list[Value]) -> list[Value]:
        def step(
            carry: Carry, state: list[Value], rows: list[Value]
        ) -> tuple[list[Value], list[Value]]:
            results = body.build(lambda x: carry(outer(x)), *state, *rows)
            return results[: len(state)], results[len(state) :]

        sequences = [
            flipped(
                build.move_axis(x, setting(scan_input_axes, at), 0),
                0,
                setting(directions or scan_input_directions, at),
            )
            for at, x in enumerate(values[-num_scan_inputs:])
        ]
        state, stacked = flow.scan(step, values[:-num_scan_inputs], sequences, body.size)
        return state + [
            build.move_axis(
                flipped(y, 0, setting(scan_output_directions, at)), 0, setting(scan_output_axes, at)
            )
            for at, y in enumerate(stacked)
        ]

    if opset < 9 and inputs[0]:
        raise Unsupported("sequence lengths are not supported")
    values = [x for x in inputs if x]
    require(
        0 < num_scan_inputs <= len(values),
        f"it cannot scan {num_scan_inputs} of {len(values)} inputs",
    )
    if opset >= 9:
        return over_time(lambda x: x, values)
    # Opset 8 has a batch axis in front of everything.
    return flow.scan(lambda carry, _, rows: ([], over_time(carry, rows)), [], values)[1]

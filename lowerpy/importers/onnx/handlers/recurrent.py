"""RNN, GRU and LSTM, as a loop over time with the input's share of every step computed ahead."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple

from lowerpy.importers.onnx import flow
from lowerpy.importers.onnx.handlers import activations as named_activations
from lowerpy.importers.onnx.registry import Floats, choice, handles
from lowerpy.ir import Value, build, dims, ops
from lowerpy.ir.build import as_index, filled, flipped, greater, iota, length, less, shaped
from lowerpy.ir.folding import folded
from lowerpy.ir.op import require

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


class Weights(NamedTuple):
    """Of one direction. Each has the rows of all gates, one gate after another."""

    input: Value
    recurrent: Value
    input_bias: Value
    recurrent_bias: Value
    peepholes: Value | None


Functions = Sequence[Callable[[Value], Value]]
# (carry, the input's share of the gates, the state) -> the next state, whose first part is the
# output
Cell = Callable[[flow.Carry, Value, list[Value]], list[Value]]
# (weights, gate activations, the same without clipping) -> (the bias of the input's share, the
# cell)
CellMaker = Callable[[Weights, Functions, Functions], tuple[Value, Cell]]


def _dense(x: Value, w: Value, bias: Value | None = None) -> Value:
    return ops.FullyConnected(keep_dims=True)(x, w, bias)


def _gates(x: Value, count: int) -> tuple[Value, ...]:
    return ops.TensorSplit(x.rank - 1, count).results(x)


def _row(x: Value, index: int) -> Value:
    return folded(build.squeeze(build.slice_axis(x, 0, index, index + 1), [0]))


def _one_way(
    driven: Value, cell: Cell, state: list[Value], lengths: Value | None, reverse: bool
) -> list[Value]:
    """Every step's output, then the last state.

    Past a sequence's length the state rests and the output is 0.
    """
    running = [less(iota(length(driven, 0), 2), lengths)] if lengths else []

    def step(
        carry: flow.Carry, state: list[Value], rows: list[Value]
    ) -> tuple[list[Value], list[Value]]:
        after = cell(carry, rows[0], state)
        if running:
            after = [build.select(rows[1], new, old) for new, old in zip(after, state)]
        # The batch is one size, under however many symbols.
        after = [shaped(new, old.shape) for new, old in zip(after, state)]
        return after, after[:1]

    state, (y,) = flow.scan(step, state, [flipped(x, 0, reverse) for x in (driven, *running)])
    y = flipped(y, 0, reverse)
    if not lengths:
        return [y, *state]
    return [
        build.select(running[0], y, 0),
        *(build.select(greater(lengths, 0), x, 0) for x in state),
    ]


def _layer(
    make_cell: CellMaker,
    defaults: tuple[str, ...],
    x: Value,
    w: Value,
    r: Value,
    biases: Value | None,
    lengths: Value | None,
    initial: Sequence[Value | None],
    peepholes: Value | None = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: tuple[str, ...] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> list[Value]:
    reversals = choice(_DIRECTIONS, direction, "direction")
    require(
        x.rank == w.rank == r.rank == 3, f"its input {x.type} or its weights do not have rank 3"
    )
    require(
        dims.may_equal(w.shape[0], len(reversals)),
        f"its weights are not for the direction {direction!r}",
    )
    if layout:
        x, initial = (
            build.move_axis(x, 0, 1),
            [part and build.move_axis(part, 0, 1) for part in initial],
        )
    (steps, batch, _), hidden = x.shape, r.shape[2]
    if lengths and lengths.contents is not None and set(lengths.contents.flat) == {steps}:
        lengths = None
    biases = biases or filled([len(reversals), 2 * r.shape[1]], 0, x.dtype, r)
    alphas, betas = iter(activation_alpha), iter(activation_beta)
    functions = [
        named_activations.named(name, alphas, betas) for name in activations or defaults * 2
    ]

    def clipped(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
        return function if clip is None else lambda x: function(build.clip(x, -clip, clip))

    results = []
    for index, reverse in enumerate(reversals):
        input_bias, recurrent_bias = map(folded, _gates(_row(biases, index), 2))
        own_peepholes = _row(peepholes, index) if peepholes else None
        weights = Weights(_row(w, index), _row(r, index), input_bias, recurrent_bias, own_peepholes)
        own = functions[index * len(defaults) :][: len(defaults)]
        bias, cell = make_cell(weights, list(map(clipped, own)), own)
        state = [
            _row(part, index) if part else filled([batch, hidden], 0, x.dtype, x, r)
            for part in initial
        ]
        for part in state:
            require(
                part.type.shape_may_equal((batch, hidden)),
                f"its initial state {part.type} does not fit",
            )
        limits = lengths and build.unsqueeze(as_index(lengths), [1])
        results.append(
            _one_way(_dense(x, weights.input, folded(bias)), cell, state, limits, reverse)
        )

    def joined(parts: Sequence[Value], axis: int) -> Value:
        y = build.concat([build.unsqueeze(part, [axis]) for part in parts], axis)
        return build.move_axis(y, -2, 0) if layout else y

    return [joined(parts, 0 if position else 1) for position, parts in enumerate(zip(*results))]


@handles("RNN")
def rnn(
    x: Value,
    w: Value,
    r: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    **attributes: Annotated[Any, _layer],
) -> list[Value]:
    def make_cell(weights: Weights, functions: Functions, _: Functions) -> tuple[Value, Cell]:
        def cell(carry: flow.Carry, driven: Value, state: list[Value]) -> list[Value]:
            return [functions[0](driven + _dense(state[0], carry(weights.recurrent)))]

        return weights.input_bias + weights.recurrent_bias, cell

    return _layer(make_cell, ("Tanh",), x, w, r, biases, lengths, [h], **attributes)


@handles("GRU")
def gru(
    x: Value,
    w: Value,
    r: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Annotated[Any, _layer],
) -> list[Value]:
    def make_cell(weights: Weights, functions: Functions, _: Functions) -> tuple[Value, Cell]:
        (gate, activate), hidden = functions, build.static_size(r, 2)
        sizes = build.ints([2 * hidden, hidden])
        for_gates, for_candidate = map(
            folded, ops.TensorSplit(0, 2).results(weights.recurrent, sizes)
        )

        def cell(carry: flow.Carry, driven: Value, state: list[Value]) -> list[Value]:
            (h,), split = state, ops.TensorSplit(1, 2)
            to_gates, to_candidate = split.results(driven, sizes.copy())
            if linear_before_reset:
                echo = _dense(h, carry(weights.recurrent), carry(weights.recurrent_bias))
                gates_echo, candidate_echo = split.results(echo, sizes.copy())
                keep, reset = _gates(gate(to_gates + gates_echo), 2)
                candidate = activate(to_candidate + reset * candidate_echo)
            else:
                keep, reset = _gates(gate(to_gates + _dense(h, carry(for_gates))), 2)
                candidate = activate(to_candidate + _dense(reset * h, carry(for_candidate)))
            return [candidate + keep * (h - candidate)]

        return (
            weights.input_bias
            if linear_before_reset
            else weights.input_bias + weights.recurrent_bias,
            cell,
        )

    return _layer(make_cell, ("Sigmoid", "Tanh"), x, w, r, biases, lengths, [h], **attributes)


@handles("LSTM")
def lstm(
    x: Value,
    w: Value,
    r: Value,
    biases: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    c: Value | None = None,
    peepholes: Value | None = None,
    *,
    input_forget: int = 0,
    **attributes: Annotated[Any, _layer],
) -> list[Value]:
    def make_cell(
        weights: Weights, functions: Functions, unclipped: Functions
    ) -> tuple[Value, Cell]:
        gate, activate, _ = functions
        peeps = (
            [folded(part) for part in _gates(weights.peepholes, 3)] if weights.peepholes else None
        )

        def cell(carry: flow.Carry, driven: Value, state: list[Value]) -> list[Value]:
            h, c = state
            admit, emit, forget, candidate = _gates(driven + _dense(h, carry(weights.recurrent)), 4)
            if peeps:
                admit, forget = admit + c * carry(peeps[0]), forget + c * carry(peeps[2])
            admit = gate(admit)
            c = (1 - admit if input_forget else gate(forget)) * c + admit * activate(candidate)
            return [gate(emit + c * carry(peeps[1]) if peeps else emit) * unclipped[2](c), c]

        return weights.input_bias + weights.recurrent_bias, cell

    defaults = ("Sigmoid", "Tanh", "Tanh")
    return _layer(make_cell, defaults, x, w, r, biases, lengths, [h, c], peepholes, **attributes)

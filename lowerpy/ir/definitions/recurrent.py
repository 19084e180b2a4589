"""Recurrent layers in plain ops, with their state as float32 operands and results."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowerpy.ir import build, ops
from lowerpy.ir.op import Activation
from lowerpy.ir.types import DType, Quantization, TensorType
from lowerpy.ir.value import Value, constant

# Longer sequences take a loop. Runtimes copy a loop's results at every step.
MAX_UNROLLED = 64

# (state, this step's rows, fixed operands) -> the next state, whose first part is the output
Cell = Callable[[list[Value], list[Value], list[Any]], list[Value]]


class Steps(NamedTuple):
    results: list[Value]
    state: list[Value]


def scan(cell: Cell, state: list[Value], sequences: list[Value], fixed: list[Any]) -> Steps:
    """Run `cell` along the first axis of `sequences`."""
    first, count = sequences[0], sequences[0].shape[0]
    if isinstance(count, int) and 0 < count <= MAX_UNROLLED:
        outputs = []
        for rows in zip(*(_rows(x, count) for x in sequences)):
            state = cell(state, list(rows), fixed)
            outputs.append(state[0])
        stacked = ops.TensorStack(0)(*outputs) if count > 1 else build.unsqueeze(state[0], [0])
        return Steps([stacked], state)
    carried = list(dict.fromkeys(x for x in fixed if x and not x.is_constant))

    def step(index: Value, end: Value, outputs: Value, *rest: Value) -> list[Value]:
        before, others = list(rest[: len(state)]), rest[len(state) :]
        rows = [ops.TensorGather()(x, index) for x in others[: len(sequences)]]
        inner = dict(zip(carried, others[len(sequences) :]))
        after = cell(before, rows, [x and (inner.get(x) or x.copy()) for x in fixed])
        row, corner = build.unsqueeze(after[0], [0]), build.vector([index, 0, 0])
        return [index + 1, end, ops.TensorUpdateSlice()(outputs, row, corner), *after, *others]

    zeros = build.filled([count, *state[0].shape], 0, DType.FLOAT32, first, state[0])
    start = [build.ints(0), build.length(first, 0), zeros, *state, *sequences, *carried]
    _, _, stacked, *after = build.loop(lambda index, end, *_: build.less(index, end), step, start)
    return Steps([stacked], after[: len(state)])


def _rows(x: Value, count: int) -> Sequence[Value]:
    return ops.TensorUnstack(0, count).results(x) if count > 1 else [build.squeeze(x, [0])]


def _real(x: Any) -> Any:
    if x is None or not x.quant:
        return x
    return constant(x.quant.dequantize(x.data)) if x.is_constant else ops.Dequantize()(x)


def _matrix(w: Any, x: Value) -> Any:
    """Weights stay stored as they are: a hybrid layer stays hybrid, an integer one widens them."""
    if w is None or not w.quant:
        return w
    if x.quant:
        return ops.Dequantize()(w)
    # Old hybrid files label their symmetric int8 weights as uint8.
    is_mislabelled = w.dtype is DType.UINT8 and w.is_constant
    return (
        constant(w.data.view(np.int8), quant=Quantization(w.quant.scale)) if is_mislabelled else w
    )


def _as_kept(x: Value, kept: TensorType) -> Value:
    """What is left of `x` in a quantized state. 16-bit steps are too fine to matter."""
    if not kept.quant:
        return x
    if kept.dtype.bits == 8:
        return ops.Dequantize()(ops.Quantize(kept.dtype, kept.quant)(x))
    return build.clip(x, *kept.quant.dequantize(np.array(kept.dtype.bounds)).tolist())


def _dense(x: Value, w: Value, bias: Value | None = None) -> Value:
    return ops.FullyConnected(keep_dims=x.rank > 2)(x, w, bias)


def _clipped(x: Value, limit: float) -> Value:
    return build.clip(x, -limit, limit) if limit > 0 else x


def _time_first(x: Value, time_major: bool) -> Value:
    """Its own inverse."""
    return x if time_major else build.transpose(x, (1, 0, 2))


def _normalized(x: Value) -> Value:
    centred = x - build.reduce(ops.ReduceFunc.MEAN, x, [1])
    variance = build.reduce(ops.ReduceFunc.MEAN, centred * centred, [1])
    return centred * ops.EltwiseRsqrt()(variance + 1e-8)


def _driven(feeds: Sequence[tuple[Value, Any]], bias: Value | None) -> Value:
    """The inputs' share of a gate, for all steps at once."""
    first, *others = (
        _dense(_real(x), _matrix(w, x), None if at else bias) for at, (x, w) in enumerate(feeds)
    )
    return sum(others, first)


def _lstm(
    op: Any, x: Value, operands: Sequence[Any], state: list[Value], kept: list[TensorType], aux: Any
) -> Steps:
    """`operands` are the 17 after x, then 4 layer-norm scales. `aux` is (input, 4 weights)."""
    gates = [gate for gate in range(4) if operands[gate]]
    biases, scales = list(map(_real, operands[11:15])), list(map(_real, operands[17:21]))
    feeds = [(x, operands[0:4]), *([aux] if aux else [])]
    groups = [
        [*(w[g] for _, w in feeds), operands[4 + g], None if scales[g] else biases[g]]
        for g in gates
    ]
    if all(build.all_constant(*group) for group in groups):
        # One product for all gates is faster than four.
        columns = zip(*groups)
        groups = [[ws[0] and constant(np.concatenate([w.data for w in ws])) for ws in columns]]
    driven = [_driven([(y, w) for (y, _), w in zip(feeds, group)], group[-1]) for group in groups]
    peepholes = list(map(_real, [*operands[8:10], None, operands[10]]))
    projection = [_matrix(operands[15], x), _real(operands[16])]
    fixed = [*peepholes, *scales, *biases, *projection, *(_matrix(g[-2], x) for g in groups)]

    def cell(state: list[Value], rows: list[Value], fixed: list[Any]) -> list[Value]:
        h, c = state
        parts: Sequence[Value] = [row + _dense(h, w) for row, w in zip(rows, fixed[14:])]
        if len(parts) == 1:
            parts = ops.TensorSplit(1, len(gates)).results(parts[0])

        def gate(index: int, c: Value) -> Value:
            y, (peephole, scale, bias) = parts[gates.index(index)], fixed[index:12:4]
            y = y + c * peephole if peephole else y
            return _normalized(y) * scale + bias if scale else y

        forget = ops.Sigmoid()(gate(1, c))
        admit = ops.Sigmoid()(gate(0, c)) if 0 in gates else 1 - forget
        c = forget * c + admit * build.activate(gate(2, c), op.activation)
        c = _as_kept(_clipped(c, op.cell_clip), kept[1])
        h = ops.Sigmoid()(gate(3, c)) * build.activate(c, op.activation)
        if fixed[12]:
            h = _clipped(_dense(h, *fixed[12:14]), op.projection_clip)
        return [_as_kept(h, kept[0]), c]

    return scan(cell, state, driven, fixed)


def _rnn(activation: Activation | None, driven: Value, recurrent: Value, h: Value) -> Steps:
    def cell(state: list[Value], rows: list[Value], fixed: list[Any]) -> list[Value]:
        return [build.activate(rows[0] + _dense(state[0], fixed[0]), activation)]

    return scan(cell, [h], [driven], [recurrent])


def _one_way(op: Any, x: Value, direction: Callable[[Value], Steps]) -> Steps:
    """Run time-major steps on `x` as the op has it, which may be a single step."""
    if x.rank == 2:
        (y,), state = direction(build.unsqueeze(x, [0]))
        return Steps([build.squeeze(y, [0])], state)
    (y,), state = direction(_time_first(x, op.time_major))
    return Steps([_time_first(y, op.time_major)], state)


def _both_ways(op: Any, x: Value, aux: Any, has_weights: bool, direction: Any) -> Steps:
    """An auxiliary input without weights is the backward direction's own input."""
    x, aux = (y and _time_first(y, op.time_major) for y in (x, aux))
    backward_input, aux = (x, aux) if has_weights else (aux or x, None)
    (forward,), first = direction(0, x, aux)
    (backward,), second = direction(
        1, *(y and build.flipped(y, 0, 1) for y in (backward_input, aux))
    )
    results = [forward, build.flipped(backward, 0, 1)]
    results = [build.concat(results, 2)] if op.merge_outputs else results
    return Steps([_time_first(y, op.time_major) for y in results], first + second)


def _svdf(op: ops.SVDF, inputs: Sequence[Any], state: Value, kept: TensorType) -> Steps:
    x, feature, time, bias, _ = inputs
    newest = _as_kept(_dense(_real(x), _matrix(feature, x)), kept)
    memory = build.unsqueeze(newest, [2])
    if time.shape[1] > 1:
        past = build.slice_axis(build.reshape(state, [x.shape[0], *time.shape]), 2, 1)
        memory = build.concat([past, memory], 2)
    terms = memory * _real(time if x.quant else _matrix(time, x))
    units = time.shape[0] // op.rank
    y = build.total(build.reshape(terms, [x.shape[0], units, op.rank * time.shape[1]]), [2])
    y = y + _real(bias) if bias else y
    # The integer kernel leaves the activation to the result's range.
    return Steps([y if x.quant else build.activate(y, op.activation)], [memory])


def _attention(x: Value, *operands: Any) -> Steps:
    *projections, cos, sin, mask, keys, values, position = operands
    _, steps, heads, width = keys.static_shape
    q, k, v = (build.reshape(_dense(x, w), [1, heads, 1, width]) for w in projections[:3])
    tables = [build.reshape(table, [1, 1, 1, width]) for table in (sin, cos)]
    q, k = (ops.RoPE()(y, *tables) for y in (q, k))
    corner = build.vector([0, position, 0, 0])
    caches = [
        ops.TensorUpdateSlice()(cache, build.reshape(new, [1, 1, heads, width]), corner)
        for cache, new in ((keys, k), (values, v))
    ]
    mask = build.slice_axis(build.flattened(mask), 0, 0, steps)
    seen = [build.slice_axis(cache, 1, 0, build.static_size(mask, 0)) for cache in caches]
    k, v = (build.transpose(cache, (0, 2, 1, 3)) for cache in seen)
    shares = ops.TensorSoftmax(3)(ops.MatMul(transpose_b=True)(q, k) * width**-0.5 + mask)
    return Steps([_dense(build.reshape(ops.MatMul()(shares, v), x.shape), projections[3])], caches)


def spell_out(op: Any, inputs: Sequence[Any], kept: list[TensorType]) -> Steps:
    """A layer's real results and next state. `kept` are the types that it stores its state in."""
    if isinstance(op, ops.CachedAttention):
        return _attention(*inputs)
    x = inputs[0]
    batch = x.shape[x.rank == 3 and op.time_major]
    given = [_real(inputs[at]) for at in op.state_at]
    state = [h if h.rank == 2 else build.reshape(h, [batch, h.size // batch], x) for h in given]

    def lstm(side: int, x: Value, aux: Any) -> Steps:
        own = slice(2 * side, 2 * side + 2)
        is_alone = isinstance(op, ops.SequenceLSTM)
        scales = (inputs[20:] if is_alone else None) or [None] * 4
        operands = [*inputs[1 + 17 * side :][:17], *scales]
        aux = aux and (aux, inputs[40 + 4 * side :][:4])
        return _lstm(op, x, operands, state[own], kept[own], aux)

    def rnn(side: int, x: Value, aux: Any) -> Steps:
        w, recurrent, bias = inputs[1 + 4 * side :][:3]
        driven = _driven([(x, w), *([(aux, inputs[10 + side])] if aux else [])], _real(bias))
        return _rnn(op.activation, driven, _matrix(recurrent, x), state[side])

    if isinstance(op, ops.SVDF):
        steps = _svdf(op, inputs, state[0], kept[0])
    elif isinstance(op, ops.BidirectionalLSTM):
        steps = _both_ways(op, x, inputs[39], bool(inputs[41]), lstm)
    elif isinstance(op, ops.BidirectionalRNN):
        # LiteRT's batch-major kernel ignores an auxiliary input that has no weights.
        aux = inputs[9] if op.time_major or inputs[10] else None
        steps = _both_ways(op, x, aux, bool(inputs[10]), rnn)
    else:
        direction = lstm if isinstance(op, ops.SequenceLSTM) else rnn
        steps = _one_way(op, x, lambda x: direction(0, x, None))
    after = [build.reshape(new, old.shape, old) for new, old in zip(steps.state, given)]
    return Steps(steps.results, after)


def gru(op: ops.GRU, x: Value, *operands: Any) -> Value:
    w, bias, recurrent, recurrent_bias, h = operands

    def cell(state: list[Value], rows: list[Value], fixed: list[Any]) -> list[Value]:
        split = ops.TensorSplit(1, 3).results
        driven, echo = split(rows[0]), split(_dense(state[0], *fixed))
        keep, reset = (ops.Sigmoid()(a + b) for a, b in zip(driven[:2], echo))
        return [keep * state[0] + (1 - keep) * ops.Tanh()(driven[2] + reset * echo[2])]

    (y,), (last,) = scan(cell, [h], [_dense(x, w, bias)], [recurrent, recurrent_bias])
    return build.transpose(y, (1, 0, 2)) if op.return_sequences else build.unsqueeze(last, [1])

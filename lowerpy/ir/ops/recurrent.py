"""Recurrent layers in TFLite's form, which update their variable operands in place."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from lowerpy.ir import dims
from lowerpy.ir.interpreter import Interpreter, evaluate_values
from lowerpy.ir.kernels.special import sigmoid
from lowerpy.ir.op import Activated, Activation, Composite, require
from lowerpy.ir.ops.control import Stateful
from lowerpy.ir.types import Array, TensorType
from lowerpy.ir.value import Node, Value, constant


class Recurrent(Stateful, Activated):
    """A layer with state among its operands. A subclass may leave `evaluate` to the definition."""

    state_at: ClassVar[tuple[int, ...]]

    def without_state(self, node: Node, inputs: Sequence[Any]) -> tuple[list[Value], list[Value]]:
        """The node's results on `inputs` in plain ops, and the next state in float32."""
        from lowerpy.ir import build
        from lowerpy.ir.definitions.recurrent import spell_out

        results, state = spell_out(self, inputs, [node.inputs[at].type for at in self.state_at])
        return list(map(build.requantize, results, node.outputs)), state

    def execute(self, interpreter: Interpreter, node: Node, *arrays: Any) -> list[Array]:
        # What is no variable starts afresh on every call.
        arrays = tuple(
            np.array(a) if at in self.state_at and not node.inputs[at].is_variable else a
            for at, a in enumerate(arrays)
        )
        if "evaluate" in vars(type(self)) and not node.is_quantized:
            return self.compute(arrays, node.outputs)
        inputs = [
            x and constant(a, quant=None if x.is_variable else x.quant)
            for x, a in zip(node.inputs, arrays)
        ]
        results, state = self.without_state(node, inputs)
        computed = evaluate_values([*results, *state])
        for at, after in zip(self.state_at, computed[len(results) :]):
            arrays[at][...] = after
        return computed[: len(results)]

    def result(self, x: Value, w: Value, width: Any, state: Value) -> TensorType:
        """A row of `width` for each of `x`, having checked the input weights and the state."""
        batch = x.shape[x.rank == 3 and getattr(self, "time_major", False)]
        dims.unify(x.shape[-1], w.shape[1], "the input's and the weights' widths")
        dims.unify(batch * width, state.size, "the sizes of the batch and its state")
        return x.type.with_shape([*x.shape[:-1], width])


class SequenceLSTM(Recurrent):
    """UNIDIRECTIONAL_SEQUENCE_LSTM, with its 20 or 24 operands. Gates go input, forget, cell,
    output.

    After x: 4 input weights, 4 recurrent weights, 3 peepholes, 4 biases, the projection's weights
    and bias, the output and cell states, and 4 layer-norm scales. `activation` is the cell's.
    """

    activation: Activation | None = Activation.TANH
    time_major: bool = False
    cell_clip: float = 0.0
    projection_clip: float = 0.0
    state_at = (18, 19)

    def infer(self, x: Value, *rest: Any) -> TensorType:
        require(len(rest) in (19, 23), "it needs 20 or 24 operands")
        require(x.rank == 3 - isinstance(self, LSTM), f"its input cannot have rank {x.rank}")
        return self.result(x, rest[3], rest[7].shape[1], rest[17])

    def evaluate(self, x: Array, *rest: Any) -> Array:
        weights, recurrent, biases, scales = (
            rest[0:4],
            rest[4:8],
            rest[11:15],
            rest[19:] or [None] * 4,
        )
        peepholes, (projection, projection_bias) = (*rest[8:10], None, rest[10]), rest[15:17]
        steps = x if self.time_major else x.swapaxes(0, 1)
        h, c = (state.reshape(steps.shape[1], -1) for state in rest[17:19])
        driven = [None if w is None else steps @ w.T for w in weights]

        def gate(index: int, step: int) -> Any:
            y = driven[index][step] + h @ recurrent[index].T  # type: ignore[index]
            if peepholes[index] is not None:
                y += peepholes[index] * c
            if scales[index] is not None:
                y = (
                    (y - y.mean(-1, keepdims=True))
                    / np.sqrt(y.var(-1, keepdims=True) + 1e-8)
                    * scales[index]
                )
            return y + biases[index]

        outputs = np.empty((len(steps), *h.shape), np.float32)
        for step in range(len(steps)):
            forget = sigmoid(gate(1, step))
            admit = 1 - forget if weights[0] is None else sigmoid(gate(0, step))
            c[:] = _clipped(forget * c + admit * self.activate(gate(2, step)), self.cell_clip)
            y = sigmoid(gate(3, step)) * self.activate(c.copy())
            if projection is not None:
                y = y @ projection.T + (0 if projection_bias is None else projection_bias)
                y = _clipped(y, self.projection_clip)
            outputs[step] = h[:] = y
        return outputs if self.time_major else outputs.swapaxes(0, 1)


class LSTM(SequenceLSTM):
    """One step, on an input [batch, features]."""


class SequenceRNN(Recurrent):
    """h = activation(x @ w.T + h @ recurrent.T + bias), at each step."""

    time_major: bool = False
    state_at = (4,)

    def infer(self, x: Value, w: Value, recurrent: Value, bias: Value, h: Value) -> TensorType:
        require(x.rank == 3 - isinstance(self, RNN), f"its input cannot have rank {x.rank}")
        return self.result(x, w, w.shape[0], h)


class RNN(SequenceRNN):
    """One step, on an input [batch, features]."""


class Bidirectional(Recurrent):
    """A layer for each direction. With `merge_outputs`, their results are concatenated."""

    time_major: bool = False
    merge_outputs: bool = False

    def unranked(self, x: Value, *rest: Any) -> list[TensorType]:
        return [x.type.with_shape(None)] * (1 if self.merge_outputs else 2)

    def both(self, x: Value, w: Value, forward: Any, backward: Any, h: Value) -> list[TensorType]:
        require(x.rank == 3, f"its input cannot have rank {x.rank}")
        type = self.result(x, w, forward, h)
        widths = [forward + backward] if self.merge_outputs else [forward, backward]
        return [type.with_shape([*x.shape[:2], width]) for width in widths]


class BidirectionalLSTM(Bidirectional):
    """After x: each direction's 17 parameters, their 4 states, an auxiliary input and 8 weights."""

    cell_clip: float = 0.0
    projection_clip: float = 0.0
    state_at = (35, 36, 37, 38)

    def infer(self, x: Value, *rest: Any) -> list[TensorType]:
        require(len(rest) == 47, "it needs 48 operands")
        return self.both(x, rest[3], rest[7].shape[1], rest[24].shape[1], rest[34])


class BidirectionalRNN(Bidirectional):
    """After x: each direction's 4 operands, an auxiliary input and its 2 weights."""

    state_at = (4, 8)

    def infer(self, x: Value, *rest: Any) -> list[TensorType]:
        require(len(rest) == 11, "it needs 12 operands")
        return self.both(x, rest[0], rest[0].shape[0], rest[4].shape[0], rest[3])


class CachedAttention(Recurrent):
    """circle's ATTENTION: one token's, with RoPE. It writes its key and value into the caches.

    After x: 4 projections, cos, sin, a mask to add, caches [1, steps, heads, width], the position.
    """

    state_at = (8, 9)

    def infer(self, x: Value, *rest: Any) -> TensorType:
        require(len(rest) == 10 and all(rest) and rest[7].rank == 4, "it needs 11 operands")
        require(x.type.shape_may_equal((1, 1, x.shape[-1])), "it takes one token")
        return x.type


class GRU(Composite):
    """circle's, from [steps, batch, features] to [batch, steps or 1, units]. It keeps no state.

    After x: its weights and bias, the recurrent ones, and the first state. Gates go as in Keras.
    """

    return_sequences: bool = False

    def expand(self, x: Value, *operands: Any) -> Value:
        from lowerpy.ir.definitions.recurrent import gru

        return gru(self, x, *operands)


def _clipped(x: Array, limit: float) -> Any:
    return np.clip(x, -limit, limit) if limit > 0 else x


class SVDF(Recurrent):
    """Filter inputs into a sliding memory, filter that over time, and sum `rank` filters."""

    rank: int
    state_at = (4,)

    def infer(
        self, x: Value, feature: Value, time: Value, bias: Value | None, state: Value
    ) -> TensorType:
        dims.unify(x.shape[1], feature.shape[1], "the input's and the weights' widths")
        dims.unify(x.shape[0] * time.size, state.size, "the sizes of the batch and its state")
        return x.type.with_shape([x.shape[0], feature.shape[0] // self.rank])

    def evaluate(
        self, x: Array, feature: Array, time: Array, bias: Array | None, state: Array
    ) -> Array:
        memory = state.reshape(len(x), *time.shape)
        memory[:] = np.concatenate([memory[..., 1:], (x @ feature.T)[..., None]], -1)
        y = (memory * time).sum(-1).reshape(len(x), -1, self.rank).sum(-1)
        return self.activate(y if bias is None else y + bias)


SVDF.arity = (3, 5)  # The bias in the middle may be absent.

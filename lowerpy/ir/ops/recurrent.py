"""Recurrent layers in TFLite's form: their state is a variable operand, which they
update in place.
"""

from typing import Any

import numpy as np

from lowerpy.ir import dims
from lowerpy.ir.kernels.special import sigmoid
from lowerpy.ir.op import Activated, Activation, require
from lowerpy.ir.ops.control import Stateful
from lowerpy.ir.types import Array, TensorType
from lowerpy.ir.value import Value


class SequenceLSTM(Stateful, Activated):
    """UNIDIRECTIONAL_SEQUENCE_LSTM, with its 20 or 24 operands. Gates go input, forget, cell,
    output.

    After x: 4 input weights, 4 recurrent weights, 3 peepholes, 4 biases, the projection's weights
    and bias, the output and cell states, and 4 layer-norm scales. `activation` is the cell's.
    """

    activation: Activation | None = Activation.TANH
    time_major: bool = False
    cell_clip: float = 0.0
    projection_clip: float = 0.0

    def infer(self, x: Value, *rest: Any) -> TensorType:
        require(
            len(rest) in (19, 23) and x.rank == 3, "it needs a sequence and 19 or 23 more operands"
        )
        width = rest[7].shape[1]
        dims.unify(x.shape[2], rest[3].shape[1], "the input's and the weights' widths")
        dims.unify(
            x.shape[self.time_major] * width, rest[17].size, "the sizes of the batch and its state"
        )
        return x.type.with_shape([*x.shape[:2], width])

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


def _clipped(x: Array, limit: float) -> Any:
    return np.clip(x, -limit, limit) if limit > 0 else x


class SVDF(Stateful, Activated):
    """Filter each input into a sliding memory, filter that over time, and sum each
    `rank` filters.
    """

    rank: int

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

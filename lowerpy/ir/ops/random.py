"""Ops that draw random numbers."""

from typing import Any

import numpy as np

from lowerpy.ir import build, ops
from lowerpy.ir.interpreter import Interpreter, evaluate_values
from lowerpy.ir.ops.control import Stateful
from lowerpy.ir.types import Array, DType, TensorType
from lowerpy.ir.value import Node, Value, constant, sizes_in


class Random(Stateful):
    """float32 numbers of `shape`, new on every call.

    With both seeds 0, each run draws other ones.
    """

    seed: int = 0
    seed2: int = 0

    def infer(self, shape: Value) -> TensorType:
        return TensorType(DType.FLOAT32, sizes_in(shape))

    def unranked(self, *inputs: Value) -> TensorType:
        return TensorType(DType.FLOAT32, None)

    def generator(self, interpreter: Interpreter, node: Node) -> Any:
        seeds = [self.seed % 2**64, self.seed2 % 2**64]
        return interpreter.state.setdefault(
            node, np.random.default_rng(seeds if any(seeds) else None)
        )


class RandomUniform(Random):
    """From 0 up to, but without, 1."""

    def execute(self, interpreter: Interpreter, node: Node, shape: Array) -> list[Array]:
        return [self.generator(interpreter, node).random(shape.tolist(), np.float32)]


class RandomNormal(Random):
    """With mean 0 and variance 1."""

    def execute(self, interpreter: Interpreter, node: Node, shape: Array) -> list[Array]:
        return [self.generator(interpreter, node).standard_normal(shape.tolist(), np.float32)]


class Multinomial(Random):
    """For each row of logits, `count` classes drawn by their probabilities."""

    dtype: DType = DType.INT64

    def infer(self, logits: Value, count: Value) -> TensorType:  # type: ignore[override]
        return TensorType(self.dtype, (logits.shape[0], *sizes_in(count)))

    def unranked(self, *inputs: Value) -> TensorType:
        return TensorType(self.dtype, None)

    def expand(self, logits: Value, count: Value) -> Value:
        shape = build.vector([build.length(logits, 0), count])
        return self._picks(logits, RandomUniform(self.seed, self.seed2)(shape))

    def execute(
        self, interpreter: Interpreter, node: Node, logits: Array, count: Array
    ) -> list[Array]:
        draws = self.generator(interpreter, node).random((len(logits), count.item()), np.float32)
        return evaluate_values([self._picks(constant(logits), constant(draws))])

    def _picks(self, logits: Value, draws: Value) -> Value:
        sums = ops.TensorCumSum(1)(ops.TensorSoftmax(1)(logits))
        # A mark in (0, total] is first reached by a class that has some probability.
        marks = (1 - draws) * build.slice_axis(sums, 1, -1)
        is_short = build.less(build.unsqueeze(sums, [1]), build.unsqueeze(marks, [2]))
        return build.cast(build.total(build.cast(is_short, DType.INT32), [2]), self.dtype)

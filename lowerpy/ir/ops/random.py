"""Ops that draw random numbers."""

from typing import Any

import numpy as np

from lowerpy.ir.interpreter import Interpreter
from lowerpy.ir.ops.control import Stateful
from lowerpy.ir.types import Array, DType, TensorType
from lowerpy.ir.value import Node, Value, sizes_in


class Random(Stateful):
    """float32 numbers of `shape`, new on every call.

    With both seeds 0, each run draws other ones.
    """

    seed: int = 0
    seed2: int = 0

    def infer(self, shape: Value) -> TensorType:
        return TensorType(DType.FLOAT32, sizes_in(shape))

    def unranked(self, shape: Value) -> TensorType:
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

"""Scaled dot-product attention."""

import numpy as np

from lowerpy.ir import build, dims, ops
from lowerpy.ir.op import Composite, require
from lowerpy.ir.types import TensorType
from lowerpy.ir.value import Value


class Attention(Composite):
    """softmax(q @ k.T * scale + bias) @ v, on tensors [batch, heads, steps, width].

    Keys and values may have fewer heads, each shared by a group of neighbouring query heads.
    `bias` and the boolean `allowed` broadcast to [batch, heads, queries, keys]. `softcap` bounds
    the scores with a tanh before the bias. A query that may attend to no key gets the mean of the
    values, or with `zero_masked_rows` zeros; a bias of minus infinity then masks too.
    """

    scale: float
    softcap: float = 0.0
    zero_masked_rows: bool = False

    def infer(
        self, q: Value, k: Value, v: Value, bias: Value | None = None, allowed: Value | None = None
    ) -> TensorType:
        require(q.rank == k.rank == v.rank == 4, "queries, keys and values need rank 4")
        require(
            dims.may_equal(q.shape[1] % k.shape[1], 0), "the key heads do not divide the others"
        )
        dims.unify(q.shape[3], k.shape[3], "the widths of queries and keys")
        return q.type.with_shape([*q.shape[:3], v.shape[3]])

    def propagate(self, *inputs: Value | None) -> None:
        return None

    def expand(
        self, q: Value, k: Value, v: Value, bias: Value | None = None, allowed: Value | None = None
    ) -> Value:
        batch, heads, queries, _ = q.shape

        def product(a: Value, b: Value, op: "ops.MatMul") -> Value:
            if heads == b.shape[1]:
                return op(a, b)
            # The queries of a group share their keys, so they stack up as if they were more steps.
            stacked = [batch, b.shape[1], heads // b.shape[1] * queries, a.shape[3]]
            y = op(build.reshape(a, stacked, q), b)
            return build.reshape(y, [batch, heads, queries, y.shape[3]], q)

        scores = product(q * self.scale, k, ops.MatMul(transpose_b=True))
        if self.softcap:
            scores = ops.Tanh()(scores / self.softcap) * self.softcap
        if bias:
            scores = scores + bias
        if bias and self.zero_masked_rows:
            unmasked = build.unequal(bias, -np.inf)
            allowed = ops.EltwiseAnd()(allowed, unmasked) if allowed else unmasked
        if allowed:
            scores = build.select(allowed, scores, np.finfo(scores.dtype.numpy).min)
        y = product(ops.TensorSoftmax(3)(scores), v, ops.MatMul())
        if allowed and self.zero_masked_rows:
            has_key = build.reduce(ops.ReduceFunc.ANY, build.with_rank(allowed, 4), [3])
            y = build.select(has_key, y, 0)
        return y

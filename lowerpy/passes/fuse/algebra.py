"""Normal forms of float arithmetic, so that one rule covers every spelling of a formula."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from lowerpy.ir import Activation, Array, DType, Node, Value, constant, ops
from lowerpy.passes.fuse.matching import MAX_DEPTH, number, operands, real

Monomial = tuple[Value, ...]
Terms = dict[Monomial, float]

AFFINE = (ops.EltwiseAdd, ops.EltwiseSub, ops.EltwiseMul, ops.EltwiseDiv, ops.EltwiseNeg)
_MAX_TERMS = 4
# Larger constants are masks or rounding tricks, whose effect depends on the order of operations.
_LARGEST_COEFFICIENT = 2.0**20


class Polynomial:
    """A value as a sum of products of atoms: shared values, or ones not made by arithmetic."""

    def __init__(self, value: Value) -> None:
        self._numbers: list[float] = []
        # The root's own activation is left to the caller.
        self.terms = self._expand(value, 0)

    def equals(self, expected: Terms) -> bool:
        expected = {_monomial(atoms): coefficient for atoms, coefficient in expected.items()}
        return self.terms.keys() == expected.keys() and all(
            self.is_close(self.terms[atoms], coefficient) for atoms, coefficient in expected.items()
        )

    def is_close(self, found: float, expected: float) -> bool:
        """Within the rounding of the source's constants, which is three digits in float16."""
        with np.errstate(over="ignore"):
            from_float16 = all(float(np.float16(n)) == n for n in self._numbers)
        return abs(found - expected) <= abs(expected) * (1e-3 if from_float16 else 1e-5)

    def _expand(self, value: Value, depth: int) -> Terms:
        if (n := number(value)) is not None:
            self._numbers.append(n)
            return {(): n}
        inside = depth < MAX_DEPTH and operands(value, ops.Eltwise)
        terms = (
            self._of_node(value.node, depth + 1) if value.node and (depth == 0 or inside) else None
        )
        return terms if terms and len(terms) <= _MAX_TERMS else {(value,): 1.0}

    def _of_node(self, node: Node, depth: int) -> Terms | None:
        if (
            not isinstance(node.op, (*AFFINE, ops.EltwiseSquare, ops.EltwisePow))
            or node.is_quantized
        ):
            return None
        parts = [self._expand(x, depth) for x in node.inputs]
        a, b = parts[0], parts[-1]
        n = b.get(()) if len(b) == 1 else None
        match node.op:
            case ops.EltwiseAdd():
                return _collect([*a.items(), *b.items()])
            case ops.EltwiseSub():
                return _collect([*a.items(), *_times(b, {(): -1}).items()])
            case ops.EltwiseNeg():
                return _times(a, {(): -1})
            case ops.EltwiseMul() | ops.EltwiseSquare():
                return _times(a, b)
            case ops.EltwiseDiv() if n:
                return _times(a, {(): 1 / n})
            case ops.EltwisePow() if n in (2, 3):
                return _times(a, a if n == 2 else _times(a, a))
        return None


def polynomial_of(value: Value) -> Polynomial:
    """`Polynomial` for an operand: it is an atom if it is shared or has a fused activation."""
    result = Polynomial(value)
    if not operands(value, ops.Eltwise):
        result.terms = {(value,): 1.0}
    return result


def _monomial(atoms: Monomial) -> Monomial:
    return tuple(sorted(atoms, key=id))


def _collect(terms: list[tuple[Monomial, float]]) -> Terms:
    total: Terms = defaultdict(float)
    for atoms, coefficient in terms:
        total[atoms] += coefficient
    return dict(total)


def _times(a: Terms, b: Terms) -> Terms:
    return _collect([(_monomial(m + n), p * q) for m, p in a.items() for n, q in b.items()])


class Affine(NamedTuple):
    """x * scale + shift, in place of `steps` ops.

    Both are vectors: along `axis`, or if that is None of one.
    """

    x: Value
    scale: Array
    shift: Array
    axis: int | None = None
    steps: int = 0

    @staticmethod
    def of(node: Node) -> "Affine | None":
        """What a node does before its activation, if affine and only a constant broadcasts."""
        y = node.outputs[0]
        if not isinstance(node.op, AFFINE) or y.dtype is not DType.FLOAT32 or node.is_quantized:
            return None
        one, zero = np.ones(1), np.zeros(1)
        if isinstance(node.op, ops.EltwiseNeg):
            return Affine(node.inputs[0], -one, zero, None, 1)
        for x, other in (node.inputs, node.inputs[::-1]):
            axes = [axis for axis, size in enumerate(other.shape, y.rank - other.rank) if size != 1]
            if len(axes) > 1 or x.shape != y.shape or (data := real(other)) is None:
                continue
            c, first = data.astype(np.float64).ravel(), x is node.inputs[0]
            match node.op:
                case ops.EltwiseAdd():
                    scale, shift = one, c
                case ops.EltwiseSub():
                    scale, shift = (one, -c) if first else (-one, c)
                case ops.EltwiseMul():
                    scale, shift = c, zero
                case _ if first and c.all():
                    scale, shift = 1 / c, zero
                case _:
                    return None
            return (
                Affine(x, scale, shift, axes[0] if axes else None, 1)
                if is_moderate(scale, shift)
                else None
            )
        return None

    def extended(self) -> "Affine":
        """This, composed with the affine ops before it that nothing else uses."""
        whole = self
        while whole.steps < MAX_DEPTH and whole.x.node and operands(whole.x, AFFINE):
            inner = Affine.of(whole.x.node)
            if inner is None or len({inner.axis, whole.axis} - {None}) > 1:
                break
            scale, shift = inner.scale * whole.scale, inner.shift * whole.scale + whole.shift
            if not is_moderate(scale, shift):
                break
            whole = Affine(
                inner.x,
                scale,
                shift,
                inner.axis if whole.axis is None else whole.axis,
                whole.steps + 1,
            )
        return whole

    @staticmethod
    def behind(value: Value) -> "Affine":
        """`value` as an affine function of the earliest value possible, which may be itself."""
        return Affine(value, np.ones(1), np.zeros(1)).extended()

    @property
    def scales(self) -> bool:
        # 6 * (1 / 6) is 1, though not in float32.
        return bool((abs(self.scale - 1) > 2e-7).any())

    @property
    def shifts(self) -> bool:
        return bool(self.shift.any())

    def built(self, activation: Activation | None = None) -> Value:
        """The result, in as few ops as it takes."""
        y = self.x
        if self.scales or (activation and not self.shifts):
            y = ops.EltwiseMul(activation=None if self.shifts else activation)(
                y, self._operand(self.scale)
            )
        return (
            ops.EltwiseAdd(activation=activation)(y, self._operand(self.shift))
            if self.shifts
            else y
        )

    def _operand(self, vector: Array) -> Value:
        shape = (
            ()
            if self.axis is None or vector.size == 1
            else (-1, *[1] * (self.x.rank - self.axis - 1))
        )
        return constant(vector.reshape(shape), DType.FLOAT32)


def is_moderate(*arrays: Array) -> bool:
    return all((abs(array) <= _LARGEST_COEFFICIENT).all() for array in arrays)


class Slopes(NamedTuple):
    """The function x * `below` for negative x, and x * `above` for the rest."""

    x: Value | None  # None for the constant zero, which is such a function of anything.
    below: Any
    above: Any
    # Its values at the two infinities, which are NaN where it cancels one or multiplies one by 0.
    lowest: Any
    highest: Any

    @staticmethod
    def of(node: Node, depth: int = 0) -> "Slopes | None":
        """The node's result before its activation, if it is such a function of one shared value."""

        def behind(value: Value) -> Slopes | None:
            if number(value) == 0:
                return Slopes(None, 0.0, 0.0, 0.0, 0.0)
            if value.uses > 1:
                return Slopes(value, 1.0, 1.0, -np.inf, np.inf)
            inside = depth < MAX_DEPTH and operands(value, ops.Eltwise)
            return Slopes.of(value.node, depth + 1) if value.node and inside else None

        if node.is_quantized:
            return None
        if isinstance(node.op, ops.EltwiseMul):
            for x, factor in (node.inputs, node.inputs[::-1]):
                if factor.is_constant and (c := real(factor)) is not None and (inner := behind(x)):
                    return Slopes(inner.x, *(part * c for part in inner[1:]))
            return None
        if isinstance(node.op, ops.EltwiseSelect):
            return _select(node.inputs[0], behind(node.inputs[1]), behind(node.inputs[2]))
        if (functions := _ON_SLOPES.get(type(node.op))) is None:
            return None
        parts = []
        for x in node.inputs:
            if (part := behind(x)) is None:
                return None
            parts.append(part)
        sources, belows, *others = zip(*parts)
        x, *rivals = set(sources) - {None} or {None}
        values = (functions[1](*numbers) for numbers in others)
        return None if rivals else Slopes(x, functions[0](*belows), *values)


def _select(condition: Value, a: Slopes | None, b: Slopes | None) -> Slopes | None:
    greater = isinstance(condition.op, ops.EltwiseGreater | ops.EltwiseGreaterEqual)
    if not (a and b and condition.node and (greater or isinstance(condition.op, _LESS))):
        return None
    x, bound = condition.node.inputs
    if number(bound) != 0 or not {a.x, b.x} <= {x, None}:
        return None
    if b.x is None:
        return None  # NaN fails the test, and becomes the zero.
    negative, positive = (b, a) if greater else (a, b)
    return Slopes(x, negative.below, positive.above, negative.lowest, positive.highest)


_LESS = (ops.EltwiseLess, ops.EltwiseLessEqual)
# What an op does to its operands' slopes below zero, where the steeper line is the lower one, and
# above.
_ON_SLOPES: dict[type, tuple[Any, Any]] = {
    ops.EltwiseAdd: (np.add, np.add),
    ops.EltwiseSub: (np.subtract, np.subtract),
    ops.EltwiseNeg: (np.negative, np.negative),
    ops.EltwiseMax: (np.minimum, np.maximum),
    ops.EltwiseMin: (np.maximum, np.minimum),
    ops.EltwiseAbs: (lambda slope: -abs(slope), abs),
    ops.ReLU: (lambda slope: np.minimum(slope, 0), lambda slope: np.maximum(slope, 0)),
}

"""Dimensions: an int, or a canonical polynomial over sizes that only a run can tell."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

from lowerpy.errors import InvalidModel

# Real shape arithmetic stays far below this; past it a polynomial becomes a fresh unknown.
MAX_FACTORS = 64
# No axis is this long, so a slice bound of this size means "to the end".
ENDLESS = 2**31 - 1


class Symbol:
    """An unknown >= 0. A derived one's `recipe` is ("//", a, b), ("+", a), ("broadcast", set)."""

    __slots__ = ("__weakref__", "label", "recipe", "serial")
    _serials = itertools.count()

    def __init__(self, label: str = "", recipe: tuple[Any, ...] = ()) -> None:
        self.label, self.recipe, self.serial = label, recipe, next(self._serials)

    def __lt__(self, other: Symbol) -> bool:
        return self.serial < other.serial


Monomial: TypeAlias = tuple[Symbol, ...]


class Dim:
    """A size that is not a known number. `==` means provably equal; there is no order."""

    __slots__ = ("terms",)

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = terms

    @property
    def symbol(self) -> Symbol | None:
        """The symbol, if this is just one."""
        (monomial, factor), *rest = self.terms.items()
        return monomial[0] if not rest and factor == 1 and len(monomial) == 1 else None

    @property
    def leading(self) -> Monomial:
        """The term of highest degree, and among those of the newest symbols."""
        return max(self.terms, key=_degree)

    @property
    def offset(self) -> int:
        """The constant term."""
        return self.terms.get((), 0)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dim) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __add__(self, other: Size) -> Size:
        if other == 0:
            return self
        return _polynomial([*self.terms.items(), *_terms(other).items()])

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, Dim):
            if other in (0, 1):
                return self if other else 0
            return Dim({monomial: factor * int(other) for monomial, factor in self.terms.items()})
        pairs = itertools.product(self.terms.items(), _terms(other).items())
        return _polynomial((tuple(sorted(m + n)), a * b) for (m, a), (n, b) in pairs)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _floor_divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    def __repr__(self) -> str:
        if any(not symbol.label for monomial in self.terms for symbol in monomial):
            return "?"
        terms = (
            "*".join([str(factor)] * (factor != 1 or not monomial) + [s.label for s in monomial])
            for monomial, factor in sorted(self.terms.items(), key=lambda term: _degree(term[0]))[
                ::-1
            ]
        )
        return "+".join(terms).replace("+-", "-")


Size: TypeAlias = int | Dim
Shape: TypeAlias = tuple[Size, ...]

_derived_symbols: WeakValueDictionary[tuple[Any, ...], Symbol] = WeakValueDictionary()


def unknown(label: str = "") -> Dim:
    """A fresh size, equal to no other. The label is only for display."""
    return Dim({(Symbol(label),): 1})


def _derived(*recipe: Any) -> Dim:
    return Dim({(_derived_symbols.setdefault(recipe, Symbol(recipe=recipe)),): 1})


def _terms(size: Size) -> Mapping[Monomial, int]:
    return size.terms if isinstance(size, Dim) else {(): int(size)} if size else {}


def _degree(monomial: Monomial) -> tuple[int, Monomial]:
    return len(monomial), monomial[::-1]


def _polynomial(terms: Iterable[tuple[Monomial, int]]) -> Size:
    total: dict[Monomial, int] = {}
    for monomial, factor in terms:
        total[monomial] = total.get(monomial, 0) + factor
    total = {monomial: factor for monomial, factor in total.items() if factor}
    factors = sum(map(len, total))
    return total.get((), 0) if not factors else Dim(total) if factors <= MAX_FACTORS else unknown()


def long_divide(size: Size, divisor: Dim) -> tuple[Size, Size]:
    """(q, r) with size == q * divisor + r, by long division on leading terms."""
    quotient: Size = 0
    lead = divisor.leading
    for _ in range(MAX_FACTORS):
        if not isinstance(size, Dim):
            break
        top = size.leading
        factor, rest = divmod(size.terms[top], divisor.terms[lead])
        if rest or Counter(lead) - Counter(top):
            break
        step = _polynomial([(tuple(sorted((Counter(top) - Counter(lead)).elements())), factor)])
        quotient, size = quotient + step, size - step * divisor
    return quotient, size


def _floor_divide(size: Size, divisor: Size) -> Size:
    if isinstance(divisor, Dim):
        quotient, rest = long_divide(size, divisor)
        return quotient if rest == 0 else _derived("//", size, divisor)
    if divisor == 1:
        return size
    if divisor < 0:
        return _floor_divide(-size, -divisor)
    # Whole multiples come out, so that (n + 3) // 2 and (n + 1) // 2 + 1 are one expression.
    whole = _polynomial((monomial, factor // divisor) for monomial, factor in _terms(size).items())
    rest = size - whole * divisor
    if not isinstance(rest, Dim):
        return whole
    common = math.gcd(divisor, *(factor for monomial, factor in rest.terms.items() if monomial))
    reduced = _polynomial((monomial, factor // common) for monomial, factor in rest.terms.items())
    return whole + _derived("//", reduced, divisor // common)


def sort_key(size: Size) -> list[tuple[Monomial, int]]:
    """An order among sizes that is the same in every run. It says nothing of which is larger."""
    return sorted(_terms(size).items())


def is_nonnegative(size: Size) -> bool:
    """Whether `size` is provably at least 0."""
    return all(factor >= 0 for factor in _terms(size).values())


def is_positive(size: Size, floors: Mapping[Size, int], depth: int = 5) -> bool:
    """Whether `size` is provably at least 1, given least values of sizes without an offset."""
    if not isinstance(size, Dim):
        return size > 0
    varying = size - size.offset
    if varying in floors and floors[varying] + size.offset > 0:
        return True
    if is_nonnegative(varying):
        least = (
            factor * math.prod(max(floors.get(Dim({(s,): 1}), 0), 0) for s in monomial)
            for monomial, factor in size.terms.items()
        )
        if sum(least) > 0:
            return True
    derived = [m[0] for m in size.terms if len(m) == 1 and m[0].recipe]
    if not (derived and depth):
        return False

    def holds(other: Size) -> bool:
        return is_positive(other, floors, depth - 1)

    symbol = max(derived)
    (kind, a, *others), factor = symbol.recipe, size.terms[symbol,]
    rest = size - Dim({(symbol,): factor})
    if kind == "broadcast":
        return all(holds(rest + member * factor) for member in a)
    if kind == "+":
        return (any if factor > 0 else all)(map(holds, (rest, rest + a * factor)))
    (divisor,) = others
    if isinstance(divisor, Dim):
        return False
    # divisor * (a // divisor) lies between a - divisor + 1 and a.
    return holds(rest * divisor + (a - (divisor - 1) * (factor > 0)) * factor)


def positive_part(size: Size) -> Size:
    """max(size, 0)."""
    return size if is_nonnegative(size) else 0 if is_nonnegative(-size) else _derived("+", size)


def minimum(a: Size, b: Size) -> Size:
    return a - positive_part(a - b)


def maximum(a: Size, b: Size) -> Size:
    return b + positive_part(a - b)


def ceil_divide(size: Size, divisor: int) -> Size:
    return (size + divisor - 1) // divisor


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def may_equal(a: Size, b: Size) -> bool:
    return a == b or isinstance(a, Dim) or isinstance(b, Dim)


def unify(a: Size, b: Size, what: str = "sizes") -> Size:
    """The more telling of two sizes that have to be equal."""
    if not may_equal(a, b):
        raise InvalidModel(f"{what} {a} and {b} differ")
    return b if isinstance(b, int) else a


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape that NumPy's broadcasting gives."""
    if all(shape == shapes[0] or not shape for shape in shapes):
        return shapes[0]
    result: list[Size] = []
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        wide = set(sizes) - {1}
        known = [size for size in wide if isinstance(size, int)]
        if len(known) > 1:
            raise InvalidModel(
                f"shapes {' and '.join(str(list(s)) for s in shapes)} do not broadcast"
            )
        result.append(known[0] if known else _widest(wide))
    return tuple(reversed(result))


def broadcast_members(size: Size) -> frozenset[Size]:
    """The sizes that this one is the broadcast of, or else just itself."""
    recipe = size.symbol.recipe if isinstance(size, Dim) and size.symbol else ()
    return frozenset(recipe[1] if recipe[:1] == ("broadcast",) else [size])


def _widest(sizes: set[Size]) -> Size:
    """Any of several unknown sizes may be 1, so their broadcast is an unknown of its own."""
    if len(sizes) <= 1:
        return next(iter(sizes), 1)
    members = frozenset[Size]().union(*map(broadcast_members, sizes))
    return _derived("broadcast", members) if len(members) <= MAX_FACTORS else unknown()

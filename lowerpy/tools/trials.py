"""Find sizes at which a model runs, and call it there on made-up inputs."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lowerpy.errors import LowerpyError, Unsupported
from lowerpy.ir import Array, Dim, Size, Value
from lowerpy.passes.shapes import retype
from lowerpy.tools.runner import Call, Result, Runner
from lowerpy.tools.samples import Sampler, Shape

# Lengths to try for an axis that is not the batch: sequences, images, audio, and a single step.
_LENGTHS = (32, 224, 512, 16000, 1)
_MAX_ELEMENTS = 2**22


class Guess(NamedTuple):
    """Sizes for dynamic axes. A mask may span a cache as well as the new tokens."""

    length: int
    batch: int
    lone_is_batch: bool = False
    mask_spans_cache: bool = False


class Trials:
    """Calls of one graph, on the inputs in `given` and made-up ones."""

    def __init__(
        self, runner: Runner, graph: int, given: Mapping[int, Array], seed: int, batch: int = 2
    ) -> None:
        self.runner, self.place, self.given = runner, graph, given
        self.graph = runner.model.graphs[graph]
        self.sampler = Sampler(self.graph, seed)
        self.guess, self.positive = Guess(_LENGTHS[0], batch), False

    def first(self, count: int = 1, **options: Any) -> tuple[list[Call], list[Result]]:
        """`count` calls at the first sizes that give something to look at."""
        errors, empty = [], []
        for guess in self._suitable():
            self.guess = guess
            try:
                calls = [self.draw(guess) for _ in range(count)]
                results = self.runner.call(calls, **options)
            except Unsupported:
                raise
            except LowerpyError as error:
                errors.append(error)
                continue
            outputs = [y for result in results for y in result.outputs]
            if not all(np.isfinite(y).all() for y in outputs if y.dtype.kind == "f"):
                self.positive = True  # A root or a logarithm of the input needs it to be.
                calls = [self.draw(guess) for _ in range(count)]
                results = self.runner.call(calls, **options)
            if any(y.size for y in outputs):
                return calls, results
            empty.append((calls, results))
        if empty:
            return empty[0]
        if self.shapes(Guess(1, 1)) != self.shapes(Guess(2, 2)):
            errors[0].args = (
                f"{errors[0]}\nThe model rejects every size tried; give --input-shape or --data.",
            )
        raise errors[0]

    def draw(self, guess: Guess) -> Call:
        return Call(self.place, self.sampler.draw(self.shapes(guess), self.given, self.positive))

    def other_sizes(self) -> Iterator[list[Guess]]:
        """Larger sizes than the first and then smaller ones, each as a list of choices."""
        length, batch = self.guess[:2]
        longer = (length + 7, 2 * length)
        larger = [*itertools.product((*longer, length), (5, 3)), *((n, batch) for n in longer)]
        smaller = [(n, 1) for n in (length // 2 + 1, length // 2 or 1, length)]
        first = self.shapes(self.guess)
        room = max(_MAX_ELEMENTS, 3 * _elements(first))
        for sizes in (larger, smaller):
            guesses = (self.guess._replace(length=n, batch=b) for n, b in sizes)
            choices = {tuple(self.shapes(guess)): guess for guess in guesses}
            choices.pop(tuple(first), None)
            yield [guess for shapes, guess in choices.items() if _elements(shapes) <= room]

    def takes(self, guess: Guess) -> bool:
        """Whether every op's operands fit, and none is left empty. Runtimes let some such pass."""
        graph, before = self.graph.copy(), [y.type for n in self.graph.nodes for y in n.outputs]
        types = [x.type.with_shape(shape) for x, shape in zip(graph.inputs, self.shapes(guess))]
        try:
            retype(graph, types, [])
        except LowerpyError as error:
            return isinstance(error, Unsupported)
        after = (y.type for node in graph.nodes for y in node.outputs)
        return all(0 in (a.shape or ()) or 0 not in (b.shape or ()) for a, b in zip(before, after))

    def _suitable(self) -> Iterator[Guess]:
        """The likeliest and most telling first. Only a run can say which are valid."""
        guesses: dict[tuple[Shape, ...], Guess] = {}
        batches = [(n, is_lone) for is_lone in (False, True) for n in (self.guess.batch, 1)]
        for length, spans, batch in itertools.product(_LENGTHS, (False, True), batches):
            shapes = tuple(self.shapes(guess := Guess(length, *batch, spans)))
            if not guesses or _elements(shapes) <= _MAX_ELEMENTS:
                guesses.setdefault(shapes, guess)
        fitting = (guess for guess in guesses.values() if len(guesses) == 1 or self.takes(guess))
        if first := next(fitting, None):
            yield first
            yield from fitting
        else:
            yield from itertools.islice(guesses.values(), 4)

    def shapes(self, guess: Guess) -> list[Shape]:
        inputs = self.graph.inputs
        # Sizes of one name are taken to be equal, unless an input uses that name twice.
        labels = [[_label(size) for size in x.type.shape or ()] for x in inputs]
        named = {own[0]: guess.batch for own in labels if len(own) > 1}
        for at, array in self.given.items():
            named.update(zip(labels[at], array.shape))
        for label in ["", *(label for own in labels for label in own if own.count(label) > 1)]:
            named.pop(label, None)
        shapes = [
            list(self.given[at].shape) if at in self.given else _guessed(x, guess, named)
            for at, x in enumerate(inputs)
        ]
        axes = [
            (x, shape, axis, size)
            for x, shape in zip(inputs, shapes)
            for axis, size in enumerate(x.type.shape or ())
            if isinstance(size, Dim)
        ]
        named = {_label(size): shape[axis] for _, shape, axis, size in axes}
        tokens = [
            shape[1]
            for x, shape in zip(inputs, shapes)
            if len(shape) in (2, 3) and "mask" not in x.name
        ]
        for x, shape, axis, size in axes:
            terms = [term.strip() for term in _label(size).split("+")]
            if inputs.index(x) in self.given:
                continue
            if len(terms) > 1 and all(term.isdecimal() or term in named for term in terms):
                shape[axis] = sum(int(term) if term.isdecimal() else named[term] for term in terms)
            elif guess.mask_spans_cache and "mask" in x.name and axis == x.rank - 1 and tokens:
                shape[axis] = guess.length + tokens[0]
        return [tuple(shape) for shape in shapes]


def _guessed(x: Value, guess: Guess, named: Mapping[str, int]) -> list[int]:
    shape = (1,) if x.type.shape is None else x.shape
    dynamic = [axis for axis, size in enumerate(shape) if not isinstance(size, int)]
    inner = [axis for axis in dynamic if axis or len(shape) == 1]
    # Height and width differ, so that a mix-up of the two shows.
    step = 32 if guess.length > 1 and len(shape) > 3 else 0
    sizes = {axis: guess.length + step * rank for rank, axis in enumerate(inner)}
    if guess.lone_is_batch and len(dynamic) == 1:
        sizes = {}
    return [
        size if isinstance(size, int) else named.get(_label(size), sizes.get(axis, guess.batch))
        for axis, size in enumerate(shape)
    ]


def _label(size: Size) -> str:
    """The file's name for a dynamic size."""
    return size.symbol.label if isinstance(size, Dim) and size.symbol else ""


def _elements(shapes: Sequence[Shape]) -> int:
    return sum(map(math.prod, shapes))

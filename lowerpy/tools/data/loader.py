"""The one loader of real data, which running, verifying and quantizing share."""

import math
import os
import pickle
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lowerpy.errors import InvalidInput, within
from lowerpy.files import PathLike, mark_input
from lowerpy.ir import Array, Model, Shape, Value
from lowerpy.ir.entries import Entry, entry_point, entry_points
from lowerpy.tools.data import audio, pictures
from lowerpy.tools.data.arrays import read_arrays, split, stored
from lowerpy.tools.data.hints import hints_for

Data = PathLike | Iterable[Any] | Callable[[], Iterable[Any]]

_SUFFIXES = {".npy", ".npz", ".wav", *pictures.SUFFIXES}


class Sample(NamedTuple):
    """The inputs of one call of `model.graphs[entry]`, in order, and their name for messages."""

    name: str
    entry: int
    arrays: list[Array]


class Samples:
    """The samples in `data`, read one at a time, as often as they are iterated.

    data: a folder or a file of pictures, WAV audio, .npy or .npz; an array or a dict of arrays; or
        an iterable of arrays, lists or dicts of them, files or Pillow images, or a function that
        returns one. Arrays hold one sample or a stack. Names choose the entry point.
    mean, std, bgr: a picture becomes `(pixel - mean) / std`, with pixels from 0 to 255.
    others: inputs by name that are the same in every sample.
    signature: the only entry point to feed.

    `passed_over` counts a folder's other files. `len` raises TypeError for a stream that has not
    been read to its end yet.
    """

    def __init__(
        self,
        data: Data,
        model: Model,
        *,
        mean: pictures.Channels = None,
        std: pictures.Channels = None,
        bgr: bool = False,
        others: Mapping[str, Any] | None = None,
        signature: str | None = None,
    ) -> None:
        self.model, self.others, self.passed_over = model, others or {}, 0
        self.entries = [entry_point(model, signature)] if signature else entry_points(model)
        self.scaling = pictures.Scaling(mean, std, bgr)
        self.scaling.check()
        self._count: int | None = None
        self._items: Iterable[Any]
        data = data() if callable(data) else data
        if isinstance(data, str | os.PathLike):
            self._items, self.passed_over = data_files(Path(data))
            self._is_whole = len(self._items) == 1
            return
        self._is_whole = isinstance(data, Mapping) or hasattr(data, "__array__")
        if self._is_whole:
            self._items = [data]
        elif isinstance(data, Iterable):
            self._items = _Replay(data) if isinstance(data, Iterator) else data
        else:
            raise InvalidInput(f"data is a path or an iterable, not a {type(data).__name__}")

    def __iter__(self) -> Iterator[Sample]:
        count = 0
        for at, item in enumerate(self._items):
            for sample in self._samples_in(at, item):
                count += 1
                yield sample
        if not count:
            raise InvalidInput("the data holds no samples")
        self._count = count

    def __len__(self) -> int:
        if self._count is None:
            if not isinstance(self._items, Sequence):
                raise TypeError("a stream's length is not known until it has been read")
            self._count = sum(
                1 if _is_picture(item) else sum(1 for _ in self._samples_in(at, item))
                for at, item in enumerate(self._items)
            )
        return self._count

    def __bool__(self) -> bool:
        return True

    def _samples_in(self, at: int, item: Any) -> Iterator[Sample]:
        name = os.fspath(item) if isinstance(item, str | os.PathLike) else f"sample {at}"
        with within(name):
            parts = (part for content in self._contents(item) for part in self._parts(content))
            for number, (entry, arrays) in enumerate(parts):
                typed = [stored(x, array) for x, array in zip(entry.graph.inputs, arrays)]
                yield Sample(f"{name}[{number}]" if number else name, entry.place, typed)

    def _contents(self, item: Any) -> Iterator[Any]:
        """Arrays, lists of them or dicts of them, by name or by position."""
        inputs = self.entries[0].graph.inputs
        path = Path(item) if isinstance(item, str | os.PathLike) else None
        if path and not path.is_file():
            raise InvalidInput("there is no such file")
        if _is_picture(item):
            at = self._input_for("a picture", pictures.layout_of)
            picture = pictures.read_picture(path) if path else item
            hints = hints_for(self.model, at)
            yield {at: pictures.picture_for(inputs[at], picture, self.scaling, hints)}
        elif self.scaling.is_given or self.scaling.bgr:
            raise InvalidInput("--mean, --std and --bgr apply only to pictures")
        elif path and path.suffix.lower() == ".wav":
            at = self._input_for("audio", audio.time_axis)
            rate = hints_for(self.model, at).sample_rate
            yield from ({at: x} for x in audio.clips_for(inputs[at], *audio.read_wav(path), rate))
        else:
            yield read_arrays(path) if path else item

    def _input_for(self, what: str, reading: Callable[[Shape | None], object]) -> int:
        """The position of the largest input whose shape suits."""
        inputs = self.entries[0].graph.inputs
        suited = [
            at
            for at, x in enumerate(inputs)
            if reading(x.type.shape) is not None and x.name not in self.others
        ]
        if not suited:
            raise InvalidInput(
                f"no input has the shape of {what}: {_listed(inputs)}; prepare the data yourself, "
                "as .npy or .npz files"
            )
        return max(
            suited,
            key=lambda at: math.prod(n if isinstance(n, int) else 2**16 for n in inputs[at].shape),
        )

    def _parts(self, content: Any) -> Iterator[tuple[Entry, list[Array]]]:
        """The samples in `content`, for the first entry point that takes it."""
        entries = self.entries[:]
        if isinstance(content, Mapping):
            entries.sort(key=lambda entry: -len(entry.names().keys() & content.keys()))
        refusals = []
        for entry in entries:
            try:
                parts = split(entry.graph.inputs, self._in_order(entry, content), self._is_whole)
                first = next(parts, None)
            except InvalidInput as error:
                refusals.append(error)
                continue
            if first is not None:
                yield entry, first
                yield from ((entry, arrays) for arrays in parts)
            return
        raise refusals[0]

    def _in_order(self, entry: Entry, content: Any) -> list[Array]:
        inputs, names = entry.graph.inputs, entry.names()
        given = {names[name]: array for name, array in self.others.items() if name in names}
        free = [at for at in range(len(inputs)) if at not in given]
        if isinstance(content, Mapping):
            places: dict[Any, int] = {f"arr_{number}": at for number, at in enumerate(free)}
            places |= {at: at for at in range(len(inputs))} | names
            if len(content) == len(free) == 1 and places.keys().isdisjoint(content):
                places = dict.fromkeys(content, free[0])
            given |= {places[key]: array for key, array in content.items() if key in places}
        elif isinstance(content, list | tuple) and (len(free) > 1 or _holds_arrays(content)):
            if len(content) != len(free):
                raise InvalidInput(f"it has {len(content)} arrays for the inputs {_listed(inputs)}")
            given |= dict(zip(free, content))
        else:
            given |= dict(zip(free, [content]))
        if missing := [x for at, x in enumerate(inputs) if at not in given]:
            raise InvalidInput(
                f"it has nothing for {_listed(missing)}; give all inputs by name, in .npz files "
                "or dicts"
            )
        try:
            return [np.asarray(given[at]) for at in range(len(inputs))]
        except ValueError as error:
            raise InvalidInput(f"it is not an array: {error}") from None


class _Replay:
    """A one-shot iterator that can be read again, from a temporary file."""

    def __init__(self, items: Iterator[Any]) -> None:
        self.items = items
        self.file = tempfile.TemporaryFile(prefix="lowerpy-")  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def __iter__(self) -> Iterator[Any]:
        place = 0
        while True:
            if place == self.file.seek(0, os.SEEK_END):
                try:
                    pickle.dump(next(self.items), self.file, pickle.HIGHEST_PROTOCOL)
                except StopIteration:
                    return
            self.file.seek(place)
            item = pickle.load(self.file)
            place = self.file.tell()
            yield item


def data_files(path: Path) -> tuple[list[Path], int]:
    """The data files at or under `path`, in order, and the number of other files."""
    if not path.exists():
        raise InvalidInput(f"cannot read {path}: there is no such file or folder")
    every = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    # macOS leaves a hidden "._name.jpg" beside each picture on other file systems.
    files = [
        file
        for file in every
        if file.suffix.lower() in _SUFFIXES
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    ]
    if not files:
        raise InvalidInput(f"found no pictures, .wav, .npy or .npz files at {path}")
    for file in files:
        mark_input(file)
    return files, len(every) - len(files)


def _is_picture(item: Any) -> bool:
    if isinstance(item, str | os.PathLike):
        return Path(item).suffix.lower() in pictures.SUFFIXES
    return hasattr(item, "getbands")  # A Pillow image, told without importing Pillow.


def _holds_arrays(items: Sequence[Any]) -> bool:
    return all(np.ndim(item) and hasattr(item, "__array__") for item in items)


def _listed(inputs: Sequence[Value]) -> str:
    return ", ".join(map(repr, inputs)) or "none"

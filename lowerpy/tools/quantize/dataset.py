"""Check the samples, and hold some back from calibration to score the result on."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lowerpy.errors import InvalidInput
from lowerpy.ir import Array
from lowerpy.tools.data import Sample, Samples
from lowerpy.tools.progress import tracked

_ONE_HELD_BACK_IN, _MOST_HELD_BACK = 5, 100


class Subset:
    """Some of the samples, read anew each time. `places` has a list for each entry point."""

    def __init__(self, samples: Samples, places: list[list[int]], progress: bool) -> None:
        self.samples, self.places, self.progress = samples, places, progress
        self.members = {at for own in places for at in own}

    def __iter__(self) -> Iterator[Sample]:
        return (sample for at, sample in enumerate(self.samples) if at in self.members)

    def __len__(self) -> int:
        return len(self.members)

    def thinned(self, most: int) -> "Subset":
        places = [_spread(own, min(len(own), most)) for own in self.places]
        return Subset(self.samples, places, self.progress)

    def shown(self, label: str) -> Iterator[Sample]:
        return tracked(self, label, self.progress)


class Dataset(NamedTuple):
    """An entry point with a single sample has it in both parts."""

    calibration: Subset
    held_back: Subset


def split(samples: Samples, progress: bool) -> Dataset:
    calibration, held_back = [], []
    for places in _checked_places(samples, progress).values():
        count = min(max(len(places) // _ONE_HELD_BACK_IN, 1), _MOST_HELD_BACK)
        held_back.append(held := _spread(places, count))
        calibration.append(sorted(set(places).difference(held)) or held)
    return Dataset(Subset(samples, calibration, progress), Subset(samples, held_back, progress))


def _spread(places: list[int], count: int) -> list[int]:
    """Evenly spaced ones, since a folder is often sorted by class."""
    return [places[(2 * at + 1) * len(places) // (2 * count)] for at in range(count)]


def _checked_places(samples: Samples, progress: bool) -> dict[int, list[int]]:
    """The places of each entry point's samples."""
    places: dict[int, list[int]] = {}
    contents, first, varies = set(), "", False
    for at, sample in enumerate(tracked(samples, "reading samples", progress)):
        places.setdefault(sample.entry, []).append(at)
        for x, array in zip(samples.model.graphs[sample.entry].inputs, sample.arrays):
            # Minus infinity is how masks are written.
            if array.dtype.kind == "f" and not (array < np.inf).all():
                raise InvalidInput(f"{sample.name}: it has NaN or infinity for input {x.name!r}")
            varies = varies or bool(array.size and (array != array.flat[0]).any())
        contents.add(tuple(map(_checksum, sample.arrays)))
        first = first or sample.name
    count = sum(map(len, places.values()))
    if len(contents) == 1 and (count > 1 or not varies):
        fault = f"all {count} samples are alike" if count > 1 else "all its values are alike"
        raise InvalidInput(f"{first}: {fault}; quantizing needs varied, real data")
    return places


def _checksum(array: Array) -> int:
    return zlib.crc32(repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes())

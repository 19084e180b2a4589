"""Which releases of LiteRT load which operator versions, as measured on their wheels."""

from collections.abc import Iterable
from typing import NamedTuple

from lowerpy.formats.schema import schema_of


class Release(NamedTuple):
    """`tensorflow` is the number that `min_runtime_version` uses for it."""

    name: str
    tensorflow: str
    first_versions: str  # For each operator, the lowest version that the release before lacks.


# The oldest release that output is tested on is tflite-runtime 2.14; these came after it.
OLDEST_TESTED = "2.14.0"
_RELEASES = (
    Release(
        "1.0",
        "2.18.0",
        "CAST/6 CONV_2D/8 DEQUANTIZE/6 DILATE/1 DYNAMIC_UPDATE_SLICE/2 EMBEDDING_LOOKUP/4 "
        "FULLY_CONNECTED/11 GATHER/7 GATHER_ND/5 LOG/2 REDUCE_WINDOW/1 RSQRT/3 TRANSPOSE_CONV/5",
    ),
    Release("1.2", "2.19.0", "CAST/7 DYNAMIC_UPDATE_SLICE/3 TRANSPOSE/7"),
    Release("1.3", "2.20.0", "DYNAMIC_UPDATE_SLICE/4"),
    Release(
        "2.1.6",
        "2.22.0",
        "ADD/6 CAST/8 CONCATENATION/5 COS/2 DEQUANTIZE/7 DYNAMIC_UPDATE_SLICE/5 EMBEDDING_LOOKUP/5 "
        "EQUAL/5 FULLY_CONNECTED/14 GELU/3 MUL/8 NOT_EQUAL/4 PAD/5 PADV2/5 QUANTIZE/4 SIN/2 "
        "SLICE/7 SOFTMAX/4 SQRT/2 TRANSPOSE/8 UNPACK/5",
    ),
    Release(
        "2.5",
        "2.23.0",
        "BATCH_MATMUL/5 BROADCAST_TO/4 CAST/9 CONCATENATION/7 DEQUANTIZE/9 EMBEDDING_LOOKUP/6 "
        "FILL/5 FULLY_CONNECTED/15 GATHER/8 GATHER_ND/6 GREATER/3 PACK/5 PAD/6 PADV2/6 "
        "REVERSE_V2/4 SPLIT/5 SPLIT_V/3 UNPACK/6",
    ),
)


def first_release(builtin: str, version: int) -> Release | None:
    """The first release that loads this version of an operator, or None if 2.14 does."""
    for release in reversed(_RELEASES):
        firsts = dict(entry.split("/") for entry in release.first_versions.split())
        if version >= int(firsts.get(builtin, version + 1)):
            return release
    return None


def newer_runtime_note(codes: Iterable[tuple[str, int]], has_blocks: bool = False) -> list[str]:
    """The note for a file with these operators and versions, if 2.14 cannot load it."""
    needs = {
        f"version {version} of {builtin}": release
        for builtin, version in codes
        if (release := first_release(builtin, version))
    }
    if has_blocks:  # No version tells of them. 1.2 and 1.4 load them, and give wrong values.
        needs["weights with scales in blocks"] = _RELEASES[-2]
    if not needs:
        return []
    newest = max(needs.values(), key=_RELEASES.index)
    causes = (cause for cause, release in needs.items() if release is newest)
    return [f"needs LiteRT {newest.name} or newer, for {' and '.join(causes)}"]


def raised_minimum(stated: bytes, added: Iterable[tuple[str, int]]) -> bytes:
    """The metadata `min_runtime_version`, raised to a release that has the added operators too."""
    numbers = schema_of("tflite").enums["BuiltinOperator"]
    needed = [stated.rstrip(b"\0")]
    for builtin, version in added:
        # Operators are numbered in the order of their arrival, and this one came with 2.3.
        is_old = version == 1 and numbers[builtin] <= numbers["BATCH_MATMUL"]
        release = first_release(builtin, version)
        needed += [
            (release.tensorflow if release else "2.3.0" if is_old else OLDEST_TESTED).encode()
        ]
    newest = max(needed, key=lambda text: [int(n) for n in text.split(b".") if n.isdigit()])
    return newest.ljust(len(stated), b"\0")

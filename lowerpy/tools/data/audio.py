"""WAV files as an input takes them: in one channel, at its rate, and cut to its length."""

import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lowerpy.errors import InvalidInput
from lowerpy.ir import Array, DType, Shape, Value

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE


def time_axis(shape: Shape | None) -> int | None:
    """The one long axis of a waveform, or None if the shape is not a waveform's."""
    if shape is None:
        return None
    long = [axis for axis, size in enumerate(shape) if size != 1]
    if len(long) == 2 and long[0] == 0 and not isinstance(shape[0], int):
        return long[1]
    return long[0] if len(long) == 1 else None


def read_wav(path: Path) -> tuple[Array, int]:
    """The mean of the channels, from -1 to 1, and the sample rate.

    Python's `wave` reads neither floats nor the extensible header that 24-bit files have.
    """
    content, chunks, at = memoryview(path.read_bytes()), {}, 12
    while at + 8 <= len(content):
        name, size = struct.unpack_from("<4sI", content, at)
        chunks[name] = content[at + 8 : at + 8 + size]
        at += 8 + size + size % 2
    header = chunks.get(b"fmt ", b"")
    if bytes(content[:4]) != b"RIFF" or len(header) < 16 or b"data" not in chunks:
        raise InvalidInput("it is not a WAV file, or it is cut off")
    coding, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", header)
    if coding == _EXTENSIBLE:
        coding = int.from_bytes(header[24:26], "little")
    widths = {_PCM: (8, 16, 24, 32), _FLOAT: (32, 64)}
    if bits not in widths.get(coding, ()) or not channels or not rate:
        raise InvalidInput("its coding is not supported; save it as PCM or float WAV")
    width, stored = bits // 8, np.frombuffer(chunks[b"data"], np.uint8)
    stored = stored[: stored.size - stored.size % (width * channels)]
    if not stored.size:
        raise InvalidInput("it holds no sound")
    wave: Array
    if coding == _FLOAT:
        wave = stored.view(f"<f{width}")
    elif width == 1:
        wave = stored / 128 - 1
    else:
        wave = np.pad(stored.reshape(-1, width), ((0, 0), (4 - width, 0))).view("<i4") / 2**31
    return wave.reshape(-1, channels).mean(1), rate


def clips_for(x: Value, wave: Array, rate: int, wanted_rate: int) -> Iterator[Array]:
    """The whole wave if `x` has a dynamic length; else its windows, the last one padded."""
    if wanted_rate and wanted_rate != rate:
        count = max(round(wave.size * wanted_rate / rate), 1)
        wave = np.fft.irfft(np.fft.rfft(wave), count) * (count / wave.size)
    if x.dtype is DType.INT16 and not x.quant:
        wave = np.clip(np.rint(wave * 2**15), *x.dtype.bounds).astype(np.int16)
    axis = time_axis(x.shape)
    assert axis is not None
    size = x.shape[axis]
    length = size if isinstance(size, int) else wave.size
    for window in np.pad(wave, (0, -wave.size % length)).reshape(-1, length):
        yield window.reshape([length if at == axis else 1 for at in range(x.rank)])

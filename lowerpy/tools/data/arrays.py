"""Arrays as inputs take them: split into samples, with a batch axis, and in the stored type."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from lowerpy.errors import InvalidInput
from lowerpy.ir import Array, DType, Value


def read_arrays(path: Path) -> Array | dict[str, Array]:
    """The array of a .npy file, mapped, or those of a .npz file by name."""
    try:
        content = np.load(path, mmap_mode="r")
        if isinstance(content, np.ndarray):
            return np.asarray(content)
        with content:
            return dict(content)
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InvalidInput(
            f"{path} is not a file of NumPy arrays; write it with numpy.save"
        ) from None


def split(inputs: Sequence[Value], arrays: Sequence[Array], is_all: bool) -> Iterator[list[Array]]:
    """The samples in `arrays`, which are one sample or a stack of them.

    An array of one sample serves the whole of the others' stack. With `is_all`, these arrays are
    all the data there is, so a dynamic batch is a stack too.
    """
    pairs = list(zip(inputs, arrays))
    is_batch = is_all and all(
        array.ndim > 1
        and x.type.shape_may_equal((1, *array.shape[1:]))
        and len(array) == len(arrays[0])
        for x, array in pairs
    )
    stacks = [array[:, None] if is_batch else _stack(x, array) for x, array in pairs]
    counts = {len(stack) for stack in stacks} - {1}
    if len(counts) > 1:
        listed = ", ".join(f"{len(stack)} for {x.name!r}" for x, stack in zip(inputs, stacks))
        raise InvalidInput(f"the inputs have different numbers of samples: {listed}")
    for at in range(max(counts, default=1)):
        yield [np.asarray(stack[at % len(stack)]) for stack in stacks]


def _stack(x: Value, array: Array) -> Array:
    """`array` with a first axis that counts the samples."""
    fits = x.type.shape_may_equal
    if fits(array.shape):
        return array[None]
    if array.ndim and fits(array.shape[1:]):
        return array
    batch = x.shape[0] if x.rank and isinstance(x.shape[0], int) else 1
    rows = array[None] if fits((batch, *array.shape)) else array
    if not (batch and rows.ndim and fits((batch, *rows.shape[1:]))):
        # Images as the source takes them serve an input that --channels-last has turned.
        turned = np.moveaxis(array, -3, -1) if array.ndim >= 3 else array
        if x.rank == 4 and turned.shape[-3:] == x.shape[1:] != array.shape[-3:]:
            return _stack(x, turned)
        raise InvalidInput(f"input {x} cannot take the shape {list(array.shape)}")
    if len(rows) % batch:  # The first rows fill the last batch.
        rows = rows[np.arange(len(rows) + -len(rows) % batch) % len(rows)]
    return rows.reshape(len(rows) // batch, batch, *rows.shape[1:])


def stored(x: Value, array: Array) -> Array:
    """`array` in the type of `x`. Floats for a quantized input are its real numbers."""
    wanted, kind = x.dtype.numpy, array.dtype.kind
    if x.quant and kind == "f":
        return x.quant.quantize(array, x.dtype)
    is_text = x.dtype is DType.STRING
    if array.dtype == wanted or (kind in "SU" if is_text else kind == wanted.kind in "fc"):
        return np.asarray(array, wanted, order="C")
    if kind in "iubf" and not is_text:
        with np.errstate(invalid="ignore"):
            cast = np.asarray(array, wanted, order="C")
        # Pixels and PCM need a scale before they are floats, and stored bytes a zero point.
        needs_scale = kind in "iu" and array.itemsize <= 2 and (x.quant or x.dtype.is_float)
        if not needs_scale and np.array_equal(cast, array):
            return cast
    raise InvalidInput(f"input {x} needs {wanted}, and cannot take these {array.dtype} values")

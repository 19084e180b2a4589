"""Store equal weights once."""

from collections import Counter
from collections.abc import Hashable

import numpy as np

from lowerpy.ir import Array, Model
from lowerpy.passes.manager import Context

# Writers compare smaller constants themselves.
LEAST_BYTES = 257
SAMPLES = 16


def share_weights(model: Model, context: Context) -> Counter[str]:
    """Make equal constants views of one array, which a writer then stores once."""
    alike: dict[Hashable, list[Array]] = {}
    shared = 0
    for value in {
        x: None for node in model.all_nodes() for x in node.inputs if x and x.is_constant
    }:
        data = value.contents
        if data is None or data.nbytes < LEAST_BYTES or data.dtype.hasobject:
            continue
        # Reading all the weights would double a conversion's time, so a sample tells most of them
        # apart.
        sample = data.flat[:: data.size // SAMPLES + 1].tobytes()
        earlier = alike.setdefault((data.dtype, data.shape, sample), [])
        if (
            twin := next((array for array in earlier[-SAMPLES:] if _same_bits(array, data)), None)
        ) is None:
            earlier.append(data)
        elif not _same_view(twin, data):
            value.contents = twin
            shared += 1
    return +Counter(shared=shared)


def _same_view(a: Array, b: Array) -> bool:
    return (a.ctypes.data, a.strides) == (b.ctypes.data, b.strides)


def _same_bits(a: Array, b: Array) -> bool:
    bits = f"V{a.itemsize}" if a.itemsize > 8 else f"u{a.itemsize}"
    return _same_view(a, b) or np.array_equal(a.view(bits), b.view(bits))

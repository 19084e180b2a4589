"""What the page shows of a tensor. Elements travel as text, since JavaScript rounds integers."""

from contextlib import suppress

import numpy as np

from lowerpy.errors import LowerpyError
from lowerpy.ir import Array, TensorType, Value
from lowerpy.ir.interpreter import real_numbers
from lowerpy.ir.networkx_view import Fields
from lowerpy.tools.inspect import costs

VALUES_LISTED, SCALES_LISTED, BINS, SAMPLED = 128, 2048, 32, 2**18


def describe_type(type: TensorType) -> Fields:
    shape = None if type.shape is None else list(map(str, type.shape))
    fields: Fields = {"dtype": type.dtype.name.lower(), "shape": shape}
    if quant := type.quant:
        fields |= {"scaleCount": quant.scale.size, "axis": quant.axis, "block": quant.block}
        fields["scales"] = _listed(quant.scale, SCALES_LISTED)
        fields["zeroPoints"] = _listed(
            quant.zero_point, SCALES_LISTED if quant.zero_point.any() else 0
        )
    return fields


def describe_constant(value: Value) -> Fields:
    fields: Fields = {"size": costs.elements(value), "bytes": costs.stored_bytes(value)}
    fields["isWeight"] = costs.is_parameter(value)
    with suppress(LowerpyError):  # A weight that cannot be decoded still has a type and a size.
        fields["values"] = _listed(value.data, VALUES_LISTED)
        if value.data.size > 1 and value.data.dtype.kind in "fiu":
            fields |= _distribution(real_numbers(value, value.data))
    return fields


def _listed(array: Array, most: int) -> list[str]:
    return [
        x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in array.flat[:most]
    ]


@np.errstate(all="ignore")
def _distribution(real: Array) -> Fields:
    """The range is exact. A large weight's histogram is that of a random sample."""
    fields: Fields = {"range": [str(real.min()), str(real.max())]}
    if real.size > SAMPLED:
        real = real.flat[np.sort(np.random.default_rng(0).integers(real.size, size=SAMPLED))]
    finite = real[np.isfinite(real)].astype(np.float64)
    if finite.size and 0 < (width := np.ptp(finite)) < np.inf:
        bins = np.minimum((finite - finite.min()) / width * BINS, BINS - 1).astype(int)
        fields |= {"histogram": np.bincount(bins).tolist(), "edges": [finite.min(), finite.max()]}
        fields["zeros"] = float(np.mean(finite == 0))
    return fields

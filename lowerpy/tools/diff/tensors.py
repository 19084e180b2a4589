"""How two tensors differ."""

import numpy as np

from lowerpy.ir import Array, TensorType, Value

CHUNK = 2**20


def type_change(a: TensorType, b: TensorType) -> str:
    """Empty if the types are the same. Dynamic sizes are all alike, since only ONNX names them."""
    if a.dtype is not b.dtype or _fixed_sizes(a) != _fixed_sizes(b):
        return f"{a} -> {b}"
    if a.quant != b.quant:
        return (
            f"{a} -> {b}"
            if str(a.quant) != str(b.quant)
            else f"{a} has other scales or zero points"
        )
    return ""


def _fixed_sizes(type: TensorType) -> list[int | None] | None:
    return (
        None
        if type.shape is None
        else [size if isinstance(size, int) else None for size in type.shape]
    )


def data_change(a: Value, b: Value, tolerance: float) -> str:
    """Empty if two constants of one type hold the same elements, to within `tolerance`."""
    # Equal packed weights need no unpacking. The bytes of sparse ones are only a part of them.
    packed = [x.encoded.raw for x in (a, b) if x.encoded and "sparsity" not in x.extra]
    if (
        len(packed) == 2
        and packed[0].shape == packed[1].shape
        and not _compare(packed[0], packed[1], 0)[0]
    ):
        return ""
    count, largest = _compare(a.data, b.data, tolerance)
    if not count:
        return ""
    if a.data.size <= 8:
        return f"{_listed(a.data)} -> {_listed(b.data)}"
    amount = f", by up to {largest:.3g}{' steps' if a.quant else ''}" if largest else ""
    return f"{count:,} of {a.data.size:,} elements differ{amount}"


def _listed(array: Array) -> str:
    return f"[{', '.join(map(str, array.flat))}]"


def _compare(a: Array, b: Array, tolerance: float) -> tuple[int, float]:
    """How many elements differ, and the largest difference.

    It holds only a chunk of them at a time.
    """
    if a.size <= CHUNK and a.tobytes() == b.tobytes():
        return 0, 0.0
    count, largest = 0, 0.0
    for x, y in np.nditer(
        (a, b), ["external_loop", "buffered", "refs_ok", "zerosize_ok"], buffersize=CHUNK
    ):
        if not (differs := x != y).any():
            continue
        x, y = x[differs], y[differs]
        if x.dtype.kind in "Ob":
            count += len(x)
            continue
        wide = np.result_type(x.dtype, np.float64)
        with np.errstate(all="ignore"):
            gaps = np.abs(x.astype(wide) - y.astype(wide))[(x == x) | (y == y)]
        # Integers are shapes, indices or quantized steps, none of which is nearly right.
        gaps = gaps[~(gaps <= tolerance)] if x.dtype.kind in "fc" else gaps
        count, largest = (
            count + len(gaps),
            max(largest, float(np.nan_to_num(gaps, posinf=np.inf).max(initial=0))),
        )
    return count, largest

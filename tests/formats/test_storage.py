import ml_dtypes
import numpy as np
import pytest

from lowerpy.errors import InvalidModel, Unsupported
from lowerpy.formats import storage
from lowerpy.ir import DType, constant


@pytest.mark.parametrize(
    ("dtype", "values", "raw"),
    [
        (DType.INT4, [1, -2, -8], b"\xe1\x08"),
        (DType.UINT4, [15, 2], b"\x2f"),
        (DType.INT2, [1, -2, -1, 0, 1], b"\x39\x01"),
        (DType.BFLOAT16, [1.0, -2.5], b"\x80\x3f\x20\xc0"),
        (DType.STRING, [b"a", b"", b"bc"], np.int32([3, 20, 21, 21, 23]).tobytes() + b"abc"),
    ],
)
def test_layout(dtype, values, raw):
    assert storage.stored(constant(values, dtype)).tobytes() == raw
    assert storage.elements(np.frombuffer(raw, np.uint8), dtype, (len(values),)).tolist() == values


def test_bfloat16_rounds_to_nearest_even():
    values = np.float32(
        [*np.random.default_rng(0).normal(size=99), 1 + 2**-8, 1 + 3 * 2**-8, np.inf, np.nan]
    )
    assert (
        storage.stored(constant(values, DType.BFLOAT16)).tobytes()
        == values.astype(ml_dtypes.bfloat16).tobytes()
    )


@pytest.mark.parametrize("header", [[2, 12, 13], [1, 13, 12], [1, 12, 99], [1, 0, 4], [1]])
def test_damaged_strings(header):
    with pytest.raises(InvalidModel, match="strings"):
        storage.elements(
            np.frombuffer(np.int32(header).tobytes() + b"a", np.uint8), DType.STRING, (1,)
        )


def rows(count, segments, indices):
    vectors = {
        "array_segments": ("", {"values": segments}),
        "array_indices": ("", {"values": indices}),
    }
    levels = [{"format": "DENSE", "dense_size": count}, {"format": "SPARSE_CSR", **vectors}]
    return {"traversal_order": (0, 1), "dim_metadata": levels}


@pytest.mark.parametrize(
    "sparsity", [rows(2, (0, 1, 1), (7,)), rows(2, (0, 2**30, 1), (0,)), rows(2**30, (), ())]
)
def test_sparse_indices_out_of_range(sparsity):
    with pytest.raises(InvalidModel, match="indices"):
        storage.lazily(np.ones(1, np.uint8), DType.INT8, (2, 2), sparsity).decode()


def test_tiny_sparse_tensor_cannot_ask_for_terabytes():
    with pytest.raises(Unsupported, match="too large"):
        storage.lazily(
            np.ones(1, np.uint8), DType.INT8, (2**20, 2**20), rows(2**20, (), ())
        ).decode()

"""A subgraph's tensors as types and values."""

import math
from collections.abc import Sequence
from typing import Any

from lowerpy.errors import InvalidModel, LowerpyError, Unsupported
from lowerpy.formats import ggml, storage
from lowerpy.formats.extras import UNPLANNED, StoredBlocks, spelled
from lowerpy.formats.schema import Table
from lowerpy.importers.tflite.source import Source, item
from lowerpy.ir import Array, DType, Quantization, Shape, TensorType, Value, constant, unknown
from lowerpy.ir.op import require
from lowerpy.ir.types import MAX_RANK
from lowerpy.ir.value import encoded_constant

# No machine holds a tensor this large, and NumPy cannot even describe a much larger one.
MAX_ELEMENTS = 2**48
_TENSORS_IN_DETAILS = ("scales", "zero_points")


class Tensors:
    """`values` has each tensor that is read so far, by index."""

    def __init__(self, source: Source, tables: Sequence[Table], plan: Sequence[int]) -> None:
        self.source, self.tables, self.plan = source, tables, plan
        self.values: dict[int, Value] = {}

    def operand(self, index: int) -> Value:
        """The value so far, or else a constant, a variable or scratch space."""
        return self.values.get(index) or self._read(index, may_be_constant=True)

    def input(self, index: int) -> Value:
        value = self.values.get(index) or self._read(index, may_be_constant=False)
        if value.type.shape is None and not self.source.marks_ranks:
            value.type = value.type.with_shape(())
        return value

    def parameter(self, index: int, argument: Value | None) -> Value:
        """A graph input. A runtime gives it its `argument`'s shape, whatever the file says."""
        value = self.input(index)
        if argument and value.type.shape and self.source.marks_ranks and not self.is_sure(index):
            value.type = value.type.with_shape(
                unknown() if size == 1 else size for size in value.shape
            )
        if argument and not value.type.shape_may_equal(argument.type.shape):
            value.type = value.type.joined(argument.type)
        self.settle(index, value)
        return value

    def declared(self, index: int) -> Value:
        """What the file says of an operator's result."""
        value = self._read(index, may_be_constant=False)
        if value.is_variable:
            value.extra = {
                **value.extra,
                "fields": {**value.extra.get("fields", {}), "is_variable": True},
            }
        return value

    def settle(self, index: int, value: Value) -> None:
        """Make `value` the tensor, remembering the file's shape where it says something else."""
        table, shape = self.tables[index], spelled(value.type.shape)
        fields = {"shape": table.get("shape", ()), "has_rank": table["has_rank"]}
        if table.get("shape_signature"):
            fields["shape_signature"] = table["shape_signature"]
        if fields["shape"] != shape or "shape_signature" in fields:
            value.extra = {**value.extra, "declared": (shape, fields)}
        self.values[index] = value

    def is_sure(self, index: int) -> bool:
        """Whether a size of 1 is meant. Older writers put 1 for a size that they did not know."""
        return bool(self.tables[index]["has_rank"] or self.tables[index].get("shape_signature"))

    def _read(self, index: int, may_be_constant: bool) -> Value:
        table = item(self.tables, index, "tensor")
        try:
            value = self._value(table, may_be_constant)
        except LowerpyError as error:
            error.within(f"tensor {table.get('name', index)!r}")
            raise
        if index < len(self.plan) and self.plan[index] != UNPLANNED:
            value.extra = {
                **value.extra,
                "offset": self.plan[index],
                "planned_shape": table.get("shape", ()),
            }
        self.values[index] = value
        return value

    def _value(self, table: Table, may_be_constant: bool) -> Value:
        if table.get("external_buffer"):
            raise Unsupported(
                "its weights are in a separate file, which lowerpy does not read for TFLite"
            )
        dtype, name = DType[table["type"]], table.get("name", "")
        sizes, raw = table.get("shape", ()), self.source.buffer(table["buffer"])
        if len(sizes) > MAX_RANK or math.prod([size or 1 for size in sizes]) > MAX_ELEMENTS:
            raise Unsupported(f"its shape is past the limits of {MAX_RANK} axes and 2**48 elements")
        is_empty = 0 in sizes and min(sizes) == 0
        is_constant = may_be_constant and not table["is_variable"] and (raw.size > 0 or is_empty)
        shape = sizes if is_constant else _declared_shape(table)
        extra = _carried_fields(table, dtype)
        quant = (
            self._quantization(table, dtype, shape, extra) if table.get("quantization") else None
        )
        type = TensorType(dtype, shape, quant)
        if is_constant:
            value = _constant(table, type, raw, extra)
        else:
            value = Value(type, name)
            value.is_variable = table["is_variable"]
            if dtype.is_ggml:
                extra["unreadable"] = True
            if raw.size:
                extra["data"] = raw
            if may_be_constant and not value.is_variable:
                extra["unwritten"] = True
        if extra:
            value.extra = extra
        return value

    def _quantization(self, tensor: Table, dtype: DType, shape: Shape | None, extra: Table) -> Any:
        table = tensor["quantization"]
        if len(table) == 1:  # Only the default of its one scalar.
            return None
        carried = {field: table[field] for field in ("min", "max") if len(table.get(field, ()))}
        scale, zero_point = table.get("scale", ()), table.get("zero_point", ())
        quant: Quantization | None = None
        if "details" in table:
            kind, details = table["details"]
            details = details | {
                f: self._scales(details[f]) for f in _TENSORS_IN_DETAILS if f in details
            }
            if quant := _blockwise(kind, details, tensor.get("shape", ())):
                carried = {field: value for field, value in table.items() if field != "details"}
            else:
                carried, extra["unreadable"] = table | {"details": (kind, details)}, True
        elif len(scale) and dtype.is_integer and (scale[0] or scale.any()):
            quant = _affine(scale, zero_point, table["quantized_dimension"], shape)
        elif len(scale) or len(zero_point):
            carried = table | {"zero_point": zero_point if len(zero_point) else [0] * len(scale)}
        if carried:
            extra["quantization"] = carried
        return quant

    def _scales(self, index: int) -> Value | None:
        if index == -1:
            return None
        nested = item(self.tables, index, "tensor").get("quantization", {})
        require("details" not in nested, "its scales are themselves quantized in blocks")
        return self.operand(index)


def _declared_shape(table: Table) -> Shape | None:
    sizes = table.get("shape_signature") or table.get("shape", ())
    if not sizes and not table["has_rank"]:
        return None
    require(
        len(sizes) == len(table.get("shape", ())), "its shape and shape signature differ in rank"
    )
    return (
        tuple([unknown() if size < 0 else size for size in sizes])
        if sizes and min(sizes) < 0
        else sizes
    )


def _carried_fields(table: Table, dtype: DType) -> Table:
    extra: Table = {}
    if table.get("variant_tensors"):
        extra["fields"] = {"variant_tensors": table["variant_tensors"]}
    if table.get("compression_type", "NONE") != "NONE":
        extra.update(fields={"compression_type": table["compression_type"]}, unreadable=True)
    if dtype not in storage.READABLE and dtype.is_float:
        extra["unreadable"] = True
    return extra


def _constant(table: Table, type: TensorType, raw: Array, extra: Table) -> Value:
    sizes, name = table.get("shape", ()), table.get("name", "")
    require(min(sizes, default=0) >= 0, "it is a constant, but has a negative size")
    if "compression_type" in extra.get("fields", ()):
        return encoded_constant(type, storage.compressed(raw), name)
    if sparsity := table.get("sparsity"):
        extra["sparsity"] = sparsity
    elif type.dtype.is_ggml:
        return ggml.constant(raw, type.dtype, sizes, name)
    elif type.dtype in storage.PLAIN:
        return constant(storage.elements(raw, type.dtype, sizes), type.dtype, type.quant, name)
    return encoded_constant(type, storage.lazily(raw, type.dtype, sizes, sparsity), name)


def _affine(scale: Array, zero_point: Any, axis: int, shape: Shape | None) -> Quantization:
    if len(zero_point) > 1 and len(zero_point) != len(scale):
        raise InvalidModel(f"it has {len(scale)} scales, but {len(zero_point)} zero points")
    if len(scale) > 1 and shape is not None:
        # Some converters give a bias the axis of its filter.
        axis = 0 if len(shape) == 1 else axis
        if not 0 <= axis < len(shape) or (
            isinstance(shape[axis], int) and shape[axis] != len(scale)
        ):
            raise InvalidModel(f"its {len(scale)} scales do not fit axis {axis} of {list(shape)}")
    return Quantization(scale, zero_point if len(zero_point) else 0, axis if len(scale) > 1 else 0)


def _blockwise(kind: str, details: Table, shape: tuple[int, ...]) -> Quantization | None:
    """The quantization, if it is plainly in blocks along the last axis."""
    if kind != "BlockwiseQuantization" or details.get("block_shape") or not shape:
        return None
    require(
        details["scales"] and details["block_size"] > 0,
        "it has blocks, but no scales or no block size",
    )
    quant = StoredBlocks(details["scales"], details["zero_points"], shape, details["block_size"])
    shapes = quant.blocks, (math.prod(quant.blocks),)
    tensors = filter(None, quant.tensors)
    return (
        quant
        if all(x.is_constant and x.dtype.bits and x.shape in shapes for x in tensors)
        else None
    )

"""A graph's values as tensor tables."""

from collections.abc import Mapping

import numpy as np

from lowerpy.errors import LowerpyError, Unsupported
from lowerpy.exporters.flatbuffer.buffers import Buffers
from lowerpy.formats import storage
from lowerpy.formats.extras import StoredBlocks, spelled
from lowerpy.formats.schema import Schema, Table
from lowerpy.ir import DType, Quantization, Value, constant


class Tensors:
    """Numbers the values of one subgraph.

    Each gets a name of its own; `interface` has first choice.
    """

    def __init__(self, schema: Schema, buffers: Buffers, interface: Mapping[Value, str]) -> None:
        self.schema, self.buffers = schema, buffers
        self.indices: dict[Value | None, int] = {None: -1}
        self.tables: list[Table] = []
        self.values: list[Value] = []
        self.interface = interface

    def index(self, value: Value | None) -> int:
        if value is not None and value not in self.indices:
            try:
                table = self._table(value)
            except LowerpyError as error:
                error.within(f"tensor {value.name!r}")
                raise
            self.indices[value] = len(self.tables)
            self.tables.append(table)
            self.values.append(value)
        return self.indices[value]

    def named_tables(self) -> list[Table]:
        """onert crashes on a tensor without a name, and luci wants no name twice."""
        wanted = [self.interface.get(value, value.name) for value in self.values]
        owners = dict(zip(wanted[::-1], self.values[::-1]))
        owners.update((name, value) for value, name in reversed(list(self.interface.items())))
        for index, (table, value, name) in enumerate(zip(self.tables, self.values, wanted)):
            if not name or owners[name] is not value:
                name = f"{name or _stem(value)}_{index}"
                while owners.setdefault(name, value) is not value:
                    name += "_"
            table["name"] = name
        return self.tables

    def _table(self, value: Value) -> Table:
        (dtype, shape, quant), extra = value.type, value.extra
        if dtype.name not in self.schema.enums["TensorType"]:
            raise Unsupported(f"{self.schema.format} has no tensors of type {dtype.name}")
        sizes = spelled(shape)
        table: Table = {"type": dtype.name, "shape": sizes or (), "has_rank": sizes is not None}
        if "declared" in extra and extra["declared"][0] == sizes and not value.is_constant:
            table |= extra["declared"][1]
        elif sizes and -1 in sizes:
            table |= {"shape": [abs(size) for size in sizes], "shape_signature": sizes}
        if value.is_constant:
            table["buffer"] = self.buffers.add(storage.stored(value))
            if value.encoded and "sparsity" in extra:
                table["sparsity"] = extra["sparsity"]
        elif "data" in extra and not value.node:
            table["buffer"] = self.buffers.add(extra["data"])
        if value.is_variable:
            table["is_variable"] = True
        if dtype.is_ggml:
            quant = None  # The scales are in the buffer.
        if quant or "quantization" in extra:
            table["quantization"] = self._quantization(value, quant)
        return table | extra["fields"] if "fields" in extra else table

    def _quantization(self, value: Value, quant: Quantization | None) -> Table:
        table = dict(value.extra.get("quantization", ()))
        if quant and quant.block:
            scales, zero_points = _block_tensors(value, quant)
            details = {"scales": scales, "zero_points": zero_points, "block_size": quant.block}
            table["details"] = "BlockwiseQuantization", details
        elif quant:
            table |= {"scale": quant.scale.ravel(), "zero_point": quant.zero_point.ravel()}
            if quant.axis and not quant.per_tensor:
                table["quantized_dimension"] = quant.axis
        if "details" in table:
            kind, details = table["details"]
            tensors = {
                field: self.index(details[field])
                for field in ("scales", "zero_points")
                if field in details
            }
            table["details"] = kind, details | tensors
        return table


def _stem(value: Value) -> str:
    return "constant" if value.is_constant else value.node.op.name if value.node else "tensor"


def _block_tensors(value: Value, quant: Quantization) -> tuple[Value, Value | None]:
    if isinstance(quant, StoredBlocks):
        return quant.tensors
    # LiteRT takes the scales for float16 and the zero points for 0, whatever the file says.
    scales = constant(quant.scale, DType.FLOAT16, name=f"{value.name}_scales")
    if (
        quant.axis != value.rank - 1
        or quant.zero_point.any()
        or not np.array_equal(scales.data, quant.scale)
    ):
        raise Unsupported(
            "blocks have to run along the last axis, with float16 scales and no zero points"
        )
    return scales, None

"""Build a TFLite file with the `tflite` package. The examples and the tests both use it."""

from types import SimpleNamespace

import flatbuffers
import numpy as np
import tflite


def _capitalized(name):
    return "".join(word[:1].upper() + word[1:] for word in name.split("_"))


class Table:
    """A table that is yet to be written. Its attributes are its fields, in camel case."""

    def __init__(self, binding, table, fields):
        self._binding, self._table = binding, table
        for name, value in fields.items():
            setattr(self, name[0] + _capitalized(name)[1:], value)

    def _function(self, name):
        return self._binding(self._table, name)

    def pack(self, builder):
        fields = {
            _capitalized(name): value
            for name, value in vars(self).items()
            if name[0] != "_" and value is not None
        }
        packed = {name: self._packed(builder, name, value) for name, value in fields.items()}
        self._function("Start")(builder)
        for name, value in packed.items():
            self._function(f"Add{name}")(builder, value)
        return self._function("End")(builder)

    def _packed(self, builder, field, value):
        if isinstance(value, Table):
            return value.pack(builder)
        if isinstance(value, str | bytes):
            return builder.CreateString(value)
        if not isinstance(value, list | tuple | np.ndarray):
            return value
        if any(isinstance(item, Table) for item in value[:1]):
            offsets = [item.pack(builder) for item in value]
            builder.StartVector(4, len(offsets), 4)
            for offset in reversed(offsets):
                builder.PrependUOffsetTRelative(offset)
            return builder.EndVector()
        # The bindings tell the size of a vector's elements only by the room that they make for one.
        probe = SimpleNamespace(StartVector=lambda size, count, alignment: size)
        size = self._function(f"Start{field}Vector")(probe, 1)
        kind = "f" if field in ("Scale", "Min", "Max") else "i"
        return builder.CreateNumpyVector(np.asarray(value).astype(f"<{kind}{size}"))


class File:
    """`root` is the Model table, for whatever the methods do not cover."""

    identifier, version = b"TFL3", 3

    def __init__(self):
        lists = {name: [] for name in ("subgraphs", "operator_codes", "signature_defs", "metadata")}
        self.root = self.table(
            "Model", version=self.version, buffers=[self.table("Buffer")], **lists
        )

    def binding(self, name, suffix=""):
        """The generated class of this name, or one of its table's functions."""
        return getattr(tflite, name + suffix)

    def enum(self, enum, name):
        return getattr(self.binding(enum), name)

    def table(self, table, /, **fields):
        return Table(self.binding, table, fields)

    def buffer(self, content):
        self.root.buffers.append(self.table("Buffer", data=np.frombuffer(content, np.uint8)))
        return len(self.root.buffers) - 1

    def metadata(self, name, content):
        self.root.metadata.append(self.table("Metadata", name=name, buffer=self.buffer(content)))

    def subgraph(self, name="main"):
        return Subgraph(self, name)

    def to_bytes(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.root.pack(builder), self.identifier)
        return bytes(builder.Output())


class Subgraph:
    """Tensors are their indices. A size of -1 is dynamic, and `quant` is (scales, zero points)."""

    def __init__(self, file, name):
        self.file, self.index = file, len(file.root.subgraphs)
        self.table = file.table(
            "SubGraph", name=name, tensors=[], inputs=[], outputs=[], operators=[]
        )
        file.root.subgraphs.append(self.table)

    def tensor(self, shape, dtype="FLOAT32", name=None, quant=None, **fields):
        file, tensors = self.file, self.table.tensors
        if -1 in shape:
            fields["shape_signature"], shape = list(shape), [abs(size) for size in shape]
        if quant:
            scale, zero_point = np.broadcast_arrays(*map(np.atleast_1d, quant))
            fields["quantization"] = file.table(
                "QuantizationParameters", scale=[*scale], zero_point=[*zero_point]
            )
        name = f"t{len(tensors)}" if name is None else name
        fields = {"type": file.enum("TensorType", dtype), "has_rank": True, **fields}
        tensors.append(file.table("Tensor", name=name, shape=list(shape), **fields))
        return len(tensors) - 1

    def input(self, *args, **fields):
        self.table.inputs.append(self.tensor(*args, **fields))
        return self.table.inputs[-1]

    def output(self, *args, **fields):
        self.table.outputs.append(self.tensor(*args, **fields))
        return self.table.outputs[-1]

    def constant(self, data, dtype=None, **fields):
        data = np.asarray(data, dtype)
        buffer = self.file.buffer(data.tobytes()) if data.size else 0
        return self.tensor(data.shape, data.dtype.name.upper(), buffer=buffer, **fields)

    def operator(
        self, builtin, inputs, outputs, table=None, /, *, code_version=1, custom=None, **options
    ):
        """Add an operator, and return its first result."""
        file, number = self.file, self.file.enum("BuiltinOperator", builtin)
        code = {
            "builtin_code": number,
            "deprecated_builtin_code": min(number, 127),
            "version": code_version,
        }
        file.root.operatorCodes.append(file.table("OperatorCode", custom_code=custom, **code))
        operator = file.table("Operator", opcode_index=len(file.root.operatorCodes) - 1)
        operator.inputs, operator.outputs = list(inputs), list(outputs)
        if table:
            second = "2" if hasattr(file.binding("BuiltinOptions2"), table) else ""
            setattr(
                operator, f"builtinOptions{second}Type", file.enum(f"BuiltinOptions{second}", table)
            )
            setattr(operator, f"builtinOptions{second}", file.table(table, **options))
        self.table.operators.append(operator)
        return outputs[0] if outputs else None

    def signature(self, key="serving_default"):
        """Make this subgraph an entry point, under its tensors' own names."""
        inputs, outputs = (
            [
                self.file.table("TensorMap", name=self.table.tensors[i].name, tensor_index=i)
                for i in side
            ]
            for side in (self.table.inputs, self.table.outputs)
        )
        fields = {
            "signature_key": key,
            "subgraph_index": self.index,
            "inputs": inputs,
            "outputs": outputs,
        }
        self.file.root.signatureDefs.append(self.file.table("SignatureDef", **fields))

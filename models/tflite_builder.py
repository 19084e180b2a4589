"""Build a TFLite or circle file with its maker's own bindings. The examples and the tests both use it."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated


def _camel_case(name):
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)


class File:
    """`root` is the Model table, for whatever the methods do not cover."""

    def __init__(self, format="tflite"):
        self.format = format
        self.root = self.table("Model", version=3 if format == "tflite" else 0, buffers=[self.table("Buffer")])
        self.root.subgraphs, self.root.operatorCodes, self.root.signatureDefs, self.root.metadata = [], [], [], []

    def _class(self, name, suffix=""):
        if self.format == "tflite":
            return getattr(schema_py_generated, name + suffix)
        from circle_schema.v0_10 import circle

        return getattr(getattr(circle, name), name + suffix)

    def enum(self, enum, name):
        return getattr(self._class(enum), name)

    def table(self, table, /, **fields):
        made = self._class(table, "T")()
        for name, value in fields.items():
            getattr(made, _camel_case(name))  # A misspelt field would otherwise be left out in silence.
            setattr(made, _camel_case(name), value)
        return made

    def buffer(self, content):
        self.root.buffers.append(self.table("Buffer", data=np.frombuffer(content, np.uint8)))
        return len(self.root.buffers) - 1

    def metadata(self, name, content):
        self.root.metadata.append(self.table("Metadata", name=name, buffer=self.buffer(content)))

    def subgraph(self, name="main"):
        return Subgraph(self, name)

    def to_bytes(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.root.Pack(builder), b"TFL3" if self.format == "tflite" else b"CIR0")
        return bytes(builder.Output())


class Subgraph:
    """Tensors are their indices. A size of -1 is dynamic, and `quant` is (scales, zero points)."""

    def __init__(self, file, name):
        self.file, self.index = file, len(file.root.subgraphs)
        self.table = file.table("SubGraph", name=name, tensors=[], inputs=[], outputs=[], operators=[])
        file.root.subgraphs.append(self.table)

    def tensor(self, shape, dtype="FLOAT32", name=None, quant=None, **fields):
        file, tensors = self.file, self.table.tensors
        if -1 in shape:
            fields["shape_signature"], shape = list(shape), [abs(size) for size in shape]
        if quant:
            scale, zero_point = np.broadcast_arrays(*map(np.atleast_1d, quant))
            fields["quantization"] = file.table("QuantizationParameters", scale=[*scale], zero_point=[*zero_point])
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

    def operator(self, builtin, inputs, outputs, table=None, /, *, code_version=1, custom=None, **options):
        """Add an operator, and return its first result."""
        file, number = self.file, self.file.enum("BuiltinOperator", builtin)
        code = {"builtin_code": number, "deprecated_builtin_code": min(number, 127), "version": code_version}
        file.root.operatorCodes.append(file.table("OperatorCode", custom_code=custom, **code))
        operator = file.table("Operator", opcode_index=len(file.root.operatorCodes) - 1)
        operator.inputs, operator.outputs = list(inputs), list(outputs)
        if table:
            second = "2" if hasattr(file._class("BuiltinOptions2"), table) else ""
            setattr(operator, f"builtinOptions{second}Type", file.enum(f"BuiltinOptions{second}", table))
            setattr(operator, f"builtinOptions{second}", file.table(table, **options))
        self.table.operators.append(operator)
        return outputs[0] if outputs else None

    def signature(self, key="serving_default"):
        """Make this subgraph an entry point, under its tensors' own names."""
        inputs, outputs = (
            [self.file.table("TensorMap", name=self.table.tensors[i].name, tensor_index=i) for i in side]
            for side in (self.table.inputs, self.table.outputs)
        )
        fields = {"signature_key": key, "subgraph_index": self.index, "inputs": inputs, "outputs": outputs}
        self.file.root.signatureDefs.append(self.file.table("SignatureDef", **fields))

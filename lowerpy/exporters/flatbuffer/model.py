"""A whole file: subgraphs, operator codes, signatures, metadata, buffers and attached files."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from lowerpy.errors import LowerpyError, Unsupported
from lowerpy.exporters.flatbuffer import metadata
from lowerpy.exporters.flatbuffer.buffers import Buffers
from lowerpy.exporters.flatbuffer.respell import respelled
from lowerpy.exporters.flatbuffer.tensors import Tensors
from lowerpy.formats import attachment, releases
from lowerpy.formats.encode import encode
from lowerpy.formats.extras import form_of
from lowerpy.formats.operators import to_operator
from lowerpy.formats.rows import Operator, refers_to_subgraphs
from lowerpy.formats.schema import MODEL_VERSIONS, Format, Table, schema_of
from lowerpy.formats.versions import version_of
from lowerpy.ir import DType, Graph, Model, Node, Signature, ops


class Contents(NamedTuple):
    """How many operators a file has, and the highest version of each builtin among them."""

    operators: int
    versions: dict[str, int]


def write(model: Model, file: BinaryIO, format: Format) -> Contents:
    """Write a model that fits its target."""
    writer = _Writer(model, format)
    subgraphs = [writer.subgraph(graph) for graph in writer.graphs]
    buffers = writer.buffers
    codes = [(builtin, version) for builtin, _, version in writer.codes]
    if format == "tflite":
        has_blocks = any(x.quant and x.quant.block for w in writer.written for x in w.values)
        model.notes += releases.newer_runtime_note(codes, has_blocks)
    added = [code for code in codes if format == "tflite" and code not in writer.source_codes]
    root = {
        "version": MODEL_VERSIONS[format],
        "description": model.description or "lowerpy",
        "operator_codes": [writer.code_table(*code) for code in writer.codes],
        "subgraphs": subgraphs,
        "signature_defs": [
            writer.signature(signature, subgraphs) for signature in model.signatures
        ],
        "metadata": [
            {"name": name, "buffer": buffers.add(raw, inside=True)}
            for name, raw in metadata.entries(model, writer.written, added)
        ],
    }
    if unnamed := model.extra.get("metadata_buffer"):
        root["metadata_buffer"] = [buffers.add(raw, inside=True) for raw in unnamed]

    def tables(entries: list[Table]) -> bytes:
        for table, index in writer.custom_options:
            table.pop("custom_options", None)
            table.update((_CUSTOM_FIELDS[field], value) for field, value in entries[index].items())
        return encode(root | {"buffers": entries}, writer.schema)

    buffers.write(file, tables)
    if model.attachment:
        attachment.append(bytes(model.attachment), file)
    versions: dict[str, int] = {}
    for builtin, _, version in writer.codes:
        versions[builtin] = max(version, versions.get(builtin, 1))
    return Contents(sum(len(written.nodes) for written in writer.written), versions)


# Large custom options are laid out as buffers are, under other names.
_CUSTOM_FIELDS = {
    "data": "custom_options",
    "offset": "large_custom_options_offset",
    "size": "large_custom_options_size",
}


class _Writer:
    def __init__(self, model: Model, format: Format) -> None:
        self.model, self.schema = model, schema_of(format)
        self.buffers = Buffers()
        self.codes: dict[tuple[str, str | None, int], int] = {}
        self.versions: dict[Hashable, int] = {}
        self.source_codes: set[tuple[str, int]] = set()
        self.written: list[metadata.Written] = []
        self.custom_options: list[tuple[Table, int]] = []
        # The source's order stays, since custom operators and applications call subgraphs by index.
        _, *others = model.all_graphs()
        graphs = [
            model.main,
            *sorted(others, key=lambda graph: graph.stored.position if graph.stored else math.inf),
        ]
        self.graphs = {graph: index for index, graph in enumerate(graphs)}
        self.entries = set(model.graphs)
        self.loop_bodies = {
            node.op.body for node in model.all_nodes() if isinstance(node.op, ops.While)
        }

    def outputs_to_copy(self, graph: Graph) -> set[int]:
        """The outputs that need their own tensor: for a name, or so an operator writes them."""
        positions, names = set(), {x: x.name for x in graph.inputs}
        for position, (y, name) in enumerate(zip(graph.outputs, graph.output_names)):
            if y.node and y not in names:
                names[y] = name
                continue
            is_handed_on = graph in self.loop_bodies and graph.inputs[position : position + 1] == [
                y
            ]
            # Runtimes cope with what a file had before, and with an entry point that names a tensor
            # twice.
            is_safe = graph.stored or (graph in self.entries and not y.is_constant and name)
            if not (is_handed_on or (is_safe and name == names.get(y, y.name))):
                positions.add(position)
        return positions

    def subgraph(self, graph: Graph) -> Table:
        nodes, outputs = respelled(graph, self.outputs_to_copy(graph))
        interface = {x: x.name for x in graph.inputs}
        for y, name in zip(outputs, graph.output_names):
            interface.setdefault(y, name)
        tensors = Tensors(self.schema, self.buffers, interface)
        inputs = [tensors.index(x) for x in graph.inputs]
        operators = []
        for node in nodes:
            try:
                operators.append(self.operator(node, tensors))
            except LowerpyError as error:
                error.within(node)
                raise
        table = {
            "name": graph.name
            or ("main" if graph is self.model.main else f"subgraph_{self.graphs[graph]}"),
            "inputs": inputs,
            "outputs": [tensors.index(y) for y in outputs],
            "operators": operators,
            "tensors": tensors.named_tables(),
            **(graph.stored.fields if graph.stored else {}),
        }
        plain: set[int] = set()
        if late := self.model.extra.get("plain_outputs"):
            ends = set(table["outputs"])
            if graph is self.model.main:
                ends = {tensors.index(outputs[at]) for at in late}
            plain = ends - set(inputs) if graph in self.entries else ends | set(inputs)
        is_plain = self.model.extra.get("plain_signatures")
        if is_plain and graph not in set(Model(self.model.main).all_graphs()):
            plain = set(range(len(tensors.tables)))
        for index in plain:
            # Without `has_rank`, our own reader does not take the placeholders for sizes.
            if tensors.tables[index].pop("shape_signature", None):
                tensors.tables[index]["has_rank"] = False
        self.written.append(metadata.Written(graph, nodes, tensors.values, tensors.tables))
        return table

    def operator(self, node: Node, tensors: Tensors) -> Table:
        op, origin = node.op, node.origin
        operator = _from_opaque(op, node) if isinstance(op, ops.Opaque) else to_operator(node)
        builtin, inputs, name, options = operator
        if builtin not in self.schema.enums["BuiltinOperator"]:
            raise Unsupported(f"{self.schema.format} has no operator {builtin}")
        custom = op.operator if isinstance(op, ops.Opaque) and op.custom else None
        source = origin.stored if origin and origin.operator == (custom or builtin) else None
        is_unchanged = source and (isinstance(op, ops.Opaque) or source.form == form_of(node))
        if name and not isinstance(op, ops.Opaque):
            options |= (
                source.options if source and is_unchanged else self.kernel_options(node, name)
            )
        version = source.version if source else 1
        if source:
            self.source_codes.add((builtin, version))
        if not is_unchanged and node.outputs:
            version = max(version, self.version(builtin, inputs, node, options))

        table: Table = {
            "opcode_index": self.codes.setdefault((builtin, custom, version), len(self.codes)),
            "inputs": [tensors.index(x) for x in inputs],
            "outputs": [tensors.index(y) for y in node.outputs],
            **(source.fields if source else {}),
        }
        if name:
            if op.graphs:
                options = {
                    k: self.indices(v) if refers_to_subgraphs(k) else v for k, v in options.items()
                }
            is_second = name in self.schema.enums["BuiltinOptions2"]
            table["builtin_options_2" if is_second else "builtin_options"] = name, options
        if source and source.intermediates:
            table["intermediates"] = [tensors.index(value) for value in source.intermediates]
        if isinstance(op, ops.Opaque) and op.custom and op.options:
            if isinstance(op.options, bytes):
                table["custom_options"] = op.options
            else:
                self.custom_options.append(
                    (table, self.buffers.add(np.frombuffer(op.options, np.uint8)))
                )
        return table

    def version(self, builtin: str, inputs: Sequence[Any], node: Node, options: Table) -> int:
        """`version_of`, worked out once for all unquantized operators of one form."""
        if node.is_quantized or isinstance(node.op, ops.Opaque):
            return version_of(builtin, inputs, node.outputs[0], options)
        operands = [x and (x.type, "sparsity" in x.extra) for x in inputs]
        form = (builtin, node.outputs[0].type, *map(bool, options.values()), node.op, *operands)
        if form not in self.versions:
            self.versions[form] = version_of(builtin, inputs, node.outputs[0], options)
        return self.versions[form]

    def kernel_options(self, node: Node, table: str) -> Table:
        """For a new or changed operator: the more exact kernel, unless its source chose."""
        fields, options = self.schema.fields(table), {}
        source = node.stored.options if node.stored else {}
        if "pot_scale_int16" in fields:
            options["pot_scale_int16"] = source.get("pot_scale_int16", False)
        if (
            "asymmetric_quantize_inputs" in fields
            and node.inputs[0].dtype is DType.FLOAT32
            and node.is_quantized
        ):
            options["asymmetric_quantize_inputs"] = source.get("asymmetric_quantize_inputs", True)
        if (
            "quantized_bias_type" in fields
            and node.inputs[0].dtype is DType.INT16
            and node.inputs[2]
        ):
            options["quantized_bias_type"] = (
                "INT32" if node.inputs[2].dtype is DType.INT32 else "FLOAT32"
            )
        return options

    def indices(self, graphs: Any) -> Any:
        return (
            tuple(map(self.indices, graphs)) if isinstance(graphs, tuple) else self.graphs[graphs]
        )

    def code_table(self, builtin: str, custom: str | None, version: int) -> Table:
        codes = self.schema.enums["BuiltinOperator"]
        narrow = min(codes[builtin], codes["PLACEHOLDER_FOR_GREATER_OP_CODES"])
        table = {
            "builtin_code": codes[builtin],
            "deprecated_builtin_code": narrow,
            "version": version,
        }
        return table if custom is None else {**table, "custom_code": custom}

    def signature(self, signature: Signature, subgraphs: list[Table]) -> Table:
        index = self.graphs[self.model.graphs[signature.graph]]
        sides = {
            side: [
                {"name": name, "tensor_index": subgraphs[index][side][at]}
                for name, at in ends.items()
            ]
            for side, ends in (("inputs", signature.inputs), ("outputs", signature.outputs))
        }
        return {"signature_key": signature.key, "subgraph_index": index, **sides}


def _from_opaque(op: ops.Opaque, node: Node) -> Operator:
    if op.custom:
        return Operator("CUSTOM", node.inputs, "", {})

    def graphs(position: Any) -> Any:
        return (
            tuple(map(graphs, position)) if isinstance(position, tuple) else op.subgraphs[position]
        )

    options = {k: graphs(v) if refers_to_subgraphs(k) else v for k, v in (op.options or {}).items()}
    return Operator(op.operator, node.inputs, options.pop("table", ""), options)

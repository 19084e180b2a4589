"""A whole file: its subgraphs, signatures, metadata and attached files."""

from lowerpy.errors import Unsupported
from lowerpy.formats import attachment
from lowerpy.formats.decode import Content
from lowerpy.formats.extras import MEMORY_PLAN
from lowerpy.importers.tflite.graphs import GraphReader
from lowerpy.importers.tflite.signatures import read_signature
from lowerpy.importers.tflite.source import Source
from lowerpy.ir import Model, described
from lowerpy.ir.op import require

# What may follow a file's last vector: a few small tables, and padding to a page.
MAX_PADDING = 2**16


def read(content: Content) -> Model:
    """The model in a TFLite or circle file. Its constants are views of `content`."""
    source = Source(content)
    root = source.model
    require(source.subgraphs, "the file has no subgraph")
    metadata = [
        (entry.get("name", ""), source.buffer(entry["buffer"]).data)
        for entry in root.get("metadata", [])
    ]
    if "COMPRESSION_METADATA" in dict(metadata):
        raise Unsupported(
            "the weights are compressed for TFLite Micro; convert the uncompressed model"
        )
    reader = GraphReader(source, dict(metadata).get(MEMORY_PLAN))

    signatures = root.get("signature_defs", [])
    entries = {
        index: reader.graph(index)
        for index in sorted({0, *(s["subgraph_index"] for s in signatures)})
    }
    # A custom operator or an application may call a subgraph that nothing else refers to.
    for index in range(len(source.subgraphs)):
        if index not in reader.graphs:
            entries[index] = reader.graph(index)

    model = Model(*entries.values(), format=source.schema.format)
    model.description = root.get("description", "")
    positions = {index: position for position, index in enumerate(entries)}
    model.signatures = [
        read_signature(table, source, positions, model.notes) for table in signatures
    ]
    model.metadata = list(metadata)
    model.extra = {
        "metadata_buffer": [source.buffer(index) for index in root.get("metadata_buffer", ())]
    }
    if described.METADATA in dict(metadata):
        model.extra = {**model.extra, described.METADATA: described.interface_of(model.main)}
    model.attachment = attachment.detach(content, source.end)
    if not model.attachment and (rest := len(content) - source.end) > MAX_PADDING:
        model.notes.append(
            f"left out {rest:,} bytes after the model's end, which nothing in it refers to"
        )
    return model

"""A whole file: its subgraphs, signatures, metadata and attached files."""

from lowerpy.errors import InvalidModel, Unsupported
from lowerpy.formats import attachment
from lowerpy.formats.decode import Content
from lowerpy.formats.extras import MEMORY_PLAN
from lowerpy.formats.schema import Table
from lowerpy.importers.tflite.graphs import GraphReader
from lowerpy.importers.tflite.source import Source
from lowerpy.ir import Model, Signature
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
    model.signatures = [_signature(table, source, positions) for table in signatures]
    model.metadata = list(metadata)
    model.extra = {
        "metadata_buffer": [source.buffer(index) for index in root.get("metadata_buffer", ())]
    }
    model.attachment = attachment.detach(content, source.end)
    if not model.attachment and (rest := len(content) - source.end) > MAX_PADDING:
        model.notes.append(
            f"left out {rest:,} bytes after the model's end, which nothing in it refers to"
        )
    return model


def _signature(table: Table, source: Source, positions: dict[int, int]) -> Signature:
    key, subgraph = table.get("signature_key", ""), source.subgraphs[table["subgraph_index"]]

    def side(side: str) -> dict[str, int]:
        places: dict[int, list[int]] = {}
        for position, index in enumerate(subgraph.get(side, ())):
            places.setdefault(index, []).append(position)
        named = {}
        for end in table.get(side, []):
            if not (found := places.get(end["tensor_index"])):
                raise InvalidModel(
                    f"signature {key!r} names a tensor that is not among its graph's {side}"
                )
            named[end.get("name", "")] = found.pop(0) if len(found) > 1 else found[0]
        return named

    return Signature(key, positions[table["subgraph_index"]], side("inputs"), side("outputs"))

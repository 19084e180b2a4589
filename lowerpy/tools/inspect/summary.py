"""What a model holds, what it costs, and what a target cannot run."""

import io
import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from lowerpy.errors import LowerpyError
from lowerpy.exporters import flatbuffer
from lowerpy.files import PathLike
from lowerpy.importers import model_file
from lowerpy.ir import DType, Graph, Model, TensorType, Value
from lowerpy.ir.networkx_view import Fields, graph_names, type_fields
from lowerpy.passes import shapes
from lowerpy.passes.target import Target
from lowerpy.tools.convert import Shapes, young_collections_only
from lowerpy.tools.inspect import costs
from lowerpy.tools.script import advance, context_for, model_at

HEAVIEST = 10


class Summary(NamedTuple):
    """What `inspect` found, in the types of JSON. docs/inspect.md describes the fields."""

    format: str
    size: int | None
    description: str
    inputs: list[Fields]
    outputs: list[Fields]
    signatures: list[Fields]
    graphs: list[str]
    metadata: list[Fields]
    attached_files: list[str]
    operators: dict[str, int]
    parameters: int
    weight_bytes: dict[str, int]
    multiply_adds: int
    uncounted_layers: int
    quantization: str
    heaviest: list[Fields]
    target: str
    converts: bool
    cannot_run: list[str]
    flash: int | None = None
    arena: int | None = None

    def as_dict(self) -> dict[str, Any]:
        return self._asdict()


def inspect(
    source: Model | PathLike,
    *,
    target: str | Target | None = None,
    input_shapes: Shapes | None = None,
) -> Summary:
    """Describe a file or a model, even one that cannot be converted.

    `target` is "onert" by default.
    """
    context = context_for(target, input_shapes)
    with young_collections_only():
        model = model_at(source, "imported", target, input_shapes)
        main = model.main
        constants = [
            value for graph in model.all_graphs() for value in graph.values() if value.is_constant
        ]
        weights = list({_storage(x): x for x in constants if costs.is_parameter(x)}.values())
        weight_bytes: Counter[str] = Counter()
        for value in weights:
            weight_bytes[value.dtype.name.lower()] += costs.stored_bytes(value)
        layers = [
            layer
            for graph in with_batch_of_one(model).all_graphs()
            for layer in costs.layers(graph)
        ]
        layers.sort(key=lambda layer: (layer.multiply_adds or 0, layer.parameters), reverse=True)
        found = Summary(
            format=model.format,
            size=None if isinstance(source, Model) else os.path.getsize(model_file(Path(source))),
            description=model.description,
            inputs=[_tensor(x.name, x) for x in main.inputs],
            outputs=list(map(_tensor, main.output_names, main.outputs)),
            signatures=[
                {"key": key, **_ends(model.graphs[index], inputs, outputs)}
                for key, index, inputs, outputs in model.signatures
            ],
            graphs=graph_names(model),
            metadata=[_metadata(name, content) for name, content in model.metadata],
            attached_files=attached_files(model),
            operators=dict(_operators(model).most_common()),
            parameters=sum(map(costs.elements, weights)),
            weight_bytes=dict(weight_bytes.most_common()),
            multiply_adds=sum(layer.multiply_adds or 0 for layer in layers),
            uncounted_layers=sum(layer.multiply_adds is None for layer in layers),
            quantization=_quantization(model),
            heaviest=[layer._asdict() for layer in layers[:HEAVIEST]],
            target=context.target.name,
            converts=True,
            cannot_run=[],
        )
        try:
            advance(model, "final", context)
        except LowerpyError as error:
            heading, *reasons = str(error).split("\n  ")
            return found._replace(converts=False, cannot_run=reasons or [heading])
        if context.target.arena:
            flatbuffer.write(model, file := io.BytesIO(), "tflite")
            found = found._replace(flash=len(file.getbuffer()), arena=context.target.arena(model))
    return found._replace(cannot_run=context.will_not_run)


def _storage(value: Value) -> object:
    """The same for constants that share a buffer, as those of a model's several signatures do."""
    array = value.encoded.raw if value.encoded else value.data
    return array.__array_interface__["data"][0], array.nbytes


def with_batch_of_one(model: Model) -> Model:
    """Costs are for one sample, so a dynamic first dimension is 1 where the model allows."""

    def pinned(type: TensorType) -> TensorType:
        return (
            type.with_shape([1, *type.shape[1:]])
            if type.shape and not isinstance(type.shape[0], int)
            else type
        )

    if (types := [pinned(x.type) for x in model.main.inputs]) != [
        x.type for x in model.main.inputs
    ]:
        with suppress(LowerpyError):
            shapes.retype((twin := model.copy()).main, types, [])
            return twin
    return model


def _tensor(name: str, value: Value) -> Fields:
    return {"name": name, "type": str(value.type), **type_fields(value.type)}


def _ends(graph: Graph, inputs: Mapping[str, int], outputs: Mapping[str, int]) -> Fields:
    return {
        "inputs": [_tensor(name, graph.inputs[at]) for name, at in inputs.items()],
        "outputs": [_tensor(name, graph.outputs[at]) for name, at in outputs.items()],
    }


def _metadata(name: str, content: bytes | memoryview) -> Fields:
    text = bytes(content[:200]).rstrip(b"\0").decode(errors="replace")
    is_text = len(content) <= 200 and text.isprintable() and "\ufffd" not in text
    return {"name": name, "size": len(content), "text": text if is_text else None}


def attached_files(model: Model) -> list[str]:
    if not model.attachment:
        return []
    import zipfile

    return zipfile.ZipFile(io.BytesIO(model.attachment)).namelist()


def _operators(model: Model) -> Counter[str]:
    """As the source has them: one of its operators may be several nodes, or in ONNX none."""
    if counted := model.extra.get("operators"):
        return Counter(counted)
    return Counter(
        {id(node.origin or node): costs.operator_of(node) for node in model.all_nodes()}.values()
    )


def _quantization(model: Model) -> str:
    weights: set[str] = set()
    activations: set[str] = set()
    for graph in model.all_graphs():
        fixed = costs.parameters_behind(graph)
        # Biases are 32 or 64 bits wide whatever the scheme.
        for value in (
            value for value in graph.values() if value.dtype.bits <= 16 and not value.is_variable
        ):
            label, quant = value.dtype.name.lower(), value.quant
            if quant and value in fixed:
                grain = (
                    "per-tensor"
                    if quant.per_tensor
                    else "blockwise"
                    if quant.block
                    else "per-channel"
                )
                weights.add(f"{label} {grain}")
            elif quant:
                activations.add(label)
            elif costs.is_parameter(value) and value.dtype not in (DType.BOOL, DType.STRING):
                weights.add(label)
    # ONNX stores bare integers and gives them their scales in a node.
    weights -= {scheme.split()[0] for scheme in weights if " " in scheme}
    stored, computed = (", ".join(sorted(found)) or "float" for found in (weights, activations))
    return f"weights {stored}; activations {computed}" if weights or activations else "none"

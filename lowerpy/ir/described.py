"""The interface that a model's metadata describes, so that the writer can tell what has changed."""

from collections.abc import Mapping
from typing import NamedTuple

from lowerpy.ir.graph import Graph, Model
from lowerpy.ir.types import TensorType

# The name of the metadata, and the key of its `Interface` in the model's `extra`.
METADATA = "TFLITE_METADATA"


class End(NamedTuple):
    """An input or output: its name now and in the file, and its type in the file."""

    name: str
    first_name: str
    type: TensorType


Interface = tuple[list[End], list[End]]


def interface_of(graph: Graph) -> Interface:
    inputs = [End(x.name, x.name, x.type) for x in graph.inputs]
    return inputs, [End(name, name, y.type) for name, y in zip(graph.output_names, graph.outputs)]


def follow_renaming(model: Model, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> None:
    if METADATA in model.extra:
        sides = zip(model.extra[METADATA], (inputs, outputs))
        renamed = [
            [end._replace(name=new.get(end.name, end.name)) for end in ends] for ends, new in sides
        ]
        model.extra = {**model.extra, METADATA: tuple(renamed)}

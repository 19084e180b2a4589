"""Describe both schemas from their makers' bindings: `python -m lowerpy.formats.derive_schemas`.

Importing the bindings takes longer than a whole conversion, so lowerpy ships these descriptions
instead. Only this script and its test need `ai-edge-litert` and `circle-schema`.
"""

import inspect
import json
import re
from pathlib import Path
from types import ModuleType
from typing import Any

# The bindings give every slot, size and value, but not which enum or union a field is of.
ENUM_OF_FIELD = {
    "TensorType": "Tensor.type VariantSubType.type quantized_bias_type in_data_type out_data_type "
    "output_type out_type idx_out_type key_dtype value_dtype",
    "ActivationFunctionType": "fused_activation_function",
    "Padding": "padding",
    "FullyConnectedOptionsWeightsFormat": "weights_format",
    "MirrorPadMode": "MirrorPadOptions.mode",
    "RoPEMode": "RoPEOptions.mode",
    "DimensionType": "DimensionMetadata.format",
    "CompressionType": "compression_type",
    "DataFormat": "data_format",
    "BuiltinOptions": "builtin_options",
    "BuiltinOptions2": "builtin_options_2",
    "QuantizationDetails": "details",
    "SparseIndexVector": "array_segments array_indices",
}
# The same bytes under another name.
TFLITE_NAMES = {"adjoint_lhs": "adj_x", "adjoint_rhs": "adj_y"}


def snake_case(name: str) -> str:
    return re.sub(r"(?<=.)([A-Z]|(?<=Options)\d)", r"_\1", name).lower()


def enum_of(table: str, field: str) -> str | None:
    named = (
        enum
        for enum, fields in ENUM_OF_FIELD.items()
        if {field, f"{table}.{field}"} & {*fields.split()}
    )
    return next(named, None)


def describe_field(table: type, accessor: str) -> tuple[int, str, Any]:
    """The slot, kind and default of one field, read from the source of its accessor."""
    source = inspect.getsource(getattr(table, accessor))
    slot = (int(re.findall(r"\.Offset\((\d+)\)", source)[0]) - 4) // 2
    enum = enum_of(table.__name__, snake_case(accessor))
    is_vector = "._tab.Vector(" in source
    default = None
    if "._tab.Union(" in source:
        kind = f"union:{enum}"
    elif "._tab.String(" in source:
        kind = "string"
    elif child := re.search(r"obj = (\w+)\(\)", source):
        kind = f"table:{child[1]}"
    else:
        kind = re.findall(r"Get\(flatbuffers\.number_types\.(\w+)Flags", source)[0].lower()
        if not is_vector:
            default = json.loads(source.split()[-1].lower())
            kind += f":{enum}" if enum else ""
    return slot, f"[{kind}]" if is_vector else kind, default


def describe_table(table: type) -> list[Any]:
    """[name, kind, default] for each slot, or None where it is deprecated."""
    module = inspect.getmodule(table)
    start = inspect.getsource(getattr(module, f"{table.__name__}Start"))
    slots: list[Any] = [None] * int(re.findall(r"StartObject\((\d+)\)", start)[0])
    for accessor in vars(table):
        if hasattr(module, f"{table.__name__}Add{accessor}"):
            slot, kind, default = describe_field(table, accessor)
            name = snake_case(accessor)
            slots[slot] = [TFLITE_NAMES.get(name, name), kind, default]
    return slots


def describe(classes: list[type]) -> dict[str, Any]:
    tables, enums = {}, {}
    for found in sorted(classes, key=lambda found: found.__name__):
        if hasattr(found, "GetRootAs"):
            tables[found.__name__] = describe_table(found)
        elif values := {name: value for name, value in vars(found).items() if type(value) is int}:
            enums[found.__name__] = {
                name: value for name, value in values.items() if name[0] != "_"
            }
    used = {*ENUM_OF_FIELD, "BuiltinOperator"}
    return {"enums": {name: enums[name] for name in enums if name in used}, "tables": tables}


def circle_classes(package: ModuleType) -> list[type]:
    return [getattr(module, name) for name, module in inspect.getmembers(package, inspect.ismodule)]


def descriptions() -> dict[str, dict[str, Any]]:
    from ai_edge_litert import schema_py_generated
    from circle_schema.v0_6 import circle as old_circle
    from circle_schema.v0_10 import circle as new_circle

    tflite = describe(
        [found for _, found in inspect.getmembers(schema_py_generated, inspect.isclass)]
    )
    circle, old = describe(circle_classes(new_circle)), describe(circle_classes(old_circle))
    # Older files may declare themselves channels-first, in a slot that has since been retired.
    circle["enums"]["DataFormat"] = old["enums"]["DataFormat"]
    for slot, field in enumerate(old["tables"]["SubGraph"]):
        circle["tables"]["SubGraph"][slot] = circle["tables"]["SubGraph"][slot] or field
    return {"tflite": tflite, "circle": circle}


def as_text(description: dict[str, Any]) -> str:
    """JSON with one table or enum to a line, so that a change reads well in a diff."""

    def section(name: str) -> str:
        lines = (
            f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in description[name].items()
        )
        return f' "{name}": {{\n' + ",\n".join(lines) + "\n }"

    return "{\n" + ",\n".join(map(section, description)) + "\n}\n"


if __name__ == "__main__":
    for format, description in descriptions().items():
        Path(__file__).with_name(f"{format}.json").write_text(as_text(description))

"""The bodies of the operators that ONNX defines as functions. Only this needs the onnx package."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from lowerpy.errors import Unsupported
from lowerpy.importers.onnx.proto import AttributeProto, FunctionProto, NodeProto
from lowerpy.importers.onnx.registry import Item, Malformed
from lowerpy.importers.onnx.tensors import CODES
from lowerpy.ir import Value


@cache
def defined_by_function() -> set[tuple[str, str]]:
    """(domain, name) of each operator that has a body."""
    from onnx import defs

    return {(schema.domain, schema.name) for schema in defs.get_all_schemas() if _versions(schema)}


def _versions(schema: Any) -> list[int]:
    """The opsets that the operator's bodies are written in."""
    return [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]


def standard_function(
    node: NodeProto, domain: str, opset: int, inputs: Sequence[Item], attributes: Mapping[str, Any]
) -> FunctionProto | None:
    """The body that ONNX gives for this use of an operator, with the defaults of its attributes."""
    from onnx import IR_VERSION, TypeProto, checker, defs, helper, shape_inference

    if not defs.has(node.op_type, opset, domain):
        return None
    schema: Any = defs.get_schema(node.op_type, opset, domain)
    if not (versions := _versions(schema)):
        return None
    version = max([version for version in versions if version <= opset], default=min(versions))

    # ONNX builds some bodies in native code that trusts the node, so it is checked first.
    call = helper.make_node(node.op_type, node.input, node.output, domain=domain)
    for name, value in attributes.items():
        if name not in schema.attributes or not isinstance(value, int | float | str | tuple):
            raise Unsupported(f"its attribute {name!r} is not supported")
        call.attribute.append(
            helper.make_attribute(name, value, None, schema.attributes[name].type.value)
        )
    context = checker.C.CheckerContext()
    context.ir_version, context.opset_imports = IR_VERSION, {domain: opset}
    types = (
        helper.make_tensor_type_proto(*_declared(x)) if isinstance(x, Value) else TypeProto()
        for x in inputs
    )
    try:
        checker.check_node(call, context)
        if version in schema.function_opset_versions:
            body = schema.get_function_with_opset_version(version)
        else:
            arguments = call.SerializeToString(), [type.SerializeToString() for type in types]
            body = schema.get_context_dependent_function_with_opset_version(version, *arguments)
    except (checker.ValidationError, shape_inference.InferenceError, RuntimeError) as error:
        raise Malformed(str(error).partition("\n")[0]) from None
    function = FunctionProto.decode(body)
    if not function.node:
        raise Unsupported("ONNX defines no body for these inputs and attributes")
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto = [
        AttributeProto.decode(d.SerializeToString()) for d in defaults if d.name
    ]
    return function


def _declared(x: Value) -> tuple[int, list[int | None] | None]:
    shape = x.type.shape
    return CODES[x.dtype], None if shape is None else [
        n if isinstance(n, int) else None for n in shape
    ]

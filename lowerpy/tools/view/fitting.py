"""Try a conversion in memory, to see what a target makes of each operator."""

import io
from collections import Counter, defaultdict

from lowerpy.errors import LowerpyError
from lowerpy.exporters import flatbuffer
from lowerpy.importers import tflite
from lowerpy.ir import Model, Origin, edit
from lowerpy.ir.networkx_view import Fields
from lowerpy.passes.manager import Context, PassRecord
from lowerpy.passes.plan import Plan

# The passes that replace an operator for the target's sake, and not to optimise.
_FITTING = ("lower-composites", "fit-target")


def try_target(source: Model, context: Context) -> tuple[Model | None, dict[int, Fields]]:
    """The converted model, unless it is refused, and marks by the `id` of an origin.

    `source` gets the origins and names by which the two are matched, where it has none.
    """
    marks: dict[int, Fields] = defaultdict(dict)
    for at, node in enumerate(source.all_nodes()):
        for y in node.outputs[:1] if source.format != "onnx" else ():
            y.name = y.name or f"#{at}"
        node.origin = node.origin or Origin("".join(y.name for y in node.outputs[:1]))
    model, before, converted = source.copy(), _census(source), None

    def note_rewrites(model: Model, record: PassRecord | None) -> None:
        nonlocal before
        after = _census(model)
        for origin, op in after - before if record is None or record.name in _FITTING else ():
            marks[origin].setdefault("rewrite", []).append(op)
        before = after

    try:
        edit.require_imported(model)
        Plan(model, context).run(after=note_rewrites)
        flatbuffer.write(model, file := io.BytesIO(), context.format)  # type: ignore[arg-type]
        converted = tflite.read(file.getvalue())
    except LowerpyError as error:
        context.will_not_run.append(str(error))
        if context.unrunnable:  # The fitting pass has rewritten what it could.
            note_rewrites(model, None)
    for node, reason in context.unrunnable.items():
        marks[id(node.origin)]["refusal"] = reason
    return converted, marks


def _census(model: Model) -> Counter[tuple[int, str]]:
    return Counter((id(node.origin), node.op.name) for node in model.all_nodes())

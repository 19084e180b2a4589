"""Notes on decoders whose caches a runtime will not take as they are."""

from collections.abc import Iterator

from lowerpy.ir import Dim, Graph, Model, Value, ops
from lowerpy.passes.decoder.source import copied_into


def note_growing_cache(model: Model) -> Iterator[str]:
    """For a runtime that cannot resize an input to be empty."""
    graph = model.main
    is_dynamic = any(not x.type.is_static for x in graph.inputs)
    extended = _extended(graph) if is_dynamic else set()
    if pasts := [x for x in graph.inputs if x in extended]:
        yield (
            f"onert cannot make an input empty, so the cache in {pasts[0].name!r} cannot start "
            "empty: start it with one masked position, or convert with --kv-cache"
        )


def _extended(graph: Graph) -> set[Value]:
    """The float inputs of dynamic length whose elements are in a longer output."""
    found: set[Value] = set()
    for node in graph.nodes:
        for branch in node.op.graphs if isinstance(node.op, ops.If) else ():
            inner = _extended(branch)
            found.update(x for x, own in zip(node.inputs[1:], branch.inputs) if own in inner)
    for y in graph.outputs:
        for x in copied_into(y)[1:]:
            if x.node is None and x.dtype.is_float and _grows(x, y):
                found.add(x)
    return found


def _grows(x: Value, y: Value) -> bool:
    old, new = x.type.shape or (), y.type.shape or ()
    changed = [a for a, b in zip(old[1:], new[1:]) if a != b]
    return len(old) == len(new) > 2 and len(changed) == 1 and isinstance(changed[0], Dim)


def note_empty_outputs(model: Model) -> Iterator[str]:
    """For a binding that cannot read an empty tensor, such as a merged decoder's placeholder."""
    for name, y in zip(model.main.output_names, model.main.outputs):
        if y.node and isinstance(y.op, ops.If):
            ends = [branch.outputs[y.node.outputs.index(y)] for branch in y.op.graphs]
            if any(0 in (end.type.shape or ()) for end in ends):
                yield (
                    f"one branch leaves {name!r} empty, which LiteRT's Python signature runner "
                    "cannot read: choose a branch with --fix-input, which drops such outputs"
                )
                return

"""Compare what two models declare, which a run may not show: scales and custom options."""

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from lowerpy.ir import Model, Value, ops
from lowerpy.tools.verify.measure import stored_behind


def changed_scales(pairs: Iterable[tuple[str, Value, Value]]) -> Iterator[str]:
    """A caller reads the integers by the source's scale, so equal real numbers are not enough."""
    for what, source, converted in pairs:
        old, new = (stored_behind(x) if x.dtype.is_integer else x for x in (source, converted))
        if old.quant and new.quant and old.dtype is source.dtype is converted.dtype is new.dtype:
            a, b = old.quant, new.quant
            if not (a.per_tensor and b.per_tensor):
                continue
            if a.zero_point != b.zero_point or not np.isclose(a.scale, b.scale, 1e-5, 0):
                yield f"{what} has the scale and zero point {b}, and {a} in the source"


def changed_options(source: Model, converted: Model) -> Iterator[str]:
    """Of the custom operators that both models have, paired by their results' names or in order."""
    old, new = _custom_options(source), _custom_options(converted)
    for operator in old.keys() & new.keys():
        by_name = dict(old[operator])
        pairs = [(by_name.get(name), b) for name, b in new[operator]]
        if len(old[operator]) == len(new[operator]):
            is_named = len(by_name) == len(pairs) and by_name.keys() == dict(new[operator]).keys()
            pairs = (
                pairs
                if is_named
                else [(a, b) for (_, a), (_, b) in zip(old[operator], new[operator])]
            )
        for a, b in pairs:
            if a is not None and a != b:
                first, second = decoded_options(a), decoded_options(b)
                for key in first:
                    if first[key] != second.get(key):
                        was = f"{second.get(key)!r:.60}, and {first[key]!r:.60} in the source"
                        yield f"{operator} has {key} {was}"


def _custom_options(model: Model) -> dict[str, list[tuple[str, bytes]]]:
    found = defaultdict(list)
    for node in model.all_nodes():
        if isinstance(node.op, ops.Opaque) and node.op.custom:
            names = ",".join(y.name for y in node.outputs)
            options = b"" if node.op.options is None else bytes(node.op.options)
            found[node.op.operator].append((names, options))
    return found


def decoded_options(options: bytes) -> Mapping[str, object]:
    """Options are mostly a FlexBuffers map, but an operator may keep any bytes there."""
    from flatbuffers import flexbuffers

    try:
        root = flexbuffers.GetRoot(options)
        if root.IsMap:
            return dict(root.Value)
    except (ValueError, TypeError, LookupError, RecursionError, struct.error):
        pass
    return {"the options": options}

"""The passes behind --kv-cache. They load the rest of the package only when it is asked for."""

from collections import Counter

from lowerpy.errors import InvalidInput, within
from lowerpy.ir import Model, ops
from lowerpy.ir.graph import default_signature
from lowerpy.passes import fold
from lowerpy.passes.manager import Context, Pass
from lowerpy.passes.rules import expanding, rewrite

PREFILL = 64
SHORTEST, LONGEST = 8, 2**17


def fix_cache(model: Model, context: Context) -> Counter[str]:
    length, steps = context.kv_cache, context.prefill
    if length is None:
        if steps is not None:
            raise InvalidInput("--prefill needs --kv-cache")
        return Counter()
    if not SHORTEST <= length <= LONGEST:
        raise InvalidInput(f"--kv-cache takes from {SHORTEST} to {LONGEST} positions, not {length}")
    steps = min(PREFILL, length // 2) if steps is None else steps
    if not 1 <= steps < length:
        raise InvalidInput(f"--prefill takes from 1 to {length - 1} tokens, not {steps}")
    if len(model.graphs) > 1:
        raise InvalidInput("--kv-cache takes a model with one entry point")
    from lowerpy.passes.decoder.entries import Entries

    rewrite(model.main, [fold.inline_constant_if, expanding(ops.Attention)])
    fold.remove_dead_code(model.main, context)
    fold.merge_common(model.main, context)
    in_place = not _has_one_entry(context)
    with within(f"--kv-cache {length}"):
        entries = Entries(model.main, length)
        # The quantizer's samples suit the source, which shares its weights with the entry points.
        model.graphs = [
            *(model.graphs if context.has_data else ()),
            entries.graph("decode", 1, results=True, in_place=in_place),
            entries.graph("prefill", steps, results=False, in_place=in_place),
        ]
    _sign(model)
    choice = "by their signatures" if in_place else "by the last input"
    context.notes.append(
        f"call prefill on {steps} tokens or decode on one, {choice}, with 'position' at the number "
        f"of tokens so far; the {len(entries.rows)} caches start as zeros"
    )
    return Counter(caches=len(entries.rows))


def join_entries(model: Model, context: Context) -> Counter[str]:
    if context.kv_cache is None:
        return Counter()
    from lowerpy.passes.decoder.entries import joined

    decode, prefill = model.graphs[-2:]
    model.graphs = [joined(prefill, decode)] if _has_one_entry(context) else [decode, prefill]
    _sign(model)
    return Counter(entries=len(model.graphs))


def _has_one_entry(context: Context) -> bool:
    """Runtimes of circle files call only the first graph, and update no tensor in place."""
    return context.target.format != "tflite"


def _sign(model: Model) -> None:
    model.signatures = [
        default_signature(graph)._replace(key=graph.name, graph=place)
        for place, graph in enumerate(model.graphs)
    ]


FIX_CACHE = Pass(
    "fix-cache", "apply --kv-cache: prefill and decode on a fixed cache", fix_cache, optional=False
)
JOIN_ENTRIES = Pass(
    "join-entries",
    "finish --kv-cache; for onert, join prefill and decode",
    join_entries,
    optional=False,
)

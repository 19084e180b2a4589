"""The weights-only modes: choose each matrix's form, calibrate, and rebuild the layers."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import Any

from lowerpy.errors import Unsupported
from lowerpy.ir import DType, Model, Node, Op, Value, constant, ops
from lowerpy.ir.constants import computed
from lowerpy.passes.fuse.matching import operands
from lowerpy.passes.manager import Context
from lowerpy.passes.quantization import narrow
from lowerpy.passes.rules import rewrite, rule
from lowerpy.passes.simplify.integers import recompute_sizes
from lowerpy.passes.simplify.weights import share_weights
from lowerpy.passes.target import Target
from lowerpy.tools.data import Sample
from lowerpy.tools.quantize.prepare import widen_weights
from lowerpy.tools.quantize.weights import families, filters
from lowerpy.tools.quantize.weights.dense import QuantizedFamily
from lowerpy.tools.quantize.weights.families import Family, KeepFloat, is_lookup, weights_of
from lowerpy.tools.quantize.weights.halves import store_in_halves
from lowerpy.tools.quantize.weights.statistics import ChannelMeans, Moments, observe

_BITS = {"w8": 8, "w4": 4}
# The statistics of one pass over the samples may take this much. A larger model takes more passes.
_STATISTICS_BYTES = 768 * 2**20
# A table with less than this share of the weights, such as one of positions, is worth 8 bits.
_MINOR_SHARE = 1 / 20
Rebuilds = dict[Node, Callable[[], Value]]


def quantize_weights(
    model: Model,
    context: Context,
    mode: str,
    samples: Iterable[Sample] | None,
    keep_float: KeepFloat,
) -> None:
    """Quantize the weights of an optimized model in place. `samples` may be read several times."""
    if mode == "float16":
        share_weights(model, context)
        store_in_halves(model, context, keep_float)
    else:
        if not context.target.has(ops.Dequantize(), "qi8", "f32"):
            raise Unsupported(f"{context.target.name} has no kernels for 8-bit weights")
        widen_weights(model)
        for graph in model.all_graphs():
            rewrite(graph, [widen_table])
        share_weights(model, context)
        _store_in_integers(model, context, _BITS[mode], samples, keep_float)
    context.close_findings()


@rule(ops.Dequantize)
def widen_table(op: Op, x: Value) -> Value | None:
    """dequantize(float16 table[i])  ->  float32 table[i]."""
    table, *indices = operands(x, ops.TensorGather) or (x,)
    if not (x.node and table.is_constant and table.dtype is DType.FLOAT16):
        return None
    wide = computed(lambda part: part.astype("float32"), table.data)
    return x.node.op(constant(wide, name=table.name), *indices)


def _form(family: Family, target: Target, bits: int) -> narrow.Form | None:
    """The form of the family's matrices, or None if the target has no dense kernel for any."""
    for width in sorted({bits, 8}):
        form = narrow.dense_form(target, width)
        if form and not (family.has_table and not narrow.can_look_up(target, form.example())):
            return form
    return None if family.dense else narrow.BYTES_BY_ROW


def _batches(found: Iterable[Family]) -> Iterator[list[Family]]:
    batch: list[Family] = []
    size = 0
    for family in found:
        if batch and size + Moments.bytes_for(family.width) > _STATISTICS_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(family)
        size += Moments.bytes_for(family.width)
    yield batch


def _store_in_integers(
    model: Model,
    context: Context,
    bits: int,
    samples: Iterable[Sample] | None,
    keep_float: KeepFloat,
) -> None:
    target, layers = context.target, families.weighted_layers(model, context, keep_float)
    on_matrices = [
        node
        for node in layers
        if isinstance(node.op, ops.FullyConnected)
        or (is_lookup(node) and weights_of(node).rank == 2)
    ]
    found = families.families(on_matrices)
    total = sum(family.size for family in found)
    forms: dict[Family, narrow.Form] = {}
    for family in found:
        is_minor_table = not family.dense and family.size < _MINOR_SHARE * total
        # A language model's output layer meets large outliers, which only samples can tell.
        is_blind = samples is None and family.has_table and bool(family.dense)
        if form := _form(family, target, 8 if is_minor_table or is_blind else bits):
            forms[family] = form
    in_families = {node for family in forms for node in family.nodes}
    others = [node for node in layers if node not in in_families]
    means = {
        node: ChannelMeans(channels)
        for node in others
        if isinstance(node.op, filters.CORRECTED) and (channels := _data_channels(node))
    }

    rebuilds: Rebuilds = {}
    watched: dict[Node, ChannelMeans] = dict(means)
    for batch in _batches(forms):
        seen = {
            family: Moments(family.width)
            for family in batch
            if samples is not None and family.dense
        }
        for family, moments in seen.items():
            # Layers that share their data count it once.
            watched |= dict.fromkeys({n.inputs[0]: n for n in family.dense}.values(), moments)
        if samples is not None and watched:
            observe(model, samples, watched)
        watched = {}
        for family in batch:
            quantized = QuantizedFamily(family, forms[family], seen.pop(family, None))
            rebuilds |= {node: partial(quantized.rebuilt, node) for node in family.nodes}

    stored: dict[Hashable, Value] = {}
    for node in others:
        w, axis = weights_of(node), families.channel_axis(node)
        if (key := (families.identity(w), axis)) not in stored:
            stored[key] = filters.in_bytes(w, axis)
        rebuilds[node] = partial(filters.rebuilt, node, stored[key], target, means.get(node))
        if bits < 8:
            context.note(node, f"has 8-bit weights: {target.name} has no 4-bit kernel for it")

    @rule(Op)
    def use_quantized_weights(op: Op, *inputs: Any, node: Node) -> Value | None:
        return rebuilds[node]() if node in rebuilds else None

    for graph in model.all_graphs():
        rewrite(graph, [use_quantized_weights])
        recompute_sizes(graph, context)


def _data_channels(node: Node) -> int:
    holder = node.inputs[1 if isinstance(node.op, ops.FullyConnected) else 0]
    size = (holder.type.shape or (0,))[-1]
    return size if isinstance(size, int) else 0

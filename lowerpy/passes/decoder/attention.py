"""Find the attention that reads a cache, and spell it anew for a cache of fixed length.

Exporters spell masks, scales and shared heads in many ways. So the structure only says where a
layer begins and ends. Its scale and bias are measured, and the layer is then held against them.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from lowerpy.errors import Unsupported
from lowerpy.ir import Array, Node, Value, build, constant, ops
from lowerpy.passes.decoder.source import TIME, Call, Decoder, copied_into

# A score this far below the query's own has no weight in float32. Old exports mask with -10000.
_MASKED = -9000.0


class Layer(NamedTuple):
    """result = softmax(query @ keys * scale + bias) @ values, in the source's values.

    `bias` is [heads or 1, distance from the query back to the key], and -inf where it masks.
    """

    query: Value
    keys: Value
    values: Value
    scores: Value
    result: Value
    scale: float = 1.0
    softcap: float = 0.0
    bias: Array = np.zeros((1, 1))


def new_rows(decoder: Decoder, call: Call) -> dict[Value, Value]:
    """For each present, the value that it appends to its past."""
    found = {}
    for past, present in decoder.presents.items():
        shape = decoder.argument(past, call.steps, 0).shape
        rows = next((x for x in copied_into(present) if call[x].type.shape == shape), None)
        given = call.noise(past, rows) if rows else {}
        if not rows or not np.array_equal(
            call.evaluate(present, given), np.concatenate(list(given.values()), TIME)
        ):
            raise Unsupported(f"{present} is not {past.name!r} with the new positions after it")
        found[present] = rows
    return found


def find_layers(decoder: Decoder, calls: Sequence[Call]) -> list[Layer]:
    """The first of the `calls` has no past, and the last one reads the whole cache."""
    presents = set(decoder.presents.values())
    # What each value is a rearranged or rescaled copy of.
    origin: dict[Value, Value] = {}
    layers = []
    for node in decoder.graph.nodes:
        sources = [origin.get(x, x) for x in decoder.reads(node)]
        is_light = node.op.only_moves or isinstance(node.op, ops.Eltwise | ops.Elementwise)
        if is_light and len(set(sources)) == 1:
            origin |= {y: sources[0] for y in node.outputs if y not in presents}
        elif (layer := _layer_ending_in(node, origin)) and {layer.keys, layer.values} <= presents:
            layers.append(_measured(layer, calls))
    return layers


def _layer_ending_in(node: Node, origin: Mapping[Value, Value]) -> Layer | None:
    def behind(x: Value) -> Value:
        return origin.get(x, x)

    softmax = behind(node.inputs[0]).node if _is_product(node) else None
    if not softmax or not isinstance(softmax.op, ops.TensorSoftmax):
        return None
    product = behind(softmax.inputs[0]).node
    if not product or not _is_product(product):
        return None
    query, keys = product.inputs
    return Layer(query, behind(keys), behind(node.inputs[1]), softmax.inputs[0], node.output)


def _is_product(node: Node) -> bool:
    return isinstance(node.op, ops.MatMul) and not node.op.transpose_a


def _scores(layer: Layer, call: Call, product: float) -> Array:
    """[heads, queries, keys] before the softmax, where every query times every key is `product`."""
    query, keys = (np.zeros(call[x].static_shape) for x in (layer.query, layer.keys))
    query[..., 0], keys[..., 0] = product, 1
    scores = call.evaluate(layer.scores, {layer.query: query, layer.keys: keys})
    if scores.shape[-1] != call.past + call.steps:
        raise Unsupported(f"{layer.result.node} does not attend over its whole cache")
    return scores.reshape(-1, call.steps, scores.shape[-1]).astype(np.float64)


def _bias(layer: Layer, call: Call) -> Array:
    """Softmax ignores what a whole row shares, so a bias counts from the query's own position."""
    scores = _scores(layer, call, 0)
    with np.errstate(invalid="ignore"):
        bias = scores - scores.diagonal(call.past, 1, 2)[..., None]
    return np.where(bias > _MASKED, bias, -np.inf)


def _measured(layer: Layer, calls: Sequence[Call]) -> Layer:
    zero, one, large = (_scores(layer, calls[0], product)[0, 0, 0] for product in (0, 1, 2**14))
    scale, softcap = one - zero, 0.0
    if 0 < scale < large - zero < 0.99 * scale * 2**14:
        softcap = large - zero
        scale = softcap * np.arctanh(scale / softcap)
    bias = _bias(layer, calls[-1])[:, -1, ::-1]
    bias = bias[:1] if (bias == bias[:1]).all() else bias
    layer = layer._replace(scale=float(scale), softcap=float(softcap), bias=bias)
    if not all(_agrees(layer, call) for call in calls):
        raise Unsupported(
            f"{layer.result.node} is not causal attention whose mask and bias depend only on the "
            "distance from query to key"
        )
    return layer


def _agrees(layer: Layer, call: Call) -> bool:
    given = call.noise(layer.query, layer.keys, layer.values)
    query, keys, values = (x.astype(np.float32) for x in given.values())
    distance = np.arange(call.past, call.past + call.steps)[:, None] - np.arange(keys.shape[TIME])
    bias = np.where(distance < 0, -np.inf, layer.bias[:, distance]).astype(np.float32)
    query = query.reshape(1, -1, call.steps, keys.shape[-1])
    expected = ops.Attention(layer.scale, layer.softcap).evaluate(query, keys, values, bias)[0]
    found = call.evaluate(layer.result, given)
    tolerance = 1e-3 if layer.result.dtype.bits > 16 else 5e-2
    # One key among thousands hardly moves the result, so the bias is compared as well.
    pairs = (found.reshape(expected.shape), expected), (_bias(layer, call), bias)
    return all(np.allclose(a, b, tolerance, tolerance) for a, b in pairs)


def bias_at(table: Array, distance: Value, like: Value) -> Value:
    """A layer's bias as [1, heads or 1, queries, keys]. A negative `distance` masks."""
    # Half the range leaves room for the score that is added.
    lowest = np.finfo(like.dtype.numpy).min / 2
    window = int(np.isfinite(table[0]).sum())
    if len(table) > 1 or table[0, :window].any():
        padded = np.pad(np.maximum(table, lowest), [(0, 0), (1, 0)], constant_values=lowest)
        bias = ops.TensorGather(1)(constant(padded, like.dtype), build.maximum(distance + 1, 0))
        return build.with_rank(bias, 4)
    allowed = build.at_least(distance, 0)
    if window < table.shape[1]:
        allowed = ops.EltwiseAnd()(allowed, build.less(distance, window))
    return build.with_rank(build.select(allowed, build.as_value(0, like), lowest), 4)


def attend(
    layer: Layer,
    query: Value,
    keys: Sequence[Value],
    values: Sequence[Value],
    bias: Value,
    turned: bool,
) -> Value:
    """The layer over keys and values that lie in parts, which are never joined.

    Values that are `turned` have their positions last.
    """
    _, groups, _, width = keys[0].shape
    steps, total = bias.shape[2:]
    # The queries that share their keys stack up as if they were more steps.
    query = build.reshape(query * (layer.scale / (layer.softcap or 1)), [1, groups, -1, width])
    scores = build.concat([ops.MatMul(transpose_b=True)(query, part) for part in keys], 3)
    if layer.softcap:
        scores = ops.Tanh()(scores) * layer.softcap
    biased = build.reshape(scores, [1, -1, steps, total]) + bias
    weights = build.reshape(ops.TensorSoftmax(3)(biased), scores.shape)
    start, terms = 0, []
    for part in values:
        stop = start + build.static_size(part, TIME + turned)
        terms.append(
            ops.MatMul(transpose_b=turned)(build.slice_axis(weights, 3, start, stop), part)
        )
        start = stop
    return sum(terms[1:], terms[0])

"""Attention and rotary embeddings, in ONNX's forms and in those of onnxruntime's optimizer."""

import functools
import math
from typing import Annotated, Any

import numpy as np

from lowerpy.errors import Unsupported
from lowerpy.importers.onnx.handlers import (
    gathers,
    matrices,
    microsoft_quantized,
    norms,
    scatters,
    slicing,
)
from lowerpy.importers.onnx.registry import MICROSOFT, Ints, UseFunctionBody, handles
from lowerpy.ir import DType, Value, build, ops
from lowerpy.ir.build import (
    as_index,
    as_scalar,
    at_least,
    flattened,
    greater,
    iota,
    length,
    less,
    places,
    total,
)
from lowerpy.ir.op import require

_both = ops.EltwiseAnd()


def _split_heads(x: Value, heads: int) -> Value:
    """[batch, steps, heads * width] to [batch, heads, steps, width]."""
    require(x.rank == 3 and heads > 0, f"{x.type} is not a sequence of {heads} heads")
    return build.transpose(
        build.reshape(x, [*x.shape[:2], heads, x.shape[2] // heads]), (0, 2, 1, 3)
    )


def _merge_heads(x: Value) -> Value:
    return flattened(build.transpose(x, (0, 2, 1, 3)), 1, 2)


def _scale(q: Value, scale: float) -> float:
    return scale or 1 / math.sqrt(build.static_size(q, -1))


def _attended_keys(mask: Value, k: Value) -> Value:
    """Which keys count, from lengths, from ends and starts, or from a mask of 0 and 1."""
    if mask.rank in (2, 3):
        return build.unsqueeze(greater(mask, 0), range(1, 5 - mask.rank))
    if mask.rank != 1:
        raise Unsupported(f"a mask of rank {mask.rank} is not supported")
    bounds, keys = build.reshape(as_index(mask), [-1, k.shape[0], 1, 1, 1], k), iota(length(k, 2))
    if bounds.shape[0] == 2:
        ends, starts = ops.TensorUnstack(0, 2).results(bounds)
        return _both(less(keys, ends), at_least(keys, starts))
    return less(keys, build.squeeze(bounds, [0]))


def _attend(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    bias: Value | None,
    *,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Value:
    if mask:
        penalty = build.select(_attended_keys(mask, k), build.as_value(0, q), mask_filter_value)
        bias = bias + penalty if bias else penalty
    causal = at_least(iota(length(q, 2), 1) + (length(k, 2) - length(q, 2)), iota(length(k, 2)))
    return _merge_heads(
        ops.Attention(_scale(q, scale))(q, k, v, bias, causal if unidirectional else None)
    )


def _self_attention(
    projected: Value,
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Ints = (),
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    **options: Annotated[Any, _attend],
) -> list[Value]:
    if do_rotary or past_present_share_buffer:
        raise Unsupported("a built-in rotary embedding or a shared cache is not supported")
    parts = slicing.split_parts(projected, outputs=3, axis=2, split=qkv_hidden_sizes)
    q, k, v = (_split_heads(part, num_heads) for part in parts)
    if past:
        k, v = (
            build.concat(pair, 2) for pair in zip(ops.TensorUnstack(0, 2).results(past), (k, v))
        )
    y = _attend(q, k, v, mask, bias, **options)
    return [y, ops.TensorStack(0)(k, v)] if k.shape[3] == v.shape[3] else [y]


@handles("Attention")
def standard_attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_k: Value | None = None,
    past_v: Value | None = None,
    key_counts: Value | None = None,
    *,
    opset: int,
    outputs: int,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    qk_matmul_output_mode: int = 0,
    scale: float = 0.0,
    softcap: float = 0.0,
    softmax_precision: int = 0,
) -> list[Value]:
    """The scores are no result of the IR's op, so a node that gives them is left to its body."""
    if outputs > 3:
        raise UseFunctionBody
    is_flat, mask_is_given = q.rank == 3, mask is not None
    if is_flat:
        q, k, v = map(_split_heads, (q, k, v), (q_num_heads, kv_num_heads, kv_num_heads))
    first = build.ints(0)  # The position of the first query among the keys.
    if past_k and past_v:
        first = length(past_k, 2)
        k, v = build.concat([past_k, k], 2), build.concat([past_v, v], 2)
    keys, tests = iota(length(k, 2)), []
    if key_counts:
        counts = build.reshape(as_index(key_counts), [-1, 1, 1, 1])
        first = counts - length(q, 2)
        tests.append(less(keys, counts))
    behind = iota(length(q, 2), 1) + first - keys
    if is_causal or right_window_size >= 0:
        tests.append(at_least(behind, 0 if is_causal else -right_window_size))
    if left_window_size >= 0:
        tests.append(less(behind, left_window_size + 1))
    if mask and opset >= 24 and mask.shape[-1] != k.shape[2]:
        mask = _with_every_key(mask, length(k, 2))
    if mask and mask.dtype is DType.BOOL:
        tests.append(mask)
        mask = None
    bias = mask and build.cast(mask, q.dtype)
    allowed = functools.reduce(_both, tests) if tests else None
    may_lack_keys = mask_is_given or key_counts is not None or left_window_size >= 0
    op = ops.Attention(_scale(q, scale), softcap, zero_masked_rows=may_lack_keys)
    y = op(q, k, v, bias, allowed)
    return [_merge_heads(y) if is_flat else y, k, v]


def _with_every_key(mask: Value, count: Value) -> Value:
    """A mask that is too short masks the keys that it lacks."""
    amounts = [0] * (2 * mask.rank - 1)
    paddings = build.reshape(build.vector([*amounts, count - length(mask, -1)]), [-1, 2])
    filler = build.as_value(False if mask.dtype is DType.BOOL else -np.inf, mask)
    return ops.TensorConstantPad()(mask, paddings, filler)


@handles("Attention", domain=MICROSOFT)
def attention(
    x: Value,
    w: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    score_bias: Value | None = None,
    **attributes: Annotated[Any, _self_attention],
) -> list[Value]:
    return _self_attention(matrices.gemm(x, w, bias), mask, past, score_bias, **attributes)


@handles("QAttention", domain=MICROSOFT)
def quantized_attention(
    x: Value,
    w: Value,
    bias: Value,
    x_scale: Value,
    w_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    past: Value | None = None,
    **attributes: Annotated[Any, _self_attention],
) -> list[Value]:
    projected = microsoft_quantized.integer_matmul_to_float(
        x, w, x_scale, w_scale, x_zero, w_zero, bias
    )
    return _self_attention(projected, mask, past, None, **attributes)


@handles("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    q: Value,
    k: Value,
    v: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    score_bias: Value | None = None,
    past_k: Value | None = None,
    past_v: Value | None = None,
    *,
    num_heads: int,
    **options: Annotated[Any, _attend],
) -> list[Value]:
    """Keys and values of rank 4 have their heads split and their bias added already."""
    width = build.static_size(q, 2)
    edges = ((0, width), (width, 2 * width), (2 * width, None))
    q, k, v = (
        x
        if x.rank == 4
        else _split_heads(x + build.slice_axis(bias, 0, *edge) if bias else x, num_heads)
        for x, edge in zip((q, k, v), edges)
    )
    if past_k and past_v:
        k, v = build.concat([past_k, k], 2), build.concat([past_v, v], 2)
    return [_attend(q, k, v, mask, score_bias, **options), k, v]


def _rotated(x: Value, cos: Value, sin: Value, interleaved: int) -> Value:
    """Turn the first channels of [batch, heads, steps, width] by angles [batch, steps, pairs]."""
    turned = 2 * build.static_size(cos, -1)

    def doubled(table: Value) -> Value:
        table = build.unsqueeze(build.with_rank(table, 3), [1])
        return (
            flattened(ops.TensorStack(4)(table, table), 1, 2, 3)
            if interleaved
            else build.concat([table] * 2, 3)
        )

    y = ops.RoPE(bool(interleaved))(build.slice_axis(x, 3, 0, turned), doubled(sin), doubled(cos))
    return y if turned == x.shape[3] else build.concat([y, build.slice_axis(x, 3, turned)], 3)


@handles("RotaryEmbedding")
def rotary_embedding(
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = x if x.rank == 4 else _split_heads(x, num_heads)
    pairs = (rotary_embedding_dim or build.static_size(heads, 3)) // 2
    cos, sin = (
        build.slice_axis(gathers.gather(t, positions) if positions else t, -1, 0, pairs)
        for t in (cos, sin)
    )
    y = _rotated(heads, cos, sin, interleaved)
    return y if x.rank == 4 else _merge_heads(y)


@handles("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding_from(
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    num_heads: int = 0,
    scale: float = 1.0,
    **attributes: Annotated[Any, rotary_embedding],
) -> Value:
    """A single position is that of the first step. onnxruntime ignores `scale`."""
    if positions.rank < 2:
        positions = as_scalar(as_index(positions)) + iota(length(x, -2))
    heads = num_heads or build.static_size(x, -1) // (2 * build.static_size(cos, -1))
    return rotary_embedding(x, cos, sin, positions, num_heads=heads, **attributes)


@handles("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    q: Value,
    k: Value | None,
    v: Value | None,
    past_k: Value | None,
    past_v: Value | None,
    last_keys: Value,
    longest: Value,
    cos: Value | None = None,
    sin: Value | None = None,
    positions: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    softcap: float = 0.0,
) -> list[Value]:
    if k and v:
        q, k, v = map(_split_heads, (q, k, v), (num_heads, kv_num_heads, kv_num_heads))
    else:
        packed, counts = (
            _split_heads(q, num_heads + 2 * kv_num_heads),
            (num_heads, kv_num_heads, kv_num_heads),
        )
        q, k, v = slicing.split_parts(packed, outputs=3, axis=1, split=counts)
    steps, last_keys = length(q, 2), flattened(as_index(last_keys))
    starts = build.maximum(last_keys + 1 - steps, 0)
    own = build.unsqueeze(starts, [1]) + iota(steps)
    if do_rotary and cos and sin:
        tables = [gathers.gather(table, positions or own) for table in (cos, sin)]
        q, k = (_rotated(x, tables[0], tables[1], rotary_interleaved) for x in (q, k))

    def cached(past: Value | None, new: Value) -> Value:
        past, none = past or new, (build.ints(0), build.ints(0))
        room = build.maximum(as_scalar(as_index(longest)) - length(past, 2), 0)
        y = scatters.tensor_scatter(
            slicing.padded(past, [none, none, (none[0], room), none]), new, starts
        )
        return build.select(less(places(y, 2), build.unsqueeze(starts + steps, (1, 2, 3))), y, 0)

    k, v = cached(past_k, k), cached(past_v, v)
    seen = build.unsqueeze(build.minimum(own, build.unsqueeze(last_keys, [1])), (1, 3))
    behind = seen - iota(length(k, 2))
    allowed = at_least(behind, 0)
    allowed = _both(allowed, less(behind, local_window_size)) if local_window_size > 0 else allowed
    return [_merge_heads(ops.Attention(_scale(q, scale), softcap)(q, k, v, None, allowed)), k, v]


@handles("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    tokens: Value,
    segments: Value | None,
    token_table: Value,
    position_table: Value,
    segment_table: Value | None,
    scale: Value,
    shift: Value,
    mask: Value | None = None,
    positions: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    """The normalised sum of embeddings, the length of each sequence, and the plain sum."""
    summed = gathers.gather(token_table, tokens) + gathers.gather(
        position_table, positions or places(tokens, 1)
    )
    summed = (
        summed + gathers.gather(segment_table, segments) if segments and segment_table else summed
    )
    lengths = total(mask or ops.ZerosLike()(tokens), [1])
    return [norms.layer_norm(summed, scale, shift, epsilon=epsilon)[0], lengths, summed]

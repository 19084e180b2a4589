"""Ops that pick or place elements by index."""

import math

import numpy as np

from lowerpy.exporters.cpp.generator import Lowering
from lowerpy.exporters.native import loops
from lowerpy.exporters.native.loops import dense
from lowerpy.exporters.native.memory import View, braces, literal
from lowerpy.exporters.native.program import Program
from lowerpy.ir import DType, Node, ops


def gather(program: Program, node: Node[ops.TensorGather], x: View, indices: View) -> View:
    x, indices, y = dense(program, x), dense(program, indices), program.like(node.output)
    if not (shared := node.op.batch_dims):
        program.call("indexing.h", "gather", x.along(node.op.axis), indices.size, x, indices, y)
        return y
    count = math.prod(x.shape[:shared])
    with program.repeat(count, y) as batch:
        x, indices, part = (
            loops.reshape(program, view, (count, *view.shape[shared:])).at([batch])
            for view in (x, indices, y)
        )
        program.call(
            "indexing.h", "gather", x.along(node.op.axis - shared), indices.size, x, indices, part
        )
    return y


def _addressing(indexed: View, indices: View) -> tuple[str, int, int]:
    """The sizes that the coordinates run over, the elements at each place, and the places."""
    depth = indices.shape[-1]
    return (
        braces(indexed.shape[:depth]),
        math.prod(indexed.shape[depth:]),
        math.prod(indices.shape[:-1]),
    )


def gather_nd(program: Program, node: Node, x: View, indices: View) -> View:
    y = program.like(node.output)
    program.call(
        "indexing.h",
        "gather_nd",
        *_addressing(x, indices),
        dense(program, x),
        dense(program, indices),
        y,
    )
    return y


def scatter_nd(program: Program, node: Node, indices: View, updates: View, shape: View) -> View:
    indices, updates, y = (
        dense(program, indices),
        dense(program, updates),
        program.like(node.output),
    )
    program.call("scalar.h", "std::fill_n", y, y.size, literal(0, y.dtype))
    program.call("indexing.h", "scatter_nd", *_addressing(y, indices), updates, indices, y)
    return y


def _box(x: View, shape: tuple[int, ...], corner: View, bounded: str) -> View:
    """The part of `x` at a corner that a run gives. `bounded` keeps {at} from passing {most}."""
    starts = [
        bounded.format(at=f"{corner.part(0, axis, 1)}[0]", most=total - length)
        for axis, (total, length) in enumerate(zip(x.shape, shape))
    ]
    for axis, length in enumerate(shape):
        x = x.part(axis, 0, length)
    return x.shifted(starts)


def slice_at(program: Program, node: Node, x: View, begin: View, size: View) -> View | None:
    if node.inputs[1].is_known:
        return None
    program.headers.add("indexing.h")
    return loops.copy(
        program, _box(x, node.output.static_shape, begin, "checked({at}, {most} + 1)")
    )


def update_slice(program: Program, node: Node, x: View, update: View, start: View) -> View:
    y = loops.copy(program, x)
    loops.assign(
        program, _box(y, update.shape, start, "std::clamp<Index>({at}, 0, {most})"), update
    )
    return y


def resize_bilinear(program: Program, node: Node[ops.ResizeBilinear], x: View, size: View) -> View:
    def samples(old: int, new: int) -> str:
        at = node.op.positions(old, new)
        if node.output.quant:  # TFLite's integer kernel goes in steps of 10 bits.
            corners = int(node.op.align_corners and new > 1)
            step = (1024 * (old - corners) + (new - corners) // 2) // (new - corners)
            at = (np.arange(new) * step + step // 2 * node.op.half_pixel_centers) / 1024
        at = np.clip(at - 0.5 * node.op.half_pixel_centers, 0, old - 1).astype(np.float32)
        return braces([old, new, program.constant(at)])

    y = program.like(node.output)
    axes = map(samples, x.shape[1:3], y.shape[1:3])
    program.call("resize.h", "resize_bilinear", x.shape[0], *axes, x.shape[3], dense(program, x), y)
    return y


def top_k(program: Program, node: Node, x: View, k: View) -> list[View]:
    results, order = [program.like(y) for y in node.outputs], program.new(DType.INT32, x.shape[-1:])
    sizes = math.prod(x.shape[:-1]), x.shape[-1], results[0].shape[-1]
    program.call("ranking.h", "top_k", *sizes, dense(program, x), order, *results)
    return results


def suppress(
    program: Program, node: Node, boxes: View, scores: View, limit: View, *bounds: View
) -> list[View]:
    results, order = [program.like(y) for y in node.outputs], program.new(DType.INT32, scores.shape)
    operands = dense(program, boxes), dense(program, scores), *bounds
    program.call("ranking.h", "suppress", scores.size, results[0].size, *operands, order, *results)
    return results


LOWERINGS: list[Lowering] = [
    (ops.TensorGather, gather),
    (ops.TensorGatherND, gather_nd),
    (ops.TensorScatterND, scatter_nd),
    (ops.TensorSlice, slice_at),
    (ops.TensorUpdateSlice, update_slice),
    (ops.ResizeBilinear, resize_bilinear),
    (ops.TensorTopK, top_k),
    (ops.NonMaxSuppression, suppress),
]

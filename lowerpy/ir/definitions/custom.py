"""The custom operators that have a definition in plain ops, by name."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from lowerpy.errors import InvalidModel
from lowerpy.ir import build, ops
from lowerpy.ir.definitions import boxes, flex, mediapipe
from lowerpy.ir.op import as_list, require
from lowerpy.ir.value import Value

# Each takes the options' bytes and the operands.
DEFINITIONS: dict[str, Callable[..., Any]] = {
    "TFLite_Detection_PostProcess": boxes.detection_post_process,
    "Convolution2DTransposeBias": mediapipe.transposed_convolution,
    "MaxPoolingWithArgmax2D": mediapipe.max_pool_with_argmax,
    "MaxUnpooling2D": mediapipe.max_unpool,
    **{f"Flex{name}": partial(flex.spell_out, name) for name in flex.OPERATORS},
}


def spell_out(op: ops.Opaque, inputs: Sequence[Value | None]) -> list[Value]:
    """The operator's results in real numbers."""
    real = [ops.Dequantize()(x) if x and x.quant else x for x in inputs]
    try:
        results = as_list(DEFINITIONS[op.operator](bytes(op.options or b""), *real))
    except (TypeError, ValueError, IndexError, AttributeError) as error:
        raise InvalidModel(f"{op.operator} cannot take {list(inputs)}: {error}") from error
    require(len(results) == len(op.types), f"it has {len(results)} results")
    return results


def stored_results(op: ops.Opaque, inputs: Sequence[Value | None]) -> list[Value]:
    """The operator's results in the element types that the file declares."""
    results = [
        build.requantize(y, Value(type)) if type.quant else y
        for y, type in zip(spell_out(op, inputs), op.types)
    ]
    require([y.dtype for y in results] == [t.dtype for t in op.types], "its results' types differ")
    return results

"""The handlers, by family. Importing a family registers it."""

from lowerpy.importers.onnx.handlers import (  # noqa: F401
    activations,
    arithmetic,
    control,
    convolutions,
    gathers,
    matrices,
    norms,
    pools,
    quantized,
    random,
    recurrent,
    reductions,
    resize,
    scatters,
    sequences,
    shapes,
    slicing,
)

"""The portable C++ back end."""

from pathlib import Path

from lowerpy.exporters.cpp import (
    control,
    indexing,
    movement,
    products,
    recurrent,
    reductions,
    separable,
)
from lowerpy.exporters.cpp.generator import Backend
from lowerpy.exporters.cpp.integer import layers, rows

BACKEND = Backend(
    lowerings=[
        *layers.LOWERINGS,
        *rows.LOWERINGS,
        *control.LOWERINGS,
        *indexing.LOWERINGS,
        *movement.LOWERINGS,
        *products.LOWERINGS,
        *recurrent.LOWERINGS,
        *reductions.LOWERINGS,
        *separable.LOWERINGS,
    ],
    rules=[products.pad_in_convolution, products.add_residual_in_product, separable.fuse_separable],
    kernels=[Path(__file__).with_name("kernels")],
)
# Its own simd.h stands in for the one that needs Eigen.
EMBEDDED = BACKEND._replace(kernels=[Path(__file__).with_name("bare_kernels"), *BACKEND.kernels])

"""The portable C++ back end."""

from pathlib import Path

from lowerpy.exporters.cpp import control, indexing, movement, products, recurrent, reductions
from lowerpy.exporters.cpp.generator import Backend

BACKEND = Backend(
    lowerings=[
        *control.LOWERINGS,
        *indexing.LOWERINGS,
        *movement.LOWERINGS,
        *products.LOWERINGS,
        *recurrent.LOWERINGS,
        *reductions.LOWERINGS,
    ],
    rules=[products.add_residual_in_product],
    kernels=[Path(__file__).with_name("kernels")],
)

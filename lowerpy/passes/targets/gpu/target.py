"""LiteRT's GPU accelerator, with LiteRT's CPU kernels for whatever it declines."""

from lowerpy.ir import ops
from lowerpy.passes.legalize import (
    arithmetic,
    definitions,
    fourier,
    indexing,
    moving,
    quantized,
    spatial,
    types,
)
from lowerpy.passes.quantization import storage
from lowerpy.passes.target import Preferences, Target
from lowerpy.passes.targets.gpu import faults, flow, half, kernels, narrow, rewrites
from lowerpy.passes.targets.litert.target import TARGET as LITERT

# Of the general rewrites, those whose results the accelerator takes.
_REWRITES = (
    storage.rearrange_stored_weights,
    storage.hoist_reinterpret,
    rewrites.reinterpret_by_arithmetic,
    rewrites.keep_on_the_cpu,
    rewrites.reshape_for_squeeze,
    rewrites.broadcast_by_tiling,
    rewrites.reverse_by_gathering,
    rewrites.scatter_to_known_places,
    flow.update_by_concatenating,
    quantized.multiply_by_convolving,
    moving.stack_by_concatenating,
    moving.unstack_by_splitting,
    moving.split_by_slicing,
    moving.pad_by_concatenating,
    moving.mirror_by_gathering,
    moving.move_space_to_batch,
    moving.move_batch_to_space,
    arithmetic.fill_with_zeros,
    arithmetic.handle_sign,
    arithmetic.sum_by_doubling,
    arithmetic.prelu_by_relu,
    fourier.join_parts,
    fourier.take_part_first,
    fourier.transform_by_multiplying,
    indexing.update_by_gathering,
    indexing.gather_by_offset,
    indexing.gather_across_batches,
    indexing.reverse_by_gathering,
    indexing.compare_with_positions,
    spatial.pool_by_slicing,
    spatial.pool_squares,
    spatial.fold_depth_into_channels,
    spatial.convolve_each_phase,
    definitions.expand,
    types.compute_in_other_integers.on(ops.Comparison, ops.TensorStridedSlice, ops.TensorTile),
    rewrites.compute_bytes_in_float,
)

TARGET = Target(
    "gpu",
    kernels.KERNELS,
    *kernels.LIMITS,
    format="tflite",
    runtime="gpu",
    fallback=LITERT,
    prefers=Preferences(rounds_hybrid_data=False),
    tuning=(flow.PASS, narrow.PASS, half.PASS),
    faults=faults.FAULTS,
    finishing=(faults.PASS,),
    fixed_shapes=True,
    rewrites=_REWRITES,
    accelerator=True,
)

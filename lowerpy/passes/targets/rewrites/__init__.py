"""Exact rewrites, shared by every target, in the groups that the fitting pass tries them in.

Besides `node`, a rule here may ask for `target`, and for `note`, which puts a remark in the summary.
"""

from lowerpy.passes.rules import rules_in
from lowerpy.passes.targets.rewrites import (
    arithmetic,
    detection,
    fourier,
    general,
    indexing,
    moving,
    quantized,
    ranks,
    sorting,
    spatial,
    types,
)

# For the nodes that rewrites make, and those that read them.
TIDYING = (
    general.fold_new_constants,
    general.move_stored_weights,
    general.merge_reshapes,
    types.merge_casts,
    types.measure_before_casts,
    quantized.merge_reinterpretations,
    quantized.skip_sign_change,
)
# For any node that does not fit.
AVOIDING = (
    general.compute_now,
    general.avoid_empty,
    general.merge_reshapes,
    general.unpack_constants,
    types.merge_casts,
    types.compute_in_float32,
    arithmetic.skip_idle_reduction,
)
# For a node whose rank is too high.
LOWERING_RANK = (
    ranks.merge_eltwise_axes,
    ranks.broadcast_operands,
    ranks.merge_batch_axes,
    ranks.flatten_rows,
    ranks.reduce_run_by_run,
    ranks.view_around_axis,
    ranks.gather_from_view,
    ranks.move_axis_by_axis,
    ranks.broadcast_axis_by_axis,
    ranks.fill_flat,
    ranks.reverse_axis_by_axis,
    ranks.transpose_in_steps,
)
# For a node whose op has no kernel for its types: another spelling first, then another type.
RETYPING = (
    moving.slice_with_strides,
    moving.spell_out_slice,
    moving.slice_without_strides,
    moving.stack_by_concatenating,
    moving.unstack_by_splitting,
    quantized.compute_unsigned,
    quantized.multiply_by_convolving,
    quantized.clamp_by_adding,
    quantized.look_up_stored_rows,
    quantized.quantize_in_two_steps,
    types.cast_int8_by_quantizing,
    types.compute_in_other_integers,
    types.multiply_by_digits,
)
# For a node that nothing milder has helped.
REPLACING = (
    *rules_in(vars(arithmetic)),
    *rules_in(vars(indexing)),
    *rules_in(vars(fourier)),
    sorting.sort_in_a_loop,
    detection.suppress_in_a_loop,
    moving.stack_by_concatenating,
    moving.split_by_slicing,
    moving.reverse_by_slicing,
    moving.pad_by_concatenating,
    moving.mirror_by_gathering,
    moving.tile_by_gathering,
    moving.broadcast_by_multiplying,
    moving.resize_by_gathering,
    moving.rearrange_depth,
    moving.move_space_to_batch,
    moving.move_batch_to_space,
    spatial.pool_by_slicing,
    spatial.pool_squares,
    spatial.fold_depth_into_channels,
    spatial.convolve_each_phase,
    general.expand,
    types.find_maximum_by_digits,
    types.compute_by_digits,
    quantized.scale_by_arithmetic,
    quantized.compute_in_float,
)

"""Shorthand for building graphs. Axes may count from the end, and idle steps are left out."""

from lowerpy.ir.build.axes import (
    concat as concat,
    flipped as flipped,
    inverse as inverse,
    move_axis as move_axis,
    pad as pad,
    reduce as reduce,
    slice_axis as slice_axis,
    squeeze as squeeze,
    total as total,
    transpose as transpose,
    unsqueeze as unsqueeze,
    with_rank as with_rank,
)
from lowerpy.ir.build.elements import (
    activate as activate,
    as_value as as_value,
    at_least as at_least,
    cast as cast,
    clip as clip,
    equal as equal,
    greater as greater,
    less as less,
    maximum as maximum,
    minimum as minimum,
    select as select,
    unequal as unequal,
)
from lowerpy.ir.build.indices import (
    along as along,
    as_index as as_index,
    entry as entry,
    index_at as index_at,
    iota as iota,
    length as length,
    number as number,
    places as places,
    positions as positions,
    vector as vector,
)
from lowerpy.ir.build.known import (
    all_constant as all_constant,
    ints as ints,
    per_channel as per_channel,
    scalar as scalar,
    static_size as static_size,
)
from lowerpy.ir.build.loops import loop as loop
from lowerpy.ir.build.sizing import (
    as_scalar as as_scalar,
    broadcast as broadcast,
    filled as filled,
    flattened as flattened,
    reshape as reshape,
    shaped as shaped,
    sizes as sizes,
)
from lowerpy.ir.build.storage import (
    in_float32 as in_float32,
    keeping_float16 as keeping_float16,
    reinterpret as reinterpret,
    requantize as requantize,
)

"""What the user asks of the quantizer."""

import math
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from lowerpy.errors import InvalidInput
from lowerpy.files import PathLike
from lowerpy.ir import Model, Node
from lowerpy.tools.data import Channels, Data

STATIC_MODES = ("int8", "mixed", "int16")
MODES = (*STATIC_MODES, "w8", "w4", "float16")
# What `mixed` aims for unless it is told, in dB.
DEFAULT_MIN_SQNR = 20.0

_WHAT_TO_GIVE = (
    "give --data a folder of pictures, WAV audio, .npy or .npz files like those that the model "
    "will see; 30 to 300 are enough"
)


class Request(NamedTuple):
    """The options of `convert` that concern quantizing, under the same names."""

    mode: str | None
    data: Data | None = None
    min_sqnr: float | None = None
    keep_float: str | Sequence[str] = ()
    ranges: PathLike | None = None
    save_ranges: PathLike | None = None
    mean: Channels = None
    std: Channels = None
    bgr: bool = False
    progress: bool = False

    @property
    def least_sqnr(self) -> float | None:
        is_default = self.min_sqnr is None and self.mode == "mixed"
        return DEFAULT_MIN_SQNR if is_default else self.min_sqnr

    def check(self) -> None:
        if self.mode not in MODES:
            given = "these options need a mode" if self.mode is None else f"not {self.mode!r}"
            raise InvalidInput(f"--quantize takes {', '.join(MODES)}; {given}")
        if self.min_sqnr is not None and not math.isfinite(self.min_sqnr):
            raise InvalidInput(f"--min-sqnr takes a number of decibels, not {self.min_sqnr}")
        if self.mode not in STATIC_MODES and (self.ranges or self.save_ranges):
            raise InvalidInput(f"{self.mode} leaves activations in float, so it has no ranges")
        if self.data is not None:
            return
        if self.mode == "mixed" or (self.mode in STATIC_MODES and not self.ranges):
            raise InvalidInput(f"{self.mode} needs real samples for calibration: {_WHAT_TO_GIVE}")
        if self.min_sqnr is not None:
            raise InvalidInput(f"--min-sqnr needs samples to measure on: {_WHAT_TO_GIVE}")

    def keeps_float(self, model: Model) -> Callable[[Node], bool]:
        """The test for `keep_float`. A pattern that matches nothing is taken for a slip."""
        patterns = [self.keep_float] if isinstance(self.keep_float, str) else list(self.keep_float)
        for pattern in patterns:
            if not any(_matches(node, pattern) for node in model.all_nodes()):
                raise InvalidInput(
                    f"--keep-float {pattern!r} matches no layer, operator or tensor; it has to "
                    "match a whole name, and * stands for any text"
                )
        return lambda node: any(_matches(node, pattern) for pattern in patterns)


def layer_name(node: Node) -> str:
    """The name by which users know a node."""
    own = next((y.name for y in node.outputs if y.name), node.op.name)
    return (node.origin and node.origin.name) or own


def _matches(node: Node, pattern: str) -> bool:
    tensors = [*node.outputs, *(x for x in node.operands[:2] if x.is_constant)]
    # The layout pass appends the axis order to a tensor's name.
    names = [layer_name(node), node.op.name, *(x.name.partition("@")[0] for x in tensors)]
    names += [node.origin.operator] if node.origin else []
    return any(name == pattern or fnmatchcase(name, pattern) for name in names if name)

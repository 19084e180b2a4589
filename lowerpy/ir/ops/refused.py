"""The stand-in for an operator that could not be imported, so that the rest can be viewed."""

from collections.abc import Mapping
from typing import Any

from lowerpy.ir.op import Op
from lowerpy.ir.types import TensorType
from lowerpy.ir.value import NO_EXTRA, Value


class Refused(Op):
    """Only a lenient load makes one, and no exporter writes one.

    `types` are those that the file declares.
    """

    operator: str
    types: tuple[TensorType, ...]
    reason: str
    options: Mapping[str, Any] = NO_EXTRA

    @property
    def name(self) -> str:
        return self.operator

    def infer(self, *inputs: Value | None) -> list[TensorType]:
        return list(self.types)

    def __hash__(self) -> int:
        return hash(self.operator)

    def __repr__(self) -> str:
        return f"Refused({self.operator!r})"

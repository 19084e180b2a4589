"""What `verify` found."""

from dataclasses import dataclass, field

from lowerpy.errors import printable
from lowerpy.tools.verify.layers import Parting
from lowerpy.tools.verify.measure import Difference


@dataclass
class Verification:
    """True if the models agree. `str` gives the report.

    `runtimes` are those that ran the source and the converted model, and `outputs` each output's
    worst call. `layers` counts the inner tensors compared; `parting` is the first of them that
    differs. `faults` are other reasons to fail, and `notes` what limits the comparison.
    `will_not_run` says why the converted file's own runtime did not run it, if another had to.
    """

    runtimes: tuple[str, str] = ("", "")
    outputs: list[Difference] = field(default_factory=list)
    layers: int = 0
    parting: Parting | None = None
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    will_not_run: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return (
            bool(self.outputs)
            and all(y.ok for y in self.outputs)
            and not (self.parting or self.faults)
        )

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        source, converted = (
            "the interpreter" if name == "numpy" else name for name in self.runtimes
        )
        lines = [f"source on {source}, converted on {converted}"]
        lines += [f"{'ok  ' if y.ok else 'FAIL'}  {y.name!r}: {y}" for y in self.outputs]
        if self.parting:
            lines.append(f"FAIL  the models first part at {self.parting}")
        elif self.layers:
            lines.append(
                f"ok    {self.layers} tensor{'s' * (self.layers != 1)} compared layer by layer"
            )
        lines += [f"FAIL  {fault}" for fault in dict.fromkeys(self.faults)]
        lines += [f"note: {note}" for note in dict.fromkeys(self.notes)]
        lines += [f"warning: {reason}" for reason in dict.fromkeys(self.will_not_run)]
        agree = "The models agree" + ", but the converted one's own runtime does not run it" * bool(
            self.will_not_run
        )
        lines.append(
            f"{agree}."
            if self.ok
            else "The models differ."
            if self.outputs
            else "Nothing was compared."
        )
        return "\n".join(map(printable, lines))

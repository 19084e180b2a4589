"""What `verify` found."""

from dataclasses import dataclass, field
from typing import Literal

from lowerpy.errors import printable
from lowerpy.tools.fidelity import Fidelity
from lowerpy.tools.verify.layers import Parting
from lowerpy.tools.verify.measure import Difference

# The report lists this many layers, of those under this SQNR in dB, and this many branches.
_LISTED, _LOSSLESS = 5, 80


@dataclass
class Verification:
    """True if the models agree. `str` gives the report, and `verdict` one word.

    `runtimes` are those that ran the source and the converted model, and `outputs` each output's
    worst of the `calls`. `layers` counts the inner tensors compared, and `parting` is the first of
    them that differs. `layer_errors` has what each layer loses by itself, by the converted tensor's
    name. `will_not_run` says why the file's runtime refused it, and `faults` are other reasons to
    fail. `unreached` branches and `notes` limit the comparison. `passed_over` counts files that
    were not data.
    """

    runtimes: tuple[str, str] = ("", "")
    outputs: list[Difference] = field(default_factory=list)
    layers: int = 0
    parting: Parting | None = None
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    will_not_run: list[str] = field(default_factory=list)
    layer_errors: dict[str, Fidelity] = field(default_factory=dict)
    unreached: list[str] = field(default_factory=list)
    calls: int = 0
    passed_over: int = 0

    @property
    def verdict(self) -> Literal["agree", "differ", "inconclusive"]:
        if self.parting or self.faults or self.will_not_run or any(y.differs for y in self.outputs):
            return "differ"
        return "agree" if self.outputs and all(y.ok for y in self.outputs) else "inconclusive"

    @property
    def ok(self) -> bool:
        return self.verdict == "agree"

    def __bool__(self) -> bool:
        return self.ok

    def worst_layers(self) -> list[tuple[str, Fidelity]]:
        """The layers that lose most, the worst first."""
        lossy = [layer for layer in self.layer_errors.items() if layer[1].sqnr < _LOSSLESS]
        return sorted(lossy, key=lambda layer: layer[1].sqnr)[:_LISTED]

    def as_dict(self) -> dict[str, object]:
        outputs = [{"ok": y.ok, **y._asdict(), **_figures(y.fidelity)} for y in self.outputs]
        return vars(self) | {
            "ok": self.ok,
            "verdict": self.verdict,
            "outputs": [{key: y[key] for key in y if key != "fidelity"} for y in outputs],
            "parting": self.parting and str(self.parting),
            "layer_errors": {name: each.sqnr for name, each in self.layer_errors.items()},
        }

    def __str__(self) -> str:
        source, converted = (
            "the interpreter" if name == "numpy" else name for name in self.runtimes
        )
        lines = [f"source on {source}, converted on {converted}, {_count(self.calls, 'call')}"]
        for y in self.outputs:
            lines.append(f"{'FAIL' if y.differs else '?' if y.doubt else 'ok':4}  {y.name!r}: {y}")
        if self.parting:
            lines.append(f"FAIL  the first layer that differs is {self.parting}")
        elif self.layers:
            lines.append(f"      {_count(self.layers, 'tensor')} compared layer by layer")
        if worst := self.worst_layers():
            lines.append("      layers with the lowest SQNR:")
            lines += [f"      {each.sqnr:6.1f} dB  {name!r}" for name, each in worst]
        refusals = [f"the converted model does not run: {why}" for why in self.will_not_run]
        lines += [f"FAIL  {fault}" for fault in dict.fromkeys(refusals + self.faults)]
        notes = [*self.notes, *(f"no call reached {branch}" for branch in self.unreached[:_LISTED])]
        if len(self.unreached) > _LISTED:
            notes.append(f"no call reached {len(self.unreached) - _LISTED} more branches")
        if self.passed_over:
            notes.append(f"skipped {_count(self.passed_over, 'other file')} in the data")
        lines += [f"note: {note}" for note in notes]
        return "\n".join(map(printable, [*lines, self._conclusion()]))

    def _conclusion(self) -> str:
        if not self.outputs:
            return "Nothing was compared."
        if self.will_not_run:
            return "The converted model does not run on its runtime."
        if self.verdict == "inconclusive":
            return "The comparison is inconclusive."
        return f"The models {self.verdict}."


def _figures(fidelity: Fidelity | None) -> dict[str, float | None]:
    return {name: getattr(fidelity, name, None) for name in ("sqnr", "cosine", "top1")}


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"

"""What quantizing did, for programs and for the summary."""

from typing import NamedTuple

from lowerpy.tools.quantize.scoring import Score, worst

# Below this many dB an int8 model is seldom of any use.
POOR_SQNR = 10
_OUTPUTS_SHOWN, _LAYERS_BLAMED = 6, 5


class Report(NamedTuple):
    """The outcome of quantizing.

    scores: by output, on the `held_back` samples; empty without data.
    in_float: lines that say what is not computed in integers, and why.
    damage: by layer, worst first, the noise that it puts on the outputs as a share of their power.
    """

    mode: str
    calibrated_on: int
    held_back: int
    scores: dict[str, Score]
    in_float: list[str]
    damage: dict[str, float]

    @property
    def sqnr(self) -> float | None:
        """That of the worst output, in dB."""
        return worst(self.scores) if self.scores else None

    def blame(self) -> str:
        total = sum(self.damage.values())
        layers = [pair for pair in self.damage.items() if pair[1] > 0][:_LAYERS_BLAMED]
        shares = ", ".join(f"{name!r} ({noise / total:.0%})" for name, noise in layers)
        return f"; most of the noise comes from {shares}" if layers else ""

    @property
    def warnings(self) -> list[str]:
        if self.mode != "int8" or worst(self.scores) >= POOR_SQNR:
            return []
        return [
            f"the int8 model reaches only {self.sqnr:.1f} dB{self.blame()}. --quantize mixed gives "
            "such layers more precision"
        ]

    def lines(self) -> list[str]:
        lines = [f"quantized to {self.mode}"]
        if self.held_back:
            lines[0] += f" with {self.calibrated_on} samples; on {self.held_back} others:"
        elif self.scores:
            lines[0] += "; on the calibration data itself, since there is no more:"
        ranked = sorted(self.scores.items(), key=lambda pair: worst(dict([pair])))
        lines += [f"  {name}: {score}" for name, score in ranked[:_OUTPUTS_SHOWN]]
        if len(ranked) > _OUTPUTS_SHOWN:
            lines.append(f"  and {len(ranked) - _OUTPUTS_SHOWN} better outputs")
        return lines + [f"in float: {line}" for line in self.in_float]

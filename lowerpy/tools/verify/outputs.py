"""Judge one output over many calls."""

from collections.abc import Sequence

import numpy as np

from lowerpy.ir import Array, Value
from lowerpy.tools.fidelity import MASKED, Fidelity
from lowerpy.tools.verify.detections import Pair
from lowerpy.tools.verify.interface import End
from lowerpy.tools.verify.measure import (
    LEAST_SCALE,
    Difference,
    Precision,
    by_part,
    by_slice,
    comparable,
    difference,
    errors,
    magnitudes,
    peak,
    step_of,
    stored_behind,
)

# An error counts as rounding up to this many times what disturbed rounding does to the source.
NOISE_FACTOR = 3
# An allowance of this share of the peak would let an output of nearly nothing pass.
WIDE = 0.5
# A part is faint if it stays this many times below the peak, and is lost below this SQNR in dB.
FAINT, LOST_SQNR = 30, 3
# Faint parts count from this magnitude, which is the least score that a detector would report.
_LEAST_SCORE = 0.05


class OutputCheck:
    """Compares an output call by call, and keeps the worst."""

    def __init__(self, name: str, end: End, tolerance: float) -> None:
        stored = stored_behind(end.source)
        if stored.dtype is end.source.dtype is end.converted.dtype and not end.source.quant:
            # ONNX gives quantized results as plain integers, which may still be a step apart.
            self.source = Value(end.source.type.with_dtype(stored.dtype, stored.quant))
        else:
            self.source = end.source
        self.name, self.end, self.tolerance = name, end, tolerance
        self.step = step_of(
            *(stored_behind(x) if x.dtype.is_float else x for x in (self.source, end.converted))
        )
        # A classifier's scores may fill a small part of their range, and a step is a share of that.
        steps = (
            tolerance * 2**end.converted.dtype.bits
            if self.step and end.converted.dtype.is_integer
            else 0
        )
        self.least = self.step * max(steps, 1.5) if tolerance else 0
        self.calls: list[Difference] = []
        self.fidelity, self.faint = Fidelity(), Fidelity()

    def pair(self, expected: Array, found: Array) -> Pair:
        """The output as both models stored it, in real numbers and one layout."""
        end = self.end
        if end.is_turned(expected.shape, found.shape) and (
            end.turned or expected.shape != found.shape
        ):
            found = np.moveaxis(found, -1, 1)
        a, b = comparable(self.source, expected, end.converted, found)
        if end.source.dtype is not end.converted.dtype and a.dtype.kind in "iub":
            a = a.astype(np.int64 if b.dtype.kind == "i" else b.dtype)  # It has been retyped.
        return a, b

    def difference(self, pair: Pair, noise: float | Array = 0) -> Difference:
        least = np.maximum(self.least, NOISE_FACTOR * noise)
        y = difference(self.name, *pair, self.tolerance, least)
        if y.differs or pair[0].dtype.kind not in "fc":
            return y
        top = peak(pair[0])
        is_slight = y.error <= max(self.tolerance * top, 2.5 * self.step)
        is_in_mask = y.allowed >= -MASKED * self.tolerance > 0
        if is_slight or is_in_mask or max(y.allowed, 2 * y.error) < WIDE * top:
            return y
        return y._replace(doubt=f"that proves nothing where the output peaks at {top:.3g}")

    def excused(self, pair: Pair, shaken: Sequence[Pair], is_ranked: bool) -> Difference:
        """The difference, with an allowance for what other rounding does to the source."""
        expected, y = pair[0], self.difference(pair)
        if is_ranked:
            # A tie moves a few elements far, so those are counted and not measured.
            moved = max(self.difference(other).share for other in shaken)
            if y.share > NOISE_FACTOR * moved:
                return y
            doubt = f"near ties decide {y.share:.0%} of it" if y.share > WIDE / 2 else ""
            return y._replace(allowed=np.inf, mismatch="", doubt=doubt)
        if y.mismatch or expected.dtype.kind not in "fc":
            return y
        moves = [errors(a, b) for a, b in shaken if a.shape == b.shape == expected.shape]
        if not moves:
            return y
        return self.difference(pair, by_part(magnitudes(np.max(moves, 0)), magnitudes(expected)))

    def add(self, y: Difference, pair: Pair) -> None:
        self.calls.append(y)
        expected, found = pair
        if expected.dtype.kind == found.dtype.kind in "fc" and expected.shape == found.shape:
            # Rows that pad a shorter list of detections are counted by `share`.
            is_listed = ~(np.isnan(expected) | np.isnan(found))
            is_padded = y.allowed == np.inf and not is_listed.all()
            self.fidelity.add(*((expected[is_listed], found[is_listed]) if is_padded else pair))
            sizes = magnitudes(expected)
            is_faint = (by_slice(sizes) * FAINT < peak(expected)) & (sizes >= _LEAST_SCORE)
            self.faint.add(expected[is_faint], found[is_faint])

    def verdict(self, has_layers: bool, has_gap: bool) -> Difference:
        """The worst call. Doubt stands unless most calls are free of it."""
        calls = self.calls
        if has_layers:  # An output that is all but zero is settled by the layers before it.
            floor = self.tolerance * LEAST_SCALE
            calls = [
                y._replace(doubt="") if y.error <= floor and y.allowed < np.inf else y
                for y in calls
            ]
        if 2 * sum(bool(y.doubt) for y in calls) < len(calls):
            calls = [y for y in calls if not y.doubt]
        worst = max(calls, key=lambda y: (y.differs, bool(y.doubt), y.error))
        is_coarse = self.tolerance == Precision.QUANTIZED and worst.error > 1.5 * self.step
        if has_gap and is_coarse and worst.ok:  # That tolerance counts on the layers being checked.
            worst = worst._replace(doubt="the layers that would explain that were not compared")
        return worst._replace(fidelity=self._measured)

    def verdict_by_sqnr(self, least: float, is_real_data: bool, is_ranked: bool) -> Difference:
        """For a model that is meant to round: whether enough of the signal is left."""
        worst = max(self.calls, key=lambda y: (bool(y.mismatch), y.error))
        y = Difference(self.name, worst.error, np.inf, fidelity=self._measured)
        share, reason = float(np.mean([y.share for y in self.calls])), ""
        if worst.mismatch and not is_ranked:
            return worst
        if is_ranked or not self._measured:
            reason = f"{share:.0%} of its elements differ" if share > WIDE else ""
        elif self.fidelity.sqnr < least:
            reason = f"its SQNR is under {least:g} dB"
        elif self.faint.sqnr < LOST_SQNR:
            reason = f"its small values are lost beside its large ones ({self.faint.sqnr:.1f} dB)"
        if reason and not is_real_data:
            return y._replace(doubt=f"{reason}, but on generated inputs; give --data")
        return y._replace(mismatch=reason)

    @property
    def _measured(self) -> Fidelity | None:
        return self.fidelity if self.fidelity != Fidelity() else None

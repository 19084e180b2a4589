"""How faithful a tensor is to its reference over many samples: SQNR, cosine and top-1 agreement."""

import math
from dataclasses import dataclass

import numpy as np

from lowerpy.ir import Array

# Scores this far below zero stand for minus infinity, and would drown the others.
MASKED = -1e8


@dataclass
class Fidelity:
    """Running sums over pairs of tensors in real numbers. No tensor is kept."""

    signal: float = 0
    noise: float = 0
    energy: float = 0
    rows: int = 0
    agreeing: int = 0

    def add(self, expected: Array, found: Array) -> None:
        """Count one sample. Infinities, NaN and masked scores count only where the two differ."""
        if expected.shape != found.shape:
            self.noise = math.inf
            return
        if is_scores(expected):
            same = expected.argmax(-1) == found.argmax(-1)
            self.rows += same.size
            self.agreeing += int(same.sum())
        wide = np.result_type(expected, found, np.float64)
        a, b = expected.astype(wide).ravel(), found.astype(wide).ravel()
        plain = np.isfinite(a) & np.isfinite(b) & (a.real > MASKED)
        if not plain.all():
            if not np.allclose(a[~plain], b[~plain], rtol=1e-2, equal_nan=True):
                self.noise = math.inf
            a, b = a[plain], b[plain]
        self.signal += _power(a)
        self.energy += _power(b)
        self.noise += _power(a - b)

    @property
    def sqnr(self) -> float:
        """The signal-to-noise ratio in dB: infinite if nothing differs."""
        if not self.noise:
            return math.inf
        ratio = self.signal / self.noise
        return 10 * math.log10(ratio) if ratio > 0 else -math.inf

    @property
    def cosine(self) -> float:
        if not (self.signal and self.energy) or self.noise == math.inf:
            return float(not self.noise)
        product = (self.signal + self.energy - self.noise) / 2
        return min(product / math.sqrt(self.signal) / math.sqrt(self.energy), 1)

    @property
    def top1(self) -> float | None:
        """The share of rows with the same best class, or None if these are not class scores."""
        return self.agreeing / self.rows if self.rows else None

    def __str__(self) -> str:
        top1 = "" if self.top1 is None else f", top-1 {self.top1:.1%}"
        return f"SQNR {self.sqnr:.1f} dB, cosine {self.cosine:.5f}{top1}"


def is_scores(array: Array) -> bool:
    """Whether the last axis looks like classes: a row for each sample, or rows that add up to 1."""
    if array.dtype.kind != "f" or not array.size or array.ndim == 0 or array.shape[-1] < 2:
        return False
    if array.ndim <= 2 or array.size == array.shape[-1] or array.shape[-1] >= 1000:
        return True
    return bool(array.min() >= 0 and np.allclose(array.sum(-1), 1, atol=0.05))


def _power(x: Array) -> float:
    return float(np.vdot(x, x).real)

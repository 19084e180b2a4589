"""What differs between two models, in any formats."""

from lowerpy.tools.diff.differences import KINDS as KINDS, Difference as Difference, diff as diff

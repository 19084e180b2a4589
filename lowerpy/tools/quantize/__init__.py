"""Quantize a float model as part of a conversion."""

from lowerpy.tools.quantize.frame import quantize as quantize
from lowerpy.tools.quantize.report import Report as Report
from lowerpy.tools.quantize.request import Request as Request

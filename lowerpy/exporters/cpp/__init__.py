"""The portable C++ back end."""

from lowerpy.exporters.cpp.backend import BACKEND as BACKEND, EMBEDDED as EMBEDDED

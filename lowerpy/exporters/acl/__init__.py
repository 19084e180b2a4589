"""The Arm Compute Library back end. What a layer declines is left to the portable kernels."""

from lowerpy.exporters.acl.layers import backend as backend

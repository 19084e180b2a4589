"""Check that a converted model computes what its source does."""

from lowerpy.tools.verify.checking import verify as verify, verify_conversion as verify_conversion
from lowerpy.tools.verify.report import Verification as Verification

"""Run a model file on LiteRT, onert or onnxruntime, in a child process."""

from lowerpy.tools.runtimes.sessions import (
    Call as Call,
    RuntimeFailed as RuntimeFailed,
    call as call,
    is_installed as is_installed,
)

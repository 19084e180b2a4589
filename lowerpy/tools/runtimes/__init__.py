"""Run a model file on a real runtime, in a child process."""

from lowerpy.tools.runtimes.sessions import (
    RuntimeFailed as RuntimeFailed,
    call as call,
    is_installed as is_installed,
    latencies as latencies,
    layer_times as layer_times,
)
from lowerpy.tools.runtimes.table import RUNTIMES as RUNTIMES, Runtime as Runtime
from lowerpy.tools.runtimes.worker import Call as Call, LayerTime as LayerTime

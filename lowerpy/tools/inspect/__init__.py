"""What a model holds, what it costs, and what a target cannot run."""

from lowerpy.tools.inspect.summary import Summary as Summary, inspect as inspect

"""Convert a whole tree of models, in parallel and only where something changed."""

from lowerpy.tools.migrate.trees import Migration as Migration, migrate as migrate

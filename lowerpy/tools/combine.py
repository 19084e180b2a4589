"""Put several models, or one at several shapes, into one model as its signatures."""

from collections.abc import Mapping

from lowerpy.errors import InvalidInput, Unsupported
from lowerpy.files import PathLike
from lowerpy.ir import Model, ops
from lowerpy.ir.entries import Entry
from lowerpy.ir.graph import default_signature
from lowerpy.tools.convert import as_model


def combine(sources: Mapping[str, Model | PathLike]) -> Model:
    """A model with a signature for each source, under its key. The first is the main graph.

    Equal weights are stored once when the model is written. `input_shapes` reaches one signature's
    input as "KEY:NAME". Metadata is that of the first source. The sources are not changed.
    """
    models = {key: as_model(source) for key, source in sources.items()}
    if not models or not all(key and isinstance(key, str) for key in models):
        raise InvalidInput("combining takes at least one model, and a name for each")
    whole = next(iter(models.values())).copy()
    whole.graphs, whole.signatures, whole.notes = [], [], []
    for key, model in models.items():
        if len(model.graphs) > 1:
            raise InvalidInput(f"{key!r} has several entry points already")
        # A runtime finds variables by name in the whole file, so two models' would be one.
        if len(models) > 1 and any(isinstance(n.op, ops.VariableHandle) for n in model.all_nodes()):
            raise Unsupported(f"{key!r} has variables; convert it with --state io first")
        signature = [*Entry(model, 0).signatures, default_signature(model.main)][0]
        whole.signatures.append(signature._replace(key=key, graph=len(whole.graphs)))
        model.main.name, model.main.stored = key, None
        whole.graphs.append(model.main)
        whole.notes += model.notes
        if model.format != whole.format:
            whole.format = ""
    states = tuple(state for model in models.values() for state in model.extra.get("sources", ()))
    whole.extra = {**whole.extra, "sources": states}
    return whole

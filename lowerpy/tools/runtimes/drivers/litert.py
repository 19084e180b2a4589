"""Drive LiteRT's interpreter, with or without XNNPACK."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from lowerpy.tools.runtimes.worker import Answer, Call


def run(
    litert: Any, path: str, calls: Iterable[Call], inner: Sequence[str], xnnpack: bool = True
) -> Iterator[Answer]:
    resolvers = litert.OpResolverType
    resolver = (
        resolvers.AUTO if xnnpack and not inner else resolvers.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    )
    model = litert.Interpreter(
        path,
        num_threads=1,
        experimental_op_resolver_type=resolver,
        experimental_preserve_all_tensors=bool(inner),
    )

    def read(slot: dict[str, Any], graph: int = 0) -> Any:
        empty = 0 in slot["shape"]
        return (
            np.zeros(slot["shape"], slot["dtype"])
            if empty
            else model.get_tensor(slot["index"], graph)
        )

    for signature, inputs in calls:
        graph = 0
        if signature is None:
            slots = list(zip(model.get_input_details(), inputs, strict=True))
            for slot, x in slots:
                if tuple(slot["shape"]) != x.shape:
                    model.resize_tensor_input(slot["index"], x.shape)
            model.allocate_tensors()
            for slot, x in slots:
                if x.size:
                    model.set_tensor(slot["index"], x)
            model.invoke()
            outputs = [(slot["name"], read(slot)) for slot in model.get_output_details()]
        else:
            runner = model.get_signature_runner(signature)
            outputs, graph = list(runner(**inputs).items()), runner._subgraph_index
        wanted = set(inner)
        details = model.get_tensor_details(graph) if inner else []
        yield (
            outputs,
            {slot["name"]: read(slot, graph) for slot in details if slot["name"] in wanted},
        )

"""The order in which a subgraph's operators can run."""

from collections.abc import Sequence

from lowerpy.errors import InvalidModel, Unsupported
from lowerpy.formats.schema import Table
from lowerpy.importers.tflite.source import item


def execution_order(subgraph: Table) -> Sequence[int]:
    """The file's order, except that an operator moves up where another needs its result."""
    operators, tensors = subgraph.get("operators", []), subgraph.get("tensors", [])

    def name(index: int) -> str:
        return repr(tensors[index].get("name", index))

    writers = dict.fromkeys(subgraph.get("inputs", ()), -1)
    for position, operator in enumerate(operators):
        for index in operator.get("outputs", ()):
            item(tensors, index, f"operator {position}: tensor")
            if index in writers:
                raise InvalidModel(
                    f"tensor {name(index)} is written twice, or is both an input and a result"
                )
            writers[index] = position

    order: list[int] = []
    done, entered = {-1}, set()
    pending = list(reversed(range(len(operators))))
    while pending:
        if (position := pending[-1]) in done:
            pending.pop()
            continue
        early = [x for x in operators[position].get("inputs", ()) if writers.get(x, -1) not in done]
        if not early:
            done.add(position)
            order.append(position)
        entered.add(position)
        for index in reversed(early):
            if tensors[index]["is_variable"]:
                raise Unsupported(
                    f"the variable {name(index)} is read, and then written as a result"
                )
            if writers[index] in entered:
                raise InvalidModel(f"the graph has a cycle: tensor {name(index)} depends on itself")
            pending.append(writers[index])
    return order

"""Metadata. What refers to tensors or operators by index holds only for the source's order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowerpy.errors import Unsupported
from lowerpy.formats.extras import MEMORY_PLAN, MEMORY_PLAN_HEADER, UNPLANNED, spelled
from lowerpy.formats.releases import raised_minimum
from lowerpy.formats.schema import Table
from lowerpy.ir import Array, Graph, Model, Node, Value, described, ops

# Hints for runtimes and profilers, which do without them but are misled by stale ones.
_BY_OPERATOR_INDEX = {"model_control_dependencies", "ONE_op_table", "ONE_execution_plan_table"}


class Written(NamedTuple):
    """A graph, with its operators and tensors in the order that the file has them."""

    graph: Graph
    nodes: Sequence[Node]
    values: Sequence[Value]
    tables: Sequence[Table]

    @property
    def keeps_schedule(self) -> bool:
        """Whether the source's operators run in their order, on tensors of the same sizes."""
        positions = [node.stored and node.stored.position for node in self.nodes]
        resized = any(
            value.extra.get("planned_shape", ()) != tuple(table["shape"])
            for value, table in zip(self.values, self.tables)
            if "offset" in value.extra
        )
        count = self.graph.stored.operators if self.graph.stored else 0
        return positions == list(range(count)) and not resized


def entries(
    model: Model, subgraphs: Sequence[Written], added: Sequence[tuple[str, int]]
) -> list[tuple[str, Array]]:
    """The model's metadata, as it is true of `subgraphs` and of the `added` operator versions.

    What has to go is told in `model.notes`.
    """
    kept = []
    for name, content in model.metadata:
        if name == "min_runtime_version" and added:
            content = raised_minimum(bytes(content), added)
        raw = np.frombuffer(content, np.uint8)
        if name == MEMORY_PLAN or name in _BY_OPERATOR_INDEX:
            in_place = all(
                written.graph.stored and written.graph.stored.position == at
                for at, written in enumerate(subgraphs)
            )
            if not (in_place and all(written.keeps_schedule for written in subgraphs)):
                _check_plan_can_go(subgraphs)
                model.notes.append(
                    f"left out the metadata {name}, which described the source's operators"
                )
                continue
        if name == described.METADATA and _has_other_interface(model):
            from lowerpy.exporters.flatbuffer.described import kept_true

            if (edited := kept_true(bytes(content), model.extra[name], model.main)) is None:
                model.notes.append(f"left out the metadata {name}, which is damaged and outdated")
                continue
            raw = np.frombuffer(edited, np.uint8)
        if name == MEMORY_PLAN:
            offsets = [
                value.extra.get("offset", UNPLANNED)
                for written in subgraphs
                for value in written.values
            ]
            header = raw.view(np.int32)[: MEMORY_PLAN_HEADER - 1]
            raw = np.array([*header, len(offsets), *offsets], np.int32)
        kept.append((name, raw))
    return kept


def _has_other_interface(model: Model) -> bool:
    def facts(interface: described.Interface) -> list[object]:
        return [
            [
                (end.name, end.first_name, end.type.with_shape(None), spelled(end.type.shape))
                for end in ends
            ]
            for ends in interface
        ]

    before = model.extra.get(described.METADATA)
    return before is not None and facts(before) != facts(described.interface_of(model.main))


def _check_plan_can_go(subgraphs: Sequence[Written]) -> None:
    """An accelerator's compiled program has the plan's addresses built in."""
    for node in (node for written in subgraphs for node in written.nodes):
        is_custom = isinstance(node.op, ops.Opaque) and node.op.custom
        if is_custom and any("offset" in value.extra for value in (*node.operands, *node.outputs)):
            raise Unsupported(
                f"{node} may depend on the offline memory plan, which no longer fits the graph; "
                "convert with --target generic --no-optimize"
            )

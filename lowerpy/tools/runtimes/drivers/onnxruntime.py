"""Drive onnxruntime so that it computes what a file says, or a part of that."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lowerpy.tools.runtimes.worker import Answer, Call, LayerTime


def run(
    onnxruntime: Any,
    path: str,
    calls: Iterable[Call],
    inner: Sequence[str],
    may_overflow: bool = False,
    rounds_inside: bool = False,
) -> Iterator[Answer]:
    session = None
    for _, inputs in calls:
        if session is None:
            source = _edited(path, inputs, inner) if inner or rounds_inside else path
            session = _session(onnxruntime, source, _options(onnxruntime, path, may_overflow))
        results = _results(session, inputs)
        yield ([], dict(results)) if inner else (results, {})


def layer_times(
    onnxruntime: Any, path: str, calls: Iterable[Call], **unused: bool
) -> Iterator[LayerTime]:
    options = _options(onnxruntime, path, may_overflow=False)
    options.enable_profiling = True
    session = _session(onnxruntime, path, options)
    for _, inputs in calls:
        _results(session, inputs)
    with open(session.end_profiling(), "rb") as file:
        events = json.load(file)
    for event in events:
        if event["name"].endswith("_kernel_time"):
            name = event["name"].removesuffix("_kernel_time")
            yield (name, event["args"]["op_name"]), event["dur"] / 1e6


def _options(onnxruntime: Any, path: str, may_overflow: bool) -> Any:
    options = onnxruntime.SessionOptions()
    # Its optimisers swap in kernels that compute something slightly different from what the file
    # says.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if may_overflow:  # The cure is itself an optimiser, which makes the weights uint8.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.add_session_config_entry("session.x64quantprecision", "1")
        options.add_session_config_entry("session.disable_quant_qdq", "1")
    options.intra_op_num_threads = 1
    folder = os.path.dirname(path)
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    return options


def _session(onnxruntime: Any, source: str | bytes, options: Any) -> Any:
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def _results(session: Any, inputs: Any) -> list[tuple[str, Any]]:
    if not isinstance(inputs, dict):
        inputs = {slot.name: x for slot, x in zip(session.get_inputs(), inputs, strict=True)}
    return [(slot.name, y) for slot, y in zip(session.get_outputs(), session.run(None, inputs))]


def _edited(path: str, inputs: dict[str, Any], outputs: Sequence[str]) -> bytes:
    import onnx

    model = onnx.load(path, format="protobuf", load_external_data=False)
    # The level lets a kernel round its data to 8 bits, and leaves it free not to.
    for node in _all_nodes(model.graph):
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 0
    if outputs:
        _cut(onnx, model.graph, inputs, outputs)
        model.ir_version = max(model.ir_version, 4)  # Before it, every weight was an input too.
    return bytes(model.SerializeToString())


def _all_nodes(*graphs: Any) -> Iterator[Any]:
    for node in (node for graph in graphs for node in graph.node):
        yield node
        yield from _all_nodes(*_subgraphs(node))


def _subgraphs(node: Any) -> list[Any]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _cut(onnx: Any, graph: Any, inputs: dict[str, Any], outputs: Sequence[str]) -> None:
    """Keep what leads from these tensors to those, at any sizes."""
    makers = {name: at for at, node in enumerate(graph.node) for name in node.output if name}
    weights = {tensor.name for tensor in graph.initializer}
    outputs = [y for y in dict.fromkeys(outputs) if y in makers or y in inputs or y in weights]
    needed, kept = list(outputs), set()
    for name in needed:
        if name in makers and name not in inputs and makers[name] not in kept:
            kept.add(makers[name])
            node = graph.node[makers[name]]
            needed += [x for one in (node, *_all_nodes(*_subgraphs(node))) for x in one.input]
            needed += [y.name for branch in _subgraphs(node) for y in branch.output]
    for at in reversed(range(len(graph.node))):
        if at not in kept:
            del graph.node[at]
    for node in graph.node:  # A node may still be needed for another of its results.
        node.output[:] = [f"{y} (replaced)" if y in inputs else y for y in node.output]
    for field in ("input", "output", "value_info"):
        graph.ClearField(field)
    for name, x in inputs.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(name, element, None))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)

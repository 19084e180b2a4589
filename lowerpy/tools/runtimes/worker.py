"""The child process that drives LiteRT, onert and onnxruntime, which crash on files that they
dislike.

It reads the name of a job's folder from each line of its input, and answers with an exit code. Each
job runs in a fork, so that a runtime is imported once and a job cannot damage the memory of the
next.
"""

import importlib
import os
import pickle
import select
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

MODULES = {
    "litert": "ai_edge_litert.interpreter",
    "litert-builtin": "ai_edge_litert.interpreter",
    "onert": "onert.native.libnnfw_api_pybind",
    "onnxruntime": "onnxruntime",
}

# A signature's key, or None for the main graph, and inputs by position or by name.
Call = tuple[str | None, Any]
# The outputs by name, in order, and the inner tensors that were asked for.
Answer = tuple[list[tuple[str, Any]], dict[str, Any]]


def _litert(
    litert: Any, path: str, calls: Sequence[Call], inner: Sequence[str], xnnpack: bool = True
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


def _onert(onert: Any, path: str, calls: Sequence[Call], inner: Sequence[str]) -> Iterator[Answer]:
    # onert's Python wrapper fails on scalar and uint8 inputs and on resizing; its native session
    # does not.
    session = onert.infer.nnfw_session(path, "cpu")
    session.set_prepare_config(onert.prepare_config.ENABLE_INTERNAL_OUTPUT_ALLOC)
    for number, (_, inputs) in enumerate(calls):
        for index, x in enumerate(inputs):
            info = session.input_tensorinfo(index)
            if x.ndim and tuple(info.dims) != x.shape:
                info.dims = list(x.shape)
                session.set_input_tensorinfo(index, info)
        if number == 0:
            session.prepare()
        borrowed = [np.array(x, order="C") for x in inputs]
        for index, x in enumerate(borrowed):
            session.set_input(index, x)
        session.run()
        yield (
            [("", np.array(session.get_output(index))) for index in range(session.output_size())],
            {},
        )


def _onnxruntime(
    onnxruntime: Any, path: str, calls: Sequence[Call], inner: Sequence[str], may_overflow: bool
) -> Iterator[Answer]:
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
    source = _onnx_part(path, calls[0][1], inner) if inner else path
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    for _, inputs in calls:
        if not isinstance(inputs, dict):
            inputs = {slot.name: x for slot, x in zip(session.get_inputs(), inputs, strict=True)}
        results = [
            (slot.name, y) for slot, y in zip(session.get_outputs(), session.run(None, inputs))
        ]
        yield ([], dict(results)) if inner else (results, {})


def _onnx_part(path: str, inputs: dict[str, Any], outputs: Sequence[str]) -> bytes:
    """What leads from these tensors to those, at any sizes."""
    import onnx
    from onnx.helper import make_tensor_value_info, np_dtype_to_tensor_dtype

    model = onnx.load(path, format="protobuf", load_external_data=False)
    graph = model.graph
    made = {
        *inputs,
        *(name for node in graph.node for name in node.output),
        *(y.name for y in graph.output),
    }
    outputs = [name for name in dict.fromkeys(outputs) if name in made]
    for field in ("input", "output", "value_info"):
        graph.ClearField(field)
    graph.input.extend(
        make_tensor_value_info(k, np_dtype_to_tensor_dtype(x.dtype), None)
        for k, x in inputs.items()
    )
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs if name not in inputs)
    model.ir_version = max(model.ir_version, 4)  # Before it, every weight had to be an input too.
    return onnx.utils.Extractor(model).extract_model(list(inputs), outputs).SerializeToString()


_DRIVERS: dict[str, Callable[..., Iterator[Answer]]] = {
    "litert": _litert,
    "litert-builtin": lambda *job: _litert(*job, xnnpack=False),  # type: ignore[misc]
    "onert": _onert,
    "onnxruntime": _onnxruntime,
}


def _do_job(runtime: str, folder: Path) -> int:
    """Write the answers, or the reason that there are none to the log."""
    with open(folder / "log", "wb") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
    try:
        job = pickle.loads((folder / "job").read_bytes())
        answers = list(_DRIVERS[runtime](importlib.import_module(MODULES[runtime]), *job))
        with open(folder / "answers", "wb") as file:
            pickle.dump(answers, file, pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        print(" ".join(str(error).split()), file=sys.stderr, flush=True)
        return 1
    return 0


def _do_job_in_fork(runtime: str, folder: Path) -> int:
    ended, alive = os.pipe()
    if (child := os.fork()) == 0:
        os._exit(_do_job(runtime, folder))
    os.close(alive)
    # The caller writes nothing while it waits, so its pipe stirs only if it has died.
    if ended not in select.select([ended, sys.stdin], [], [])[0]:
        os.kill(child, signal.SIGKILL)
        sys.exit()
    os.close(ended)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _serve(runtime: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    importlib.import_module(MODULES[runtime])
    for line in sys.stdin.buffer:
        folder = Path(os.fsdecode(line.rstrip()))
        code = _do_job_in_fork(runtime, folder) if hasattr(os, "fork") else _do_job(runtime, folder)
        print(code, file=replies, flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1])

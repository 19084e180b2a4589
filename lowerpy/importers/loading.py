"""Read a model file of any format, which its content tells."""

import mmap
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from lowerpy.errors import InvalidInput, InvalidModel, within
from lowerpy.files import FileState, PathLike, map_file
from lowerpy.ir import Model, edit

# ONNX has no magic number, but a file begins with the protobuf tag of one of the model's fields.
_ONNX_FIRST_BYTES = b"\x08\x12\x1a\x22\x28\x32\x3a\x42\x72"
_FROM_TENSORFLOW = "convert it to TFLite with tf.lite.TFLiteConverter first"
_FROM_PYTORCH = "export it with torch.onnx.export first"
# What people mistake for a model, by its first bytes.
_OTHER_FILES = (
    (rb"version https://git-lfs", "a Git LFS pointer, not the model; run `git lfs pull`"),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|\?xml|head|!--)",
        "a web page, not a model; download the raw file",
    ),
    (rb"\x89HDF", f"a Keras HDF5 file; {_FROM_TENSORFLOW}"),
    (rb"PK\x03\x04.{26}(metadata|config)\.json", f"a Keras file; {_FROM_TENSORFLOW}"),
    (
        rb"PK\x03\x04.{26}.{0,200}(data\.pkl|/data/|/archive_format|/version)",
        f"a PyTorch file; {_FROM_PYTORCH}",
    ),
    (rb"\x80[\x02-\x05]", f"a Python pickle, such as PyTorch saves; {_FROM_PYTORCH}"),
    (
        rb".{3}\x00{5}\{\"",
        f"a safetensors file, which holds only weights; load its model and {_FROM_PYTORCH}",
    ),
    (rb"PK\x03\x04|\x1f\x8b", "an archive; unpack it and name the model inside"),
    (rb"\x08\x01\x12.{1,5}\n.{1,3}\x12", f"a TensorFlow SavedModel; {_FROM_TENSORFLOW}"),
    (rb".{4}ORTM", "in onnxruntime's own format; use the .onnx file that it was made from"),
    (rb"GGUF", "a GGUF file, which holds only weights"),
)


def load(
    path: PathLike,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    *,
    lenient: bool = False,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
) -> Model:
    """Import a TFLite, circle or ONNX file.

    Weights stay in the file, so a model whose file has been written to since is refused.

    `input_shapes` lets an ONNX model be typed at fixed sizes from the start. With `lenient`, its
    unsupported operators become `Refused` nodes, so that it can be looked at, cut or mended by a
    rule. `inputs` and `outputs` keep only the part between the tensors that the file names so.
    """
    path = model_file(Path(path))
    state, content = FileState.of(path), map_file(path)
    with within(path):
        if content[4:8] in (b"TFL3", b"CIR0"):
            from lowerpy.importers import tflite

            model = tflite.read(content)
        else:
            _refuse_other_files(content, path)
            from lowerpy.importers import onnx

            model = onnx.read(content, path, input_shapes or {}, lenient, inputs, outputs)
    states = [state, *map(FileState.of, model.extra.get("files", ()))]
    model.extra = {**model.extra, "sources": tuple(filter(None, states))}
    if inputs or outputs:
        edit.cut(model, inputs or None, outputs or None)
    return model


def require_unchanged(model: Model) -> None:
    """Raise if a file that holds the model's weights has been written to since it was loaded."""
    for state in model.extra.get("sources", ()):
        state.require_unchanged()


def model_file(path: Path) -> Path:
    """`path`, or the model inside it if it is an nnpackage folder."""
    if not path.is_dir():
        return path
    if (path / "saved_model.pb").exists():
        raise InvalidModel(f"{path} is a TensorFlow SavedModel; {_FROM_TENSORFLOW}")
    import json

    try:
        (name,) = json.loads((path / "metadata" / "MANIFEST").read_bytes())["models"]
        return path / str(name)
    except (OSError, ValueError, LookupError, TypeError):
        raise InvalidInput(f"{path} is a folder, and not an nnpackage of one model") from None


def _refuse_other_files(content: mmap.mmap, path: Path) -> None:
    head = content[:256]
    if path.name == "saved_model.pb":
        raise InvalidModel(f"this is a TensorFlow SavedModel; {_FROM_TENSORFLOW}")
    # ONNX files nearly always begin with their IR version, which is never 1 in practice.
    if head[0] == 0x08 and head[1:2] != b"\x01":
        return
    for pattern, what in _OTHER_FILES:
        if re.match(pattern, head, re.DOTALL):
            raise InvalidModel(f"this is {what}")
    if head[0] not in _ONNX_FIRST_BYTES:
        raise InvalidModel("this is not a TFLite, circle or ONNX model")

"""The numbers that calibration chooses, and the JSON file that holds them."""

import json
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lowerpy.errors import InvalidInput, within
from lowerpy.files import PathLike, replacing
from lowerpy.ir import Array, DType, Model, Value
from lowerpy.tools.quantize.observe import width
from lowerpy.tools.quantize.request import layer_name

VERSION = 1


class Calibration(NamedTuple):
    """By tensor: its least and greatest value once its channels are multiplied by `factors`, and
    the means of the channels that a layer reads, for bias correction. `in_float` has the results
    that the data speaks against rounding, with the reason.
    """

    ranges: dict[Value, Array]
    factors: dict[Value, Array]
    means: dict[Value, Array]
    in_float: dict[Value, str]


def _by_name(model: Model) -> dict[str, Value]:
    """Every float activation under a name of its own."""
    found, counts = {}, Counter[str]()
    for graph in model.all_graphs():
        outputs = dict(zip(graph.outputs, graph.output_names))
        for x in graph.values():
            if x.dtype is DType.FLOAT32 and not x.is_constant:
                name = outputs.get(x) or x.name or (layer_name(x.node) if x.node else "input")
                counts[name] += 1
                found[name if counts[name] == 1 else f"{name}#{counts[name]}"] = x
    return found


def save(calibration: Calibration, model: Model, path: PathLike) -> None:
    """Each tensor gets a line, so that the file can be edited and compared."""
    sections, tensors = [f'"version": {VERSION}'], _by_name(model)
    for title, section in calibration._asdict().items():
        entries = {name: _entry(title, section[x]) for name, x in tensors.items() if x in section}
        lines = [f"\n    {json.dumps(name)}: {json.dumps(own)}" for name, own in entries.items()]
        sections.append(f'"{title}": {{{",".join(lines)}\n  }}')
    with replacing(Path(path)) as file:
        file.write(("{\n  " + ",\n  ".join(sections) + "\n}\n").encode())


def _entry(title: str, content: Any) -> Any:
    if title == "in_float":
        return content
    numbers = [float(str(number)) for number in content.astype(np.float32)]
    return dict(zip(("min", "max"), numbers)) if title == "ranges" else numbers


def load(path: PathLike, model: Model) -> Calibration:
    with within(path):
        try:
            content = json.loads(Path(path).read_bytes())
        except OSError as error:
            raise InvalidInput(f"cannot read it: {error.strerror}") from None
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"it is not JSON: {error}") from None
        version = content.get("version") if isinstance(content, dict) else None
        if version != VERSION:
            raise InvalidInput(
                f"it has version {version!r}, and lowerpy reads ranges of version {VERSION}"
            )
        tensors, calibration = _by_name(model), Calibration({}, {}, {}, {})
        for title, section in calibration._asdict().items():
            if not isinstance(entries := content.get(title, {}), dict):
                raise InvalidInput(f"its {title} are not an object with tensors' names as keys")
            for name, entry in entries.items():
                if name not in tensors:
                    raise InvalidInput(
                        f"the model has no tensor {name!r}; ranges suit only the model, target "
                        "and options that they were saved with"
                    )
                with within(f"{title} of {name!r}"):
                    x = tensors[name]
                    section[x] = (
                        str(entry) if title == "in_float" else _numbers(title, entry, width(x))
                    )
        return calibration


def _numbers(title: str, entry: Any, channels: int) -> Array:
    is_range = title == "ranges"
    try:
        with np.errstate(over="ignore"):
            numbers = np.array([entry["min"], entry["max"]] if is_range else entry, np.float32)
    except (TypeError, ValueError, LookupError, OverflowError):
        numbers = np.array(np.nan)
    if numbers.shape != (2 if is_range else channels,) or not np.isfinite(numbers).all():
        raise InvalidInput(
            f"expected {'a finite min and max' if is_range else f'{channels} numbers'}"
        )
    if is_range and numbers[0] > numbers[1]:
        raise InvalidInput("min is above max")
    if title == "factors" and numbers.min() <= 0:
        raise InvalidInput("factors have to be positive")
    return numbers

"""The process that converts: it reads a request a line, and writes a reply a line."""

import json
import os
import runpy
import sys
import traceback
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lowerpy.errors import InvalidInput, LowerpyError, WillNotRunWarning, within
from lowerpy.importers import load
from lowerpy.ir import Model
from lowerpy.ir.verifier import verify as verify_ir
from lowerpy.passes.rules import Rule
from lowerpy.tools.convert import convert, young_collections_only
from lowerpy.tools.script import apply

if TYPE_CHECKING:
    from lowerpy.tools.verify import Verification


class Script:
    """A user's file: its rules, and its optional hooks `options(path)` and `transform(model)`."""

    def __init__(self, path: str) -> None:
        self.folder = Path(path).parent
        sys.path.insert(0, str(self.folder))
        self.names = runpy.run_path(path, run_name="lowerpy_script")
        self.rules = [item for item in self.names.values() if isinstance(item, Rule)]

    def options(self, name: str) -> dict[str, Any]:
        return dict(self.names.get("options", lambda path: None)(Path(name)) or {})

    def edit(self, model: Model) -> None:
        apply(model, *self.rules)
        if self.names.get("transform", lambda model: None)(model) not in (None, model):
            raise InvalidInput(
                "the script's transform has to change the model in place, not return another"
            )
        verify_ir(model)

    def helpers(self) -> list[str]:
        """The modules beside the script that it imported, since their changes count as its."""
        files = (getattr(module, "__file__", None) for module in list(sys.modules.values()))
        return [file for file in files if file and Path(file).parent == self.folder]


_script_at = cache(Script)


def convert_one(
    source: str, destination: str, name: str, script: str | None, verify: bool, **settings: Any
) -> Any:
    samples, _ = settings.pop("samples", None) or {}, settings.pop("samples_checksum", 0)
    hooks = _script_at(script) if script else None
    settings |= settings.pop("quantizing", None) or {}
    settings |= hooks.options(name) if hooks else {}
    if settings.get("quantize") and "data" not in settings:
        settings = samples | settings
    with young_collections_only():
        shapes = None if settings.get("inputs") else settings.get("input_shapes")
        model = load(source, shapes, lenient=bool(hooks))
        interface = _interface(model)
        if hooks:
            hooks.edit(model)
    done = convert(model, destination, **settings)
    done.notes.extend(done.quantization.lines() if done.quantization else ())
    if verify:
        # The source is the better witness, since it also checks the script, but only for the same
        # interface.
        witnesses: list[Model | str] = [source] if _interface(model) == interface else []
        with within("it could not be verified"):
            verdict = _compared(witnesses + [model] * bool(hooks), destination, samples | settings)
        if not verdict:
            return {"error": f"verification failed: {verdict}"}
        done.notes.extend(verdict.notes)
    return {
        "operators": done.operators,
        "size": done.size,
        "verified": verify,
        "notes": done.notes,
        "will_not_run": done.will_not_run,
        "files": [*map(str, model.extra.get("files", ())), *(hooks.helpers() if hooks else ())],
    }


def _compared(
    witnesses: list[Model | str], destination: str, settings: dict[str, Any]
) -> "Verification":
    """With the first reference that runs, since only the script may know a custom operator."""
    from lowerpy.tools.verify import verify_conversion

    for witness in witnesses[:-1]:
        with suppress(LowerpyError):
            return verify_conversion(witness, destination, settings)
    verdict = verify_conversion(witnesses[-1], destination, settings)
    if isinstance(witnesses[-1], Model):
        verdict.notes.append("compared with the model as the script left it, not with the source")
    return verdict


def _interface(model: Model) -> list[object]:
    return [[(x.name, x.type) for x in model.main.inputs], model.main.output_names[:]]


def _explained(error: BaseException, request: dict[str, Any]) -> str:
    """The message, after the line of the script that led to it."""
    is_ours = isinstance(error, LowerpyError)
    message = str(error) if is_ours else traceback.format_exception_only(error)[-1].strip()
    message = message.removeprefix(f"{request['source']}: ").replace(
        request["destination"], "the result"
    )
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename == request["script"]
    ]
    return (
        f"{Path(frames[-1].filename).name}, line {frames[-1].lineno}: {message}"
        if frames
        else message
    )


def main() -> None:
    # Scripts and libraries may print and read, so the pipes move out of their way.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    warnings.simplefilter("ignore", WillNotRunWarning)  # The reply carries them.
    for line in requests:
        request = json.loads(line)
        try:
            reply = convert_one(**request)
        except Exception as error:
            reply = {"error": _explained(error, request)}
        sys.stdout.flush()
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()

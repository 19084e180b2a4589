"""Put the viewer and its data into one page."""

import html
import json
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from lowerpy.exporters import c_array
from lowerpy.files import PathLike, replacing
from lowerpy.ir import Model
from lowerpy.passes.target import Target
from lowerpy.tools.convert import Shapes, young_collections_only
from lowerpy.tools.script import context_for, model_at
from lowerpy.tools.view.fitting import try_target
from lowerpy.tools.view.graphs import describe_model
from lowerpy.tools.view.results import Result, describe_result

_ASSETS = Path(__file__).parent / "assets"


class Page(NamedTuple):
    """A web page that needs no other file and no network. A notebook draws it in place."""

    html: str

    def save(self, path: PathLike) -> None:
        with replacing(Path(path)) as file:
            file.write(self.html.encode())

    def _repr_html_(self) -> str:
        frame = 'sandbox="allow-scripts" style="width: 100%; height: 600px; border: 0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.html)}"></iframe>'

    def __repr__(self) -> str:
        return f"<page of {len(self.html):,} characters>"


def view(
    source: Model | PathLike,
    converted: Model | PathLike | None = None,
    *,
    target: str | Target | None = None,
    input_shapes: Shapes | None = None,
    results: Sequence[Result] = (),
) -> Page:
    """The viewer's page for a file or a model, even one that cannot be converted.

    converted: a conversion of it, to show beside it.
    target: mark what this target will not run or will rewrite, and show the model converted for it.
    results: what `verify`, `profile` or a quantizing `convert` returned, to colour the layers by.
    """
    context = context_for(target, input_shapes)
    with young_collections_only(), ExitStack() as stack:
        model = model_at(source, "imported", target, input_shapes)
        other, marks = try_target(model, context) if target else (None, {})
        name = context.target.name if target else ""
        title = f"converted for {name}" if converted is None else _title(converted)
        if isinstance(converted, str | Path) and title.lower().endswith(".cc"):
            converted = stack.enter_context(c_array.as_tflite(Path(converted)))
        other = other if converted is None else model_at(converted, "imported", None, None)
        models = [describe_model(model, _title(source), marks)]
        models += [describe_model(other, title, {})] if other else []
    notes = [f"will not run: {why}" for why in context.will_not_run] + context.notes
    findings = list(map(describe_result, results))
    return _filled(models=models, target=name, notes=notes, results=findings)


def page_of(model: Model, title: str, show_ir: bool = False) -> str:
    """The page for a model as it stands. With `show_ir` it opens with a card for each IR op."""
    return _filled(models=[describe_model(model, title, {})], showIR=show_ir).html


def _title(source: Model | PathLike) -> str:
    return "model" if isinstance(source, Model) else Path(source).name


def _filled(**data: object) -> Page:
    """The data goes in as JSON that has no "<" to end its script element."""
    page = (_ASSETS / "viewer.html").read_text("utf-8")
    for suffix in ("css", "js"):
        parts = (path.read_text("utf-8") for path in sorted(_ASSETS.glob(f"*.{suffix}")))
        page = page.replace(f"/* {suffix} */", "\n".join(parts))
    content = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    return Page(page.replace("/* data */", content))

"""`lowerpy view`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from lowerpy.cli import options


def _check_suffix(ctx: click.Context, param: click.Parameter, path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter("the page's name has to end in .html")
    return path


page_option = partial(click.option, type=options.PATH, metavar="PAGE.html", callback=_check_suffix)
report_option = page_option("--report", "page", help="Also write the viewer, coloured by layer.")


def write_report(page: Path | None, *models: Path, **settings: Any) -> None:
    if page:
        from lowerpy.tools.view import view

        view(*models, **settings).save(page)


@click.command("view")
@click.argument("model", type=options.PATH)
@click.argument("converted", type=options.PATH, required=False)
@page_option("-o", "--output", help="Write the page to this .html file, and do not open it.")
@options.target
@options.input_shapes
def command(model: Path, converted: Path | None, output: Path | None, **settings: Any) -> None:
    """Open a model's graph in the browser, alone or beside its conversion."""
    import tempfile
    import webbrowser

    from lowerpy.tools.view import view

    page = view(model, converted, **settings)
    # The browser reads the file after this process has ended, so the folder stays.
    path = output or Path(tempfile.mkdtemp(prefix="lowerpy-")) / "view.html"
    page.save(path)
    if not output:
        click.echo(path)
        if not webbrowser.open(path.as_uri()):
            click.echo("no browser was found: open that file in one", err=True)

"""`lowerpy convert`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from lowerpy.cli import decoder_options, options, reporting
from lowerpy.cli.data import data_options
from lowerpy.cli.quantize import quantize_options, ranges_options
from lowerpy.cli.view import report_option, write_report
from lowerpy.errors import printable

if TYPE_CHECKING:
    from lowerpy.tools.convert import Conversion

# Each heading of --help, by the first option under it.
_HEADINGS = {
    "target": "Target",
    "input_shapes": "Shapes",
    "io_type": "Inputs and outputs",
    "quantize": "Quantization",
    "data": "Sample data, for --quantize and --verify",
    "kv_cache": "Language models",
    "optimize": "Passes",
    "as_json": "Output",
}


class _Convert(reporting.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: list[tuple[str, list[tuple[str, str]]]] = []
        for param in self.get_params(ctx):
            if param.name in _HEADINGS:
                groups.append((_HEADINGS[param.name], []))
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx)):
                groups[-1][1].append(record)
        for heading, records in groups:
            with formatter.section(heading):
                formatter.write_dl(records)


def _split(ctx: click.Context, param: click.Parameter, lists: tuple[str, ...]) -> list[str]:
    return [name.strip() for names in lists for name in names.split(",") if name.strip()]


@click.command("convert", cls=_Convert)
@click.argument("source", type=options.PATH)
@click.argument("destination", type=options.PATH)
@options.target
@click.option("--strict", is_flag=True, help="Refuse to write a file that the target will not run.")
@click.option("--verify", is_flag=True, help="Run the source and the result, and compare them.")
@options.input_shapes
@decoder_options.dims
@options.batch
@options.io_type
@options.state
@click.option(
    "--channels-last", "all_channels_last", is_flag=True, help="Make image inputs and outputs NHWC."
)
@click.option(
    "--channels-last-for", metavar="NAME", multiple=True, help="Make this input or output NHWC."
)
@click.option(
    "--inputs", metavar="NAME", multiple=True, help="Start at this tensor. Repeat for more."
)
@click.option(
    "--outputs", metavar="NAME", multiple=True, help="End at this tensor. Repeat for more."
)
@decoder_options.fixed_inputs
@quantize_options
@ranges_options
@data_options
@decoder_options.kv_cache
@decoder_options.prefill
@options.optimize
@click.option(
    "--passes",
    metavar="A,B",
    multiple=True,
    callback=_split,
    help="Of the optional passes, run only these.",
)
@click.option(
    "--skip-pass",
    "skip_passes",
    metavar="NAME",
    multiple=True,
    callback=_split,
    help="Skip this optional pass. `lowerpy passes` lists them.",
)
@click.option("--verify-each", is_flag=True, help="Check the IR after each pass.")
@click.option(
    "--dump-passes", metavar="DIR", type=options.PATH, help="Write the graph after each pass."
)
@reporting.json_option
@report_option
@click.option("-v", "--verbose", is_flag=True, help="Show what each pass did.")
@click.option("-q", "--quiet", is_flag=True, help="Print only errors and warnings.")
def command(
    source: Path,
    destination: Path,
    all_channels_last: bool,
    channels_last_for: tuple[str, ...],
    passes: list[str],
    verify: bool,
    dump_passes: Path | None,
    page: Path | None,
    as_json: bool,
    verbose: bool,
    quiet: bool,
    **settings: Any,
) -> None:
    """Convert a model to .circle, .tflite, an .nnpkg folder or a C array (.cc)."""
    from lowerpy.tools.convert import convert

    if verify:
        decoder_options.prepare_verification(source, settings)
    if dump_passes:
        from lowerpy.tools.dump import pass_dumper

        settings["after_pass"] = pass_dumper(dump_passes)
    channels_last = all_channels_last or channels_last_for
    if settings["quantize"]:
        settings["progress"] = not quiet
    # Without --quantize, the data is only for the check.
    is_for_check = verify and not settings["quantize"]
    samples = {key: settings.pop(key) for key in ("data", "mean", "std", "bgr") if is_for_check}
    done = convert(
        source, destination, channels_last=channels_last, passes=passes or None, **settings
    )
    warnings = done.quantization.warnings if done.quantization else []
    quiet = quiet or as_json
    if verbose and not as_json:
        _show_passes(done)
    if not quiet:
        size = options.byte_size(done.size)
        click.echo(
            f"{destination}: {done.operators} operators, {size}, for {done.target}, in "
            f"{done.seconds:.2f} s"
        )
        if done.arena is not None:
            click.echo(f"flash {done.size:,} bytes, arena about {done.arena:,} bytes")
        for line in done.quantization.lines() if done.quantization else ():
            click.echo(printable(line))
        for note in done.notes:
            if note not in warnings:
                click.echo(f"note: {printable(note)}")
    for warning in warnings:
        click.echo(f"warning: {printable(warning)}", err=True)
    for reason in done.will_not_run:
        click.echo(f"warning: will not run on {done.target}: {printable(reason)}", err=True)
    if verify:
        from lowerpy.cli.verify import check_conversion

        settings |= samples | {"channels_last": channels_last, "progress": not quiet}
        check_conversion(source, done, settings | {"page": page}, as_json, quiet)
        return
    write_report(page, source, destination, results=[done])
    if as_json:
        reporting.echo_json(reporting.described(done))


def _show_passes(done: "Conversion") -> None:
    for name, changes, nodes, seconds in done.passes:
        did = ", ".join(f"{kind} x{count}" for kind, count in changes.most_common())
        click.echo(f"{name:20} {seconds * 1000:7.1f} ms {nodes:7} nodes  {did}".rstrip())

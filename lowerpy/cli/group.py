"""The `lowerpy` command. Each subcommand is a module here that exposes a `command`."""

import importlib
import warnings
from typing import Any

import click

from lowerpy import __version__
from lowerpy.errors import LowerpyError, WillNotRunWarning, printable
from lowerpy.files import keeping_inputs, unwinding_on_sigterm

_COMMANDS = (
    "convert",
    "verify",
    "run",
    "profile",
    "inspect",
    "view",
    "dump",
    "diff",
    "migrate",
    "compile",
    "ops",
    "passes",
)


class _Commands(click.Group):
    """Imports a subcommand only when it is asked for, and turns our errors into plain lines."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return (
            importlib.import_module(f"lowerpy.cli.{cmd_name}").command
            if cmd_name in _COMMANDS
            else None
        )

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List each command with its whole first sentence, which click would cut to one line."""
        commands = filter(None, (self.get_command(ctx, name) for name in _COMMANDS))
        with formatter.section("Commands"):
            formatter.write_dl([(str(c.name), c.get_short_help_str(200)) for c in commands])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            # The commands print what will not run themselves.
            quiet = warnings.catch_warnings(action="ignore", category=WillNotRunWarning)
            with unwinding_on_sigterm(), keeping_inputs(), quiet:
                return super().invoke(ctx)
        except LowerpyError as error:
            raise click.ClickException("\n".join(map(printable, str(error).split("\n")))) from None
        except MemoryError:
            raise click.ClickException("out of memory") from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="lowerpy")
def main() -> None:
    """Convert TFLite, ONNX and circle models to circle, TFLite and C++, and inspect them."""

"""Output for scripts: JSON, silence, and exit statuses that tell a difference from trouble."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from lowerpy.errors import LowerpyError, printable

if TYPE_CHECKING:
    from lowerpy.tools.convert import Conversion

TROUBLE = 2

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead.")
quiet_option = click.option("-q", "--quiet", is_flag=True, help="Print only errors.")


class Command(click.Command):
    """A command that, with --json, reports an error as JSON too."""

    error_status = 1

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with self._reporting("--json" in args):  # Some options read files.
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with self._reporting(ctx.params["as_json"]):
            return super().invoke(ctx)

    @contextmanager
    def _reporting(self, as_json: bool) -> Iterator[None]:
        try:
            yield
        except (LowerpyError, MemoryError) as error:
            message = str(error) if isinstance(error, LowerpyError) else "out of memory"
            if as_json:
                echo_json({"ok": False, "error": message})
            click.ClickException("\n".join(map(printable, message.split("\n")))).show()
            raise click.exceptions.Exit(self.error_status) from None


class Comparing(Command):
    """A command that keeps the status 1 for models that differ, as `cmp` does."""

    error_status = TROUBLE

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.exceptions.Exit, click.ClickException):
            raise
        except Exception:  # Python would end with 1.
            import traceback

            traceback.print_exc()
            raise click.exceptions.Exit(TROUBLE) from None


def described(done: "Conversion") -> dict[str, object]:
    return {"ok": True, **done._asdict(), "state": list(done.state)}


def echo_json(content: object) -> None:
    import json

    click.echo(json.dumps(_plain(content), indent=2, default=str))


def _plain(x: Any) -> object:
    """`x` in JSON's own types. It has no infinity or NaN, so those become null."""
    if hasattr(x, "_asdict") or hasattr(x, "tolist"):
        return _plain(x._asdict() if hasattr(x, "_asdict") else x.tolist())
    if isinstance(x, dict):
        return {str(key): _plain(each) for key, each in x.items()}
    if isinstance(x, list | tuple):
        return [_plain(each) for each in x]
    return None if isinstance(x, float) and not math.isfinite(x) else x

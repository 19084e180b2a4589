import click

from lowerpy.cli import options


@click.command("ops")
@options.target
def command(target: str | None) -> None:
    """List the operators that lowerpy reads, and the forms that each target runs."""
    from lowerpy.tools.operators import describe

    click.echo(describe(target), nl=False)

import click


@click.command("passes")
def command() -> None:
    """List the passes in order, with * on those that cannot be skipped."""
    from lowerpy.passes.plan import all_passes

    labels = {step: step.name + " *" * (not step.optional) for step in all_passes()}
    width = max(map(len, labels.values()))
    for step, label in labels.items():
        click.echo(f"{label:{width}}  {step.description}")

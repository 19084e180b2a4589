"""The `lowerpy` command. Each subcommand is a module here that exposes a `command`."""

from lowerpy.cli.group import main as main

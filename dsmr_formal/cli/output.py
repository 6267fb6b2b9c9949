"""Results go to standard output, and progress to standard error."""

import sys
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from dsmr_formal.reports.result import Result


def show(result: "Result", as_json: bool | None) -> None:
    """Print the result. Exit with status 1 if a requirement is not shown to hold."""
    if as_json:
        click.echo(result.to_json())
    else:
        from rich.console import Console

        from dsmr_formal.reports.terminal import print_result

        console = Console(width=None if sys.stdout.isatty() else 120)
        with console.capture() as text:
            print_result(result, console)
        sys.stdout.write(text.get())
        sys.stdout.flush()
    if result.verdict not in (None, "holds"):
        raise click.exceptions.Exit(1)


def progress(row: dict[str, Any]) -> None:
    """One line for a finished batch."""
    parts = (
        f"{name} {value:.5g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in row.items()
        if value is not None
    )
    click.echo("  ".join(parts), err=True)

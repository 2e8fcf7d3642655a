"""The `targets` command."""

import click

from onnxlint.cli import completion
from onnxlint.cli.console import print_report


@click.command()
@click.argument("target", required=False, shell_complete=completion.targets)
@click.option(
    "-v", "--verbose", is_flag=True, help="Add each operator's limits, and how releases differ."
)
def targets(target: str | None, verbose: bool) -> None:
    """List the targets, or show one's options, limits and sources.

    TARGET is NAME, NAME@RELEASE or a table's path.
    """
    from onnxlint.manual.page import for_terminal
    from onnxlint.manual.targets import overview, target_page

    print_report(for_terminal(overview() if target is None else target_page(target, verbose)))

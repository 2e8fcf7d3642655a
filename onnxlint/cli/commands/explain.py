"""The `explain` command."""

import click
from click.shell_completion import CompletionItem

from onnxlint.cli import completion
from onnxlint.cli.console import print_report


def _names(context: click.Context, argument: click.Parameter, typed: str) -> list[CompletionItem]:
    return completion.rules(context, argument, typed) + completion.rewrites(
        context, argument, typed
    )


@click.command()
@click.argument("name", required=False, metavar="[RULE|REWRITE|OPERATOR]", shell_complete=_names)
@click.option(
    "-t",
    "--target",
    "targets",
    multiple=True,
    metavar="TARGET",
    help="NAME, NAME@RELEASE or a table's path.  [default: all]",
    shell_complete=completion.targets,
)
def explain(name: str | None, targets: tuple[str, ...]) -> None:
    """Explain a rule, a rewrite or an operator, with an example.

    Without a name, list the rules and rewrites.
    """
    from onnxlint.manual import explain as pages
    from onnxlint.manual.page import for_terminal

    print_report(for_terminal(pages.index() if name is None else pages.explain(name, targets)))

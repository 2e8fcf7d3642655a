"""The `completion` command."""

import click

from onnxlint.cli.console import print_report


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands, flags, targets and rules in a shell.

    For bash, add to ~/.bashrc: eval "$(onnxlint completion bash)"
    """
    from click.shell_completion import get_completion_class

    script = get_completion_class(shell)
    assert script is not None
    root = context.find_root().command
    print_report(script(root, {}, "onnxlint", "_ONNXLINT_COMPLETE").source() + "\n")

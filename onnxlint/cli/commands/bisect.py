"""The `bisect` command."""

from typing import Any

import click

from onnxlint.cli import arguments
from onnxlint.cli.console import print_report, print_status


@click.command()
@click.argument("path", type=arguments.PATH)
@click.option(
    "-o", "--out", type=arguments.PATH, required=True, help="The smallest failing model so far."
)
@click.option(
    "--run",
    "command",
    required=True,
    metavar="'COMMAND {}'",
    help="A shell command; {} is the candidate's path.",
)
@click.option(
    "--fail-pattern",
    metavar="REGEX",
    help="Failing means this in the output.  [default: a non-zero exit]",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 1e9, min_open=True),
    metavar="SECONDS",
    help="End a run and its children after this long.",
)
@click.option("--random-weights", is_flag=True, help="Keep your weights out of the result.")
@click.option("--restart", is_flag=True, help="Do not resume an interrupted search.")
@arguments.INPUT_SHAPES
@click.option("-t", "--target", metavar="TARGET", help="Check the result for this target.")
@arguments.OPTIONS
def bisect(**flags: Any) -> int:
    """Find a minimal sub-model on which your own compile command still fails."""
    shapes = arguments.parse_input_shapes(flags["input_shapes"])
    options = arguments.parse_options(flags["options"])
    from onnxlint.bisect.bisection import Bisection, BisectSettings
    from onnxlint.bisect.report import render_text
    from onnxlint.config.targets import unscoped
    from onnxlint.session import Session
    from onnxlint.settings import CheckSettings
    from onnxlint.tables.files import BASE
    from onnxlint.tables.target import Target, load_table

    target = None
    if flags["target"] or options:
        table = load_table(spec := flags["target"] or BASE)
        target = Target(spec, table, {unscoped(table, key): v for key, v in options.items()})
    settings = BisectSettings(
        output=flags["out"],
        command=flags["command"],
        fail_pattern=flags["fail_pattern"],
        timeout=flags["timeout"],
        input_shapes=shapes,
        random_weights=flags["random_weights"],
        restart=flags["restart"],
    )
    try:
        culprits = Bisection(flags["path"], settings, print_status).run()
    except KeyboardInterrupt:
        print_status("The same command resumes the search.")
        raise
    findings = Session(settings.output, target, CheckSettings()).check().findings if target else []
    print_report(render_text(culprits, [f for f in findings if f.severity != "advice"]))
    return 0

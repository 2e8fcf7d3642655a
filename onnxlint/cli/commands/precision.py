"""The `precision` command."""

from typing import Any

import click

from onnxlint.cli import arguments, completion
from onnxlint.cli.arguments import PATH
from onnxlint.cli.console import print_error, progress_display
from onnxlint.config.layer import Layer
from onnxlint.errors import OnnxlintError
from onnxlint.results import Failure
from onnxlint.settings import DEFAULT_MIN_SNR


@click.command()
@click.argument("model", type=PATH)
@click.option(
    "-t",
    "--target",
    metavar="TARGET",
    help="NAME, NAME@RELEASE or a table's path.",
    shell_complete=completion.targets,
)
@click.option(
    "--calibration",
    type=PATH,
    required=True,
    metavar="FILE.npz|FOLDER",
    help="Real inputs: an .npz by the inputs' names, or a folder of .npz or .npy files.",
)
@click.option(
    "--min-snr",
    type=float,
    default=DEFAULT_MIN_SNR,
    metavar="DB",
    help=f"What each output, and each part of one, must reach.  [default: {DEFAULT_MIN_SNR:g}]",
)
@click.option(
    "--bits",
    type=click.Choice([8, 16]),
    help="Simulate integers as onnxruntime quantizes, in place of the target's own arithmetic.",
)
@arguments.OPTIONS
@arguments.INPUT_SHAPES
@arguments.format_flag(("text", "json", "html"))
@arguments.REPORT
@arguments.COMPILE_OPTIONS
@click.option("-v", "--verbose", is_flag=True, help="Show every part and every name.")
@click.option("--config", type=PATH, metavar="FILE", help="Use this config.")
@click.option("--isolated", is_flag=True, help="Use no config file.")
def precision(**flags: Any) -> int:
    """Simulate the target's arithmetic on samples, and find the tensors to keep wide.

    The exit status is 0 if the model reaches --min-snr as it is, 1 if it does not, and 2 for a
    wrong call or a bad file.
    """
    from onnxlint.cli.plan import Planner
    from onnxlint.cli.reporting import Reporter
    from onnxlint.config.project import Project
    from onnxlint.precision.command import run_precision
    from onnxlint.session import Session

    if flags["config"] and flags["isolated"]:
        raise OnnxlintError("give only one of --config and --isolated")
    layer = Layer(
        targets=None if flags["target"] is None else arguments.parse_targets([flags["target"]]),
        options=arguments.parse_option_pairs(flags["options"]),
        input_shapes=arguments.parse_input_shapes(flags["input_shapes"]),
    )
    model, style = flags["model"], flags["style"]
    jobs = Planner(Project(flags["config"], flags["isolated"]), layer).plan(
        [model], None, diagram=style == "html", compile_options=flags["compile_options"]
    )
    if len(jobs) != 1 or jobs[0].path != model:
        raise OnnxlintError("precision takes one model's file and one target")
    reporter = Reporter(style, flags["report_file"], flags["verbose"], jobs)
    try:
        session = Session(model, jobs[0].target, jobs[0].settings)
        with progress_display() as progress:
            result = run_precision(
                session, flags["calibration"], flags["min_snr"], flags["bits"], progress
            )
    except OnnxlintError as error:
        print_error(f"{model}: {error}")
        reporter.report([], [Failure(str(model), str(error))])
        return 2
    reporter.report([result], [])
    return int(result.fails())

"""The `check` and `fix` commands: their flags, and what is made of them."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from onnxlint.cli import arguments, completion
from onnxlint.cli.arguments import PATH, Command, repeatable
from onnxlint.cli.console import print_warning
from onnxlint.config.layer import Layer
from onnxlint.config.values import parse_growth, parse_names
from onnxlint.errors import OnnxlintError, first_line
from onnxlint.report.formats import FORMATS
from onnxlint.results import FAIL_LEVELS
from onnxlint.settings import FixSettings
from onnxlint.words import listing

if TYPE_CHECKING:
    from onnxlint.compilers import CompilerSettings

_RIVALS = (
    ("config", "isolated"),
    ("baseline", "no_baseline"),
    ("write_baseline", "no_baseline"),
    ("verify_inputs", "no_verify"),
)
_SHARED = (
    click.argument("paths", nargs=-1, type=PATH),
    repeatable(
        "-t",
        "--target",
        "targets",
        metavar="TARGET",
        help="NAME, NAME@RELEASE or a table's path; repeat it for several.  [default: onnx]",
        complete=completion.targets,
    ),
    arguments.OPTIONS,
    arguments.INPUT_SHAPES,
    repeatable("--select", metavar="RULE,...", help="Only these rules.", complete=completion.rules),
    repeatable("--ignore", metavar="RULE,...", help="Not these rules.", complete=completion.rules),
    repeatable(
        "--prefer", metavar="REWRITE", help="Try this rewrite first.", complete=completion.rewrites
    ),
    repeatable(
        "--skip-rewrite", metavar="NAME,...", help="Never use these.", complete=completion.rewrites
    ),
    click.option(
        "--max-growth",
        metavar="PERCENT",
        help="The MACs that rewrites may add, of the model's or of 40 million.  [default: 25]",
    ),
    click.option(
        "--unsafe-fixes/--no-unsafe-fixes", default=None, help="Allow approximate rewrites."
    ),
    click.option(
        "--fail-on",
        type=click.Choice(FAIL_LEVELS),
        help="The least severity that gives exit status 1.  [default: warning]",
    ),
    arguments.format_flag(FORMATS),
    arguments.REPORT,
    arguments.COMPILE_OPTIONS,
    click.option("--confirm", is_flag=True, help="Run the real compiler too."),
    arguments.compiler_flags(),
    click.option("-v", "--verbose", is_flag=True, help="Show every finding and node in full."),
    click.option("--config", type=PATH, metavar="FILE", help="Use this config for every model."),
    click.option("--isolated", is_flag=True, help="Use no config file."),
    click.option(
        "--force-exclude", is_flag=True, help="Apply the config's `exclude` to named files too."
    ),
    click.option(
        "--baseline", type=PATH, metavar="FILE", help="Report only findings that this file lacks."
    ),
    click.option("--no-baseline", is_flag=True, help="Leave the config's baseline aside."),
    click.option(
        "-j",
        "--jobs",
        type=click.IntRange(min=1),
        metavar="N",
        help="How many processes to work in.  [default: one a core]",
    ),
)


def _shared_flags(command: Command) -> Command:
    for flag in reversed(_SHARED):
        command = flag(command)
    return command


@click.command()
@_shared_flags
@click.option("--write-baseline", is_flag=True, help="Accept today's findings into the baseline.")
def check(**flags: Any) -> int:
    """Report the nodes that a target refuses, why, and what to do.

    PATHS are models, or folders to search; without any, the current folder. The exit status is 0
    with no findings at or above --fail-on, 1 with some, and 2 for a wrong call or a bad file.
    """
    return _run(flags, None)


@click.command()
@_shared_flags
@click.option(
    "-o",
    "--out",
    type=click.Path(readable=False),
    help="The file to write, or a folder for several.  [default: NAME.TARGET.onnx]",
)
@click.option("--in-place", is_flag=True, help="Replace the input.")
@click.option("--dry-run", is_flag=True, help="Do everything but keep the result.")
@click.option("--no-verify", is_flag=True, help="Skip the comparison in onnxruntime.")
@click.option(
    "--external-data",
    type=click.Choice(["auto", "always", "never"]),
    default="auto",
    help="Keep weights in a data file. auto: if the input does, or over 2 GiB.",
)
@click.option("--max-data-file-size", metavar="SIZE", help="Cap each data file, as in 2GB.")
@click.option("--simplify", is_flag=True, help="Run onnxslim first, and verify what it does.")
@click.option(
    "--partial-batch",
    type=click.Choice(["split", "unroll"]),
    help="Where frames are combined: cut the model in two, or give each frame a branch.",
)
@click.option(
    "--cut-at",
    "--outputs",
    "outputs",
    multiple=True,
    metavar="TENSOR,...",
    help="End the model at these.",
)
@click.option("--verify-inputs", type=PATH, metavar="FILE.npz", help="Verify on these inputs too.")
@click.option("--trace", is_flag=True, help="Show every rewrite tried on a node, and why it lost.")
def fix(**flags: Any) -> int:
    """Rewrite the nodes that a target refuses, and verify that the results are unchanged.

    PATHS are models, or folders to search; without any, the current folder. Each model that
    changes is written beside its input, once for each target. The exit status is that of `check`,
    for the findings that are left.
    """
    # An unset shell variable must not pass for a flag that was left out.
    if flags["out"] == "":
        raise OnnxlintError("-o is empty; name a file or a folder")
    if not all(map(parse_names, flags["outputs"])):
        raise OnnxlintError("--cut-at or --outputs is empty; name a tensor")
    if sum(bool(flags[name]) for name in ("out", "in_place", "dry_run")) > 1:
        raise OnnxlintError("give only one of -o, --in-place and --dry-run")
    cap = flags["max_data_file_size"]
    if cap and flags["external_data"] == "never":
        raise OnnxlintError("give only one of --max-data-file-size and --external-data never")
    settings = FixSettings(
        output=None if flags["out"] is None else Path(flags["out"]),
        in_place=flags["in_place"],
        dry_run=flags["dry_run"],
        verify=not flags["no_verify"],
        external_data=flags["external_data"],
        max_data_file_size=arguments.parse_byte_size(cap) if cap else None,
        simplify=flags["simplify"],
        partial_batch=flags["partial_batch"],
        outputs=flags["outputs"],
        verify_inputs=flags["verify_inputs"],
    )
    return _run(flags, settings)


def _compiler(flags: dict[str, Any]) -> "CompilerSettings | None":
    if flags["confirm"]:
        return arguments.compiler_settings(flags)
    for name in ("run", "compiler_python", "adapter", "fail_pattern", "fallback_pattern"):
        if flags[name]:
            raise OnnxlintError(f"--{name.replace('_', '-')} needs --confirm")
    return None


def _make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OnnxlintError(f"cannot make the folder {path}: {first_line(error)}") from error


def _run(flags: dict[str, Any], fix: FixSettings | None) -> int:
    for one, other in _RIVALS:
        if flags.get(one) and flags.get(other):
            raise OnnxlintError(f"give only one of --{one} and --{other}".replace("_", "-"))
    select, ignore, prefer, skip_rewrites = (
        parse_names(flags[name]) if flags[name] else None
        for name in ("select", "ignore", "prefer", "skip_rewrite")
    )
    layer = Layer(
        targets=arguments.parse_targets(flags["targets"]) or None,
        options=arguments.parse_option_pairs(flags["options"]),
        input_shapes=arguments.parse_input_shapes(flags["input_shapes"]),
        select=select,
        ignore=ignore,
        prefer=prefer,
        skip_rewrites=skip_rewrites or (),
        max_growth=parse_growth(flags["max_growth"]),
        unsafe_fixes=flags["unsafe_fixes"],
        fail_on=flags["fail_on"],
        baseline=flags["baseline"],
    )
    from onnxlint.cli.batch import Batch
    from onnxlint.cli.plan import Planner, check_destinations
    from onnxlint.cli.reporting import Reporter
    from onnxlint.config.project import Project

    planner = Planner(Project(flags["config"], flags["isolated"]), layer, flags["force_exclude"])
    jobs = planner.plan(
        flags["paths"],
        fix,
        diagram=flags["style"] == "html",
        trace=flags.get("trace", False),
        compiler=_compiler(flags),
        compile_options=flags["compile_options"],
    )
    if flags["compile_options"] and len(jobs) > 1:
        raise OnnxlintError("--compile-options takes one model and one target")
    # A closing slash asks for a folder, which a Path would forget.
    wants_folder = (flags.get("out") or "").endswith(("/", os.sep))
    if fix is not None:
        check_destinations(jobs, fix, wants_folder)
    if not (jobs or planner.excluded or planner.failures):
        print_warning(f"found no .onnx file under {listing(flags['paths'] or ['.'])}")
    if flags["no_baseline"]:
        jobs = [replace(job, baseline=None) for job in jobs]
    reporter = Reporter(flags["style"], flags["report_file"], flags["verbose"], jobs)
    batch = Batch(jobs, planner.failures, flags.get("write_baseline", False))
    if wants_folder and jobs:
        _make_folder(Path(flags["out"]))
    batch.run(flags["jobs"])
    reporter.report(batch.results, batch.failures)
    return batch.status

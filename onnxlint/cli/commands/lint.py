"""The `check` and `fix` commands: their flags, and what is made of them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from onnxlint.cli import arguments
from onnxlint.errors import OnnxlintError
from onnxlint.settings import CheckSettings, FixSettings

_Command = Callable[..., int]
_PATH = click.Path(path_type=Path, readable=False)

_SHARED = (
    click.argument("paths", nargs=-1, type=_PATH),
    click.option(
        "-t",
        "--target",
        "targets",
        multiple=True,
        metavar="TARGET",
        help="NAME, NAME@RELEASE or a table's path.  [default: onnx]",
    ),
    click.option(
        "-O", "--option", "options", multiple=True, metavar="KEY=VALUE", help="A target's option."
    ),
    click.option(
        "--input-shape",
        "input_shapes",
        multiple=True,
        metavar="NAME=1x3x224x224",
        help="The static shape of a dynamic input.",
    ),
    click.option("--select", multiple=True, metavar="RULE,...", help="Only these rules."),
    click.option("--ignore", multiple=True, metavar="RULE,...", help="Not these rules."),
    click.option("--prefer", multiple=True, metavar="REWRITE", help="Try this rewrite first."),
    click.option("--unsafe-fixes", is_flag=True, help="Allow rewrites that are approximate."),
    click.option(
        "--fail-on",
        type=click.Choice(["error", "warning", "advice", "never"]),
        default="warning",
        help="The least severity that gives exit status 1.  [default: warning]",
    ),
    click.option("--format", "style", type=click.Choice(["text", "json", "html"]), default="text"),
    click.option("--output", "report_file", type=_PATH, help="Write the report to this file."),
    click.option("-v", "--verbose", is_flag=True, help="Show every finding and node in full."),
)


def _shared_flags(command: _Command) -> _Command:
    for flag in reversed(_SHARED):
        command = flag(command)
    return command


@click.command()
@_shared_flags
def check(**flags: Any) -> int:
    """Report the nodes that a target refuses, why, and what to do."""
    return _run(flags, None)


@click.command()
@_shared_flags
@click.option("-o", "--out", type=_PATH, help="Write the model here.  [default: NAME.TARGET.onnx]")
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
@click.option("--outputs", multiple=True, metavar="TENSOR,...", help="End the model at these.")
@click.option("--verify-inputs", type=_PATH, metavar="FILE.npz", help="Verify on these inputs too.")
def fix(**flags: Any) -> int:
    """Rewrite the nodes that a target refuses, and verify that the results are unchanged."""
    if sum(bool(flags[name]) for name in ("out", "in_place", "dry_run")) > 1:
        raise OnnxlintError("give only one of -o, --in-place and --dry-run")
    cap = flags["max_data_file_size"]
    settings = FixSettings(
        output=flags["out"],
        in_place=flags["in_place"],
        dry_run=flags["dry_run"],
        verify=not flags["no_verify"],
        external_data=flags["external_data"],
        max_data_file_size=arguments.parse_byte_size(cap) if cap else None,
        simplify=flags["simplify"],
        partial_batch=flags["partial_batch"],
        outputs=arguments.parse_names(flags["outputs"]),
        verify_inputs=flags["verify_inputs"],
    )
    return _run(flags, settings)


def _run(flags: dict[str, Any], fix: FixSettings | None) -> int:
    settings = CheckSettings(
        input_shapes=arguments.parse_input_shapes(flags["input_shapes"]),
        select=arguments.parse_names(flags["select"]),
        ignore=arguments.parse_names(flags["ignore"]),
        prefer=arguments.parse_names(flags["prefer"]),
        unsafe_fixes=flags["unsafe_fixes"],
        diagram=flags["style"] == "html",
    )
    options = arguments.parse_options(flags["options"])
    from onnxlint.cli import batch

    jobs = batch.plan(flags["paths"], flags["targets"] or ("onnx",), options, settings, fix)
    batch.guard_report_file(flags["report_file"], jobs)
    results, errors = batch.run(jobs)
    batch.report(results, errors, flags["style"], flags["report_file"], flags["verbose"])
    return 2 if errors else int(any(result.fails(flags["fail_on"]) for result in results))

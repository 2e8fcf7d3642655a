"""Time and peak memory of `check` and `fix` on a generated model, beside cp and onnx.

python benchmarks/large_models.py --size 2.75 --folder /var/tmp
python benchmarks/large_models.py --size 10 --skip onnx
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

from onnxlint.files.wire import header

SIDE = 4096
WEIGHT_SIZE = 4 * SIDE * SIDE
ONNXLINT = (sys.executable, "-m", "onnxlint")
LOAD_AND_SAVE = (
    "import onnx, sys; model = onnx.load(sys.argv[1]); "
    "onnx.save(model, sys.argv[2], save_as_external_data=True, location='out.data')"
)
# A child's peak memory starts at its parent's, so a small process does the measuring.
MEASURE = (
    "import resource, subprocess, sys, time; start = time.perf_counter(); "
    "done = subprocess.run(sys.argv[1:], capture_output=True, text=True); "
    "peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss; "
    "print(done.returncode, time.perf_counter() - start, peak); print(done.stdout + done.stderr)"
)


@dataclass(frozen=True)
class Run:
    status: int
    seconds: float
    megabytes: float
    output: str


def measure(*command: object) -> Run:
    arguments = [sys.executable, "-S", "-c", MEASURE, *map(str, command)]
    report = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout
    status, seconds, peak, output = [*report.split(maxsplit=3), ""][:4]
    unit = 1 if sys.platform == "darwin" else 1024
    return Run(int(status), float(seconds), int(peak) * unit / 1e6, output)


def weights(layers: int) -> Iterator[np.ndarray]:
    first = np.random.default_rng(0).standard_normal((SIDE, SIDE), np.float32) / SIDE**0.5
    return (np.roll(first, index) for index in range(layers))


def generate(path: Path, gigabytes: float, external: bool) -> list[Path]:
    """A chain of MatMuls, written a weight at a time: protobuf cannot write a file this large."""
    layers = max(1, round(gigabytes * 1e9 / WEIGHT_SIZE))
    names = ["copy", *(f"h{index}" for index in range(1, layers)), "y"]
    nodes = [helper.make_node("MatMul", [names[i], f"w{i}"], [names[i + 1]]) for i in range(layers)]
    nodes.insert(0, helper.make_node("Identity", ["x"], ["copy"], doc_string="for fix to strip"))
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, SIDE]) for name in "xy")
    graph = helper.make_graph(nodes, "chain", [x], [y]).SerializeToString()
    model = helper.make_model(helper.make_graph([], "", [], []), ir_version=8)
    model.opset_import[0].version = 17
    model.ClearField("graph")
    data_path = path.with_name(f"{path.name}.data")
    openings = []
    for index in range(layers):
        tensor = TensorProto(name=f"w{index}", data_type=TensorProto.FLOAT, dims=[SIDE, SIDE])
        if external:
            tensor.data_location = TensorProto.EXTERNAL
            place = {
                "location": data_path.name,
                "offset": index * WEIGHT_SIZE,
                "length": WEIGHT_SIZE,
            }
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
        fields = tensor.SerializeToString() + (b"" if external else header(9, WEIGHT_SIZE))
        openings.append(header(5, len(fields) + (0 if external else WEIGHT_SIZE)) + fields)
    size = len(graph) + sum(map(len, openings)) + (0 if external else layers * WEIGHT_SIZE)
    with path.open("wb") as file, data_path.open("wb") as data:
        file.write(model.SerializeToString() + header(7, size) + graph)
        for opening, weight in zip(openings, weights(layers), strict=True):
            file.write(opening)
            (data if external else file).write(weight.data)
    if not external:
        data_path.unlink()
    return [path, data_path] if external else [path]


def compare(folder: Path, gigabytes: float, external: bool, skip: list[str]) -> None:
    model, out = folder / "model.onnx", folder / "out"
    files, result = generate(model, gigabytes, external), out / "out.onnx"
    commands = {
        "cp": ("cp", *files, out),
        "onnx.load + onnx.save": (sys.executable, "-c", LOAD_AND_SAVE, model, result),
        "check": (*ONNXLINT, "check", model, "--fail-on", "never"),
        "fix --no-verify": (*ONNXLINT, "fix", model, "-o", result, "--no-verify"),
        "fix": (*ONNXLINT, "fix", model, "-o", result),
    }
    size = sum(file.stat().st_size for file in files) / 1e6
    print(f"\n{size / 1000:.2f} GB, {'with external data' if external else 'in one file'}\n")
    print(
        "| Command | Seconds | x cp | x onnx | Peak MB | x model size |\n|---|--:|--:|--:|--:|--:|"
    )
    runs = {}
    for name, command in commands.items():
        if name not in skip and not ("onnx" in skip and name.startswith("onnx")):
            subprocess.run(["sync"], check=True)  # Or this command pays for the last one's writes.
            out.mkdir()
            runs[name] = measure(*command)
            shutil.rmtree(out)
    peers = [runs.get(name) for name in list(commands)[:2]]
    for name, run in runs.items():
        if run.status != 0:
            print(f"| `{name}` | fails: {run.output.strip().splitlines()[-1:]} | | | | |")
            continue
        ratios = [f"{run.seconds / p.seconds:.2f}" if p and p.status == 0 else "" for p in peers]
        cells = f"{run.seconds:.2f} | {' | '.join(ratios)} | {run.megabytes:,.0f}"
        print(f"| `{name}` | {cells} | {run.megabytes / size:.2f} |")
    for file in files:
        file.unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=float, default=2.75, help="of the model, in GB")
    parser.add_argument("--folder", help="needs room for twice the size")
    parser.add_argument("--layout", choices=["external", "inline"], help="default: both")
    parser.add_argument("--skip", action="append", default=[], choices=["cp", "onnx", "fix"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        for layout in [options.layout] if options.layout else ["external", "inline"]:
            compare(Path(folder), options.size, layout == "external", options.skip)


if __name__ == "__main__":
    main()
